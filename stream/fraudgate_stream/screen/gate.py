"""A policy and its model: raw transactions in, encoded decisions out. No I/O happens here."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fraudgate.events import kinds
from fraudgate.events.decoder import EventDecoder, Wanted
from fraudgate.events.rejection import Rejection
from fraudgate.events.transactions import EventScorer, ScoredEvents, transaction_fields
from fraudgate.models.model import Model
from fraudgate.policy.decider import Decider
from fraudgate.policy.policy import Policy
from fraudgate.types import Bools, Floats
from fraudgate_stream.kafka.packed import Packed
from fraudgate_stream.kafka.records import Record
from fraudgate_stream.messages import MAX_KEY_BYTES, Decision
from fraudgate_stream.settings import Settings

ACTIONS = ("allow", "block")
MAX_BYTES_FOR_AN_ID = 16 * 2**20  # a message too large to score may still be blocked
_encode_lines = msgspec.json.Encoder().encode_lines


class Verdicts(NamedTuple):
    """Decisions in input order. `rows` gives each one's position in the input."""

    rows: Sequence[int]
    keys: Packed
    messages: Packed
    blocked: Bools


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
        keys = [record.key for record in records]
        values = [record.value for record in records]
        decoded = self._scorer.decoder.from_json(values, self._settings.max_message_bytes)
        events = self._without_oversized(self._scorer.score(decoded), keys)
        events, times = self._with_times(events, stamps_ms)
        rows, (decisions, blocked) = events.rows, self._decide(events, times)
        if events.rejected:
            if self._settings.on_invalid == "block":
                by_row = dict(zip(rows, decisions, strict=True))
                by_row.update(self._block_unscored(values, stamps_ms, sorted(events.rejected)))
                rows = sorted(by_row)
                decisions = [by_row[row] for row in rows]
                blocked = np.array([decision.is_fraud for decision in decisions], bool)
            keys = [keys[row] if len(keys[row] or b"") <= MAX_KEY_BYTES else None for row in rows]
        messages = Packed.of_lines(_encode_lines(decisions))
        return Verdicts(rows, _keys_or_ids(keys, decisions), messages, blocked), events.rejected

    def _without_oversized(self, events: ScoredEvents, keys: list[bytes | None]) -> ScoredEvents:
        """These go into the decision, which must fit its topic and the archive."""
        refused = {}
        if max(map(len, filter(None, keys)), default=0) > MAX_KEY_BYTES:
            why = Rejection("too_large", f"the message's key has more than {MAX_KEY_BYTES} bytes")
            sizes = (len(keys[row] or b"") for row in events.rows)
            refused = {at: why for at, size in enumerate(sizes) if size > MAX_KEY_BYTES}
        for name in filter(None, (self._fields.id, self._fields.segment, self._fields.model)):
            why = self._scorer.decoder.invalid(name)
            refused |= dict.fromkeys(kinds.overlong_integers(events.columns[name]), why)
        return events.without(refused)

    def _with_times(
        self, events: ScoredEvents, stamps_ms: Floats
    ) -> tuple[ScoredEvents, Iterable[datetime]]:
        name = self._fields.time
        if plain := kinds.as_zoned_times(events.columns[name]):
            return events, plain
        times = kinds.as_microseconds(events.columns[name], self._fields.microseconds_per_time_unit)
        if not np.isfinite(times).all():
            times = np.where(np.isnan(times), _stamp_times(stamps_ms[events.rows]), times)
            invalid = np.isinf(times)
            why = Rejection("invalid_field", f"{name} must be {kinds.TIME.description}")
            events = events.without(dict.fromkeys(np.flatnonzero(invalid).tolist(), why))
            times = times[~invalid]
        return events, _datetimes(times)

    def _decide(
        self, events: ScoredEvents, times: Iterable[datetime]
    ) -> tuple[list[Decision], Bools]:
        fields, now = self._fields, datetime.now(UTC)
        ids: Any = events.texts(fields.id)
        values = events.texts(fields.segment)
        decisions = self._decider.decide(events.scores, events.numbers(fields.amount), values, now)
        blocked = decisions.is_fraud.tolist()
        messages = map(
            Decision,
            ids,
            times,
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
        return list(messages), decisions.is_fraud

    def _block_unscored(
        self, values: Sequence[bytes | None], stamps_ms: Floats, rows: list[int]
    ) -> Iterator[tuple[int, Decision]]:
        readable = self._id_decoder.from_json([values[row] for row in rows], MAX_BYTES_FOR_AN_ID)
        ids = readable.columns[self._fields.id]
        overlong = kinds.overlong_integers(ids)
        times = list(_datetimes(_stamp_times(stamps_ms)))
        for at, position in enumerate(readable.rows):
            if at not in overlong:
                row = rows[position]
                block = Decision(
                    *(str(ids[at]), times[row], None, None, None, None),
                    is_fraud=True,
                    action="block",
                    enforced=self._settings.enforced,
                    policy_version=self.policy.version,
                    model=None,
                    decided_at=datetime.now(UTC),
                )
                yield row, block


def _keys_or_ids(keys: list[Any], decisions: list[Decision]) -> Packed:
    if not all(keys):
        keys = [key or made.id.encode() for key, made in zip(keys, decisions, strict=True)]
    return Packed.of(keys)


def _stamp_times(stamps_ms: Floats) -> Floats:
    """A producer chooses its Kafka timestamps, so they too can be absent (-1) or absurd."""
    times = stamps_ms * 1000
    now = datetime.now(UTC).timestamp() * 1e6
    return np.where((times < 0) | (times >= kinds.LATEST_TIME), now, times)


def _datetimes(microseconds: Floats) -> Iterable[datetime]:
    return map(kinds.EPOCH.__add__, microseconds.astype("timedelta64[us]").tolist())
