"""A model's inputs, taken from a table by name."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.models.model import Input, Texts
from fraudgate.schema import Floats

SPELLED_NUMBERS = {"true": "1", "false": "0"} | dict.fromkeys(["", "na", "n/a", "null"], "nan")


def read_inputs(
    frame: pl.DataFrame, number_inputs: Sequence[Input], text_inputs: Sequence[Input]
) -> tuple[Floats, Texts]:
    columns = _match(frame, [*number_inputs, *text_inputs])
    numbers = np.empty((len(number_inputs), frame.height))
    for values, each in zip(numbers, number_inputs, strict=True):
        values[:] = as_numbers(columns[each.name]).to_numpy()
    texts = [as_text(columns[each.name]).to_list() for each in text_inputs]
    return np.ascontiguousarray(numbers.T), texts


def flat_columns(frame: pl.DataFrame, prefix: str = "") -> Iterator[pl.Series]:
    """Every column that is not a struct, under its dotted path."""
    for column in frame:
        if column.dtype == pl.Struct:
            yield from flat_columns(column.struct.unnest(), f"{prefix}{column.name}.")
        else:
            yield column.alias(prefix + column.name)


def as_numbers(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64)
    numbers = as_text(column).cast(pl.Float64, strict=False)
    if numbers.null_count() > column.null_count():
        spelled = as_text(column).str.strip_chars().str.to_lowercase().replace(SPELLED_NUMBERS)
        numbers = spelled.cast(pl.Float64, strict=False)
    if numbers.null_count() > column.null_count():
        row = (numbers.is_null() & column.is_not_null()).arg_true()[0]
        raise FraudgateError(
            f"the model needs a number in column {column.name!r}, "
            f"but row {row + 1} holds something else"
        )
    return numbers


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        raise FraudgateError(f"column {column.name!r} holds lists, which a model cannot take")
    if column.dtype.is_float():
        # Gaps make pandas store a column of integer codes as floats.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String)


def _match(frame: pl.DataFrame, inputs: Sequence[Input]) -> dict[str, pl.Series]:
    exact = {column.name: column for column in flat_columns(frame)}
    names = {each.name for each in inputs}
    loose = {name.strip().casefold(): exact[name] for name in exact if name not in names}
    found = {name: exact.get(name, loose.get(name.strip().casefold())) for name in names}
    if absent := [each.name for each in inputs if found[each.name] is None and not each.optional]:
        more = f" and {len(absent) - 10} more" if len(absent) > 10 else ""
        raise FraudgateError(
            f"the model needs columns that the data lacks: {', '.join(absent[:10])}{more}"
        )
    gaps = pl.repeat(None, frame.height, eager=True)
    return {name: gaps if column is None else column for name, column in found.items()}
