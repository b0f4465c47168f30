"""A file's columns, read by the rules in `records.values`.

Polars reads the usual spellings, and the rules read each other distinct value. A column can settle
what one value cannot: which mark is the decimal one, and whether days or months come first.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import polars as pl

from fraudgate.io.frames import UTC_TIME, as_iso, time_series
from fraudgate.records import values
from fraudgate.records.values import COMPACT_DATES, NO_TIME, Ambiguous, BadValue

CODE = r"^(?:0\d|\+\d+$|\d{16,}$)"  # a postcode, a phone or a card: a number would lose characters
SPREADSHEET_DAYS = (25_569, 55_000)  # from 1970 to 2050
MOST_STRAY_SHARE, MOST_STRAY_WORDS, LEAST_DISTINCT_NUMBERS = 0.1, 3, 20
_ISO_FORMATS = (
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f UTC",
    "%Y-%m-%d %H:%M:%S%.f %z",
)


class BadCell(Exception):
    """The cells of a column that cannot be read, and what is wrong with the first of them."""

    def __init__(self, is_bad: pl.Series, problem: str, is_ambiguous: bool = False) -> None:
        self.is_bad, self.problem, self.is_ambiguous = (
            is_bad.fill_null(False),
            problem,
            is_ambiguous,
        )


def refuse(is_bad: pl.Series, problem: str, is_ambiguous: bool = False) -> None:
    if is_bad.any():
        raise BadCell(is_bad, problem, is_ambiguous)


def _by_rule(column: pl.Series, rule: Callable[[Any], Any], usual: pl.Series) -> pl.Series:
    """`usual`, with its nulls filled in by the rule."""
    if usual.null_count() == column.null_count():
        return usual
    distinct, results = column.filter(usual.is_null()).drop_nulls().unique(maintain_order=True), []
    problems: dict[int, str] = {}
    for at, value in enumerate(distinct):
        try:
            results.append(rule(value))
        except Ambiguous as error:
            raise BadCell(column == value, str(error), is_ambiguous=True) from None
        except BadValue as error:
            problems[at] = str(error)
            if len(problems) > len(column) // 100:  # too many to be set aside
                break
    if problems:
        raise BadCell(column.is_in(distinct[list(problems)].implode()), problems[min(problems)])
    read = pl.Series(results, dtype=usual.dtype)
    return usual.fill_null(column.replace_strict(distinct, read, default=None))


def _by_convention(read: Callable[[Any], pl.Series], conventions: Iterable[str]) -> pl.Series:
    """The reading under the one convention that fits the whole column."""
    readings, errors = [], []
    for convention in conventions:
        try:
            readings.append(read(convention))
        except BadCell as error:
            errors.append(error)
    if not readings:
        raise min(errors, key=lambda error: (error.is_bad.sum(), -error.is_bad.arg_true()[0]))
    if not readings[0].equals(readings[-1]):
        read(None)  # says which value is in doubt
        refuse(readings[0] != readings[-1], values.AMBIGUOUS_NUMBER, is_ambiguous=True)
    return readings[0]


def _nulls(column: pl.Series, dtype: Any) -> pl.Series:
    return pl.repeat(None, len(column), dtype=dtype, eager=True)


def _scalars(column: pl.Series) -> pl.Series:
    """The column as numbers, booleans or text."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Null):
        refuse(column.is_not_null(), "is not a single number or text")
        return _nulls(column, pl.String)
    if column.dtype == pl.Datetime:
        return pl.select(as_iso(pl.lit(column))).to_series()
    if column.dtype.is_float():
        return column.fill_nan(None)
    return column if column.dtype.is_integer() else column.cast(pl.String)


def as_text(column: pl.Series, rule: Callable[[Any], str | None]) -> pl.Series:
    return _by_rule(_scalars(column), rule, _nulls(column, pl.String))


def as_ids(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Float32:
        refuse(column.fill_nan(None).abs() >= 2**24, "has lost digits; store it as text")
    if column.dtype.is_float():
        return as_text(column, values.to_id)
    ids = _scalars(column).cast(pl.String)
    refuse(
        ids.str.contains(r"^\d\.\d+[eE]\+\d+$"), "was rounded by a spreadsheet; export ids as text"
    )
    is_usual = ids.str.len_bytes().is_between(1, values.MAX_NAME_LENGTH)
    return _by_rule(ids, values.to_id, ids.set(~is_usual.fill_null(True), None))


def as_flags(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean:
        return column
    return _by_rule(_scalars(column), values.to_flag, _nulls(column, pl.Boolean))


def as_numbers(column: pl.Series, booleans: bool = True, is_csv: bool = False) -> pl.Series:
    if column.dtype.is_numeric() or (booleans and column.dtype == pl.Boolean):
        return column.cast(pl.Float64).fill_nan(None)
    text = _scalars(column)

    def read(mark: str | None) -> pl.Series:
        plain = text.str.replace_many([",", "."], [".", "?"]) if mark == "," else text
        rule = partial(values.to_number, decimal_mark=mark, booleans=booleans)
        return _by_rule(text, rule, plain.cast(pl.Float64, strict=False)).fill_nan(None)

    if (numbers := text.cast(pl.Float64, strict=False)).null_count() == text.null_count():
        return numbers.fill_nan(None)
    if len(signs := (currencies := text.str.extract(r"(\p{Sc})")).drop_nulls()):
        refuse(currencies != signs[0], f"is not a number in {signs[0]}, as those before it are")
    # Outside CSV each value stands for itself, as in an event, unless one is in doubt.
    if not (is_csv and text.str.contains(",", literal=True).any()):
        with suppress(BadCell):
            return read(None)
    return _by_convention(read, ".,")


def without_doubtful_points(text: pl.Series) -> pl.Series:
    """Refuse a column in which every point could be marking thousands."""
    if text.str.contains(r"^(?:\d+|[1-9]\d{0,2}\.\d{3})$").all():
        refuse(text.str.contains(".", literal=True), values.AMBIGUOUS_NUMBER, is_ambiguous=True)
    return text


def as_times(column: pl.Series, microseconds_per_unit: float) -> pl.Series:
    if column.dtype in (pl.Datetime, pl.Date):
        usual = column.cast(UTC_TIME)
        column = (
            pl.select(as_iso(pl.lit(usual))).to_series() if _implausible(usual).any() else usual
        )
    else:
        column = _scalars(column)
        usual = _usual_times(column, microseconds_per_unit)
    usual = usual.set(_implausible(usual), None).dt.epoch("us")

    if usual.null_count() == column.null_count():
        return usual.cast(UTC_TIME)
    # Times seldom repeat, but their dates and their times of day do, so those are read apart.
    column = column.cast(pl.String)
    parts = column.str.extract_groups(r"^(.+?)[ ,T]+(\d\d?:\d\d:\d\d(?: ?[AP]M)?)$").struct.unnest()
    dates = (parts[:, 0] + " 00:00").fill_null(column)
    clocks = ("1970-01-01 " + parts[:, 1]).set(usual.is_not_null(), None)
    rule = partial(values.to_time, microseconds_per_unit=microseconds_per_unit)
    since_midnight = _by_rule(clocks, rule, _nulls(column, pl.Int64)).fill_null(0)

    def read(first: str | None) -> pl.Series:
        days = _by_rule(dates, partial(rule, first=first), usual).replace(NO_TIME, None)
        return (days + since_midnight).cast(UTC_TIME)

    try:
        return read(None)
    except BadCell as error:
        if not error.is_ambiguous:
            raise
    return _by_convention(read, ("day", "month"))


def _implausible(times: pl.Series) -> pl.Series:
    bounds = values.EARLIEST_TIME, values.LATEST_TIME
    return ~times.dt.epoch("us").is_between(*bounds, closed="left").fill_null(True)


def _usual_times(column: pl.Series, microseconds_per_unit: float) -> pl.Series:
    """Epochs, or ISO times in one form, with null for the rest."""
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count() < len(numbers):
        if numbers.is_between(*SPREADSHEET_DAYS).all():
            refuse(
                numbers.is_not_null(), "may be a spreadsheet's count of days; format it as a date"
            )
        may_be_date = numbers.is_between(*COMPACT_DATES).fill_null(False)
        sample = numbers.filter(may_be_date).head(1000).to_list()
        # Seconds that count from 0 pass through these numbers too, but few of them spell dates.
        if 2 * sum(map(bool, map(values.compact_date, sample))) >= len(sample):
            numbers = numbers.set(may_be_date, None)
        return time_series(values.from_epoch(numbers.to_numpy(), microseconds_per_unit))
    text = column.cast(pl.String)
    text = text.set(~text.str.contains(r"^\d{4}-\d\d-\d\d.\d\d:\d\d:[0-5]").fill_null(True), None)
    parse = partial(text.str.to_datetime, time_unit="us", time_zone="UTC", strict=False)
    for form in _ISO_FORMATS:
        if (times := parse(form)).null_count() == text.null_count():
            break
    return times


def has_no_dates(column: pl.Series) -> bool:
    """Whether a column is blank, or holds only times of day."""
    if column.dtype in (pl.Datetime, pl.Date) or column.dtype.is_numeric():
        return column.null_count() == len(column)
    return _scalars(column).str.contains(rf"(?i)^\s*(?:{values.TIME_OF_DAY})?\s*$").all()


def joined_times(parts: list[pl.Series]) -> pl.Series:
    """As `values.joined_time`, for whole columns."""
    first, *others = (as_text(part, values.text_rule()) for part in parts)
    rest = pl.concat_str([pl.lit(part) for part in others], separator=" ", ignore_nulls=True)
    return pl.select(
        pl.lit(first).str.strip_suffix(" 00:00:00").str.strip_suffix("T00:00:00Z") + " " + rest
    ).to_series()


def as_written(text: pl.Series) -> pl.Series:
    """CSV text of unknown meaning as whole numbers, numbers or booleans, if all of it reads so."""
    if text.str.contains(CODE).any():
        return text
    sample = text.drop_nulls().head(100)
    if sample.cast(pl.Int64, strict=False).null_count() == 0:
        whole = text.cast(pl.Int64, strict=False)
        if whole.null_count() == text.null_count():
            return whole
    try:
        numbers = as_numbers(text, is_csv=True)
    except BadCell:
        return text
    if numbers.null_count() == len(text):
        return text
    is_boolean = sample.str.to_lowercase().is_in(["true", "false"]).any()
    return numbers.cast(pl.Boolean) if is_boolean and numbers.is_in([0.0, 1.0]).all() else numbers


def stray_words(text: pl.Series) -> pl.Series:
    """Marks the few cells, such as `?`, that keep a column of quantities from being numbers."""
    is_word = ~text.str.contains(r"^[+-]?\p{Sc}?[\d.,]*\d(?:[eE][+-]?\d+)?$")
    words, numbers = text.filter(is_word), text.filter(~is_word)
    are_strays = (
        len(words) <= MOST_STRAY_SHARE * len(numbers)
        and words.n_unique() <= MOST_STRAY_WORDS
        and numbers.n_unique() >= LEAST_DISTINCT_NUMBERS
        and not numbers.str.contains(CODE).any()
    )
    return is_word & are_strays
