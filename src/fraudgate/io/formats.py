"""CSV, Parquet and JSON Lines, each read into one flat frame."""

import codecs
import csv
import gzip
import json
import re
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.delimited import read_csv
from fraudgate.io.limits import over_limits
from fraudgate.records.values import loosely


class Contents(NamedTuple):
    frame: pl.DataFrame
    row_numbers: pl.Series  # as the user's spreadsheet or editor counts them
    separator: str | None = None  # only CSV has one, and then every column is text

    @classmethod
    def of(cls, frame: pl.DataFrame) -> "Contents":
        return cls(frame, pl.int_range(1, frame.height + 1, eager=True))


def format_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".ods", ".zip"):
        raise FraudgateError(f"{path}: use CSV, Parquet or JSON Lines, not {suffix}")
    if suffix in (".parquet", ".pq"):
        return "parquet"
    return "jsonl" if suffix in (".jsonl", ".ndjson", ".json") else "csv"


def read_contents(path: Path, expected: Collection[str]) -> Contents:
    """Read a file by its extension."""
    kind = format_of(path)
    try:
        data = path.read_bytes()
        if path.suffix.lower() == ".gz":
            data = gzip.decompress(data)
        data = data.removeprefix(codecs.BOM_UTF8)
        if not data or data.isspace():
            raise FraudgateError("it is empty")
        contents = Contents(*read_csv(data, expected)) if kind == "csv" else _read_typed(data, kind)
        if contents.frame.is_empty():
            raise FraudgateError("it has no rows")
        return contents
    except OSError as error:
        cause = error.strerror or str(error)
    except UnicodeError:
        cause = "it is not UTF-8 text; save it as CSV UTF-8"
    except (FraudgateError, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
    raise FraudgateError(f"cannot read {path}: {cause}")


def _read_typed(data: bytes, kind: str) -> Contents:
    frame = pl.read_parquet(data) if kind == "parquet" else _read_json(data)
    while nested := [name for name, dtype in frame.schema.items() if dtype == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return Contents.of(frame if kind == "parquet" else _one_column_a_name(frame))


def _one_column_a_name(frame: pl.DataFrame) -> pl.DataFrame:
    """Join the columns that come of some lines spelling a key differently from others."""
    first: dict[str, str] = {}
    for name in frame.columns:
        other = first.setdefault(loosely(name), name)
        if other != name and not (frame[name].is_not_null() & frame[other].is_not_null()).any():
            joined = pl.select(pl.coalesce(frame[other], frame[name])).to_series()
            frame = frame.with_columns(joined.alias(other))
            frame.drop_in_place(name)
    return frame


def _read_json(data: bytes) -> pl.DataFrame:
    if re.match(rb"\s*\[", data):
        raise FraudgateError("it is one JSON array, and must have one JSON object a line")
    # Polars recurses, and deep enough nesting would end the process.
    for index, rejection in over_limits(data.splitlines(), max_bytes=len(data)).items():
        raise FraudgateError(f"line {index + 1}: {rejection.reason}")
    try:
        return pl.read_ndjson(data, infer_schema_length=None)
    except pl.exceptions.PolarsError:
        lines = (_strict_json(*line) for line in enumerate(data.splitlines(), 1) if line[1].strip())
        return pl.read_ndjson("\n".join(lines).encode(), infer_schema_length=None)


def _strict_json(number: int, line: bytes) -> str:
    """Polars takes no NaN, which Python writes for a gap, and does not say which line is bad."""
    try:
        record = json.loads(line, parse_constant=lambda word: None if word == "NaN" else word)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at character {error.colno}"
        raise FraudgateError(f"line {number} is not valid JSON: {cause}") from None
    if not isinstance(record, dict):
        raise FraudgateError(f"line {number} is not a JSON object")
    return json.dumps(record)
