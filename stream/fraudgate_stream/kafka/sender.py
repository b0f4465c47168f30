"""Sending many records at once, with every delivery confirmed."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import count

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, KafkaTimeoutError

from fraudgate.io.packed import Packed
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.clients import connected, new_producer, writing
from fraudgate_stream.kafka.record_batch import (
    BATCH_OVERHEAD_BYTES,
    RECORD_OVERHEAD_BYTES,
    RecordBatch,
    record_batches,
)
from fraudgate_stream.kafka.splitting import Splitter
from fraudgate_stream.kafka.topics import batch_limits, require_topics
from fraudgate_stream.settings import KafkaSettings


class Sender:
    def __init__(self, producer: AIOKafkaProducer, limits: dict[str, int], timeout: float) -> None:
        self._producer = producer
        self._limits = limits
        self.splitter = Splitter(producer, limits)
        self._timeout = timeout
        self._turn = count()
        self._unconfirmed: list[asyncio.Future[object]] = []

    def fork(self) -> "Sender":
        """A sender on the same connections, whose deliveries are confirmed apart from these."""
        fork = copy.copy(self)
        fork._unconfirmed = []
        return fork

    def add_topic(self, topic: str, batch_limit: int) -> None:
        """For a topic that was found to exist after the sender was opened."""
        for limits in (self._limits, self.splitter.limits):
            limits.setdefault(topic, batch_limit)

    def room(self, topic: str) -> int:
        """The most bytes of key and value that one record of a topic can hold."""
        return self._limits[topic] - BATCH_OVERHEAD_BYTES - RECORD_OVERHEAD_BYTES

    async def send(
        self, topic: str, keys: Packed, values: Packed, partition: int | None = None
    ) -> None:
        """Queue records in order, waiting while the partition's queue is full.

        `partition` is taken modulo the topic's count. With none, batches go round robin.
        """
        for batch in record_batches(keys, values, self.splitter.limits[topic]):
            partitions = len(await self._producer.partitions_for(topic))
            number = (next(self._turn) if partition is None else partition) % partitions
            self._unconfirmed.append(await self._queue(batch, topic, number))

    async def _queue(self, batch: RecordBatch, topic: str, number: int) -> asyncio.Future[object]:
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
        if not deliveries:
            return
        try:
            async with asyncio.timeout(self._timeout):
                with writing():
                    await asyncio.gather(*deliveries)
        except TimeoutError:
            raise self._timed_out() from None
        except KafkaError as error:
            raise Unavailable(f"Kafka refused a delivery: {error}") from error

    def _timed_out(self) -> Unavailable:
        return Unavailable(f"Kafka did not confirm a delivery within {self._timeout:g} s")


@asynccontextmanager
async def open_sender(kafka: KafkaSettings, topics: Sequence[str]) -> AsyncIterator[Sender]:
    await require_topics(kafka, topics)
    limits = await batch_limits(kafka, topics)
    async with connected(new_producer(kafka, metadata_max_age_ms=30_000)) as producer:
        # Otherwise a batch whose partition has no leader is given up after one request's time.
        producer._message_accumulator._batch_ttl = kafka.delivery_timeout_seconds
        next(record_batches(Packed.of([b""]), Packed.of([b""]), 0))  # warm up the numba JIT
        yield Sender(producer, limits, kafka.delivery_timeout_seconds)
