"""Writing rows: as a file, in the format that its name asks for, or as JSON messages."""

import gzip
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple, cast

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.delimited import FORMULA
from fraudgate.io.formats import format_of
from fraudgate.io.frames import as_iso
from fraudgate.io.pieces import Rows

ROWS_WRITTEN_AT_ONCE = 100_000


def write_file(rows: Rows | pl.DataFrame, path: str | Path) -> None:
    rows = rows if isinstance(rows, Rows) else Rows.of(rows)
    frames = rows.slices(ROWS_WRITTEN_AT_ONCE)
    path = Path(path)
    kind = format_of(path)
    for name, column in rows.columns.items() if kind == "csv" else ():
        if column.dtype.is_nested() or column.dtype == pl.Binary:
            raise FraudgateError(f"CSV cannot hold column {name!r}; write .parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    is_gzipped = path.suffix.lower() == ".gz"
    with gzip.open(path, "wb", compresslevel=1) if is_gzipped else path.open("wb") as file:
        output = cast(IO[bytes], file)
        if kind == "parquet":
            _write_parquet(frames, output)
            return
        for at, frame in enumerate(frames):
            frame = frame.with_columns(as_iso(pl.selectors.datetime()))
            if kind == "jsonl":
                frame.write_ndjson(output)
            else:
                frame = frame.with_columns(_never_a_formula(pl.col(pl.String)))
                frame.write_csv(output, include_header=not at)


def _write_parquet(frames: Iterator[pl.DataFrame], output: IO[bytes]) -> None:
    import pyarrow.parquet as pq  # slow to import, but polars cannot add to a file

    tables = (frame.to_arrow() for frame in frames)
    with pq.ParquetWriter(output, (first := next(tables)).schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _never_a_formula(text: pl.Expr) -> pl.Expr:
    """An apostrophe makes a spreadsheet show a cell as text. The reader takes it off again."""
    return text.str.replace(f"^({FORMULA})", "'$1")


class Messages(NamedTuple):
    keys: list[bytes]
    values: list[bytes]


def to_messages(frame: pl.DataFrame, key: str = "id") -> Messages:
    keys, values = encoded(frame, key)
    return Messages(keys.to_list(), values.to_list())


def encoded(frame: pl.DataFrame, key: str) -> tuple[pl.Series, pl.Series]:
    """Keys, and a JSON object a row, nested as the dotted column names say, with null for gaps."""
    plain = frame.with_columns(
        as_iso(pl.selectors.datetime()),
        (pl.selectors.float() | pl.selectors.decimal()).cast(pl.Float64).fill_nan(None),
    )
    # The key may have been picked out of an array, which then holds it already.
    arrays = tuple(f"{name}." for name, dtype in frame.schema.items() if dtype == pl.List)
    paths = {
        tuple(name.split(".")): pl.nth(at)
        for at, name in enumerate(frame.columns)
        if not (name == key and name.lower().startswith(tuple(map(str.lower, arrays))))
    }
    values = plain.select(_nested(paths).struct.json_encode().cast(pl.Binary)).to_series()
    return frame[key].cast(pl.String).cast(pl.Binary), values


def _nested(columns: dict[tuple[str, ...], pl.Expr]) -> pl.Expr:
    branches: dict[str, dict[tuple[str, ...], pl.Expr]] = defaultdict(dict)
    for path, column in columns.items():
        branches[path[0]][path[1:]] = column
    members = []
    for name, branch in branches.items():
        if () in branch and len(branch) > 1:
            raise FraudgateError(
                f"a dot nests one field in another, so {name!r} cannot stand beside "
                f"{'.'.join((name, *max(branch)))!r}; rename one of those columns"
            )
        members.append((branch[()] if () in branch else _nested(branch)).alias(name))
    return pl.struct(members)
