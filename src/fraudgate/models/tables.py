"""A frame's columns, laid out as a batch for a model."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from fraudgate.io.cells import as_numbers, as_text
from fraudgate.models.model import Input, Texts
from fraudgate.types import Floats


def read_inputs(
    frame: pl.DataFrame, number_inputs: Sequence[Input], text_inputs: Sequence[Input]
) -> tuple[Floats, Texts]:
    def column(each: Input) -> pl.Series:
        is_absent = each.optional and each.name not in frame
        return pl.repeat(None, frame.height, eager=True) if is_absent else frame[each.name]

    numbers = np.empty((len(number_inputs), frame.height))
    for values, each in zip(numbers, number_inputs, strict=True):
        values[:] = as_numbers(column(each)).to_numpy()
    texts = [as_text(column(each)).to_list() for each in text_inputs]
    return np.ascontiguousarray(numbers.T), texts
