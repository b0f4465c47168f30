"""A policy and its model: raw transactions in, encoded decisions out. No I/O happens here."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fraudgate.decide import Decider
from fraudgate.events import kinds
from fraudgate.events.decoder import EventDecoder, Wanted
from fraudgate.events.rejection import Rejection
from fraudgate.events.transactions import EventScorer, ScoredEvents, transaction_fields
from fraudgate.models.model import Model
from fraudgate.policy import Policy
from fraudgate.schema import Floats
from fraudgate_stream.messages import MAX_KEY_BYTES, Decision
from fraudgate_stream.settings import Settings
from fraudgate_stream.transport.records import Record

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ACTIONS = ("allow", "block")
ANY_SIZE = 2**31
_encode = msgspec.json.Encoder().encode


class Verdicts(NamedTuple):
    """Decisions in input order. `rows` gives each one's position in the input."""

    rows: Sequence[int]
    keys: Sequence[bytes]
    messages: Sequence[bytes]
    blocked: Sequence[bool]


class Gate:
    def __init__(self, policy: Policy, model: Model | None, settings: Settings) -> None:
        self.policy = policy
        self.model = model
        self.model_name = model.hash if model else policy.model
        self._settings = settings.screen
        self._fields = fields = settings.fields.model_copy(
            update={
                "segment": policy.segmentation.field or settings.fields.segment,
                "model": None if model else settings.fields.model,
            }
        )
        self._scorer = EventScorer(model, fields.score, transaction_fields(fields))
        self._id_decoder = EventDecoder({fields.id: Wanted(kinds.ID)})
        self._decider = Decider(policy, datetime.now(UTC))

    def screen(
        self, records: Sequence[Record], stamps_ms: Floats
    ) -> tuple[Verdicts, dict[int, Rejection]]:
        keys = list(map(attrgetter("key"), records))
        values = list(map(attrgetter("value"), records))
        decoded = self._scorer.decoder.from_json(values, self._settings.max_message_bytes)
        events = _without_long_keys(self._scorer.score(decoded), keys)
        events, times = self._with_times(events, stamps_ms)
        verdicts = self._decide(events, times, keys)
        if events.rejected and self._settings.on_invalid == "block":
            blocks = self._block_unscored(records, stamps_ms, sorted(events.rejected))
            merged = sorted([*zip(*verdicts, strict=True), *blocks])
            verdicts = Verdicts(*zip(*merged, strict=True)) if merged else verdicts
        return verdicts, events.rejected

    def _with_times(self, events: ScoredEvents, stamps_ms: Floats) -> tuple[ScoredEvents, Floats]:
        name = self._fields.time
        times = kinds.as_microseconds(events.columns[name], self._fields.microseconds_per_time_unit)
        if np.isfinite(times).all():
            return events, times
        times = np.where(np.isnan(times), _stamp_times(stamps_ms[np.array(events.rows)]), times)
        invalid = np.isinf(times)
        why = Rejection("invalid_field", f"{name} must be {kinds.TIME.description}")
        return events.without(dict.fromkeys(np.flatnonzero(invalid).tolist(), why)), times[~invalid]

    def _decide(self, events: ScoredEvents, times: Floats, keys: list[bytes | None]) -> Verdicts:
        fields, now = self._fields, datetime.now(UTC)
        ids: Any = events.texts(fields.id)
        values = events.texts(fields.segment)
        decisions = self._decider.decide(events.scores, events.numbers(fields.amount), values, now)
        blocked = decisions.is_fraud.tolist()
        messages = map(
            Decision,
            ids,
            _datetimes(times),
            events.columns[fields.amount],
            self._decider.segment_names(decisions.band, values),
            events.scores.tolist(),
            decisions.threshold.tolist(),  # infinity is written as null
            blocked,
            map(ACTIONS.__getitem__, blocked),
            repeat(self._settings.enforced),
            repeat(self.policy.version),
            events.texts(fields.model) or repeat(self.model_name),
            repeat(now),
        )
        kept = [keys[row] for row in events.rows] if events.rejected else keys
        return Verdicts(events.rows, _keys_or_ids(kept, ids), list(map(_encode, messages)), blocked)

    def _block_unscored(
        self, records: Sequence[Record], stamps_ms: Floats, rows: list[int]
    ) -> Iterator[tuple[int, bytes, bytes, bool]]:
        readable = self._id_decoder.from_json([records[row].value for row in rows], ANY_SIZE)
        rows = [rows[position] for position in readable.rows]
        ids: Any = kinds.as_texts(readable.columns[self._fields.id])
        times = _datetimes(_stamp_times(stamps_ms[rows]))
        for row, id_, time in zip(rows, ids, times, strict=True):
            decision = Decision(
                *(id_, time, None, None, None, None),
                is_fraud=True,
                action="block",
                enforced=self._settings.enforced,
                policy_version=self.policy.version,
                model=None,
                decided_at=datetime.now(UTC),
            )
            key = records[row].key
            if key is None or len(key) > MAX_KEY_BYTES:
                key = id_.encode()
            yield row, key, _encode(decision), True


def _without_long_keys(events: ScoredEvents, keys: list[bytes | None]) -> ScoredEvents:
    """A decision goes under its transaction's key, so a huge key could make it unsendable."""
    if max(map(len, filter(None, keys)), default=0) <= MAX_KEY_BYTES:
        return events
    why = Rejection("too_large", f"the message's key has more than {MAX_KEY_BYTES} bytes")
    return events.without(
        {at: why for at, row in enumerate(events.rows) if len(keys[row] or b"") > MAX_KEY_BYTES}
    )


def _keys_or_ids(keys: list[Any], ids: Sequence[str]) -> list[bytes]:
    if all(keys):
        return keys
    return [id_.encode() if key is None else key for key, id_ in zip(keys, ids, strict=True)]


def _stamp_times(stamps_ms: Floats) -> Floats:
    """A producer chooses its Kafka timestamps, so they too can be absent (-1) or absurd."""
    times = stamps_ms * 1000
    now = datetime.now(UTC).timestamp() * 1e6
    return np.where((times < 0) | (times >= kinds.LATEST_TIME), now, times)


def _datetimes(microseconds: Floats) -> Iterable[datetime]:
    return map(EPOCH.__add__, microseconds.astype("timedelta64[us]").tolist())
