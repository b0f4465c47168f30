"""Any model, run as it is: a data frame for each batch, one thread, and bad rows isolated."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from fraudgate.models.hints import Hints
from fraudgate.models.model import Input, Scores, Texts
from fraudgate.models.probes import take
from fraudgate.models.reasons import GAP, NOT_A_PROBABILITY, RAISED, UNUSABLE
from fraudgate.schema import Floats, Ints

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
        """One call of `predict_proba`, whose warnings are dropped since they may quote values."""
        with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):
            scores = np.asarray(
                self.estimator.predict_proba(self.frame(numbers, texts)), np.float64
            )
        if len(scores) != len(numbers):
            raise WrongRowCount
        return scores[:, self.positive]

    def frame(self, numbers: Floats, texts: Texts) -> pd.DataFrame:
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
