"""A file's columns, read by the rules in `records.values`.

Polars reads the usual spellings, and the rules read each other distinct value. A column can settle
what one value cannot: which mark is the decimal one, and whether days or months come first.
Each such question is put to the whole column, so no answer depends on where its pieces end.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import polars as pl

from fraudgate.io.frames import UTC_TIME, as_iso, time_series
from fraudgate.io.pieces import Column, Step
from fraudgate.records import values
from fraudgate.records.batch import MAX_KEY_LENGTH
from fraudgate.records.values import COMPACT_DATES, NO_TIME, Ambiguous, BadValue

CODE = r"^(?:0\d|\+\d+$|\d{16,}$)"  # a postcode, a phone or a card: a number would lose characters
SPREADSHEET_DAYS = (25_569, 55_000)  # from 1970 to 2050
MOST_STRAY_SHARE, MOST_STRAY_WORDS, LEAST_DISTINCT_NUMBERS = 0.1, 3, 20
REMEMBERED_VALUES = 100_000  # more than a day has seconds
_LONGEST_RESPELLED = max(map(len, values.RESPELLED))
_PLAIN = "^[" + "".join(f"\\x{code:x}" for code in values.PLAIN_CHARACTERS) + "]*$"
_ISO_FORMATS = (
    "%+",  # the usual form with a zone, and the quickest to read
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


def _by_rule(column: Column, rule: Callable[[Any], Any], usual: Column) -> Column:
    """`usual`, with its nulls filled in by the rule."""
    problems: dict[Any, str] = {}
    rule, most_problems = lru_cache(REMEMBERED_VALUES)(rule), len(column) // 100

    def read(cells: pl.Series, known: pl.Series) -> pl.Series:
        if not (unread := known.is_null() & cells.is_not_null()).any():
            return known
        distinct, results = cells.filter(unread).unique(maintain_order=True), []
        for value in distinct:
            try:
                results.append(rule(value))
            except Ambiguous as error:
                raise BadCell(_holding(column, [value]), str(error), is_ambiguous=True) from None
            except BadValue as error:
                problems[value] = str(error)
                if len(problems) > most_problems:  # too many to be set aside
                    raise bad_cells() from None
        if problems:
            return known.clear()
        by_rule = pl.Series(results, dtype=known.dtype)
        if by_rule.equals(distinct, check_dtypes=True) and known.null_count() == len(known):
            return cells
        return known.fill_null(cells.replace_strict(distinct, by_rule, default=None))

    def bad_cells() -> BadCell:
        return BadCell(_holding(column, list(problems)), next(iter(problems.values())))

    result = column.stored(map(read, column, usual))
    if problems:
        raise bad_cells()
    return result


def _holding(column: Column, wanted: list[Any]) -> pl.Series:
    listed = pl.Series(wanted, dtype=column.dtype).implode()
    return column.marks(lambda cells: cells.is_in(listed))


def _by_convention(read: Callable[[Any], Column], conventions: Iterable[str]) -> Column:
    """The reading under the one convention that fits the whole column."""
    readings, errors = [], []
    for convention in conventions:
        try:
            readings.append(read(convention))
        except BadCell as error:
            errors.append(error)
    if not readings:
        raise min(errors, key=lambda error: (error.is_bad.sum(), -(error.is_bad.arg_max() or 0)))
    if len(readings) > 1 and (differ := readings[0].marks(pl.Series.ne, readings[1])).any():
        read(None)  # says which value is in doubt
        refuse(differ, values.AMBIGUOUS_NUMBER, is_ambiguous=True)
    return readings[0]


def matching(pattern: str) -> Step:
    return lambda text: text.str.contains(pattern)


def _cast_whole(text: Column, dtype: Any) -> Column | None:
    """None unless every value can be cast."""
    with suppress(pl.exceptions.InvalidOperationError):
        return text.map(lambda cells: cells.cast(dtype)).stored()
    return None


def _as_floats(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.Float64).fill_nan(None)


def iso_text(times: pl.Series) -> pl.Series:
    return pl.select(as_iso(pl.lit(times))).to_series()


def _scalars(column: Column) -> Column:
    """The column as numbers, booleans or text."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Null):
        refuse(column.marks(pl.Series.is_not_null), "is not a single number or text")
        return column.filled(None, pl.String)
    if column.dtype == pl.Datetime:
        return column.map(iso_text)
    if column.dtype.is_float():
        return column.map(lambda cells: cells.fill_nan(None))
    return column if column.dtype.is_integer() else _cast_to_text(column)


def _cast_to_text(column: Column) -> Column:
    return column if column.dtype == pl.String else column.map(lambda x: x.cast(pl.String))


def as_text(column: Column, rule: Callable[[Any], str | None]) -> Column:
    return _by_rule(_scalars(column), rule, column.filled(None, pl.String))


def as_readable(column: Column, rule: Callable[[Any], Any], dtype: Any) -> Column:
    """Null for each value that the rule refuses."""

    def lenient(value: Any) -> Any:
        with suppress(BadValue):
            return rule(value)
        return None

    nulls = column.filled(None, dtype)
    with suppress(BadCell):
        return _by_rule(_scalars(column), lenient, nulls)
    return nulls


def _refuse_lost_digits(column: Column) -> None:
    if column.dtype.is_float():
        exact = 2**24 if column.dtype == pl.Float32 else values.LARGEST_EXACT_FLOAT
        is_rounded = column.marks(lambda cells: cells.fill_nan(None).abs() >= exact)
        refuse(is_rounded, "has lost digits; store it as text")
    elif column.dtype == pl.String:
        is_rounded = column.marks(matching(r"^\d\.\d+[eE]\+\d+$"))
        refuse(is_rounded, "was rounded by a spreadsheet; export it as text")


def as_keys(column: Column, known: tuple[str, ...] = ()) -> Column:
    _refuse_lost_digits(text := _scalars(column))
    if text.dtype.is_integer():
        return _cast_to_text(text)
    rule = values.text_rule(known, MAX_KEY_LENGTH)
    if text.dtype != pl.String:
        return as_text(text, rule)

    def usual(cells: pl.Series) -> pl.Series:
        is_usual = cells.str.len_bytes().is_between(_LONGEST_RESPELLED + 1, MAX_KEY_LENGTH)
        is_usual &= cells.str.contains(_PLAIN) & ~cells.str.contains(r"\.0+$")
        return cells.set(~is_usual.fill_null(True), None)

    return _by_rule(text, rule, text.map(usual))


def as_ids(column: Column) -> Column:
    _refuse_lost_digits(column)
    if column.dtype.is_float():
        return as_text(column, values.to_id)
    ids = _cast_to_text(_scalars(column))
    if column.dtype.is_integer():
        return ids

    def usual(cells: pl.Series) -> pl.Series:
        is_usual = cells.str.len_bytes().is_between(1, values.MAX_NAME_LENGTH)
        return cells.set(~is_usual.fill_null(True), None)

    return _by_rule(ids, values.to_id, ids.map(usual))


def as_flags(column: Column) -> Column:
    if column.dtype == pl.Boolean:
        return column
    return _by_rule(_scalars(column), values.to_flag, column.filled(None, pl.Boolean))


def as_numbers(column: Column, booleans: bool = True, is_csv: bool = False) -> Column:
    if column.dtype.is_numeric() or (booleans and column.dtype == pl.Boolean):
        return column.map(_as_floats)
    text = _scalars(column)

    def read(mark: str | None) -> Column:
        def usual(cells: pl.Series) -> pl.Series:
            plain = cells.str.replace_many([",", "."], [".", "?"]) if mark == "," else cells
            return plain.cast(pl.Float64, strict=False)

        rule = partial(values.to_number, decimal_mark=mark, booleans=booleans)
        return _by_rule(text, rule, text.map(usual)).map(_as_floats)

    if (numbers := _cast_whole(text, pl.Float64)) is not None:
        return numbers.map(_as_floats)
    currencies = text.map(lambda cells: cells.str.extract(r"(\p{Sc})"))
    for sign in currencies.first(1):
        is_other = currencies.marks(pl.Series.ne, currencies.filled(sign, pl.String))
        refuse(is_other, f"is not a number in {sign}, as those before it are")
    # Outside CSV each value stands for itself, as in an event, unless one is in doubt.
    if not (is_csv and text.any(matching(","))):
        with suppress(BadCell):
            return read(None)
    return _by_convention(read, ".,")


def without_doubtful_points(text: Column) -> Column:
    """Refuse a column in which every point could be marking thousands."""
    if text.all(matching(r"^(?:\d+|[1-9]\d{0,2}\.\d{3})$")):
        refuse(text.marks(matching(r"\.")), values.AMBIGUOUS_NUMBER, is_ambiguous=True)
    return text


def as_times(column: Column, microseconds_per_unit: float) -> Column:
    if column.dtype in (pl.Datetime, pl.Date):
        usual = column.map(lambda cells: cells.cast(UTC_TIME))
        if not usual.any(_implausible):
            return usual
        column = usual.map(iso_text)
    else:
        column = _scalars(column)
        usual = _usual_times(column, microseconds_per_unit)
    usual = usual.map(lambda times: times.set(_implausible(times), None)).stored()
    if not usual.any(lambda times, cells: times.is_null() & cells.is_not_null(), column):
        return usual

    # Times seldom repeat, but their dates and their times of day do, so those are read apart.
    rest = _cast_to_text(column).map(lambda x, times: x.set(times.is_not_null(), None), usual)
    pattern = r"^(.+?)[ ,T]+(\d\d?:\d\d:\d\d(?: ?[AP]M)?)$"
    parts = rest.map(lambda cells: cells.str.extract_groups(pattern)).stored()
    dates = parts.map(lambda both, cells: (both.struct[0] + " 00:00").fill_null(cells), rest)
    clocks = parts.map(lambda both: "1970-01-01 " + both.struct[1])
    rule = partial(values.to_time, microseconds_per_unit=microseconds_per_unit)
    since_midnight = _by_rule(clocks, rule, column.filled(None, pl.Int64))

    def added(days: pl.Series, clocks: pl.Series) -> pl.Series:
        return (days.replace(NO_TIME, None) + clocks.fill_null(0)).cast(UTC_TIME)

    def read(first: str | None) -> Column:
        known = usual.map(lambda times: times.dt.epoch("us"))
        return _by_rule(dates, partial(rule, first=first), known).map(added, since_midnight)

    try:
        return read(None)
    except BadCell as error:
        if not error.is_ambiguous:
            raise
    return _by_convention(read, ("day", "month"))


def _implausible(times: pl.Series) -> pl.Series:
    bounds = values.EARLIEST_TIME, values.LATEST_TIME
    return ~times.dt.epoch("us").is_between(*bounds, closed="left").fill_null(True)


def _usual_times(column: Column, microseconds_per_unit: float) -> Column:
    """Epochs or ISO times, with null for the rest."""
    numbers = column.map(lambda cells: cells.cast(pl.Float64, strict=False))
    if not numbers.any(pl.Series.is_not_null):
        return _cast_to_text(column).map(_iso_times)
    if numbers.all(lambda each: each.is_between(*SPREADSHEET_DAYS)):
        problem = "may be a spreadsheet's count of days; format it as a date"
        refuse(numbers.marks(pl.Series.is_not_null), problem)

    def may_be_date(each: pl.Series) -> pl.Series:
        return each.is_between(*COMPACT_DATES).fill_null(False)

    sample = numbers.map(lambda each: each.set(~may_be_date(each), None)).first(1000)
    # Seconds that count from 0 pass through these numbers too, but few of them spell dates.
    if len(sample) and 2 * sum(map(bool, map(values.compact_date, sample))) >= len(sample):
        numbers = numbers.map(lambda each: each.set(may_be_date(each), None))
    return numbers.map(
        lambda x: time_series(values.from_epoch(x.to_numpy(), microseconds_per_unit))
    )


def _iso_times(text: pl.Series) -> pl.Series:
    is_usual = text.str.contains(r"^[0-9]{4}-[0-9-]{5}[T ][0-9:]{6}[0-5][ -~]*$").fill_null(True)
    text = text.set(~is_usual, None)

    def parse(cells: pl.Series, form: str) -> pl.Series:
        return cells.str.to_datetime(
            form, time_unit="us", time_zone="UTC", strict=False, cache=False
        )

    times = pl.repeat(None, len(text), dtype=UTC_TIME, eager=True)
    for form in _ISO_FORMATS:
        # Only a form that reads one of the next few is worth trying on them all.
        if not len(unread := text.filter(times.is_null()).drop_nulls().head(20)):
            break
        if parse(unread, form).is_not_null().any():
            times = times.fill_null(parse(text, form))
    return times


def has_no_dates(column: Column) -> bool:
    """Whether a column is blank, or holds only times of day."""
    if column.dtype in (pl.Datetime, pl.Date) or column.dtype.is_numeric():
        return column.all(pl.Series.is_null)
    return _scalars(column).all(matching(rf"(?i)^\s*(?:{values.TIME_OF_DAY})?\s*$"))


def joined_times(parts: list[Column]) -> Column:
    """As `values.joined_time`, for whole columns of text."""

    def joined(first: pl.Series, *others: pl.Series) -> pl.Series:
        rest = pl.concat_str([pl.lit(part) for part in others], separator=" ", ignore_nulls=True)
        date = pl.lit(first).str.strip_suffix(" 00:00:00").str.strip_suffix("T00:00:00Z")
        return pl.select(date + " " + rest).to_series()

    return parts[0].map(joined, *parts[1:])


def as_written(text: Column) -> Column:
    """CSV text of unknown meaning as whole numbers, numbers or booleans, if all of it reads so."""
    if text.any(matching(CODE)):
        return text
    if (whole := _cast_whole(text, pl.Int64)) is not None:
        return whole
    try:
        numbers = as_numbers(text, is_csv=True)
    except BadCell:
        return text
    if numbers.all(pl.Series.is_null):
        return text
    is_boolean = text.first(100).str.to_lowercase().is_in(["true", "false"]).any()
    if is_boolean and numbers.all(lambda each: each.is_in([0.0, 1.0])):
        return numbers.map(lambda each: each.cast(pl.Boolean))
    return numbers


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
