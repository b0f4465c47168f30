"""CSV, Parquet and JSON, each read into one flat frame."""

import csv
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl
from bs4.dammit import UnicodeDammit

from fraudgate.errors import FraudgateError
from fraudgate.io.containers import WORKBOOKS, is_data, unpacked
from fraudgate.io.delimited import read_csv
from fraudgate.io.frames import flattened
from fraudgate.io.json_lines import read_json

_DAMAGED = EOFError, zlib.error, zipfile.BadZipFile, csv.Error, pl.exceptions.PolarsError
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Contents(NamedTuple):
    frame: pl.DataFrame
    row_numbers: pl.Series  # as the user's spreadsheet or editor counts them
    separator: str | None = None  # only CSV has one, and then every column is text
    format: str = "csv"

    @classmethod
    def of(
        cls, frame: pl.DataFrame, format: str = "parquet", separator: str | None = None
    ) -> "Contents":
        return cls(frame, pl.int_range(1, frame.height + 1, eager=True), separator, format)


def format_of(name: str | Path) -> str:
    """The format that a file of this name is read or written in."""
    suffix = PurePath(PurePath(name).name.lower().removesuffix(".gz")).suffix
    if suffix in (*WORKBOOKS, ".zip"):
        raise FraudgateError(f"{name}: use CSV, Parquet or JSON Lines, not {suffix}")
    if suffix in (".parquet", ".pq"):
        return "parquet"
    return "jsonl" if suffix in (".jsonl", ".ndjson", ".json") else "csv"


def read_contents(path: Path, expected: Collection[str]) -> Contents:
    """Read a file by its extension, or a folder of such files."""
    contents = _read_folder(path, expected) if path.is_dir() else _read_one(path, expected)
    if contents is None or contents.frame.is_empty():
        raise FraudgateError(f"cannot read {path}: it {'has no rows' if contents else 'is empty'}")
    return contents


def _read_one(path: Path, expected: Collection[str]) -> Contents | None:
    try:
        name, data = unpacked(path, expected)
        if (kind := format_of(name)) != "parquet" and not data.isascii():
            text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
            data = (text or "").encode()
        if not data or data.isspace():
            return None
        if kind == "csv":
            return Contents(*read_csv(data, expected))
        return Contents.of(
            flattened(pl.read_parquet(data)) if kind == "parquet" else read_json(data), kind
        )
    except OSError as error:
        cause = error.strerror or str(error)
    except MemoryError:
        cause = "it does not fit in memory; split it"
    except (FraudgateError, UnicodeError, *_DAMAGED) as error:
        cause = str(error).splitlines()[0]
    raise FraudgateError(f"cannot read {path}: {cause}")


def _read_folder(folder: Path, expected: Collection[str]) -> Contents | None:
    """The parts in name order. A subfolder such as `country=DE` gives its parts that column."""
    if any((folder / log).is_dir() for log in ("_delta_log", ".hoodie", "metadata")):
        raise FraudgateError(
            f"cannot read {folder}: a table's folder keeps deleted rows; export it"
        )
    parts: list[Contents] = []
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        name = path.relative_to(folder)
        if not is_data(name) or not (part := _read_one(path, expected)):
            continue
        pairs = (unquote(each).partition("=") for each in name.parts[:-1] if "=" in each)
        given = {k: pl.lit(None if v == _HIVE_NULL else v, pl.String) for k, _, v in pairs}
        parts.append(part._replace(frame=part.frame.with_columns(**given)))
        first, part = parts[0], parts[-1]
        # JSON leaves out a key that has no value.
        differs = part.format != "jsonl" and {*part.frame.columns} != {*first.frame.columns}
        if differs or (part.format, part.separator) != (first.format, first.separator):
            raise FraudgateError(
                f"cannot read {folder}: {name} has other columns, or another format, than the "
                "parts before it; each part needs the same header"
            )
    if not parts:
        return None
    try:
        frame = pl.concat([part.frame for part in parts], how="diagonal_relaxed")
    except pl.exceptions.PolarsError:
        raise FraudgateError(
            f"cannot read {folder}: its parts give a column different types"
        ) from None
    return Contents.of(frame, parts[0].format, parts[0].separator)
