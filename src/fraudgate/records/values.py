"""How names are matched, and how a value becomes text, a number, a time or a yes or no.

These rules hold for events, files and data frames alike. The readers in `io` have faster ways
through the usual spellings, and property tests hold those to the rules here.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from fraudgate.types import Floats, Ints

MAX_NAME_LENGTH = 256
LARGEST_EXACT_FLOAT = 2**53
YES = ["1", "true", "t", "yes", "y", "fraud", "fraudulent"]
NO = ["0", "false", "f", "no", "n", "legit", "legitimate", "genuine", "not fraud", "non-fraud"]
# In text, letter case tells a gap from a category such as "none". Elsewhere any case is a gap.
GAP_WORDS = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "\\N", ""}
REAL_WORDS = ("NA", "None")  # often values in their own right: North America, no 3-D Secure
_GAP_WORDS_IN_ANY_CASE = {word.lower() for word in GAP_WORDS}
# The rule for text changes nothing that has only these characters, unless it ends like a whole
# number with a point or is one of these words, in any letter case.
PLAIN_CHARACTERS = bytes(range(ord("!"), ord("~") + 1)).replace(b"'", b"")
RESPELLED = {
    "".join(letters)
    for word in ("true", "false", *GAP_WORDS)
    for letters in product(*zip(word.lower(), word.upper(), strict=True))
}

# Times are microseconds since 1970, in UTC.
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NO_TIME = -(2**63)  # numpy's NaT
EARLIEST_TIME, LATEST_TIME = -2_208_988_800 * 10**6, 7_258_118_400 * 10**6  # 1900 and 2200
ISO_TIME = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-][\d:]+)?)?$"
TIME_OF_DAY = r"\d\d?:\d\d[\d:.]* ?(?:[ap]m)?"
COMPACT_DATES = (19_000_101, 20_991_231)

_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")
_NUMBER_WITH_MARKS = {
    decimal: re.compile(
        rf"[+-]?(?=[{decimal}]?\d)(?:[1-9]\d{{0,2}}(?:[{group} ']\d{{2,3}})*[{group} ']\d{{3}}|\d*)"
        rf"(?:[{decimal}]\d*)?(?:e[+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_EPOCH_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?(?:e\+?\d+)?")
_DATE_AND_CLOCK = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(.{6,20}?)"
    r"(?:[t ,]+(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)?"
    r" ?([ap]m)? ?(?:z|utc|gmt)? ?(?:([+-])([01]\d):?([0-5]\d)?)?)?"
)
_PLAIN_DATES = ("%Y %m %d", "%d %B %Y", "%d %b %Y", "%d %B %y", "%d %b %y", "%B %d %Y", "%b %d %Y")
_ORDERED_DATES = {"day": ("%d %m %Y", "%d %m %y"), "month": ("%m %d %Y", "%m %d %y")}
AMBIGUOUS_NUMBER = "may hold decimals or thousands; write it with no thousands separator"
_NOT_A_TIME = "is not a time such as 2024-01-31T09:30:00Z"


class BadValue(ValueError):
    """The message says what is wrong, as in "is not a number". It may quote the value."""


class Ambiguous(BadValue):
    """The value or name can be read in two ways."""


def loosely(name: object) -> str:
    """A name without its letter case or spacing: `Is Fraud` matches `is_fraud`."""
    return "".join(str(name).replace("_", "").replace("-", "").split()).casefold()


@lru_cache(maxsize=16)
def match_names(wanted: tuple[str, ...], present: tuple[str, ...]) -> tuple[str | None, ...]:
    """For each wanted name, the same name if it is present, or else its one other spelling."""
    spellings: dict[str, list[str]] = {}
    for name in present:
        spellings.setdefault(loosely(name), []).append(name)
    matches = []
    for name in wanted:
        found = spellings.get(loosely(name), [])
        if len(found) > 1 and name not in found:
            raise Ambiguous(f"both {found[0][:60]!r} and {found[1][:60]!r} may be {name!r}")
        matches.append(name if name in found else next(iter(found), None))
    return tuple(matches)


def to_id(value: Any, longest: int = MAX_NAME_LENGTH) -> str | None:
    """Exact text, since others join on it."""
    if isinstance(value, bool):
        raise BadValue("is not an integer or text")
    if isinstance(value, float) and (abs(value) >= LARGEST_EXACT_FLOAT or value % 1 > 0):
        raise BadValue("has lost digits, or is not a whole number; store it as text")
    return _limited(value if isinstance(value, str) else _spelled(value), longest) or None


def text_rule(
    known: Iterable[str] = (), longest: float = math.inf, as_written: bool = False
) -> Callable[[Any], str | None]:
    """The rule for a category, whose `known` values are those that a model or a policy names.

    `5411`, `5411.0` and `" 5411"` are one value, as are `true` and `"True"`. The result is spelled
    as the known value is. A word such as `NULL` is a gap, unless it is known. With `as_written`,
    text that matches no known value is left alone.
    """
    exact = set(known)
    spelling_of = {_plainly(word): word for word in sorted(exact, reverse=True)}
    for word in sorted(exact):
        if re.fullmatch(r"-?(?:0|[1-9]\d*)\.\d+", word):  # "2.10" may arrive as the number 2.1
            spelling_of.setdefault(_spelled(float(word)), word)
        if word == _plainly(word):
            spelling_of[word] = word

    def to_text(value: Any) -> str | None:
        if isinstance(value, str) and value in exact:
            return value
        text = _limited(_plainly(value) if isinstance(value, str) else _spelled(value), longest)
        if as_written and text and isinstance(value, str):
            return spelling_of.get(text, value)
        return spelling_of.get(text, None if text in GAP_WORDS else text) if text else None

    return to_text


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if text[:1] == text[-1:] == "'" and text.count("'") == 2 else text


def _plainly(text: str) -> str:
    text = _unquoted(text)
    if text.lower() in ("true", "false"):
        return text.lower()
    whole = _WHOLE_WITH_POINT.fullmatch(text) if text.endswith("0") else None
    return whole[1] if whole else text


def _spelled(value: Any) -> str:
    """What is not text, as text. A gap is empty."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, int) and abs(value) >= 10**1000:
        raise BadValue("is too long")
    if isinstance(value, list | tuple | dict | bytes):
        raise BadValue("is not a single number or text")
    return value.isoformat() if isinstance(value, date) else _plainly(str(value))


def _limited(text: str, longest: float) -> str:
    if len(text) > longest:
        raise BadValue(f"is longer than {longest} characters")
    return text


def _tidied(value: Any) -> str | None:
    """Lower-case text in plain characters, or None for a gap."""
    text = value if isinstance(value, str) else _spelled(value)
    text = _limited(_unquoted(unicodedata.normalize("NFKC", text)).lower(), 1000)
    return None if text in _GAP_WORDS_IN_ANY_CASE else text


def to_number(value: Any, decimal_mark: str | None = None, booleans: bool = True) -> float:
    """NaN for a gap. Text may be `$1,234.50` or `1.234,50 €`, and is refused if it may be both."""
    if isinstance(value, float | Decimal) or (type(value) is int and abs(value) < 10**300):
        return float(value)
    if (text := _tidied(value)) is None:
        return math.nan
    if booleans and text in ("true", "false"):
        return float(text == "true")
    if decimal_mark != "," and "_" not in text:
        with suppress(ValueError):
            return float(text)
    text = text.strip(currency_signs(text[0] + text[-1])[:1] + " ")
    readings = {
        float(re.sub(r"[^\de+\-" + mark + "]", "", text).replace(mark, "."))
        for mark in decimal_mark or ".,"
        if _NUMBER_WITH_MARKS[mark].fullmatch(text)
    }
    if len(readings) > 1:
        raise Ambiguous(AMBIGUOUS_NUMBER)
    if not readings:
        raise BadValue("is not a number")
    return readings.pop()


def currency_signs(text: str) -> str:
    return "".join(char for char in text if unicodedata.category(char) == "Sc")


def to_flag(value: Any) -> bool | None:
    if (text := _tidied(value)) is None:
        return None
    if (
        text := re.sub(r"(?<=^[01])(?:[.,]0+)?(?:e[+-]?0+)?$|(?<=^0)e-\d+$", "", text)
    ) not in YES + NO:
        raise BadValue("is not one of 0/1, true/false, yes/no or fraud/legit")
    return text in YES


def to_time(value: Any, microseconds_per_unit: float, first: str | None = None) -> int:
    """`NO_TIME` for a gap, and for a time of day alone. A time with no zone is in UTC.

    A number is an epoch, unless it spells a date, as 20260131 does. `first` is "day" or "month",
    where it is known which of them leads in a date such as 01/02/2024.
    """
    if (text := _tidied(value)) is None or re.fullmatch(TIME_OF_DAY, text):
        return NO_TIME
    if not _EPOCH_NUMBER.fullmatch(text):
        time = (_read_time(text, first) - EPOCH) // timedelta.resolution
    elif day := compact_date(number := float(text.replace(",", "."))):
        time = (day - EPOCH) // timedelta.resolution
    elif (time := int(from_epoch(np.array([number]), microseconds_per_unit)[0])) == NO_TIME:
        raise BadValue("is not between 1900 and 2200; check [fields] time_unit")
    if not EARLIEST_TIME <= time < LATEST_TIME:
        raise BadValue("is not between 1900 and 2200")
    return time


def joined_time(*parts: Any) -> Any:
    """A time from its parts, such as a date and a time of day. If the first is a gap, so is it."""
    try:
        if _tidied(parts[0]) is None:
            return None
        first = _spelled(parts[0]).removesuffix(" 00:00:00").removesuffix("T00:00:00Z")
        return " ".join(filter(None, [first, *map(_spelled, parts[1:])]))
    except BadValue:
        return parts  # which is no time either


def to_time_text(value: Any) -> str | None:
    """A time as a model's text input. ISO text and epochs stay, and other spellings become ISO."""
    if (text := _spelled(value)) in GAP_WORDS:
        return None
    if not (re.search(ISO_TIME, text) or _EPOCH_NUMBER.fullmatch(text)):
        with suppress(BadValue):
            text = (EPOCH + to_time(text, 1) * timedelta.resolution).isoformat()
            return text.replace("+00:00", "Z")
    return text


def compact_date(number: float) -> datetime | None:
    if COMPACT_DATES[0] <= number <= COMPACT_DATES[1] and number == int(number):
        return _date(str(int(number)), ["%Y%m%d"], least_length=8)
    return None


def from_epoch(numbers: Floats, microseconds_per_unit: float) -> Ints:
    """`NO_TIME` for NaN, and for a time that is not plausible."""
    with np.errstate(over="ignore"):
        times = (numbers * microseconds_per_unit).round()
    is_plausible = (times >= EARLIEST_TIME) & (times < LATEST_TIME)
    return np.where(is_plausible, times, NO_TIME).astype(np.int64)


def _read_time(text: str, first: str | None) -> datetime:
    if text.endswith("]"):  # Java names the zone after its offset, which is all that matters
        text = re.sub(r"(z|[+-]\d\d:\d\d)\[[\w/+:-]+]$", r"\1", text)
    with suppress(ValueError):
        time = datetime.fromisoformat(text.upper())
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    if not (parts := _DATE_AND_CLOCK.fullmatch(text)) or int(parts[2] or 0) > 23:
        raise BadValue(_NOT_A_TIME)
    day, hour, minute, second, fraction, half, sign, zone_hours, zone_minutes = parts.groups("0")
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half == "pm")
    east = (int(zone_hours) * 60 + int(zone_minutes)) * (-1 if sign == "-" else 1)
    seconds = hours * 3600 + (int(minute) - east) * 60 + int(second)
    return _read_date(day, first) + timedelta(0, seconds, int(fraction[:6].ljust(6, "0")))


@lru_cache(maxsize=4096)
def _read_date(text: str, first: str | None) -> datetime:
    words = re.sub(r"[-/., ]+", " ", text)
    plain = _date(words, _PLAIN_DATES) or _date(words, ["%Y%m%d"], least_length=8)
    orders = [first] if first else list(_ORDERED_DATES)
    days = [day for order in orders if (day := plain or _date(words, _ORDERED_DATES[order]))]
    if not days or not 1900 <= days[0].year < 2200:
        raise BadValue(_NOT_A_TIME)
    if days[0] != days[-1]:
        raise Ambiguous(f"may be {days[0]:%F} or {days[-1]:%F}; write dates as YYYY-MM-DD")
    return days[0]


def _date(text: str, forms: Collection[str], least_length: int = 0) -> datetime | None:
    for form in forms if len(text) >= least_length else ():
        with suppress(ValueError):
            return datetime.strptime(text, form).replace(tzinfo=UTC)
    return None
