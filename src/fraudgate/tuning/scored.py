"""Transactions that have both a score and a label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from fraudgate.learning.clock import DAY_SECONDS
from fraudgate.optimise.rows import Details
from fraudgate.policy import Policy
from fraudgate.schema import Bools, Floats


@dataclass(frozen=True, eq=False)
class Scored:
    is_fraud: Bools
    scores: Floats
    amounts: Floats
    segment_values: pl.Series | None = None
    times: pl.Series | None = None

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def days(self) -> float | None:
        """The time that the rows span, counting part of a day as a day."""
        if self.times is None:
            return None
        return max(float(np.ptp(self.times.dt.epoch("s").to_numpy())) / DAY_SECONDS, 1.0)

    def details(self, policy: Policy) -> Details:
        """What the optimisers need to price these rows under a policy's costs."""
        return Details(
            amounts=self.amounts, segments=self.segment_values, segmentation=policy.segmentation
        )
