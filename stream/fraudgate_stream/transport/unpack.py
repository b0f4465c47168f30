"""Make an aiokafka consumer return one `Records` per partition instead of an object per record."""

from collections.abc import Iterator
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer.fetcher import FetchResult, PartitionRecords
from aiokafka.errors import CorruptRecordException

from fraudgate_stream.transport.records import Record, Records


def unpack_in_bulk(consumer: AIOKafkaConsumer) -> None:
    """Call after `start()` and before subscribing."""
    consumer._fetcher._records = _BulkResults()


class _BulkResults(dict[TopicPartition, Any]):
    def __setitem__(self, partition: TopicPartition, result: Any) -> None:
        if isinstance(result, FetchResult):
            source = result._partition_records
            source._records_iterator = _unpack(source)
        super().__setitem__(partition, result)


def _unpack(source: PartitionRecords) -> Iterator[Records]:
    start = source.next_fetch_offset
    items: list[Record] = []
    while source._records.has_next():
        batch = source._records.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException(f"bad checksum in {source._tp}")
        if _is_committed_data(source, batch):
            # The broker sends whole batches, so the first may begin before our position.
            items += (
                batch if batch.base_offset >= start else (r for r in batch if r.offset >= start)
            )
        source.next_fetch_offset = batch.next_offset
    yield Records(source._tp.topic, source._tp.partition, start, source.next_fetch_offset, items)


def _is_committed_data(source: PartitionRecords, batch: Any) -> bool:
    if not batch.is_transactional:
        return True
    source._consume_aborted_up_to(batch.base_offset)
    if not batch.is_control_batch:
        return batch.producer_id not in source._aborted_producers
    # Any marker ends its producer's transaction. Compaction can leave one empty, so none is read.
    source._aborted_producers.discard(batch.producer_id)
    return False
