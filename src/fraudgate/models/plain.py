"""Any model, run as it is: a data frame for each batch, one thread, and bad rows isolated."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from fraudgate.io.cells import LARGEST_EXACT_FLOAT
from fraudgate.models.hints import Hints
from fraudgate.models.model import Input, Scores, Texts
from fraudgate.models.probes import take
from fraudgate.models.reasons import GAP, NOT_A_PROBABILITY, RAISED, UNUSABLE
from fraudgate.types import Bools, Floats, Ints

# A batch that raises is cut into this many parts, and so on down. One bad row in 5,000 then costs
# some 35 calls, and a batch of nothing but bad rows little more than one call a row.
PARTS = 8
MAX_ROWS = 50_000  # bounds the memory that the model's own steps take

_thread_pools = cache(ThreadpoolController)


class WrongRowCount(Exception):
    """The model dropped or added rows."""


@dataclass(frozen=True)
class PlainScorer:
    estimator: Any
    hints: Hints
    inputs: Sequence[Input]
    positive: int  # the column of `predict_proba` that means fraud
    example: Mapping[str, Any]  # a row whose values have the types that the model was fitted with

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
        names = self._names("number") if self.hints.custom_code else []
        types = {at: type(self.example[name]) for at, name in enumerate(names)}
        exact = [at for at, kind in types.items() if kind in (bool, int)]
        if not exact:
            return self._predict_proba(self._frame(numbers, texts))
        fits = np.column_stack([_holds(types[at], numbers[:, at]) for at in exact])
        patterns, group_of = np.unique(fits, axis=0, return_inverse=True)
        scores = np.empty(len(numbers))
        for group, pattern in enumerate(patterns):
            rows = np.flatnonzero(group_of == group)
            restored = {names[at]: types[at] for at in compress(exact, pattern)}
            frame = self._frame(*take(numbers, texts, rows))
            scores[rows] = self._predict_proba(frame.astype(restored))
        return scores

    def _predict_proba(self, frame: pd.DataFrame) -> Floats:
        """The model's warnings are dropped, since they may quote values."""
        with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
            scores = np.asarray(self.estimator.predict_proba(frame), np.float64)
        if len(scores) != len(frame):
            raise WrongRowCount
        return scores[:, self.positive]

    def _frame(self, numbers: Floats, texts: Texts) -> pd.DataFrame:
        columns: dict[str, Any] = dict(zip(self._names("number"), numbers.T, strict=True))
        for name, words in zip(self._names("text"), texts, strict=True):
            columns[name] = self._as_objects(name, words)
        if not self.hints.custom_code:
            for name in self.hints.objects.intersection(self._names("number")):
                columns[name] = self._as_objects(name, columns[name])
            for name in self.hints.categoricals.keys() & columns.keys():
                known = pd.Index(self.hints.categoricals[name])
                columns[name] = pd.Categorical.from_codes(known.get_indexer(columns[name]), known)
        dropped = np.full(len(numbers), math.nan)
        return pd.DataFrame({name: columns.get(name, dropped) for name in self.hints.columns})

    def _as_objects(self, name: str, values: Any) -> pd.Series:
        objects = np.array(values, object)
        objects[pd.isna(objects)] = self.hints.gap_in(name)
        return pd.Series(objects, dtype=object)

    def _names(self, kind: str) -> list[str]:
        return [each.name for each in self.inputs if each.kind == kind]

    def _refusals(self, numbers: Floats, texts: Texts) -> dict[int, str]:
        """The rows known to fail without asking the model."""
        names, strict = self._names("number"), {x.name for x in self.inputs if not x.nullable}
        gaps = np.isnan(numbers) & np.array([name in strict for name in names], np.bool_)
        finite = [not x.takes_infinity for x in self.inputs if x.kind == "number"]
        infinite = np.isinf(numbers) & np.array(finite, np.bool_)
        failures: dict[int, str] = {}
        for row, at in np.argwhere(gaps | infinite).tolist():
            failures.setdefault(row, (GAP if gaps[row, at] else UNUSABLE).format(names[at]))
        for name, words in zip(self._names("text"), texts, strict=True):
            if name in strict and None in words:
                failures = {
                    r: GAP.format(name) for r, x in enumerate(words) if x is None
                } | failures
        return failures


def _holds(kind: type, values: Floats) -> Bools:
    if kind is bool:
        return np.isin(values, (0, 1))
    is_whole: Bools = values == values.round()
    return is_whole & (np.abs(values) <= LARGEST_EXACT_FLOAT)
