"""Scored and labelled transactions, and what a policy decides on them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from fraudgate.engine import Engine
from fraudgate.learning.outcomes import days_covered
from fraudgate.optimise.ranking import Ranking, rank
from fraudgate.optimise.rows import Details
from fraudgate.policy.policy import Policy
from fraudgate.records.batch import Batch
from fraudgate.records.decisions import DecisionBatch
from fraudgate.records.fields import Fields
from fraudgate.records.values import EPOCH
from fraudgate.types import Bools, Floats, Ints

_ROWS_DECIDED_AT_ONCE = 200_000
_MANY_TIMES = 2_000_000


@dataclass(frozen=True, eq=False)
class Scored:
    """Transactions that have both a score and a label."""

    is_fraud: Bools
    scores: Floats
    amounts: Floats
    segment_values: pl.Series | None = None
    times: pl.Series | None = None  # of the rows that have one
    weights: Floats | None = None  # how many transactions each row stands for
    _rankings: dict[str, Ranking] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Scored":
        """From `label`, `score`, `amount`, `value` and `time`. A row with no label is good."""
        is_fraud, times = rows["label"].fill_null(False).to_numpy(), rows["time"].drop_nulls()
        scores, amounts = rows["score"].to_numpy(), rows["amount"].to_numpy()
        return cls(is_fraud, scores, amounts, rows["value"], times if len(times) else None)

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def days(self) -> float | None:
        return None if self.rough_times is None else days_covered(self.rough_times)

    @cached_property
    def rough_times(self) -> pl.Series | None:
        """To the minute where there are millions, which is close enough for counting days."""
        if self.times is None or len(self.times) < _MANY_TIMES:
            return self.times
        return self.times.dt.truncate("1m")

    @cached_property
    def value_codes(self) -> tuple[list[str | None], Ints]:
        """The segment values, with None first, and each row's position among them."""
        if self.segment_values is None:
            return [None], np.zeros(len(self), np.int32)
        names = self.segment_values.unique().drop_nulls().cast(pl.String).sort()
        codes = self.segment_values.cast(pl.Enum(names)).to_physical().cast(pl.Int32)
        return [None, *names], (codes + 1).fill_null(0).to_numpy()

    def sample(self, weights: Floats) -> "Scored":
        """So many of each row. It keeps all the times, which say what period it is drawn from."""
        mask = weights > 0
        values = None if self.segment_values is None else self.segment_values.filter(mask)
        rows = Scored(
            self.is_fraud[mask], self.scores[mask], self.amounts[mask], values, self.times
        )
        return rows if self.weights is None else replace(rows, weights=weights[mask])

    def details(self, policy: Policy) -> Details:
        """What the optimisers need to price these rows under a policy's costs."""
        return Details(
            amounts=self.amounts,
            weights=self.weights,
            segments=self.segment_values,
            segmentation=policy.segmentation,
        )

    def ranking(self, policy: Policy) -> Ranking:
        """Sorted once for each set of costs."""
        if (key := repr((policy.costs, policy.segmentation))) not in self._rankings:
            details = self.details(policy)
            self._rankings[key] = rank(self.is_fraud, self.scores, policy.costs, details)
        return self._rankings[key]

    def decisions(self, policy: Policy) -> Iterator[tuple[slice, DecisionBatch]]:
        """The rows go through the engine as transactions with ready scores, some at a time."""
        engine = Engine(policy.replace(model=None), None, Fields(segment="value"), needs=())
        names, codes = np.array(self.value_codes[0], object), self.value_codes[1]
        for start in range(0, len(self), _ROWS_DECIDED_AT_ONCE):
            part = slice(start, start + _ROWS_DECIDED_AT_ONCE)
            columns: dict[str, Any] = {"score": self.scores[part], "amount": self.amounts[part]}
            columns["segment"] = values = names[codes[part]].tolist()
            batch = Batch(range(len(values)), columns, np.empty((len(values), 0)))
            yield part, engine.decide_scored(batch, EPOCH)

    def blocked(self, policy: Policy) -> Bools:
        return np.concatenate([decided.blocked for _, decided in self.decisions(policy)])
