"""Times in their common spellings, turned into UTC. A time with no zone is taken as UTC."""

from datetime import datetime

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.cells import BadCell, as_numbers, as_text, refuse, tidied

UTC_TIME = pl.Datetime("us", "UTC")
LATEST_EPOCH_MICROSECONDS = 7_258_118_400 * 10**6  # the year 2200
SPREADSHEET_DAYS = (25_569, 55_000)  # from 1970 to 2050

_ISO_FORMATS = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f")
_DATE_AND_CLOCK = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<date>.+?)"
    r"(?:[t ,]+(?<hour>\d\d?):(?<minute>[0-5]\d)(?::(?<second>[0-5]\d(?:[.,]\d+)?))?"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)?)?)?$"
)
# The shape of a date, once its parts are joined by spaces, and how to read it.
_PLAIN_DATES = {
    r"^\d{4} \d\d? \d\d?$": "%Y %m %d",
    r"^\d{8}$": "%Y%m%d",
    r"^\d\d? [a-z]+ \d{4}$": "%d %B %Y",
    r"^\d\d? [a-z]+ \d\d$": "%d %B %y",
    r"^[a-z]+ \d\d? \d{4}$": "%B %d %Y",
}
_DAY_FIRST = {r"^\d\d? \d\d? \d{4}$": "%d %m %Y", r"^\d\d? \d\d? \d\d$": "%d %m %y"}
_MONTH_FIRST = {shape: form.replace("%d %m", "%m %d") for shape, form in _DAY_FIRST.items()}
_COMPACT_DATE = r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])$"


def as_times(column: pl.Series, microseconds_per_unit: float) -> pl.Series:
    if column.dtype in (pl.Datetime, pl.Date):
        return column.cast(UTC_TIME)
    text = as_text(column)
    if text.str.contains(r"^\d{4}-").all():
        for form in _ISO_FORMATS:
            times = text.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False)
            if times.null_count() == text.null_count():
                return times
    text = tidied(text)
    is_number = text.str.contains(r"^-?\d+(?:[.,]\d+)?(?:e\+?\d+)?$")
    if is_number.all() and not text.str.contains(_COMPACT_DATE).all():
        return _from_epoch(text, microseconds_per_unit)
    return _from_words(text)


def has_no_dates(column: pl.Series) -> bool:
    """Whether a column is blank, or holds only times of day."""
    if column.dtype in (pl.Datetime, pl.Date) or column.dtype.is_numeric():
        return column.null_count() == len(column)
    return as_text(column).str.contains(r"(?i)^\s*(?:\d\d?:\d\d[\d:.]* ?(?:[ap]m)?)?\s*$").all()


def parse_time(option: str, text: str, microseconds_per_unit: float) -> datetime:
    """One time that a person typed, in any spelling that a file may use."""
    try:
        time: datetime | None = as_times(pl.Series([text]), microseconds_per_unit)[0]
    except BadCell as error:
        raise FraudgateError(f"{option}: {text!r} {error.problem}") from None
    if time is None:
        raise FraudgateError(f"{option} needs a time, such as 2024-01-31T09:30:00Z")
    return time


def as_iso(times: pl.Expr) -> pl.Expr:
    return times.cast(UTC_TIME).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")


def _from_epoch(text: pl.Series, microseconds_per_unit: float) -> pl.Series:
    numbers = as_numbers(text)
    if numbers.is_between(*SPREADSHEET_DAYS).all():
        refuse(numbers.is_not_null(), "may be a spreadsheet's count of days; format it as a date")
    microseconds = numbers * microseconds_per_unit
    refuse(
        ~microseconds.is_between(0, LATEST_EPOCH_MICROSECONDS),
        "is not between 1970 and 2200; set [fields] time_unit to s, ms, us or ns",
    )
    return microseconds.round().cast(pl.Int64).cast(UTC_TIME)


def _from_words(text: pl.Series) -> pl.Series:
    parts = text.str.extract_groups(_DATE_AND_CLOCK).struct.unnest()
    dates = parts["date"].str.replace_all(r"[-/., ]+", " ")
    readings = [_dates(dates, _PLAIN_DATES | order) for order in (_DAY_FIRST, _MONTH_FIRST)]
    days, other = sorted(readings, key=pl.Series.null_count)
    is_unread = days.is_null() | (parts["hour"].cast(pl.Int64, strict=False) > 23)
    refuse(is_unread & text.is_not_null(), "is not a time such as 2024-01-31T09:30:00Z")
    if other.null_count() == days.null_count() and (days != other).any():
        index = (days != other).arg_true()[0]
        raise BadCell(index, f"may be {days[index]} or {other[index]}; write dates as YYYY-MM-DD")
    since_midnight = parts.select(_seconds_since_midnight() * 1e6).to_series().round()
    return (days.cast(UTC_TIME) + since_midnight.cast(pl.Duration("us"))).alias(text.name)


def _dates(dates: pl.Series, forms: dict[str, str]) -> pl.Series:
    date = pl.col(dates.name)
    readings = (
        pl.when(date.str.contains(shape)).then(date).str.to_date(form, strict=False)
        for shape, form in forms.items()
    )
    return dates.to_frame().select(pl.coalesce(readings)).to_series()


def _seconds_since_midnight() -> pl.Expr:
    hour, minute, second, zone_hours, zone_minutes = (
        pl.col(part).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)
        for part in ("hour", "minute", "second", "hours", "minutes")
    )
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "pm"))
    east = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    return (hour - east * zone_hours) * 3600 + (minute - east * zone_minutes) * 60 + second
