"""Reading a range of offsets as columns, for a topic that is too long to read record by record."""

from collections.abc import AsyncIterator, Iterator

from aiokafka import AIOKafkaConsumer, TopicPartition

from fraudgate_stream.kafka.records import Items
from fraudgate_stream.kafka.transport.fetch import BATCH_BYTES, Unread


async def read_in_bulk(
    reader: AIOKafkaConsumer, partition: TopicPartition, start: int, end: int
) -> AsyncIterator[Items]:
    """For a reader that was given to `unpack_in_bulk`. The last records may lie past `end`."""
    if start >= end:
        return
    reader.seek(partition, start)
    reader.resume(partition)
    while await reader.position(partition) < end:
        for (unread,) in (await reader.getmany(partition, timeout_ms=200)).values():
            for items in all_of(unread):
                yield items
    reader.pause(partition)


def all_of(unread: Unread, most_records: int | None = None) -> Iterator[Items]:
    while unread.offsets:
        if items := unread.take(most_records or unread.offsets, BATCH_BYTES)[0].items:
            yield items
