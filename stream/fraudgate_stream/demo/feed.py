"""Plays the payment system: sends payments, reads their decisions and labels those allowed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime

import msgspec
import polars as pl
from aiokafka import AIOKafkaConsumer

from fraudgate.io.frames import frame_schema
from fraudgate.io.packed import Packed
from fraudgate.io.writing import to_messages
from fraudgate.records.decisions import Decision
from fraudgate_stream.demo.payments import Payments
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.clients import connected, new_consumer
from fraudgate_stream.kafka.reading import partitions_of
from fraudgate_stream.kafka.records import DeadLetter
from fraudgate_stream.kafka.sender import Sender, open_sender
from fraudgate_stream.settings import Settings

# The embedded broker drops records once a partition holds 5 MB, so few may be under way.
ROWS_UNDER_WAY = 500
BYTES_UNDER_WAY = 2_000_000
TIMEOUT_SECONDS = 120
DECIDED = pl.DataFrame(schema=frame_schema(Decision)).drop("time", "decided_at").schema


class Feed:
    def __init__(self, settings: Settings, sender: Sender, reader: AIOKafkaConsumer) -> None:
        self._settings = settings
        self._sender = sender
        self._reader = reader
        self._unlabelled: list[pl.DataFrame] = []
        self.dead_letters = self.labels = 0

    async def play(self, payments: Payments, seconds: float) -> pl.DataFrame:
        """Send payments over that long. Returns their decisions, with each one's true `label`."""
        loop = asyncio.get_running_loop()
        end = loop.time() + seconds
        keys, values = to_messages(payments.events, self._settings.fields.id)
        step = max(1, BYTES_UNDER_WAY // max(map(len, values)))
        decisions = []
        for at in range(0, len(keys), step):
            await self._send("transactions", keys[at : at + step], values[at : at + step])
            decisions += await self._decisions_for(keys[at : at + step])
        rows = [[getattr(decision, name) for name in DECIDED] for decision in decisions]
        decided = pl.DataFrame(rows, DECIDED, orient="row").join(payments.truth, on="id")
        await self._send_labels(decided, payments.end)
        await asyncio.sleep(end - loop.time())
        return decided

    async def _send(self, topic: str, keys: list[bytes], values: list[bytes]) -> None:
        name = getattr(self._settings.topics, topic)
        for at in range(0, len(keys), ROWS_UNDER_WAY):
            part = slice(at, at + ROWS_UNDER_WAY)
            await self._sender.send(name, Packed.of(keys[part]), Packed.of(values[part]))
        await self._sender.confirmation()

    async def _decisions_for(self, keys: list[bytes]) -> list[Decision]:
        waiting: set[bytes | None] = set(keys)
        decisions = []
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while waiting:
                    fetched = await self._reader.getmany(timeout_ms=1000)
                    for record in (record for records in fetched.values() for record in records):
                        if record.topic == self._settings.topics.dead_letters:
                            key = msgspec.json.decode(record.value, type=DeadLetter).key
                            self.dead_letters += key in waiting
                            waiting.discard(key)
                        elif record.key in waiting:
                            decisions.append(msgspec.json.decode(record.value, type=Decision))
                            waiting.remove(record.key)
        except TimeoutError:
            raise Unavailable(f"no screener answered in {TIMEOUT_SECONDS} s") from None
        return decisions

    async def _send_labels(self, decided: pl.DataFrame, now: datetime) -> None:
        """A blocked payment never happens, so nobody learns what it was."""
        allowed = decided.filter(~pl.col("is_fraud"), pl.col("label_time").is_not_null())
        unlabelled = pl.concat(
            [*self._unlabelled, allowed.select("id", "label_time", is_fraud="label")]
        )
        is_due = unlabelled["label_time"] <= now
        self._unlabelled = [unlabelled.filter(~is_due)]
        self.labels += int(is_due.sum())
        await self._send("labels", *to_messages(unlabelled.filter(is_due)))


@asynccontextmanager
async def open_feed(settings: Settings) -> AsyncIterator[Feed]:
    topics = settings.topics
    async with (
        open_sender(settings.kafka, [topics.transactions, topics.labels]) as sender,
        connected(new_consumer(settings.kafka)) as reader,
    ):
        partitions = await partitions_of(reader, topics.decisions)
        reader.assign(partitions + await partitions_of(reader, topics.dead_letters))
        await reader.seek_to_end()
        yield Feed(settings, sender, reader)
