"""The engine, for Kafka and HTTP: records in, encoded decisions out. No I/O happens here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from fraudgate.io.decision_messages import encode_decisions, warm_up
from fraudgate.io.events import EventDecoder
from fraudgate.io.normalise import MOSTLY_REFUNDS
from fraudgate.io.packed import Packed
from fraudgate.io.registered import RegisteredSchemas
from fraudgate.models.model import Model
from fraudgate.policy.policy import Policy
from fraudgate.policy.rules import Lists
from fraudgate.profiles.profiles import Profiles
from fraudgate.profiles.rows import ProfileRows
from fraudgate.records.batch import TIME, TIME_PART, Batch, Rejection, Schema
from fraudgate.records.decisions import Action, Decision, as_datetimes
from fraudgate.records.values import NO_TIME, from_epoch
from fraudgate.types import Bools, Ints
from fraudgate_stream.kafka.records import MAX_KEY_BYTES, Items
from fraudgate_stream.screen.metrics import InputGaps, RefundShare
from fraudgate_stream.settings import Settings

MAX_BYTES_FOR_AN_ID = 16 * 2**20  # a message too large to score may still be blocked
# The key goes with the decision, which must fit its topic.
_LONG_KEY = Rejection("too_large", f"the message's key has more than {MAX_KEY_BYTES} bytes")


class Encoded(NamedTuple):
    """Decisions in input order. `rows` gives each one's position in the input."""

    rows: Sequence[int]
    keys: Packed
    messages: Packed
    blocked: Bools
    reviewed: Bools
    unscored: int  # of those that were allowed
    rejected: dict[int, Rejection]
    profile_rows: ProfileRows | None


class MessageEngine:
    def __init__(
        self,
        policy: Policy,
        model: Model | None,
        settings: Settings,
        profiles: Profiles | None = None,
        lists: Lists | None = None,
    ) -> None:
        self.policy = policy
        self.model = model
        self.input_gaps = InputGaps(model)
        self.refunds = RefundShare()
        self._settings = settings.screen
        self._engine = settings.engine(policy, model, profiles, lists)
        self.schema = self._engine.schema
        self._decoder = EventDecoder(self.schema)
        self._id_decoder = EventDecoder(Schema({"id": self._engine.schema.columns["id"]}))
        warm_up()

    def decide(
        self, records: Items, now: datetime, schemas: RegisteredSchemas | None = None
    ) -> Encoded:
        unread: dict[int, Rejection] = {}
        if schemas:
            values, unread = schemas.as_json(records.values, self._settings.max_message_bytes)
            records = replace(records, values=values)
        batch = self.read(records.values)
        batch.rejected |= unread
        return self.decide_read(batch, records, now)

    def read(self, events: Packed) -> Batch:
        """This counts nothing, so a caller may drop rows before it has the rest decided."""
        return self._decoder.decode(events, self._settings.max_message_bytes)

    def differences(self, pairs: Sequence[tuple[bytes, bytes]]) -> list[str | None]:
        """For each pair of events, a field that the engine would read differently, or None.

        Times are not compared. The name is empty where an event cannot be read.
        """
        batch, schema = self.read(Packed.of(list(chain.from_iterable(pairs)))), self.schema
        columns = [*(batch.columns[key] for key in schema.columns), *batch.numbers.T, *batch.texts]
        compared = [
            (spec.name, column)
            for spec, column in zip(schema.specs, columns, strict=True)
            if spec.kind not in (TIME, TIME_PART)
        ]
        place = dict(zip(batch.rows, range(len(batch)), strict=True))

        def difference(one: int | None, other: int | None) -> str | None:
            if one is None or other is None:
                return ""
            values = ((name, column[one], column[other]) for name, column in compared)
            return next((name for name, a, b in values if a != b and (a == a or b == b)), None)

        return [difference(place.get(2 * n), place.get(2 * n + 1)) for n in range(len(pairs))]

    def decide_read(self, batch: Batch, records: Items, now: datetime) -> Encoded:
        keys, values, stamps_ms = records.keys, records.values, records.timestamps
        key_sizes = keys.sizes
        if (longest_key := key_sizes.max()) > MAX_KEY_BYTES:
            too_long = np.flatnonzero(key_sizes[batch.rows] > MAX_KEY_BYTES)
            batch = batch.without(dict.fromkeys(too_long.tolist(), _LONG_KEY))
        if (untimed := (times := batch.columns["time"]) == NO_TIME).any():
            times[untimed] = _record_times(stamps_ms[batch.rows], now)[untimed]
        batch = self._engine.score(batch, now)
        self.input_gaps.add(batch)
        if self.refunds.are_most(batch):
            refunds = np.flatnonzero(batch.columns["refund"]).tolist()
            batch = batch.without(
                dict.fromkeys(refunds, Rejection("invalid_field", MOSTLY_REFUNDS))
            )

        decided = self._engine.decide_scored(batch, now)
        rows, rejected = decided.transactions.rows, decided.transactions.rejected
        ids, actions = batch.columns["id"], decided.actions
        messages = encode_decisions(decided)
        if rejected and self._settings.on_invalid == "block":
            by_row = dict(zip(rows, zip(ids, messages, actions.tolist(), strict=True), strict=True))
            for row, block in self._block_unscored(values, stamps_ms, sorted(rejected), now):
                by_row[row] = block.id, msgspec.json.encode(block), Action.BLOCK
            rows = sorted(by_row)
            ids, texts, codes = list(zip(*map(by_row.__getitem__, rows), strict=True)) or [()] * 3
            messages, actions = Packed.of(texts), np.array(codes, np.uint8)
        if len(rows) < len(keys):
            keys = keys.pick(np.array(rows, np.int64))
        if longest_key > MAX_KEY_BYTES or key_sizes.min() <= 0:
            pairs = zip(keys, ids, strict=True)
            keys = Packed.of([k if 0 < len(k) <= MAX_KEY_BYTES else id.encode() for k, id in pairs])
        unscored = int(np.count_nonzero(batch.columns["unscored"]))
        blocked, reviewed = actions == int(Action.BLOCK), actions == int(Action.REVIEW)
        return Encoded(
            rows, keys, messages, blocked, reviewed, unscored, rejected, batch.profile_rows
        )

    def _block_unscored(
        self, values: Packed, stamps_ms: Ints, rows: list[int], now: datetime
    ) -> Iterator[tuple[int, Decision]]:
        readable = self._id_decoder.decode(values.pick(np.array(rows)), MAX_BYTES_FOR_AN_ID)
        rows = [rows[at] for at in readable.rows]
        times = as_datetimes(_record_times(stamps_ms[rows], now))
        for row, id, time in zip(rows, readable.columns["id"], times, strict=True):
            block = Decision(
                *(id, time, None, None, None, None),
                is_fraud=True,
                action="block",
                enforced=self._engine.enforced,
                policy_version=self.policy.version,
                model=None,
                decided_at=now,
            )
            yield row, block


def _record_times(stamps_ms: Ints, now: datetime) -> Ints:
    """A producer chooses its Kafka timestamps, so they too can be absent (-1) or absurd."""
    times = from_epoch(stamps_ms.astype(float), 1000)
    return np.where(times < 0, round(now.timestamp() * 1e6), times)
