"""Writing a frame in the format that its file name asks for."""

import gzip
from pathlib import Path
from typing import IO, cast

import polars as pl

from fraudgate.io.delimited import FORMULA
from fraudgate.io.formats import format_of
from fraudgate.io.times import as_iso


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
