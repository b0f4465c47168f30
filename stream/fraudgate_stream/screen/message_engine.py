"""The engine, for Kafka: records in, encoded decisions out. No I/O happens here."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
import numpy as np

from fraudgate.io.events import EventDecoder
from fraudgate.io.normalise import MOSTLY_REFUNDS
from fraudgate.io.registered import RegisteredSchemas
from fraudgate.models.model import Model
from fraudgate.policy.policy import Policy
from fraudgate.records.batch import Rejection, Schema
from fraudgate.records.decisions import Decision, as_datetimes
from fraudgate.records.values import NO_TIME, from_epoch
from fraudgate.types import Bools, Floats, Ints
from fraudgate_stream.kafka.packed import Packed
from fraudgate_stream.kafka.records import MAX_KEY_BYTES, Record
from fraudgate_stream.screen.metrics import InputGaps, RefundShare
from fraudgate_stream.settings import Settings

MAX_BYTES_FOR_AN_ID = 16 * 2**20  # a message too large to score may still be blocked
# The key goes with the decision, which must fit its topic.
_LONG_KEY = Rejection("too_large", f"the message's key has more than {MAX_KEY_BYTES} bytes")
_encode_lines = msgspec.json.Encoder().encode_lines


class Encoded(NamedTuple):
    """Decisions in input order. `rows` gives each one's position in the input."""

    rows: Sequence[int]
    keys: Packed
    messages: Packed
    blocked: Bools
    unscored: int  # of those that were allowed
    rejected: dict[int, Rejection]


class MessageEngine:
    def __init__(self, policy: Policy, model: Model | None, settings: Settings) -> None:
        self.policy = policy
        self.model = model
        self.input_gaps = InputGaps(model)
        self.refunds = RefundShare()
        self._settings = settings.screen
        self._engine = settings.engine(policy, model)
        self._decoder = EventDecoder(self._engine.schema)
        self._id_decoder = EventDecoder(Schema({"id": self._engine.schema.columns["id"]}))

    def decide(
        self,
        records: Sequence[Record],
        stamps_ms: Floats,
        now: datetime,
        schemas: RegisteredSchemas | None = None,
    ) -> Encoded:
        keys = [record.key or b"" for record in records]
        values = [record.value for record in records]
        max_bytes = self._settings.max_message_bytes
        values, unread = schemas.as_json(values, max_bytes) if schemas else (values, {})
        batch = self._decoder.decode(values, max_bytes)
        batch.rejected |= unread
        packed_keys = Packed.of(keys)
        key_sizes = packed_keys.ends - packed_keys.starts
        if (longest_key := key_sizes.max()) > MAX_KEY_BYTES:
            too_long = np.flatnonzero(key_sizes[batch.rows] > MAX_KEY_BYTES)
            batch = batch.without(dict.fromkeys(too_long.tolist(), _LONG_KEY))
        if (untimed := (times := batch.columns["time"]) == NO_TIME).any():
            times[untimed] = _record_times(stamps_ms[batch.rows], now)[untimed]
        batch = self._engine.score(batch)
        self.input_gaps.add(batch)
        if self.refunds.are_most(batch):
            refunds = np.flatnonzero(batch.columns["refund"]).tolist()
            batch = batch.without(
                dict.fromkeys(refunds, Rejection("invalid_field", MOSTLY_REFUNDS))
            )

        decided = self._engine.decide_scored(batch, now)
        rows, rejected = decided.transactions.rows, decided.transactions.rejected
        decisions, blocked = decided.messages(), decided.blocked
        if rejected and self._settings.on_invalid == "block":
            by_row = dict(zip(rows, decisions, strict=True))
            by_row.update(self._block_unscored(values, stamps_ms, sorted(rejected), now))
            rows = sorted(by_row)
            decisions = [by_row[row] for row in rows]
            blocked = np.array([decision.is_fraud for decision in decisions], bool)
        if longest_key > MAX_KEY_BYTES or not key_sizes.all():
            packed_keys = Packed.of(
                [
                    keys[row] if 0 < len(keys[row]) <= MAX_KEY_BYTES else decision.id.encode()
                    for row, decision in zip(rows, decisions, strict=True)
                ]
            )
        elif rejected:
            packed_keys = packed_keys.pick(np.array(rows, np.int64))
        unscored = np.count_nonzero(batch.columns["unscored"])
        return Encoded(
            rows,
            packed_keys,
            Packed.of_lines(_encode_lines(decisions)),
            blocked,
            int(unscored),
            rejected,
        )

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


def _record_times(stamps_ms: Floats, now: datetime) -> Ints:
    """A producer chooses its Kafka timestamps, so they too can be absent (-1) or absurd."""
    times = from_epoch(stamps_ms, 1000)
    return np.where(times < 0, round(now.timestamp() * 1e6), times)
