"""Records as polars frames, in the types that their declarations call for."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np
import polars as pl

from fraudgate.records.decisions import field_specs
from fraudgate.types import Ints

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
UTC_TIME = pl.Datetime("us", "UTC")
_DTYPES = {
    "id": pl.String(),
    "text": pl.String(),
    "number": pl.Float64(),
    "integer": pl.Int64(),
    "flag": pl.Boolean(),
    "time": UTC_TIME,
}


def frame_schema(record: type[msgspec.Struct]) -> pl.Schema:
    return pl.Schema({name: _DTYPES[spec.kind.type] for name, spec in field_specs(record).items()})


def as_frame(record: type[msgspec.Struct], columns: Mapping[str, Any]) -> pl.DataFrame:
    """From a batch's columns. NaN and infinity become null, as they do in JSON."""
    fields = []
    for name, dtype in frame_schema(record).items():
        column = columns[name]
        if isinstance(column, np.ndarray) and dtype == UTC_TIME:
            column = time_series(column)
        elif isinstance(column, np.ndarray):
            column = pl.Series(column).set(pl.Series(~np.isfinite(column)), None)
        elif isinstance(column, list | tuple):
            column = pl.Series(column, dtype=dtype)
        fields.append(pl.lit(column).cast(dtype).alias(name))
    return pl.select(fields)


def from_pandas(frame: Any) -> pl.DataFrame:
    """A column that holds both text and other values becomes text."""
    objects = (name for name, dtype in frame.dtypes.items() if dtype == np.dtype(object))
    mixed = [name for name in objects if str in set(map(type, frame[name]))]
    return pl.DataFrame(frame.astype(dict.fromkeys(mixed, "string")))


def flattened(frame: Frame) -> Frame:
    """Nested fields become columns with dotted names."""
    while nested := [name for name, dtype in frame.collect_schema().items() if dtype == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return frame


def with_element(nested: pl.Series, values: pl.Series, keys: Sequence[str]) -> pl.Series:
    """With new values at a place such as `0`, `amount`, in the rows that have that place."""
    if not keys:
        return values.cast(nested.dtype)
    if isinstance(nested.dtype, pl.List):
        at, arrays = int(keys[0]), pl.lit(nested)
        element = with_element(nested.list.get(at, null_on_oob=True), values, keys[1:])
        alone = pl.lit(element.reshape((-1, 1)).arr.to_list())
        changed = pl.concat_list(arrays.list.head(at), alone, arrays.list.slice(at + 1))
        return pl.select(
            pl.when(arrays.list.len() > at).then(changed).otherwise(arrays)
        ).to_series()
    names = nested.struct.fields  # one of which may itself hold dots
    used = next(n for n in range(1, len(keys) + 1) if ".".join(keys[:n]) in names)
    name = ".".join(keys[:used])
    field = with_element(nested.struct.field(name), values, keys[used:]).alias(name)
    return pl.select(pl.lit(nested).struct.with_fields(pl.lit(field))).to_series()


def time_series(times: Ints) -> pl.Series:
    return pl.Series(times.view("datetime64[us]")).cast(UTC_TIME)


def as_iso(times: pl.Expr) -> pl.Expr:
    return times.cast(UTC_TIME).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
