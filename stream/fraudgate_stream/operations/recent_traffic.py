"""The latest events and their decisions, from Kafka, since the archive keeps no event's fields."""

import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl
from aiokafka import AIOKafkaConsumer

from fraudgate.engine import Engine
from fraudgate.io.events import EventDecoder
from fraudgate.io.frames import as_frame
from fraudgate.io.packed import Packed
from fraudgate.policy.policy import Policy
from fraudgate.profiles.profiles import Profiles
from fraudgate.records.batch import Schema
from fraudgate.records.decisions import Decision, DecisionBatch, field_specs
from fraudgate.rules.conditions import lists_named, profile_inputs_named
from fraudgate_stream.kafka.bulk_reading import read_in_bulk
from fraudgate_stream.kafka.reading import extents, run_blocking, with_reader
from fraudgate_stream.kafka.records import Items
from fraudgate_stream.kafka.schema_registry import SchemaRegistry
from fraudgate_stream.kafka.served_topic import events_in
from fraudgate_stream.kafka.shared_profiles import SharedProfiles
from fraudgate_stream.kafka.transport.decompress import BatchReader
from fraudgate_stream.kafka.transport.fetch import BATCH_BYTES
from fraudgate_stream.kafka.transport.unpack import unpack_in_bulk
from fraudgate_stream.operations.lists import read_lists
from fraudgate_stream.settings import Settings

READING_SECONDS = 5  # after which no older records are asked for
_FIRST_STEP = 250  # records of each partition
_SCORE_COLUMNS = ("score", "model")


async def _latest(
    reader: AIOKafkaConsumer,
    topic: str,
    limit: int,
    complete_from: list[int],
    unpack: Callable[[Items], Items] | None = None,
) -> AsyncIterator[Items]:
    """About `limit` records, going back in growing steps. `unpack` makes several of each.

    `complete_from` gains the timestamp of the oldest record read from each partition that has more.
    """
    unpack_in_bulk(reader, BatchReader(longest_field=BATCH_BYTES))
    unread, oldest = await extents(reader, topic), dict[object, int]()
    step, deadline = 1 if unpack else _FIRST_STEP, time.monotonic() + READING_SECONDS
    while limit > 0 and time.monotonic() < deadline:
        if not (unread := {at: span for at, span in unread.items() if span[0] < span[1]}):
            break
        step = min(2 * step, limit // len(unread) + 1)
        for partition, (first, end) in unread.items():
            start, stamps = max(first, end - step), []
            async for items in read_in_bulk(reader, partition, start, end):
                if items := items.pick(slice(items.offsets.searchsorted(end))):
                    stamps.append(int(items.timestamps[0]))
                    if unpack:
                        limit += len(items) - len(items := unpack(items))
                    if items:
                        yield items
            oldest |= {partition: stamps[0]} if stamps else {}
            unread[partition], limit = (first, start), limit - (end - start)
    complete_from += [oldest.get(at, 0) for at, (first, end) in unread.items() if first < end]


def recent_decisions(settings: Settings, limit: int) -> pl.DataFrame:
    """Each id's first, among about so many."""
    decoder = EventDecoder(Schema(field_specs(Decision)))

    def as_rows(messages: Packed) -> pl.DataFrame:
        return as_frame(Decision, decoder.decode(messages, 2**16).columns)

    async def read(reader: AIOKafkaConsumer) -> list[pl.DataFrame]:
        latest = _latest(reader, settings.topics.decisions, limit, [])
        return [as_rows(items.values) async for items in latest]

    rows = pl.concat([as_rows(Packed.of([])), *with_reader(settings.kafka, read)])
    return rows.sort("decided_at").unique("id", keep="first")


def redecide(
    settings: Settings,
    policies: Sequence[Policy],
    limit: int,
    describe: Callable[[list[DecisionBatch]], pl.DataFrame],
) -> pl.DataFrame | None:
    """Decide the latest payments again under each policy, with the scores that they were given.

    The result has the rows that `describe` makes, a batch at a time, beside each payment's real
    decision. It is None if there are no such payments.
    """
    lists = read_lists(settings, set().union(*map(lists_named, policies)), missing_ok=True)
    profiles = _profiles(settings) if any(map(profile_inputs_named, policies)) else None
    unscored = (policy.replace(model=None) for policy in policies)
    engines = [settings.engine(policy, None, profiles, lists) for policy in unscored]
    decoders = list(map(_decoder, engines))
    decided = recent_decisions(settings, 2 * limit).drop_nulls("fraud_probability")
    row_of = dict(zip(decided["id"], range(len(decided)), strict=True))
    scores = decided["fraud_probability"].to_numpy() * settings.fields.score_scale
    times, now = decided["time"].dt.epoch("us").to_numpy(), datetime.now(UTC)
    most_bytes, complete_from = settings.screen.max_message_bytes, [0]

    def again(engine: Engine, decoder: EventDecoder, messages: Packed) -> DecisionBatch:
        batch = decoder.decode(messages, most_bytes)
        rows = np.array([row_of.get(id, -1) for id in batch.columns["id"]], np.int64)
        batch, rows = batch.where(rows >= 0), rows[rows >= 0]
        batch.columns |= {"score": scores[rows], "time": times[rows]}
        return engine.decide(batch, now)

    async def read(topic: str, reader: AIOKafkaConsumer) -> list[pl.DataFrame]:
        registry, frames = SchemaRegistry(settings.schema_registry), list[pl.DataFrame]()
        unpack = events_in if topic == settings.topics.served else None
        if unpack and topic not in await reader.topics():  # only `serve` needs it
            return frames
        async for items in _latest(reader, topic, limit, complete_from, unpack):
            schemas = await registry.schemas_for(items.values)
            messages = schemas.as_json(items.values, most_bytes)[0] if schemas else items.values
            batches = [again(*each, messages) for each in zip(engines, decoders, strict=True)]
            if payments := batches[0].transactions:
                stamps = items.timestamps[np.asarray(payments.rows)]
                own = {"id": pl.Series(payments.columns["id"]), "stamp": stamps}
                frames.append(describe(batches).with_columns(**own))
        return frames

    topics = (settings.topics.transactions, settings.topics.served) if len(decided) else ()
    frames = [x for topic in topics for x in with_reader(settings.kafka, partial(read, topic))]
    if not frames:
        return None
    # A quiet partition reaches further back than a busy one, and would count for too much.
    rows = pl.concat(frames).unique("id")
    whole = rows.filter(pl.col("stamp") >= max(complete_from))
    return (whole if 2 * len(whole) > len(rows) else rows).join(decided, "id", suffix="_decided")


def _decoder(engine: Engine) -> EventDecoder:
    schema = engine.schema
    columns = {key: spec for key, spec in schema.columns.items() if key not in _SCORE_COLUMNS}
    return EventDecoder(Schema(columns, (), schema.microseconds_per_unit, ("id", "time")))


def _profiles(settings: Settings) -> Profiles | None:
    """A payment that is added to them again gets the inputs of its own time."""
    if not settings.profiles:
        return None
    shared = SharedProfiles(settings)
    run_blocking(shared.load())
    return shared.profiles
