"""Decision and label messages become rows of the archive."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import polars as pl
from msgspec import Meta

from fraudgate.events import kinds
from fraudgate.events.decoder import Decoded, EventDecoder, Wanted
from fraudgate.events.kinds import Kind
from fraudgate.events.rejection import Rejection
from fraudgate.io.cells import NO, YES
from fraudgate.records.fields import Fields
from fraudgate.types import Floats
from fraudgate_stream.archive.rows import DECISIONS, LABELS, TIME

MAX_MESSAGE_BYTES = 256 * 1024

_BOOLEAN = Kind(bool, "true or false")
_SPELLED = Kind(bool | int | float | str, "one of 0/1, true/false, yes/no or fraud/legit")
_TIME = Kind(Annotated[datetime, Meta(tz=True)], "an ISO 8601 time with its zone")
_SEGMENT = Kind(Annotated[str, Meta(max_length=1024)], "a string of up to 1024 characters")
_VERSION = Kind(Annotated[int, Meta(ge=0, lt=2**62)], "a whole number, 0 or more")
_TRUTHS = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)

_DECISION = {
    "id": Wanted(kinds.ID),
    "time": Wanted(_TIME),
    "amount": Wanted(kinds.AMOUNT.or_null()),
    "segment": Wanted(_SEGMENT.or_null()),
    "fraud_probability": Wanted(kinds.SCORE.or_null()),
    "threshold": Wanted(kinds.SCORE.or_null()),
    "is_fraud": Wanted(_BOOLEAN),
    "action": Wanted(Kind(Literal["block", "allow"], '"block" or "allow"')),
    "enforced": Wanted(_BOOLEAN),
    "policy_version": Wanted(_VERSION),
    "model": Wanted(kinds.NAME.or_null(), required=False),
    "decided_at": Wanted(_TIME),
}
_LABEL = {
    "id": Wanted(kinds.ID),
    "is_fraud": Wanted(_SPELLED),
    "label_time": Wanted(kinds.TIME.or_null(), required=False),
    "source": Wanted(kinds.NAME.or_null(), required=False),
    "final": Wanted(Kind(_SPELLED.type | None, "true or false"), required=False),
}


class Parsed(NamedTuple):
    rows: pl.DataFrame
    rejected: dict[int, Rejection]  # by position among the messages


class Parser:
    def __init__(self, fields: Fields) -> None:
        self._per_unit = fields.microseconds_per_time_unit
        self._decisions = EventDecoder(_DECISION)
        self._labels = EventDecoder(_LABEL)

    def decisions(self, messages: Sequence[bytes | None]) -> Parsed:
        decoded = self._decisions.from_json(messages, MAX_MESSAGE_BYTES)
        columns = decoded.columns
        times = {name: _aware_times(columns[name]) for name in ("time", "decided_at")}
        texts = {name: kinds.as_texts(columns[name]) for name in ("id", "model")}
        rows = _frame({**columns, **times, **texts}, DECISIONS)
        bad = {name: column.is_null() for name, column in times.items() if column.has_nulls()}
        return _without_bad(rows, bad, decoded, self._decisions)

    def labels(self, messages: Sequence[bytes | None]) -> Parsed:
        decoded = self._labels.from_json(messages, MAX_MESSAGE_BYTES)
        columns = decoded.columns
        times = kinds.as_microseconds(columns["label_time"], self._per_unit)
        sources = [source or None for source in kinds.as_texts(columns["source"])]
        converted = {
            "id": kinds.as_texts(columns["id"]),
            "is_fraud": _truths(columns["is_fraud"]),
            "label_time": _times(times),
            "source": sources,
            "final": _truths([final or False for final in columns["final"]]),
        }
        rows = _frame(converted, LABELS)
        bad = {name: rows[name].is_null() for name in ("is_fraud", "label_time", "final")}
        bad["label_time"] &= pl.Series(~np.isnan(times))
        return _without_bad(rows, bad, decoded, self._labels)


def _aware_times(values: Sequence[datetime]) -> pl.Series:
    seconds = np.fromiter(map(datetime.timestamp, values), np.float64, len(values))
    return _times((seconds * 1e6).round())


def _times(micros: Floats) -> pl.Series:
    """Null for what is absent, or no plausible time."""
    is_plausible = (micros >= kinds.EARLIEST_TIME) & (micros < kinds.LATEST_TIME)
    times = np.where(is_plausible, micros, 0).astype(np.int64).view("datetime64[us]")
    times[~is_plausible] = np.datetime64("NaT", "us")
    return pl.Series(times).cast(TIME)


def _frame(columns: dict[str, Any], schema: pl.Schema) -> pl.DataFrame:
    return pl.DataFrame([pl.Series(name, values, schema[name]) for name, values in columns.items()])


def _truths(values: Sequence[Any]) -> list[bool | None]:
    spellings = list(set(values))
    texts = (str(text).strip().lower().removesuffix(".0") for text in spellings)
    meanings = dict(zip(spellings, map(_TRUTHS.get, texts), strict=True))
    return list(map(meanings.get, values))


def _without_bad(
    rows: pl.DataFrame, bad: dict[str, pl.Series], decoded: Decoded, decoder: EventDecoder
) -> Parsed:
    if not any(is_bad.any() for is_bad in bad.values()):
        return Parsed(rows, decoded.rejected)
    invalid = {
        decoded.rows[position]: decoder.invalid(name)
        for name, is_bad in bad.items()
        for position in is_bad.arg_true()
    }
    return Parsed(rows.filter(~pl.any_horizontal(*bad.values())), decoded.rejected | invalid)
