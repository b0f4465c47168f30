"""JSON Lines, or one array of objects, as a flat frame."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.io.dialects import strict_json
from fraudgate.io.frames import flattened
from fraudgate.io.limits import over_limits
from fraudgate.io.packed import Packed
from fraudgate.records.values import loosely


def read_json(data: bytes) -> pl.DataFrame:
    data, unit = strict_json(data), "line"
    if re.match(rb"\s*\[", data):
        data, unit = _array_as_lines(data), "item"
    # Polars recurses, and deep enough nesting would end the process.
    for index, rejection in over_limits(Packed.of(data.splitlines()), max_bytes=len(data)).items():
        raise FraudgateError(f"{unit} {index + 1}: {rejection.reason}")
    with suppress(pl.exceptions.PolarsError):
        frame = flattened(pl.read_ndjson(data, infer_schema_length=None))
        # One string among a field's objects makes polars take them all as text.
        if not any(x.str.starts_with("{").any() for x in frame if x.dtype == pl.String):
            return _one_column_a_name(frame)
    return _one_column_a_name(_read_by_value(data.splitlines(), unit))


def _read_by_value(lines: list[bytes], unit: str) -> pl.DataFrame:
    """Slower, but it can name a bad line, and takes a field whose type varies."""
    cells: dict[str, dict[int, Any]] = defaultdict(dict)
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    for row, (number, line) in enumerate(numbered):
        for name, value in _leaves(_decode(line, dict, f"{unit} {number}", "object")):
            cells[name][row] = value
    parents = {name[:at] for name in cells for at, char in enumerate(name) if char == "."}
    return pl.DataFrame(
        _column(name, list(map(own.get, range(len(numbered)))))
        for name, own in cells.items()
        if name not in parents or any(value is not None for value in own.values())
    )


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
