"""The values of a list, from a file with one on each line, or from a column of any file."""

import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io import cells
from fraudgate.io.delimited import SEPARATORS
from fraudgate.io.formats import read_contents
from fraudgate.io.pieces import Column, Rows, Spool
from fraudgate.io.table import Table
from fraudgate.records.values import REAL_WORDS

MAX_LIST_VALUES = 1_000_000
TOO_MANY_VALUES = f"a list holds up to {MAX_LIST_VALUES:,} values"
LINES_AT_ONCE = 50_000
LINES_TO_JUDGE = 50
_QUOTED = r'^\s*"([^"]*)"\s*$'
_NAME_A_COLUMN = "name the column to read with --column"


class _ListFile(Table):
    def distinct(self, column: str) -> list[str]:
        found = pl.Series(dtype=pl.String)
        for piece in self._read(column, cells.as_keys, REAL_WORDS):
            found = found.append(piece.drop_nulls()).unique(maintain_order=True)
            if len(found) > MAX_LIST_VALUES:
                raise FraudgateError(f"{self.path} has too many values: {TOO_MANY_VALUES}")
        return found.to_list()


def list_values(path: Path, column: str | None = None) -> list[str]:
    """Each value once, spelled as rules compare it. Blanks and gaps such as `NULL` are left out."""
    if column:
        contents = read_contents(path, [column])
    else:
        contents = read_contents(path, (), _read_lines)
        column, *others = contents.rows.columns
        if others:
            raise FraudgateError(f"{path} has {len(others) + 1} columns; {_NAME_A_COLUMN}")
        if contents.separator and ".txt" not in map(str.lower, path.suffixes):
            _refuse_likely_header(path, contents.rows[column].first(LINES_TO_JUDGE).to_list())
    if not (values := _ListFile(path, contents, {}).distinct(column)):
        raise FraudgateError(f"{path} has no values in column {column!r}")
    return values


def _read_lines(
    text: io.TextIOWrapper, _: Collection[str], spool: Spool
) -> tuple[Rows, Column, str]:
    """As a CSV file with one column and no header."""
    pieces, distinct = list[pl.Series](), set[str]()
    while lines := list(islice(text, LINES_AT_ONCE)):
        distinct.update(lines)
        if len(distinct) > MAX_LIST_VALUES + LINES_TO_JUDGE:  # a few may prove blank
            raise FraudgateError(TOO_MANY_VALUES)
        if not pieces:
            _refuse_columns(lines[:LINES_TO_JUDGE])
        pieces.append(pl.Series("value", lines).str.replace(_QUOTED, "$1").str.strip_chars())
    rows = Rows.kept(map(pl.Series.to_frame, pieces), spool)
    return rows, rows["value"].positions(), ","


def _refuse_columns(lines: list[str]) -> None:
    unquoted = [re.sub(r'"[^"]*"', "x", line.rstrip("\r\n")) for line in lines if line.strip()]
    for separator in SEPARATORS:
        if 2 * sum(separator in line for line in unquoted) > len(unquoted):
            raise FraudgateError(
                f"its lines hold {separator!r}, as if it had columns; {_NAME_A_COLUMN}, "
                'or else give one value a line, in "quotes" if need be'
            )


def _refuse_likely_header(path: Path, lines: list[str]) -> None:
    first, *others = [re.search(r"[\d@]", line) for line in lines if line] or [None]
    if not first and others and all(others):
        raise FraudgateError(
            f"the first line of {path} looks like a header; {_NAME_A_COLUMN}, "
            "or save it as a .txt file if that line is a value"
        )
