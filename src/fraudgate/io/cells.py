"""Columns as people spell them, turned into numbers, yes-or-no values and names."""

from collections.abc import Collection

import polars as pl

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"]
# Among words, letter case tells an export's gap from a category such as "none".
MISSING_TEXT = {"NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>", "\\N"}
YES = ["1", "true", "t", "yes", "y", "fraud", "fraudulent"]
NO = ["0", "false", "f", "no", "n", "legit", "legitimate", "genuine", "not fraud", "non-fraud"]
LARGEST_EXACT_FLOAT = 2**53
AMBIGUOUS = "may hold decimals or thousands; save the column with no thousands separator"
CODE = r"^(?:0\d|\+\d+$|\d{16,}$)"  # a postcode, a phone or a card: a number would lose characters
MOST_STRAY_SHARE, MOST_STRAY_WORDS, LEAST_DISTINCT_NUMBERS = 0.1, 3, 20


class BadCell(Exception):
    """The first cell of a column that cannot be read. The table adds which file and row."""

    def __init__(self, index: int, problem: str) -> None:
        self.index = index
        self.problem = problem


def refuse(is_bad: pl.Series, problem: str) -> None:
    if is_bad.any():
        raise BadCell(is_bad.arg_true()[0], problem)


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        refuse(column.is_not_null(), "is not a single number or text")
        return pl.Series(column.name, [None] * len(column), pl.String)
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def as_name(column: pl.Series) -> pl.Series:
    """Ids and segment values: exact text, and null where blank."""
    if column.dtype.is_float():
        exact_below = 2**24 if column.dtype == pl.Float32 else LARGEST_EXACT_FLOAT
        refuse(column.fill_nan(None).abs() >= exact_below, "has lost digits; store it as text")
    text = as_text(column).replace("", None)
    # Data frames write a column of whole numbers this way once it has a gap.
    return text.str.strip_suffix(".0") if text.str.contains(r"^\d+\.0$").all() else text


def tidied(column: pl.Series) -> pl.Series:
    """Lower-case text in plain characters, with each way of writing "no value" as null."""
    text = as_text(column).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
    return text.set(text.is_in(MISSING).fill_null(False), None)


def with_gaps(text: pl.Series, categories: Collection[str] = ()) -> pl.Series:
    """Null for each word that means "no value", unless it is one of the categories."""
    return text.set(text.is_in(list(MISSING_TEXT.difference(categories))).fill_null(False), None)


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


def as_numbers(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64).fill_nan(None)
    numbers = as_text(column).cast(pl.Float64, strict=False)
    if numbers.null_count() > column.null_count():
        numbers = _formatted_numbers(tidied(column))
    return numbers.fill_nan(None)


def _formatted_numbers(text: pl.Series) -> pl.Series:
    """Read `$1,234.50` or `1.234,50 €`. One convention must fit the whole column."""
    if text.is_in(["true", "false"]).all():
        return (text == "true").cast(pl.Float64)
    currencies = text.str.extract(r"(\p{Sc})").drop_nulls()
    if len(currencies):
        text = text.str.strip_chars(currencies[0] + " ")
    readings = [_with_marks(text, ".", ","), _with_marks(text, ",", ".")]
    best, other = sorted(readings, key=pl.Series.null_count)
    refuse(best.is_null() & text.is_not_null(), "is not a number")
    if other.null_count() == best.null_count():
        refuse(best != other, AMBIGUOUS)
    return best


def _with_marks(text: pl.Series, decimal: str, thousands: str) -> pl.Series:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} ']\d{{2,3}})*[{thousands} ']\d{{3}}"
    fits = text.str.contains(rf"^[+-]?(?:{grouped}|\d*)(?:[{decimal}]\d*)?(?:e[+-]?\d+)?$")
    plain = text.str.replace_all(f"[{thousands} ']", "").str.replace(decimal, ".", literal=True)
    return plain.cast(pl.Float64, strict=False).set(~fits.fill_null(False), None)


def without_doubtful_points(text: pl.Series) -> pl.Series:
    """Refuse a column in which every point could be marking thousands."""
    if text.str.contains(r"^(?:\d+|[1-9]\d{0,2}\.\d{3})$").all():
        refuse(text.str.contains(".", literal=True), AMBIGUOUS)
    return text


def as_flags(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Boolean:
        return column
    text = tidied(column).str.replace(r"[.,]0+$", "")
    refuse(~text.is_in(YES + NO), "is not one of 0/1, true/false, yes/no or fraud/legit")
    return text.is_in(YES)


def as_written(text: pl.Series) -> pl.Series:
    """Text of unknown meaning as whole numbers, numbers or booleans, if all of it reads so."""
    if text.str.contains(CODE).any():
        return text
    sample = text.drop_nulls().head(100)
    if sample.cast(pl.Int64, strict=False).null_count() == 0:
        whole = text.cast(pl.Int64, strict=False)
        if whole.null_count() == text.null_count():
            return whole
    try:
        numbers = as_numbers(text)
    except BadCell:
        return text
    if numbers.null_count() == len(text):
        return text
    is_boolean = sample.str.to_lowercase().is_in(["true", "false"]).any()
    return numbers.cast(pl.Boolean) if is_boolean else numbers
