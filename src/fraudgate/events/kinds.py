"""The kinds of value that an event's fields hold, and their conversion to columns."""

import math
import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from fraudgate.types import Floats

MAX_NAME_LENGTH = 256
_LEAST, _MOST = -(10 ** (MAX_NAME_LENGTH - 1)), 10**MAX_NAME_LENGTH
_LARGEST = sys.float_info.max
_COMPACT_DATE = re.compile(r"20\d\d[01]\d[0-3]\d")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST, _LATEST = datetime(1900, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
EARLIEST_TIME, LATEST_TIME = _EARLIEST.timestamp() * 1e6, _LATEST.timestamp() * 1e6


class Kind(NamedTuple):
    type: Any
    description: str

    def or_null(self) -> "Kind":
        return Kind(self.type | None, f"{self.description}, or null")


_Finite = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
_Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]

ID = Kind(
    Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)] | int,
    f"an integer or a string, of 1 to {MAX_NAME_LENGTH} characters",
)
NUMERIC_ID = Kind(Annotated[str, Meta(pattern=r"\A[0-9]{1,256}\Z")] | int, "an integer")
AMOUNT = Kind(Annotated[float, Meta(ge=0, le=_LARGEST)], "a finite number, 0 or more")
SCORE = Kind(Annotated[float, Meta(ge=0, le=1)], "a number from 0 to 1")
NUMBER = Kind(_Finite | bool, "a finite number")
TEXT = Kind(str | int | float | bool, "a string")
NAME = Kind(_Name | int | float | bool, f"a string of up to {MAX_NAME_LENGTH} characters")
TIME = Kind(_Finite | _Name, "an ISO 8601 time, or an epoch in [fields] time_unit")


def _types_of(values: Sequence[Any]) -> set[type]:
    try:
        "".join(values)  # by far the quickest test that all are strings, as they usually are
    except TypeError:
        return set(map(type, values))
    return {str}


def overlong_integers(values: Sequence[Any]) -> list[int]:
    """Their positions. The decoder limits the length of strings, but has no such rule for these."""
    types = _types_of(values)
    if int not in types or (types == {int} and min(values) > _LEAST and max(values) < _MOST):
        return []
    return [at for at, v in enumerate(values) if isinstance(v, int) and not _LEAST < v < _MOST]


def as_texts(values: Sequence[Any]) -> Sequence[str | None]:
    """Values as a file would spell them: 5411 and 5411.0 are both "5411"."""
    types = _types_of(values)
    if types <= {str, type(None)}:
        return values
    return list(map(str if types == {int} else _as_text, values))


def _as_text(value: str | float | bool | None) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and math.isnan(value):  # a data frame's way to write a gap
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).lower()


def as_zoned_times(values: Sequence[Any]) -> list[datetime] | None:
    """A short cut past `as_microseconds`, for when all are plausible ISO times with a zone."""
    try:
        times = list(map(datetime.fromisoformat, values))
        zones = {time.tzinfo for time in times}
        if None in zones:
            return None
        if zones != {UTC}:
            times = [time.astimezone(UTC) for time in times]
        return times if min(times) >= _EARLIEST and max(times) < _LATEST else None
    except (TypeError, ValueError, OverflowError):
        return None


def as_microseconds(values: Sequence[Any], per_unit: float) -> Floats:
    """Epoch microseconds: NaN for null, and infinity for what is no plausible time."""
    if str in _types_of(values):
        times = np.array([_microseconds(value, per_unit) for value in values])
    else:
        with np.errstate(over="ignore"):
            times = np.array(values, np.float64) * per_unit
    times[(times < EARLIEST_TIME) | (times >= LATEST_TIME)] = math.inf
    return times.round()


def _microseconds(value: str | float | None, per_unit: float) -> float:
    if value is None or value == "":  # a blank is how a spreadsheet says that it does not know
        return math.nan
    if not isinstance(value, str):
        return value * per_unit
    try:
        if value.replace(".", "", 1).isdecimal() and not _COMPACT_DATE.fullmatch(value):
            return float(value) * per_unit
        time = datetime.fromisoformat(value)
    except ValueError:
        return math.inf
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - EPOCH) / timedelta.resolution
