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
