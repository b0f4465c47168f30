"""CSV as spreadsheets and export tools write it. Every column is read as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.records.values import loosely

SEPARATORS = ",;\t|"
HEADER_SEARCH_BYTES = 2**20
HEADER_SEARCH_LINES = 50
# The start of a cell that a spreadsheet may run. Ids such as -17 or +aB3/x== can call nothing.
FORMULA = r"'*(?:[=@\t\r]|[+-][\w./=-]*[^\w./=-])"
SINGLE_QUOTED = r"^\s*'((?:[^'=@\t\r+-][^']*|-[\d.]+)?)'\s*$"  # and no escaped formula


class Header(NamedTuple):
    lines_above: int
    separator: str
    names: list[str]


def read_csv(data: bytes, expected: Collection[str]) -> tuple[pl.DataFrame, pl.Series, str]:
    """The cells, their row numbers and the separator. `expected` names tell header from title."""
    if b"\n" not in data[:HEADER_SEARCH_BYTES]:
        data = data.replace(b"\r", b"\n")
    header = _find_header(data[:HEADER_SEARCH_BYTES], expected)
    for name, count in Counter(filter(None, header.names)).items():
        if count > 1:
            raise FraudgateError(f"{count} of its columns are named {name!r}")
    # A column with no name is a data frame's index, or comes of a trailing separator.
    named = (pl.nth(at).alias(name) for at, name in enumerate(header.names) if name)
    frame = _read_cells(data, header).select(named)
    if b'"' in data and data.count(b"\n") > frame.height + header.lines_above + 1:
        _refuse_rows_inside_a_cell(frame, header)
    rows = _rows_with_content(frame)
    if len(rows) < frame.height:
        frame = frame[rows]
    return frame, rows + header.lines_above + 2, header.separator


def _find_header(start: bytes, expected: Collection[str]) -> Header:
    """The line and separator that give the most expected names, or else the most columns."""
    lines = [line.decode() for line in start.splitlines(keepends=True)[:HEADER_SEARCH_LINES]]
    wanted = set(map(loosely, expected))

    def readings() -> Iterator[Header]:
        for above in range(len(lines)):
            for separator in SEPARATORS:
                names = next(csv.reader(lines[above:], delimiter=separator, skipinitialspace=True))
                names = [re.sub(SINGLE_QUOTED, r"\1", name.strip()) for name in names]
                yield Header(above, separator, names)

    def fit(header: Header) -> tuple[int, int]:
        return len(wanted.intersection(map(loosely, header.names))), sum(map(bool, header.names))

    return max(readings(), key=fit)


def _read_cells(data: bytes, header: Header) -> pl.DataFrame:
    above, separator, _ = header
    if f'{separator} "'.encode() not in data[:HEADER_SEARCH_BYTES]:
        with suppress(pl.exceptions.PolarsError):
            return pl.read_csv(data, separator=separator, skip_lines=above, infer_schema=False)
    # The csv module is slower, but takes loose quoting and can say which row is wrong.
    regular = io.StringIO()
    csv.writer(regular).writerows(_loosely_quoted_rows(data.decode(), header))
    return pl.read_csv(regular.getvalue().encode(), infer_schema=False)


def _loosely_quoted_rows(text: str, header: Header) -> Iterator[list[str]]:
    lines = islice(io.StringIO(text, newline=""), header.lines_above, None)
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    number, width = header.lines_above, len(header.names)
    try:
        for number, row in enumerate(rows, header.lines_above + 1):
            if any(row[width:]):
                raise FraudgateError(
                    f"row {number} has {len(row)} values, but the header has {width}; "
                    f"put quotes around a value that holds {header.separator!r}"
                )
            yield row[:width]
    except csv.Error as error:
        raise FraudgateError(f"row {number + 1} has a stray quote: {error}") from None


def _refuse_rows_inside_a_cell(frame: pl.DataFrame, header: Header) -> None:
    """Two stray quotes make one cell of all that lies between them."""
    mark, others = re.escape(header.separator), len(header.names) - 1
    whole_row = rf"\n(?:[^{mark}\n]*{mark}){{{min(others, 20)}}}[^\n]*\n"
    for column in frame if others > 2 else ():
        for at in column.str.contains(whole_row).arg_true():
            raise FraudgateError(
                f"row {at + header.lines_above + 2} has a stray quote in column {column.name!r}, "
                "which takes in the rows after it"
            )


def _rows_with_content(frame: pl.DataFrame) -> pl.Series:
    is_blank = pl.all().str.strip_chars().fill_null("") == ""
    # Only rows that start blank need a look at their other cells.
    has_content = ~frame[:, :1].select(is_blank).to_series()
    doubtful = (~has_content).arg_true()
    has_content.scatter(doubtful, frame[doubtful].select(~pl.all_horizontal(is_blank)).to_series())
    return has_content.arg_true()
