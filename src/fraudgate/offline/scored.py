"""Transactions that have both a score and a label."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from fraudgate.learning.outcomes import days_covered
from fraudgate.optimise.rows import Details
from fraudgate.policy.policy import Policy
from fraudgate.types import Bools, Floats


@dataclass(frozen=True, eq=False)
class Scored:
    is_fraud: Bools
    scores: Floats
    amounts: Floats
    segment_values: pl.Series | None = None
    times: pl.Series | None = None  # of the rows that have one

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
        return None if self.times is None else days_covered(self.times)

    def details(self, policy: Policy) -> Details:
        """What the optimisers need to price these rows under a policy's costs."""
        return Details(
            amounts=self.amounts, segments=self.segment_values, segmentation=policy.segmentation
        )
