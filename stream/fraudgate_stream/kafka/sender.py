"""Sending many records at once, with every delivery confirmed."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import count, repeat

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, KafkaTimeoutError
from aiokafka.producer.message_accumulator import BatchBuilder

from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.clients import connected, new_producer
from fraudgate_stream.kafka.topics import batch_limits, require_topics
from fraudgate_stream.settings import KafkaSettings

BATCH_OVERHEAD_BYTES = 128
RECORD_OVERHEAD_BYTES = 24
Keys = Sequence[bytes | None]


class Sender:
    def __init__(self, producer: AIOKafkaProducer, limits: dict[str, int], timeout: float) -> None:
        self._producer = producer
        self._limits = limits
        self._timeout = timeout
        self._turn = count()
        self._unconfirmed: list[asyncio.Future[object]] = []

    def room(self, topic: str) -> int:
        """The most bytes of key and value that one record of a topic can hold."""
        return self._limits[topic] - BATCH_OVERHEAD_BYTES - RECORD_OVERHEAD_BYTES

    async def send(
        self, topic: str, keys: Keys, values: Sequence[bytes], partition: int | None = None
    ) -> None:
        """Queue records in order, waiting while the partition's queue is full.

        `partition` is taken modulo the topic's count. With none, batches take turns.
        """
        if not values:
            return
        partitions = len(await self._producer.partitions_for(topic))
        for batch in _batches(keys, values, self._limits[topic] - BATCH_OVERHEAD_BYTES):
            number = (next(self._turn) if partition is None else partition) % partitions
            self._unconfirmed.append(await self._queue(batch, topic, number))

    async def _queue(self, batch: BatchBuilder, topic: str, number: int) -> asyncio.Future[object]:
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            with suppress(KafkaTimeoutError):
                delivery: asyncio.Future[object]
                delivery = await self._producer.send_batch(batch, topic, partition=number)
                return delivery
        raise self._timed_out()

    def confirmation(self) -> Awaitable[None]:
        """Completes once Kafka has all that was sent since the last call, or raises."""
        deliveries, self._unconfirmed = self._unconfirmed, []
        return self._confirm(deliveries)

    async def _confirm(self, deliveries: list[asyncio.Future[object]]) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                for delivery in deliveries:
                    await delivery
        except TimeoutError:
            raise self._timed_out() from None
        except KafkaError as error:
            raise Unavailable(f"Kafka refused a delivery: {error}") from error

    def _timed_out(self) -> Unavailable:
        return Unavailable(f"Kafka did not confirm a delivery within {self._timeout:g} s")


def _batches(keys: Keys, values: Sequence[bytes], room: int) -> Iterator[BatchBuilder]:
    size = sum(map(len, values)) + sum(map(len, filter(None, keys)))
    if size + RECORD_OVERHEAD_BYTES * len(values) > room and len(values) > 1:
        half = len(values) // 2
        yield from _batches(keys[:half], values[:half], room)
        yield from _batches(keys[half:], values[half:], room)
        return
    batch = BatchBuilder(batch_size=2**30, compression_type=0)
    # Mapping the compiled builder over the records keeps Python out of the loop.
    now_ms = int(time.time() * 1000)
    deque(map(batch._builder.append, count(), repeat(now_ms), keys, values, repeat([])), 0)
    batch._relative_offset = len(values)
    batch.close()
    yield batch


@asynccontextmanager
async def open_sender(kafka: KafkaSettings, topics: Sequence[str]) -> AsyncIterator[Sender]:
    await require_topics(kafka, topics)
    limits = await batch_limits(kafka, topics)
    async with connected(new_producer(kafka, metadata_max_age_ms=30_000)) as producer:
        yield Sender(producer, limits, kafka.delivery_timeout_seconds)
