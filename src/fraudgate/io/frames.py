"""Records as polars frames, in the types that their declarations call for."""

from collections.abc import Mapping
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


def flattened(frame: Frame) -> Frame:
    """Nested fields become columns with dotted names."""
    while nested := [name for name, dtype in frame.collect_schema().items() if dtype == pl.Struct]:
        frame = frame.unnest(nested, separator=".")
    return frame


def time_series(times: Ints) -> pl.Series:
    return pl.Series(times.view("datetime64[us]")).cast(UTC_TIME)


def as_iso(times: pl.Expr) -> pl.Expr:
    return times.cast(UTC_TIME).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
