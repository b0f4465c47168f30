"""JSON Lines, or one array of objects, as flat columns."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io import pieces
from fraudgate.io.dialects import strict_json
from fraudgate.io.frames import flattened
from fraudgate.io.limits import over_limits
from fraudgate.io.packed import Packed
from fraudgate.io.pieces import Column, Rows, Spool
from fraudgate.records.values import loosely

_NO_FIELD = "\0"
_EXAMPLES: dict[Any, Any] = {
    pl.Null: None,
    pl.Boolean: True,
    pl.Int64: -1,
    pl.UInt64: 2**63,
    pl.Int128: -(2**64),
    pl.UInt128: 2**127,
    pl.Float64: 0.5,
    pl.String: "",
}


class _Block(NamedTuple):
    lines: bytes
    first: int  # the number of its first line
    unit: str  # what an error calls a line


class _Irregular(Exception):
    """Polars cannot take the lines as they are."""


def read_json(text: io.TextIOWrapper, spool: Spool) -> Rows:
    blocks = partial(_blocks, text)
    with suppress(_Irregular):
        return _read_in_one_schema(blocks, _read_by_polars, spool)
    return _read_in_one_schema(blocks, _read_by_value, spool)


def _blocks(text: io.TextIOWrapper) -> Iterator[_Block]:
    text.seek(0)
    text.reconfigure(newline=None)
    first, has_begun = 1, False
    while block := text.read(pieces.PIECE_BYTES):
        block += "" if block.endswith("\n") else text.readline()
        if not has_begun and re.match(r"\s*\[", block):
            yield _Block(_array_as_lines(strict_json((block + text.read()).encode())), 1, "item")
        elif not block.isspace():
            has_begun = True
            yield _Block(strict_json(block.encode()), first, "line")
        first += block.count("\n")


def _read_in_one_schema(
    blocks: Callable[[], Iterator[_Block]],
    read: Callable[[_Block, bytes], pl.DataFrame],
    spool: Spool,
) -> Rows:
    """A field's type depends on every line, so each block is read after an example of the others.

    A block is read again if later ones change how its values are to be taken.
    """
    example, schema, parts = b"", pl.Schema(), list[Rows]()

    def kept(frame: pl.DataFrame) -> Rows:
        rows = flattened(frame)
        # Lines that hold no field are rows all the same.
        return Rows.kept([rows.with_columns(pl.repeat(None, len(frame)).alias(_NO_FIELD))], spool)

    for block in blocks():
        frame = read(block, example)
        example = msgspec.json.encode(_example(pl.Struct(frame.schema))) + b"\n"
        parts.append(kept(frame))
        schema = flattened(frame.clear()).schema
    outdated = {at for at, part in enumerate(parts) if not _fits(part, schema)}
    for at, block in zip(range(max(outdated, default=-1) + 1), blocks(), strict=False):
        if at in outdated:
            parts[at] = kept(read(block, example))
    found = Rows.stacked(parts).columns
    return _one_column_a_name({name: found[name] for name in schema})


def _example(dtype: Any) -> Any:
    """A value that is read in this type."""
    if dtype == pl.Struct:
        return {field.name: _example(field.dtype) for field in dtype.fields}
    return [_example(dtype.inner)] if dtype == pl.List else _EXAMPLES[dtype.base_type()]


def _fits(part: Rows, schema: pl.Schema) -> bool:
    """Whether a cast gives the values that reading in the schema's types would."""
    return all(
        column.dtype in (schema.get(name), pl.Null)
        or (column.dtype == pl.Int64 and schema.get(name) == pl.Float64)
        for name, column in part.columns.items()
    )


def _read_by_polars(block: _Block, example: bytes) -> pl.DataFrame:
    # Polars recurses, and deep enough nesting would end the process.
    if not over_limits(Packed.of(block.lines.splitlines()), max_bytes=len(block.lines)):
        with suppress(pl.exceptions.PolarsError):
            frame = pl.read_ndjson(example + block.lines, infer_schema_length=None)
            # One string among a field's objects makes polars take them all as text.
            texts = (column for column in flattened(frame) if column.dtype == pl.String)
            if not any(column.str.starts_with("{").any() for column in texts):
                return frame.slice(bool(example))
    for _ in _records(block):  # a bad line is named before the whole file is read again
        pass
    raise _Irregular


def _records(block: _Block) -> Iterator[dict[str, Any]]:
    lines = block.lines.splitlines()
    too_deep = over_limits(Packed.of(lines), max_bytes=len(block.lines))
    for at, line in enumerate(lines):
        if at in too_deep:
            raise FraudgateError(f"{block.unit} {block.first + at}: {too_deep[at].reason}")
        if line.strip():
            yield _decode(line, dict, f"{block.unit} {block.first + at}", "object")


def _read_by_value(block: _Block, example: bytes) -> pl.DataFrame:
    """Slower, but it takes a field whose type varies."""
    cells: dict[str, dict[int, Any]] = defaultdict(dict)
    rows = 0
    for record in chain([msgspec.json.decode(example or b"{}")], _records(block)):
        for name, value in _leaves(record):
            cells[name][rows] = value
        rows += 1
    parents = {name[:at] for name in cells for at, char in enumerate(name) if char == "."}
    columns = [
        _column(name, list(map(own.get, range(rows))))
        for name, own in cells.items()
        if name not in parents or any(value is not None for value in own.values())
    ]
    return pl.DataFrame(columns, height=rows).slice(1)


def _leaves(record: dict[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{above}{key}.")
        else:
            yield above + key, value


def _column(name: str, values: list[Any]) -> pl.Series:
    """Values of several types are all kept, as text."""
    if len(types := set(map(type, values)) - {type(None)}) < 2 or types == {int, float}:
        with suppress(pl.exceptions.PolarsError):
            lines = msgspec.json.Encoder().encode_lines([{"value": each} for each in values])
            return pl.read_ndjson(lines, infer_schema_length=None).to_series().alias(name)
    spelled = (
        x if x is None or type(x) is str else msgspec.json.encode(x).decode() for x in values
    )
    return pl.Series(name, spelled, pl.String)


def _one_column_a_name(columns: dict[str, Column]) -> Rows:
    """Join the columns that come of some lines spelling a key differently from others."""
    first: dict[str, str] = {}
    for name, column in list(columns.items()):
        other = first.setdefault(loosely(name), name)
        if other != name and not column.any(_both_have_values, columns[other]):
            columns[other] = columns[other].map(_coalesced, columns.pop(name))
    return Rows(columns)


def _both_have_values(one: pl.Series, other: pl.Series) -> pl.Series:
    return one.is_not_null() & other.is_not_null()


def _coalesced(one: pl.Series, other: pl.Series) -> pl.Series:
    return pl.select(pl.coalesce(one, other)).to_series()


def _array_as_lines(data: bytes) -> bytes:
    items = _decode(data, list[msgspec.Raw], "it", "array")
    return b"\n".join(bytes(item).translate(None, b"\r\n") for item in items)


def _decode(text: bytes, expected: Any, what: str, kind: str) -> Any:
    try:
        return msgspec.json.decode(text, type=expected)
    except msgspec.ValidationError:
        raise FraudgateError(f"{what} is not a JSON {kind}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise FraudgateError(f"{what} is not valid JSON: {cause}") from None
