"""CSV as spreadsheets and export tools write it. Every column is read as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io import pieces
from fraudgate.io.pieces import Column, Rows, Spool
from fraudgate.records.values import loosely

SEPARATORS = ",;\t|"
HEADER_SEARCH_BYTES = 2**20
HEADER_SEARCH_LINES = 50
LONGEST_QUOTED_BYTES = 2**20  # an open quote is followed this far, and then taken for a stray one
# The start of a cell that a spreadsheet may run. Ids such as -17 or +aB3/x== can call nothing.
FORMULA = r"'*(?:[=@\t\r]|[+-][\w./=-]*[^\w./=-])"
SINGLE_QUOTED = r"^\s*'((?:[^'=@\t\r+-][^']*|-[\d.]+)?)'\s*$"  # and no escaped formula
# No column of a file has these names, as spaces around its names are dropped.
_ROW_NUMBER, _NEAR_BREAK = " row", " in a piece where some cell holds a line break"


class Header(NamedTuple):
    lines_above: int
    separator: str
    names: list[str]
    lines: int  # a quoted name may hold a line break


class _Irregular(Exception):
    """Polars cannot take the text as it is."""


def read_csv(
    text: io.TextIOWrapper, expected: Collection[str], spool: Spool
) -> tuple[Rows, Column, str]:
    """The cells, their row numbers and the separator. `expected` names tell header from title."""
    start = text.read(HEADER_SEARCH_BYTES)
    header = _find_header(start.encode(), expected)
    for name, count in Counter(filter(None, header.names)).items():
        if count > 1:
            raise FraudgateError(f"{count} of its columns are named {name!r}")

    def read(blocks: Callable[[io.TextIOWrapper, Header], Iterator[bytes]]) -> Rows:
        text.seek(0)
        text.reconfigure(newline="" if "\n" in start else None)
        return Rows.kept(_frames(blocks(text, header), header), spool)

    columns = None
    if f'{header.separator} "' not in start:
        with suppress(_Irregular, pl.exceptions.PolarsError):
            columns = read(_regular_blocks).columns
    # The csv module is slower, but takes loose quoting and can say which row is wrong.
    columns = read(_loosely_quoted_blocks).columns if columns is None else columns
    numbers = columns.pop(_ROW_NUMBER)
    if columns.pop(_NEAR_BREAK).any(lambda is_near: is_near):
        _refuse_rows_inside_a_cell(columns.values(), numbers, header)
    return Rows(columns), numbers, header.separator


def _find_header(start: bytes, expected: Collection[str]) -> Header:
    """The line and separator that give the most expected names, or else the most columns."""
    lines = [line.decode() for line in start.splitlines(keepends=True)[:HEADER_SEARCH_LINES]]
    wanted = set(map(loosely, expected))

    def readings() -> Iterator[Header]:
        for above in range(len(lines)):
            for separator in SEPARATORS:
                rows = csv.reader(lines[above:], delimiter=separator, skipinitialspace=True)
                names = [re.sub(SINGLE_QUOTED, r"\1", name.strip()) for name in next(rows)]
                yield Header(above, separator, names, rows.line_num)

    def fit(header: Header) -> tuple[int, int]:
        return len(wanted.intersection(map(loosely, header.names))), sum(map(bool, header.names))

    return max(readings(), key=fit)


def _frames(blocks: Iterator[bytes], header: Header) -> Iterator[pl.DataFrame]:
    """Each block's rows that have content."""
    places = header.separator.join(map(str, range(len(header.names)))).encode() + b"\n"
    # A column with no name is a data frame's index, or comes of a trailing separator.
    named = [pl.nth(at).alias(name) for at, name in enumerate(header.names) if name]
    number = header.lines_above + 2
    for block in chain(blocks, [b""]):
        frame = pl.read_csv(places + block, separator=header.separator, infer_schema=False)
        breaks = b'"' in block and block.count(b"\n", 0, -1) >= frame.height
        rows = _rows_with_content(frame := frame.select(named))
        if len(rows) or not block:
            own = (rows + number).alias(_ROW_NUMBER), pl.lit(breaks).alias(_NEAR_BREAK)
            yield (frame[rows] if len(rows) < frame.height else frame).with_columns(own)
        number += frame.height


def _regular_blocks(text: io.TextIOWrapper, header: Header) -> Iterator[bytes]:
    """Whole rows, which end at a line break outside quotes."""
    for _ in range(header.lines_above + header.lines):
        text.readline()
    while block := text.read(pieces.PIECE_BYTES):
        parts, quotes, added = [block], block.count('"'), 0
        while (quotes % 2 or not parts[-1].endswith("\n")) and (line := text.readline()):
            parts.append(line)
            quotes, added = quotes + line.count('"'), added + len(line)
            if added > LONGEST_QUOTED_BYTES + len(parts[1]):
                raise _Irregular
        yield "".join(parts).encode()


def _loosely_quoted_blocks(text: io.TextIOWrapper, header: Header) -> Iterator[bytes]:
    rows = islice(_loosely_quoted_rows(text, header), 1, None)
    while True:
        writer = csv.writer(block := io.StringIO(), delimiter=header.separator)
        writer.writerows(islice(rows, pieces.rows_in_a_piece(len(header.names))))
        if not block.tell():
            return
        yield block.getvalue().encode()


def _loosely_quoted_rows(text: io.TextIOWrapper, header: Header) -> Iterator[list[str]]:
    lines = islice(iter(text.readline, ""), header.lines_above, None)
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


def _refuse_rows_inside_a_cell(columns: Iterable[Column], numbers: Column, header: Header) -> None:
    """Two stray quotes make one cell of all that lies between them."""
    mark, others = re.escape(header.separator), len(header.names) - 1
    whole_row = rf"\n(?:[^{mark}\n]*{mark}){{{min(others, 20)}}}[^\n]*\n"
    for column in columns if others > 2 else ():
        for at in column.marks(lambda cells: cells.str.contains(whole_row)).arg_true():
            raise FraudgateError(
                f"row {numbers[at]} has a stray quote in column {column.name!r}, "
                "which takes in the rows after it"
            )


def _rows_with_content(frame: pl.DataFrame) -> pl.Series:
    is_blank = pl.all().str.strip_chars().fill_null("") == ""
    # Only rows that start blank need a look at their other cells.
    has_content = ~frame[:, :1].select(is_blank).to_series()
    doubtful = (~has_content).arg_true()
    has_content.scatter(doubtful, frame[doubtful].select(~pl.all_horizontal(is_blank)).to_series())
    return has_content.arg_true()
