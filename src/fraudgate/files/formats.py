"""CSV, Parquet and JSON Lines, each read into one flat frame."""

import codecs
import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fraudgate.errors import FraudgateError

SEPARATORS = ",;\t|"
HEADER_SEARCH_BYTES = 2**20
HEADER_SEARCH_LINES = 50
# The start of a cell that a spreadsheet may run. Ids such as -17 or +aB3/x== can call nothing.
FORMULA = r"'*(?:[=@\t\r]|[+-][\w./=-]*[^\w./=-])"


class Sheet(NamedTuple):
    frame: pl.DataFrame
    row_numbers: pl.Series  # as the user's spreadsheet or editor counts them
    separator: str | None = None  # only CSV has one, and then every column is text


def loosely(name: str) -> str:
    """A column name without its letter case or spacing: `Is Fraud` matches `is_fraud`."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def format_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".ods", ".zip"):
        raise FraudgateError(f"{path}: use CSV, Parquet or JSON Lines, not {suffix}")
    if suffix in (".parquet", ".pq"):
        return "parquet"
    return "jsonl" if suffix in (".jsonl", ".ndjson", ".json") else "csv"


def read_sheet(path: Path, expected: Collection[str]) -> Sheet:
    """Read a file by its extension. The `expected` column names tell a CSV's header from titles."""
    kind = format_of(path)
    try:
        data = path.read_bytes()
        if path.suffix.lower() == ".gz":
            data = gzip.decompress(data)
        data = data.removeprefix(codecs.BOM_UTF8)
        if not data or data.isspace():
            raise FraudgateError("it is empty")
        sheet = _read_csv(data, expected) if kind == "csv" else _read_typed(data, kind)
        if sheet.frame.is_empty():
            raise FraudgateError("it has no rows")
        return sheet
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeError:
        cause = "it is not UTF-8 text; save it as CSV UTF-8"
    except (FraudgateError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
    raise FraudgateError(f"cannot read {path}: {cause}")


def _read_typed(data: bytes, kind: str) -> Sheet:
    if kind == "parquet":
        frame = pl.read_parquet(data)
    else:
        frame = pl.read_ndjson(data, infer_schema_length=None)
    while nested := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return Sheet(frame, pl.int_range(1, frame.height + 1, eager=True))


def _read_csv(data: bytes, expected: Collection[str]) -> Sheet:
    if b"\n" not in data[:HEADER_SEARCH_BYTES]:
        data = data.replace(b"\r", b"\n")
    lines = data[:HEADER_SEARCH_BYTES].split(b"\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES]
    above, separator, names = _find_header([line.decode() for line in lines], expected)
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise FraudgateError(f"{count} of its columns are named {name!r}")
    frame = pl.read_csv(data, separator=separator, skip_lines=above, infer_schema=False)
    # A column with no name is a data frame's index, or comes of a trailing separator.
    frame = frame.select(pl.nth(at).alias(name) for at, name in enumerate(names) if name)
    rows = _rows_with_content(frame)
    return Sheet(frame if len(rows) == frame.height else frame[rows], rows + above + 2, separator)


def _find_header(lines: list[str], expected: Collection[str]) -> tuple[int, str, list[str]]:
    """The line and separator that give the most expected names, or else the most columns."""
    wanted = set(map(loosely, expected))
    readings = [
        (above, separator, [name.strip() for name in names])
        for above, line in enumerate(lines)
        for separator in SEPARATORS
        for names in csv.reader([line.strip("\r")], delimiter=separator, skipinitialspace=True)
    ]

    def fit(reading: tuple[int, str, list[str]]) -> tuple[int, int]:
        names = reading[2]
        return len(wanted.intersection(map(loosely, names))), sum(map(bool, names))

    return max(readings, key=fit)


def _rows_with_content(frame: pl.DataFrame) -> pl.Series:
    is_blank = pl.all().str.strip_chars().fill_null("") == ""
    # Only rows that start blank need a look at their other cells.
    has_content = ~frame[:, :1].select(is_blank).to_series()
    doubtful = (~has_content).arg_true()
    has_content.scatter(doubtful, frame[doubtful].select(~pl.all_horizontal(is_blank)).to_series())
    return has_content.arg_true()
