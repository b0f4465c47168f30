"""The engine, for Kafka: records in, encoded decisions out. No I/O happens here."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fraudgate.engine import Engine
from fraudgate.io.events import EventDecoder
from fraudgate.models.model import Model
from fraudgate.policy.policy import Policy
from fraudgate.records.batch import Batch, Rejection, Schema
from fraudgate.records.decisions import Decision, as_datetimes
from fraudgate.records.values import NO_TIME, from_epoch
from fraudgate.types import Bools, Floats, Ints
from fraudgate_stream.kafka.packed import Packed
from fraudgate_stream.kafka.records import MAX_KEY_BYTES, Record
from fraudgate_stream.screen.metrics import InputGaps
from fraudgate_stream.settings import Settings

MAX_BYTES_FOR_AN_ID = 16 * 2**20  # a message too large to score may still be blocked
_encode_lines = msgspec.json.Encoder().encode_lines


class Encoded(NamedTuple):
    """Decisions in input order. `rows` gives each one's position in the input."""

    rows: Sequence[int]
    keys: Packed
    messages: Packed
    blocked: Bools
    rejected: dict[int, Rejection]


class MessageEngine:
    def __init__(self, policy: Policy, model: Model | None, settings: Settings) -> None:
        self.policy = policy
        self.model = model
        self.input_gaps = InputGaps(model)
        self._settings = settings.screen
        self._engine = Engine(policy, model, settings.fields, enforced=settings.screen.enforced)
        self._decoder = EventDecoder(self._engine.schema)
        self._id_decoder = EventDecoder(Schema({"id": self._engine.schema.columns["id"]}))

    def decide(self, records: Sequence[Record], stamps_ms: Floats, now: datetime) -> Encoded:
        keys = [record.key for record in records]
        values = [record.value for record in records]
        batch = self._decoder.decode(values, self._settings.max_message_bytes)
        batch = _without_long_keys(batch, keys)
        if (untimed := (times := batch.columns["time"]) == NO_TIME).any():
            times[untimed] = _record_times(stamps_ms[batch.rows], now)[untimed]
        self.input_gaps.add(batch)

        decided = self._engine.decide(batch, now)
        rows, rejected = decided.transactions.rows, decided.transactions.rejected
        decisions, blocked = decided.messages(), decided.blocked
        if rejected:
            if self._settings.on_invalid == "block":
                by_row = dict(zip(rows, decisions, strict=True))
                by_row.update(self._block_unscored(values, stamps_ms, sorted(rejected), now))
                rows = sorted(by_row)
                decisions = [by_row[row] for row in rows]
                blocked = np.array([decision.is_fraud for decision in decisions], bool)
            keys = [keys[row] if len(keys[row] or b"") <= MAX_KEY_BYTES else None for row in rows]
        messages = Packed.of_lines(_encode_lines(decisions))
        return Encoded(rows, _keys_or_ids(keys, decisions), messages, blocked, rejected)

    def _block_unscored(
        self, values: Sequence[bytes | None], stamps_ms: Floats, rows: list[int], now: datetime
    ) -> Iterator[tuple[int, Decision]]:
        readable = self._id_decoder.decode([values[row] for row in rows], MAX_BYTES_FOR_AN_ID)
        rows = [rows[at] for at in readable.rows]
        times = as_datetimes(_record_times(stamps_ms[rows], now))
        for row, id, time in zip(rows, readable.columns["id"], times, strict=True):
            block = Decision(
                *(id, time, None, None, None, None),
                is_fraud=True,
                action="block",
                enforced=self._settings.enforced,
                policy_version=self.policy.version,
                model=None,
                decided_at=now,
            )
            yield row, block


def _without_long_keys(batch: Batch, keys: list[bytes | None]) -> Batch:
    """The key goes with the decision, which must fit its topic."""
    if max(map(len, filter(None, keys)), default=0) <= MAX_KEY_BYTES:
        return batch
    why = Rejection("too_large", f"the message's key has more than {MAX_KEY_BYTES} bytes")
    sizes = (len(keys[row] or b"") for row in batch.rows)
    return batch.without({at: why for at, size in enumerate(sizes) if size > MAX_KEY_BYTES})


def _keys_or_ids(keys: list[Any], decisions: list[Decision]) -> Packed:
    if not all(keys):
        keys = [key or made.id.encode() for key, made in zip(keys, decisions, strict=True)]
    return Packed.of(keys)


def _record_times(stamps_ms: Floats, now: datetime) -> Ints:
    """A producer chooses its Kafka timestamps, so they too can be absent (-1) or absurd."""
    times = from_epoch(stamps_ms, 1000)
    return np.where(times < 0, round(now.timestamp() * 1e6), times)
