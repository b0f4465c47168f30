"""Writing a frame: as a file, in the format that its name asks for, or as JSON messages."""

import gzip
from collections import defaultdict
from pathlib import Path
from typing import IO, NamedTuple, cast

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.delimited import FORMULA
from fraudgate.io.formats import format_of
from fraudgate.io.frames import as_iso


def write_file(frame: pl.DataFrame, path: str | Path) -> None:
    path = Path(path)
    kind = format_of(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    is_gzipped = path.suffix.lower() == ".gz"
    with gzip.open(path, "wb", compresslevel=1) if is_gzipped else path.open("wb") as file:
        output = cast(IO[bytes], file)
        if kind == "parquet":
            frame.write_parquet(output)
            return
        frame = frame.with_columns(as_iso(pl.selectors.datetime()))
        if kind == "jsonl":
            frame.write_ndjson(output)
        else:
            frame.with_columns(_never_a_formula(pl.col(pl.String))).write_csv(output)


def _never_a_formula(text: pl.Expr) -> pl.Expr:
    """An apostrophe makes a spreadsheet show a cell as text. The reader takes it off again."""
    return text.str.replace(f"^({FORMULA})", "'$1")


class Messages(NamedTuple):
    keys: list[bytes]
    values: list[bytes]


def to_messages(frame: pl.DataFrame, key: str = "id") -> Messages:
    """A JSON object a row, nested as the dotted column names say, with null for each gap."""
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
    return Messages(frame[key].cast(pl.String).cast(pl.Binary).to_list(), values.to_list())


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
