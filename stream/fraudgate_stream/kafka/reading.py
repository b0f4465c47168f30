"""Reading a range of offsets, outside any consumer group."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from fraudgate.records.decisions import Decision
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.clients import connected, new_consumer, why_unlisted
from fraudgate_stream.settings import KafkaSettings, Settings

Result = TypeVar("Result")
DEADLINE_SECONDS = 30


def run_blocking(job: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run`, also for a thread that has a loop already, as a notebook's does."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, job).result()
    return asyncio.run(job)


def new_reader(kafka: KafkaSettings, **options: Any) -> AIOKafkaConsumer:
    # A seek waits for the fetch in flight, so the broker must not hold one for long.
    return new_consumer(kafka, fetch_max_wait_ms=5, auto_offset_reset="earliest", **options)


@asynccontextmanager
async def within_deadline() -> AsyncIterator[None]:
    """Limit the wait, since the client retries some failures for ever."""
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
        raise await why_unlisted(reader._client, [topic])
    return [TopicPartition(topic, number) for number in sorted(numbers)]


async def extents(reader: AIOKafkaConsumer, topic: str) -> dict[TopicPartition, tuple[int, int]]:
    """Assign a topic's partitions to the reader, and give the start and end of each."""
    partitions = await partitions_of(reader, topic)
    reader.assign(partitions)
    reader.pause(*partitions)
    starts = await reader.beginning_offsets(partitions)
    ends = await reader.end_offsets(partitions)
    return {partition: (starts[partition], ends[partition]) for partition in partitions}


async def read_range(
    reader: AIOKafkaConsumer, partition: TopicPartition, start: int, end: int
) -> AsyncIterator[ConsumerRecord]:
    """The records of an assigned partition from `start` up to, but without, `end`."""
    if start >= end:
        return
    reader.seek(partition, start)
    reader.resume(partition)
    while (position := await reader.position(partition)) < end:
        fetched = await reader.getmany(partition, timeout_ms=200, max_records=end - position)
        for record in fetched.get(partition, ()):
            if record.offset < end:
                yield record
    reader.pause(partition)


def with_reader(
    kafka: KafkaSettings, job: Callable[[AIOKafkaConsumer], Awaitable[Result]], **options: Any
) -> Result:
    """Connect a reader for one job. This blocks, so async code calls it in a thread."""

    async def run() -> Result:
        async with within_deadline(), connected(new_reader(kafka, **options)) as reader:
            return await job(reader)

    return run_blocking(run())


def latest_decisions(settings: Settings, limit: int) -> list[Decision]:
    """Newest first. They come from Kafka, so this works while the archive is down."""

    async def read(reader: AIOKafkaConsumer) -> list[Decision]:
        decisions = []
        for partition, (start, end) in (await extents(reader, settings.topics.decisions)).items():
            async for record in read_range(reader, partition, max(start, end - limit), end):
                with suppress(msgspec.DecodeError):  # the collector makes dead letters of those
                    decisions.append(msgspec.json.decode(record.value or b"", type=Decision))
        return decisions

    return sorted(with_reader(settings.kafka, read), key=lambda d: d.decided_at)[::-1][:limit]
