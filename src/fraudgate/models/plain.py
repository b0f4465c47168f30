"""Any model, run as it is: a data frame for each batch, one thread, and bad rows isolated."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from fraudgate.models.description import Description
from fraudgate.models.model import GAP, NOT_A_PROBABILITY, RAISED, UNUSABLE, Scores, Texts
from fraudgate.policy.model_schema import ColumnSchema
from fraudgate.records.values import LARGEST_EXACT_FLOAT
from fraudgate.types import Bools, Floats, Ints

# A batch that raises is split into this many parts, and so on down. One bad row in 5,000 then costs
# some 35 calls, and a batch of nothing but bad rows little more than one call a row.
PARTS = 8
MAX_ROWS = 50_000  # bounds the memory that the model's own steps take

_thread_pools = cache(ThreadpoolController)


class WrongRowCount(Exception):
    """The model dropped or added rows."""


@dataclass(frozen=True)
class PlainScorer:
    estimator: Any
    positive: int  # the column of `predict_proba` that means fraud
    description: Description
    columns: Sequence[ColumnSchema]

    @cached_property
    def numbers(self) -> list[ColumnSchema]:
        return [each for each in self.columns if each.dtype and each.kind == "number"]

    @cached_property
    def texts(self) -> list[ColumnSchema]:
        return [each for each in self.columns if each.kind == "text"]

    @property
    def ordinary_row(self) -> dict[str, list[Any]]:
        return {each.name: self.description.values(each.name)[:1] for each in self.columns}

    def batch(self, values: Mapping[str, Sequence[Any]]) -> tuple[Floats, Texts]:
        """Named columns, laid out as the scorer takes them."""
        rows = len(next(iter(values.values())))
        numbers = np.array([values[each.name] for each in self.numbers], np.float64)
        return numbers.reshape(-1, rows).T.copy(), [list(values[x.name]) for x in self.texts]

    def __call__(self, numbers: Floats, texts: Texts) -> Scores:
        values, failures = np.full(len(numbers), math.nan), self._refusals(numbers, texts)
        rows = np.delete(np.arange(len(numbers)), list(failures))
        pending: list[Ints] = [rows[at : at + MAX_ROWS] for at in range(0, len(rows), MAX_ROWS)]
        while pending:
            rows = pending.pop()
            try:
                values[rows] = self.predict(*take(numbers, texts, rows))
            except Exception as error:
                if len(rows) > 1:
                    pending += np.array_split(rows, min(PARTS, len(rows)))
                else:
                    failures[int(rows[0])] = RAISED.format(type(error).__name__)
        for row in np.flatnonzero(~((values >= 0) & (values <= 1))).tolist():
            values[row] = math.nan
            failures.setdefault(row, NOT_A_PROBABILITY)
        return Scores(values, failures)

    def predict(self, numbers: Floats, texts: Texts) -> Floats:
        """Custom code can tell 1.0 from 1 and True, so it is given the types it was fitted with.

        A value that its type cannot hold, such as a gap, stays a float. Its row is scored apart,
        so as not to change the type that other rows are seen in.
        """
        if all(each.dtype == "float64" for each in self.numbers):
            return self.predict_frame(self._frame(numbers, texts, [False] * len(self.numbers)))
        fits = np.column_stack(list(map(_holds, self.numbers, numbers.T)))
        patterns, group_of = np.unique(fits, axis=0, return_inverse=True)
        scores = np.empty(len(numbers))
        for group, pattern in enumerate(patterns.tolist()):
            rows = np.flatnonzero(group_of == group)
            scores[rows] = self.predict_frame(self._frame(*take(numbers, texts, rows), pattern))
        return scores

    def predict_frame(self, frame: pd.DataFrame) -> Floats:
        """The model's warnings are dropped, since they may quote values."""
        with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
            scores = np.asarray(self.estimator.predict_proba(frame), np.float64)
        if len(scores) != len(frame):
            raise WrongRowCount
        return scores[:, self.positive]

    def _frame(self, numbers: Floats, texts: Texts, fits: list[bool]) -> pd.DataFrame:
        given: dict[str, Any] = {}
        is_stated = not self.description.why_unclear
        for each, values, fit in zip(self.numbers, numbers.T, fits, strict=True):
            if fit and each.dtype != "float64":
                values = pd.Series(values).astype(each.dtype)
            elif each.gap_is_none or (is_stated and each.name in self.description.objects):
                values = as_objects(each, values)
            given[each.name] = values
        for each, words in zip(self.texts, texts, strict=True):
            given[each.name] = as_objects(each, words).astype(each.dtype)
        for name in (each.name for each in self.columns if each.categorical):
            if is_stated:  # XGBoost raises on a category that it has not met
                known = self.description.categories[name]
                codes = pd.Index(known, object).get_indexer(pd.Index(given[name], object))
                given[name] = pd.Categorical.from_codes(codes, known)
            else:
                given[name] = pd.Categorical(given[name])
        dropped = np.full(len(numbers), math.nan)
        return pd.DataFrame({each.name: given.get(each.name, dropped) for each in self.columns})

    def _refusals(self, numbers: Floats, texts: Texts) -> dict[int, str]:
        """The rows known to fail without asking the model."""
        gaps = np.isnan(numbers) & np.array([not x.nullable for x in self.numbers], bool)
        infinite = np.isinf(numbers) & np.array([not x.takes_infinity for x in self.numbers], bool)
        failures: dict[int, str] = {}
        for each, words in zip(self.texts, texts, strict=True):
            if not each.nullable and None in words:
                failures |= {r: GAP.format(each.name) for r, x in enumerate(words) if x is None}
        for row, at in np.argwhere(gaps | infinite)[::-1].tolist():
            failures[row] = (GAP if gaps[row, at] else UNUSABLE).format(self.numbers[at].name)
        return failures


def take(numbers: Floats, texts: Texts, rows: Sequence[int] | Ints) -> tuple[Floats, Texts]:
    return numbers[np.asarray(rows, np.int64)], [[column[row] for row in rows] for column in texts]


def as_objects(column: ColumnSchema, values: Any) -> pd.Series:
    objects = np.array(values, object)
    objects[pd.isna(objects)] = None if column.gap_is_none else math.nan
    return pd.Series(objects, dtype=object)


def _holds(column: ColumnSchema, values: Floats) -> Bools:
    """Which of the values the column's type can hold."""
    fits = np.ones(len(values), bool)
    if column.dtype in ("bool", "boolean"):
        fits = np.isin(values, (0, 1))
    elif column.dtype in ("int64", "Int64"):
        fits = (values == values.round()) & (np.abs(values) <= LARGEST_EXACT_FLOAT)
    return fits | np.isnan(values) if column.dtype in ("boolean", "Int64") else fits
