"""What a collector does with each batch."""

import asyncio
from collections.abc import Awaitable

import numpy as np
import polars as pl

from fraudgate.io.events import EventDecoder
from fraudgate.io.frames import as_frame
from fraudgate.io.packed import Packed
from fraudgate.records.batch import Rejection, Schema
from fraudgate.records.decisions import Decision, Label, field_specs
from fraudgate.records.fields import Fields
from fraudgate_stream.collect.writer import Writer
from fraudgate_stream.kafka.dead_letters import DeadLetters
from fraudgate_stream.kafka.records import Records
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.settings import Settings

MAX_MESSAGE_BYTES = 256 * 1024


class Parser:
    """Messages become rows of the archive, beside the rejected ones by position."""

    def __init__(self, fields: Fields) -> None:
        self._decisions = EventDecoder(Schema(field_specs(Decision, optional=["model"])))
        self._labels = EventDecoder(
            Schema(field_specs(Label), (), fields.microseconds_per_time_unit)
        )

    def decisions(self, messages: Packed) -> tuple[pl.DataFrame, dict[int, Rejection]]:
        batch = self._decisions.decode(messages, MAX_MESSAGE_BYTES)
        return as_frame(Decision, batch.columns), batch.rejected

    def labels(self, messages: Packed) -> tuple[pl.DataFrame, dict[int, Rejection]]:
        batch = self._labels.decode(messages, MAX_MESSAGE_BYTES)
        rows = as_frame(Label, batch.columns)
        return rows.with_columns(pl.col("final").fill_null(False)), batch.rejected


class Collector:
    def __init__(
        self, settings: Settings, writer: Writer, sender: Sender, dead_letters: DeadLetters
    ) -> None:
        self._decisions_topic = settings.topics.decisions
        self._parser = Parser(settings.fields)
        self._writer = writer
        self._sender = sender
        self._dead_letters = dead_letters

    async def process(self, batch: list[Records]) -> Awaitable[object]:
        writes = set()
        for records in batch:
            if records.items:
                writes |= await self._take(records)
        return asyncio.gather(self._sender.confirmation(), *(write.wait() for write in writes))

    async def _take(self, source: Records) -> set[asyncio.Event]:
        is_decisions = source.topic == self._decisions_topic
        parse = self._parser.decisions if is_decisions else self._parser.labels
        rows, rejected = parse(source.items.values)
        await self._dead_letters.set_aside(self._sender, source, rejected)
        if rows.is_empty():
            return set()
        if is_decisions:  # those of one batch share `decided_at`, and only this orders them
            rows = rows.with_columns(offset=np.delete(source.items.offsets, list(rejected)))
        return {await self._writer.add("decisions" if is_decisions else "labels", rows)}

    def flush(self) -> None:
        self._writer.flush()
