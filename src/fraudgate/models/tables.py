"""A model's inputs, taken from a table by name."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.files.cells import BadCell, as_numbers, as_text
from fraudgate.models.model import Input, Texts
from fraudgate.schema import Floats


def read_inputs(
    frame: pl.DataFrame, number_inputs: Sequence[Input], text_inputs: Sequence[Input]
) -> tuple[Floats, Texts]:
    columns = _match(frame, [*number_inputs, *text_inputs])
    numbers = np.empty((len(number_inputs), frame.height))
    for values, each in zip(numbers, number_inputs, strict=True):
        values[:] = _convert(columns[each.name], as_numbers).to_numpy()
    texts = [_convert(columns[each.name], as_text).to_list() for each in text_inputs]
    return np.ascontiguousarray(numbers.T), texts


def flat_columns(frame: pl.DataFrame, prefix: str = "") -> Iterator[pl.Series]:
    """Every column that is not a struct, under its dotted path."""
    for column in frame:
        if column.dtype == pl.Struct:
            yield from flat_columns(column.struct.unnest(), f"{prefix}{column.name}.")
        else:
            yield column.alias(prefix + column.name)


def _convert(column: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    try:
        return convert(column)
    except BadCell as bad:
        raise FraudgateError(f"row {bad.index + 1}, column {column.name!r} {bad.problem}") from None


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
