"""Reading a known stretch of a topic, outside any consumer group."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from fraudgate.errors import FraudgateError
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.clients import new_consumer
from fraudgate_stream.settings import KafkaSettings

DEADLINE_SECONDS = 30


def new_reader(kafka: KafkaSettings, **options: Any) -> AIOKafkaConsumer:
    # A seek waits for the fetch in flight, so the broker must not hold one for long.
    return new_consumer(kafka, fetch_max_wait_ms=5, auto_offset_reset="earliest", **options)


@asynccontextmanager
async def within_deadline() -> AsyncIterator[None]:
    """The client retries some failures for ever, which a person at a terminal cannot wait for."""
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            yield
    except TimeoutError:
        raise Unavailable(f"cannot use Kafka: no answer in {DEADLINE_SECONDS} s") from None


async def partitions_of(reader: AIOKafkaConsumer, topic: str) -> list[TopicPartition]:
    # Asking about one topic by name could make the broker create it, with unsafe defaults.
    cluster = await reader._client.fetch_all_metadata()
    numbers = cluster.partitions_for_topic(topic)
    if not numbers:
        raise FraudgateError(f"Kafka has no topic {topic}; run `fraudgate init`")
    return [TopicPartition(topic, number) for number in sorted(numbers)]


async def read_range(
    reader: AIOKafkaConsumer, partition: TopicPartition, start: int, end: int
) -> AsyncIterator[ConsumerRecord]:
    """The records of an assigned partition from `start` up to, but without, `end`."""
    if start >= end:
        return
    reader.seek(partition, start)
    while (position := await reader.position(partition)) < end:
        fetched = await reader.getmany(partition, timeout_ms=200, max_records=end - position)
        for record in fetched.get(partition, ()):
            if record.offset < end:
                yield record
