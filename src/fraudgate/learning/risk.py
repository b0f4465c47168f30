"""Sums over payments whose outcome is unknown, each with an interval."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fraudgate.learning.traffic import expit, logit
from fraudgate.types import Document, Floats

_NINETY_PERCENT = 1.645


class Estimate(Document):
    """With its 90% interval. `value` is None where no calibration could give one."""

    value: float | None
    low: float
    high: float


class Terms(NamedTuple):
    """An estimate in parts that can be added up, such as over days."""

    expected: float = 0
    if_riskier: float = 0  # the change in that, if the calibration is too low
    if_safer: float = 0
    variance: float = 0  # from chance, were the calibration exact
    least: float = 0
    most: float = 0
    # The bounds for payments of unknown risk, which may be all fraud or all good.
    unknown_least: float = 0
    unknown_most: float = 0

    def estimate(self) -> Estimate:
        chance = _NINETY_PERCENT * np.sqrt(self.variance)
        down, up = sorted((self.if_riskier, self.if_safer))
        low = max(self.expected - np.hypot(min(down, 0), chance), self.least)
        high = min(self.expected + np.hypot(max(up, 0), chance), self.most)
        is_blind = self.least == self.most and self.unknown_least < self.unknown_most
        return Estimate(
            value=None if is_blind else self.expected,
            low=low + self.unknown_least,
            high=high + self.unknown_most,
        )


@dataclass(frozen=True)
class Risk:
    """Cells of payments. `count` of each are fraud with some probability, and `unknown` with any.

    `error` is the standard error of the probabilities' log odds, which they all share.
    """

    count: Floats
    unknown: Floats
    probability: Floats
    error: Floats | float

    def terms(self, if_fraud: Floats | float, if_good: Floats | float) -> Floats:
        """Each cell's `Terms`, a row each, of a figure that adds up what each payment is worth."""
        count, p, stake = self.count, self.probability, np.subtract(if_fraud, if_good)
        least, most = np.minimum(if_fraud, if_good), np.maximum(if_fraud, if_good)
        margin = _NINETY_PERCENT * self.error
        riskier, safer = (expit(logit(p) + sign * margin) - p for sign in (1, -1))
        each = (if_good + p * stake, riskier * stake, safer * stake, p * (1 - p) * stake**2)
        known = (count * term for term in (*each, least, most))
        return np.column_stack([*known, self.unknown * least, self.unknown * most])
