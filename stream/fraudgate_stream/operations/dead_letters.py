"""Listing dead letters, and sending them through again.

The offsets of a consumer group mark how far they have been sent. One that fails again comes back
as a new dead letter, so nothing is lost by sending too early.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Literal, TypeAlias, cast

import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from pydantic import BaseModel, Field

from fraudgate.errors import FraudgateError
from fraudgate_stream.kafka.clients import connected, new_producer, writing
from fraudgate_stream.kafka.reading import (
    DEADLINE_SECONDS,
    extents,
    new_reader,
    read_range,
    run_blocking,
    within_deadline,
)
from fraudgate_stream.kafka.records import DeadLetter
from fraudgate_stream.redis_client import connect_redis, redis_errors
from fraudgate_stream.settings import Settings

State: TypeAlias = Literal["waiting", "sent", "truncated", "empty", "foreign"]
Ranges: TypeAlias = dict[TopicPartition, tuple[int, int, int]]  # start, first unsent, end
Source: TypeAlias = tuple[str, int, int]  # topic, partition, offset
EXCERPT_BYTES = 2000
BATCH = 500
_decode = msgspec.json.Decoder(DeadLetter).decode


class Letter(BaseModel):
    time: datetime
    cause: str
    reason: str
    topic: str
    partition: int
    offset: int
    excerpt: str = Field(description="The start of the original message")
    state: State = Field(description="Only a waiting letter can be sent again")


class Letters(BaseModel):
    pending: int = Field(description="Letters that arrived after the last resend")
    letters: list[Letter]


class Resent(BaseModel):
    sent: int
    skipped: dict[str, int] = Field(description="By cause")


class DeadLetterQueue:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._redis = connect_redis(settings.redis)
        self._offsets_key = settings.redis.key("resent")

    def latest(self, limit: int = 50) -> Letters:
        return run_blocking(self._latest(limit))

    def resend(self) -> Resent:
        """Send every waiting letter back to the topic that it came from."""
        name = self._settings.redis.key("resending")
        self._lock = self._redis.lock(name, timeout=2 * DEADLINE_SECONDS)
        with redis_errors():
            if not self._lock.acquire(blocking=False):
                raise FraudgateError("dead letters are being sent already; try again in a minute")
            try:
                return run_blocking(self._resend())
            finally:
                self._lock.release()

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[tuple[AIOKafkaConsumer, Ranges]]:
        kafka = self._settings.kafka
        async with connected(new_reader(kafka, group_id=kafka.group("resend"))) as reader:
            ranges = {}
            async with within_deadline():
                topic = self._settings.topics.dead_letters
                for partition, (start, end) in (await extents(reader, topic)).items():
                    unsent = await reader.committed(partition) or self._backup_offset(partition)
                    ranges[partition] = start, min(max(start, unsent), end), end
            yield reader, ranges

    def _backup_offset(self, partition: TopicPartition) -> int:
        # Kafka forgets an idle group's offsets after a week, and may keep the letters longer.
        with redis_errors():
            unsent = self._redis.hget(self._offsets_key, str(partition.partition))
        return int(cast(bytes | None, unsent) or 0)

    async def _latest(self, limit: int) -> Letters:
        async with self._opened() as (reader, ranges), within_deadline():
            found = [
                (record.timestamp, record.offset, self._listed(letter, record.offset < unsent))
                for partition, (start, unsent, end) in ranges.items()
                async for record in read_range(reader, partition, max(start, end - limit), end)
                if (letter := _letter_in(record))
            ]
        found.sort(key=lambda entry: entry[:2], reverse=True)
        pending = sum(end - unsent for _, unsent, end in ranges.values())
        return Letters(pending=pending, letters=[letter for *_, letter in found[:limit]])

    def _listed(self, letter: DeadLetter, is_sent: bool) -> Letter:
        return Letter(
            **msgspec.structs.asdict(letter),
            excerpt=(letter.value or b"")[:EXCERPT_BYTES].decode(errors="replace"),
            state=self._why_unsendable(letter) or ("sent" if is_sent else "waiting"),
        )

    def _why_unsendable(self, letter: DeadLetter) -> State | None:
        topics = self._settings.topics
        if letter.truncated:
            return "truncated"
        if not letter.value:
            return "empty"  # in a compacted topic, a tombstone would delete its key again
        return None if letter.topic in (topics.transactions, topics.labels) else "foreign"

    async def _resend(self) -> Resent:
        outcomes: Counter[str] = Counter()
        sources: set[Source] = set()
        writer = new_producer(self._settings.kafka)
        async with self._opened() as (reader, ranges), connected(writer):
            for partition, (_, unsent, end) in ranges.items():
                for start in range(unsent, end, BATCH):
                    stop = min(start + BATCH, end)
                    async with within_deadline():
                        self._lock.reacquire()
                        records = [r async for r in read_range(reader, partition, start, stop)]
                        await _send(writer, self._sendable(records, sources, outcomes))
                        await reader.commit({partition: stop})
                    self._redis.hset(self._offsets_key, str(partition.partition), str(stop))
        return Resent(sent=outcomes.pop("sent", 0), skipped=outcomes)

    def _sendable(
        self, records: list[ConsumerRecord], sources: set[Source], outcomes: Counter[str]
    ) -> list[DeadLetter]:
        letters = []
        for letter in map(_letter_in, records):
            if letter is None:
                outcomes["foreign"] += 1
            elif cause := self._why_unsendable(letter):
                outcomes[cause] += 1
            elif (source := (letter.topic, letter.partition, letter.offset)) in sources:
                outcomes["repeated"] += 1  # a redelivered message is rejected twice
            else:
                sources.add(source)
                outcomes["sent"] += 1
                letters.append(letter)
        return letters


def _letter_in(record: ConsumerRecord) -> DeadLetter | None:
    try:
        return _decode(record.value or b"")
    except msgspec.DecodeError:
        return None


async def _send(writer: AIOKafkaProducer, letters: list[DeadLetter]) -> None:
    # The Kafka timestamp is kept, since it stands in for a transaction's missing time.
    deliveries = [
        await writer.send(
            letter.topic,
            letter.value,
            key=letter.key,
            timestamp_ms=round(letter.time.timestamp() * 1000),
        )
        for letter in letters
    ]
    with writing():
        await asyncio.gather(*deliveries)
