"""CSV, Parquet and JSON, each read a piece at a time into flat columns."""

import csv
import io
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple, TypeAlias, cast
from urllib.parse import unquote

import polars as pl
from bs4.dammit import EncodingDetector

from fraudgate.errors import FraudgateError
from fraudgate.io.containers import WORKBOOKS, is_data, unpacked
from fraudgate.io.delimited import read_csv
from fraudgate.io.frames import flattened
from fraudgate.io.pieces import PIECE_BYTES, Column, Rows, Spool, rows_in_a_piece

_DAMAGED = EOFError, zlib.error, zipfile.BadZipFile, csv.Error, pl.exceptions.PolarsError
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
CsvReader: TypeAlias = Callable[
    [io.TextIOWrapper, Collection[str], Spool], tuple[Rows, Column, str]
]


class Contents(NamedTuple):
    rows: Rows
    row_numbers: Column  # as the user's spreadsheet or editor counts them
    separator: str | None = None  # only CSV has one, and then every column is text
    format: str = "csv"

    @classmethod
    def of(
        cls, rows: Rows | pl.DataFrame, format: str = "parquet", separator: str | None = None
    ) -> "Contents":
        rows = rows if isinstance(rows, Rows) else Rows.of(rows)
        first = next(iter(rows.columns.values()), Column.of(pl.Series()))
        return cls(rows, first.positions(), separator, format)


def format_of(name: str | Path) -> str:
    """The format that a file of this name is read or written in."""
    suffix = PurePath(PurePath(name).name.lower().removesuffix(".gz")).suffix
    if suffix in (*WORKBOOKS, ".zip"):
        raise FraudgateError(f"{name}: use CSV, Parquet or JSON Lines, not {suffix}")
    if suffix in (".parquet", ".pq"):
        return "parquet"
    return "jsonl" if suffix in (".jsonl", ".ndjson", ".json") else "csv"


def read_contents(path: Path, expected: Collection[str], as_csv: CsvReader = read_csv) -> Contents:
    """Read a file by its extension, or a folder of such files."""
    contents = (_read_folder if path.is_dir() else _read_one)(path, expected, Spool(), as_csv)
    if contents is None or not len(contents.rows):
        raise FraudgateError(f"cannot read {path}: it {'has no rows' if contents else 'is empty'}")
    return contents


def _read_one(
    path: Path, expected: Collection[str], spool: Spool, as_csv: CsvReader
) -> Contents | None:
    try:
        with unpacked(path, expected) as (name, file):
            if (kind := format_of(name)) != "parquet":
                return _read_text(file, kind, expected, spool, as_csv)
            if not file.read(1):
                return None
            file.seek(0)
            source = path if file.name == str(path) else file.read()
            return Contents.of(_read_parquet(source, path, spool))
    except OSError as error:
        cause = error.strerror or str(error)
    except MemoryError:
        cause = "it does not fit in memory; split it"
    except (FraudgateError, UnicodeError, *_DAMAGED) as error:
        cause = str(error).splitlines()[0]
    raise FraudgateError(f"cannot read {path}: {cause}")


def _read_parquet(source: Path | bytes, path: Path, spool: Spool) -> Rows:
    """A long column is read only if it is used."""
    written = path.stat().st_mtime_ns
    table = flattened(pl.scan_parquet(source, glob=False, hive_partitioning=False))
    schema, height = table.collect_schema(), table.select(pl.len()).collect().item()
    size = rows_in_a_piece(len(schema))
    if height <= size:
        return Rows.kept([table.collect()], spool)

    def pieces(at: int) -> Iterator[pl.Series]:
        start, step = 0, size
        while start < height:
            try:
                cells = table.select(pl.nth(at)).slice(start, step).collect().to_series()
                if source == path and path.stat().st_mtime_ns != written:
                    raise OSError("it changed while it was being read")
            except (OSError, pl.exceptions.PolarsError) as error:
                raise FraudgateError(f"cannot read {path}: {str(error).splitlines()[0]}") from None
            yield from (cells.slice(each, size) for each in range(0, len(cells), size))
            # Several pieces of a column are read at once, as far as its values are short.
            piece_bytes = (int(cells.estimated_size()) // len(cells) + 16) * size
            start, step = start + step, size * max(1, 2 * PIECE_BYTES // piece_bytes)

    sizes = [min(size, height - start) for start in range(0, height, size)]
    columns = enumerate(schema.items())
    return Rows(
        {k: Column.deferred(partial(pieces, at), sizes, v, spool) for at, (k, v) in columns}
    )


def _read_text(
    file: IO[bytes], kind: str, expected: Collection[str], spool: Spool, as_csv: CsvReader
) -> Contents | None:
    _, marked = EncodingDetector.strip_byte_order_mark(file.read(8))
    # Python's names for the encodings that begin with a mark, and drop it.
    encodings = [marked[:6].replace("utf-8", "utf-8-sig")] if marked else ["utf-8", "windows-1252"]
    for encoding in encodings:
        file.seek(0)
        text = io.TextIOWrapper(cast(Any, file), encoding, newline="")
        try:
            if all(map(str.isspace, iter(lambda: text.read(4096), ""))):  # noqa: B023
                return None
            text.seek(0)
            if kind == "csv":
                return Contents(*as_csv(text, expected, spool))
            from fraudgate.io.json_lines import read_json  # brings numba, which is slow to import

            return Contents.of(read_json(text, spool), kind)
        except UnicodeDecodeError:
            continue
        finally:
            text.detach()
    raise FraudgateError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")


def _read_folder(
    folder: Path, expected: Collection[str], spool: Spool, as_csv: CsvReader
) -> Contents | None:
    """The parts in name order. A subfolder such as `country=DE` gives its parts that column."""
    if any((folder / log).is_dir() for log in ("_delta_log", ".hoodie", "metadata")):
        raise FraudgateError(
            f"cannot read {folder}: a table's folder keeps deleted rows; export it"
        )
    parts: list[Contents] = []
    for path in sorted(filter(Path.is_file, folder.rglob("*"))):
        name = path.relative_to(folder)
        if not is_data(name) or not (part := _read_one(path, expected, spool, as_csv)):
            continue
        pairs = (unquote(each).partition("=") for each in name.parts[:-1] if "=" in each)
        given = {
            key: part.row_numbers.filled(None if value == _HIVE_NULL else value, pl.String)
            for key, _, value in pairs
        }
        parts.append(part._replace(rows=Rows(part.rows.columns | given)))
        first, part = parts[0], parts[-1]
        # JSON leaves out a key that has no value.
        differs = part.format != "jsonl" and {*part.rows.columns} != {*first.rows.columns}
        if differs or (part.format, part.separator) != (first.format, first.separator):
            raise FraudgateError(
                f"cannot read {folder}: {name} has other columns, or another format, than the "
                "parts before it; each part needs the same header"
            )
    if not parts:
        return None
    try:
        rows = Rows.stacked([part.rows for part in parts])
    except pl.exceptions.PolarsError:
        raise FraudgateError(
            f"cannot read {folder}: its parts give a column different types"
        ) from None
    return Contents.of(rows, parts[0].format, parts[0].separator)
