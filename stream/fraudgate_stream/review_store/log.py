"""Reading and writing the `reviews` topic."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TypeVar

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition

from fraudgate.errors import FraudgateError
from fraudgate.records.decisions import Decision
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.clients import connected, new_producer, writing
from fraudgate_stream.kafka.reading import DEADLINE_SECONDS, extents, read_range, with_reader
from fraudgate_stream.review_store.cases import CLOCK_ERROR_MS, Case, Cases, case_for, needed_from
from fraudgate_stream.review_store.records import Checkpoint, Opened, Record, decode
from fraudgate_stream.settings import Settings

Result = TypeVar("Result")
CHECKPOINT_RECORDS = 200  # a collector writes a checkpoint after this many
STEP_RECORDS = 5000


class NoQueue(FraudgateError):
    """The topic is missing, hidden or someone else's. That matters only where review is used."""


class Log:
    """The topic for one job. `start` and `end` are as they were when it was opened."""

    def __init__(self, settings: Settings, reader: AIOKafkaConsumer, cleanup: AsyncExitStack):
        self.settings, self.reader, self._cleanup = settings, reader, cleanup
        self._partition = TopicPartition(settings.topics.reviews, 0)
        self._producer: AIOKafkaProducer | None = None
        self.start = self.end = 0

    async def open(self) -> None:
        try:
            found = await extents(self.reader, self._partition.topic)
        except FraudgateError as error:
            raise NoQueue(str(error)) from None
        self.start, self.end = found[self._partition]

    async def producer(self) -> AIOKafkaProducer:
        if self._producer is None:
            client = connected(new_producer(self.settings.kafka))
            self._producer = await self._cleanup.enter_async_context(client)
        return self._producer

    async def append(self, record: Record) -> int:
        """Returns its offset, once Kafka has confirmed it."""
        producer, value = await self.producer(), msgspec.json.encode(record)
        with writing():
            written = await producer.send_and_wait(self._partition.topic, value, partition=0)
        return int(written.offset)

    def read(self, start: int, end: int) -> AsyncIterator[ConsumerRecord]:
        return read_range(self.reader, self._partition, max(start, self.start), end)

    async def offset_at(self, at_ms: int) -> int:
        (found,) = (await self.reader.offsets_for_times({self._partition: at_ms})).values()
        return min(found.offset, self.end) if found else self.end

    async def first_needed(self) -> int:
        """The offset from which the records give the present queue."""
        end, step = self.end, 2 * CHECKPOINT_RECORDS
        while end > self.start:
            records = [decode(each.value) async for each in self.read(end - step, end)]
            if end == self.end and len(records) == step and not any(records):
                raise NoQueue(
                    f"topic {self._partition.topic} holds something other than fraudgate's cases; "
                    "set [topics] reviews to another name, and run `fraudgate init`"
                )
            if checkpoints := [each for each in records if isinstance(each, Checkpoint)]:
                return await self.offset_at(needed_from(checkpoints[-1].since_ms))
            end, step = end - step, STEP_RECORDS
        return self.start


def with_log(settings: Settings, use: Callable[[Log], Awaitable[Result]]) -> Result:
    """Open the log for one job. This blocks, so async code calls it in a thread."""

    async def run(reader: AIOKafkaConsumer) -> Result:
        async with AsyncExitStack() as cleanup:
            log = Log(settings, reader, cleanup)
            await log.open()
            return await use(log)

    return with_reader(settings.kafka, run)


class Replica:
    """A process's copy of the queue. Each job reads only the records since the one before."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._last: ConsumerRecord | None = None  # that was applied
        self.cases = Cases()
        self.is_in_use = False  # whether the topic has been seen to hold anything

    def use(self, job: Callable[[Log], Awaitable[Result]]) -> Result:
        """Run a job once `cases` is up to date. It blocks, and threads take turns."""

        async def run(log: Log) -> Result:
            self.is_in_use = log.end > 0
            await self._catch_up(log, log.end)
            return await job(log)

        if not self._lock.acquire(timeout=DEADLINE_SECONDS):
            raise Unavailable(f"cannot use Kafka: no answer in {DEADLINE_SECONDS} s")
        try:
            return with_log(self._settings, run)
        finally:
            self._lock.release()

    async def append(self, log: Log, record: Record) -> int:
        """Write a record and read up to it, so that `cases` shows whether it won."""
        offset = await log.append(record)
        await self._apply(log, self._last.offset + 1 if self._last else log.start, offset + 1)
        return offset

    async def _catch_up(self, log: Log, end: int) -> None:
        if last := self._last:
            there = log.read(last.offset, min(last.offset + 1, end))
            if [(r.timestamp, r.value) async for r in there] == [(last.timestamp, last.value)]:
                return await self._apply(log, last.offset + 1, end)
            self.cases, self._last = Cases(), None  # the topic was made anew, or lost its end
        return await self._apply(log, await log.first_needed(), end)

    async def _apply(self, log: Log, start: int, end: int) -> None:
        async for each in log.read(start, end):
            if record := decode(each.value):
                self.cases.apply(record, each.offset, each.timestamp, each.key)
            self._last = each


def find_case(settings: Settings, decision: Decision) -> Case | None:
    """A review's case, however old. This reads the days around it, and no more."""
    decided_ms = int(decision.decided_at.timestamp() * 1000)

    async def find(log: Log) -> Case | None:
        cases, start = Cases(), await log.offset_at(needed_from(decided_ms))
        end = await log.offset_at(decided_ms + CLOCK_ERROR_MS)
        while True:
            async for each in log.read(start, end):
                record = decode(each.value)
                if record and not (
                    isinstance(record, Opened) and record.decision.id != decision.id
                ):
                    cases.apply(record, each.offset, each.timestamp, each.key)
            case = case_for(decision, cases.known())
            if case is None or case.is_delivered or end >= log.end:
                return case
            start, end = end, min(end + STEP_RECORDS, log.end)

    return with_log(settings, find)
