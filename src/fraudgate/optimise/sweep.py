"""Every measure of a threshold, at each breakpoint or on a grid."""

from dataclasses import dataclass
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fraudgate.errors import FraudgateError
from fraudgate.optimise.ranking import Ranking, Totals, rank, share
from fraudgate.optimise.rows import Details
from fraudgate.policy.costs import CostMatrix
from fraudgate.types import Floats


class Point(NamedTuple):
    threshold: float
    precision: float
    recall: float
    f1: float
    f2: float
    flag_rate: float
    cost: float


@dataclass(frozen=True, eq=False)
class Sweep:
    """One array a measure, and `sweep[i]` for one point. An undefined ratio is 0.

    `DataFrame(vars(sweep))` makes a table of it.
    """

    thresholds: Floats
    precision: Floats
    recall: Floats
    f1: Floats
    f2: Floats
    flag_rate: Floats
    cost: Floats

    def __len__(self) -> int:
        return len(self.thresholds)

    def __getitem__(self, index: int) -> Point:
        return Point(*(float(measure[index]) for measure in vars(self).values()))

    @property
    def best_recall(self) -> Point:
        return self._best(self.recall)

    @property
    def best_precision(self) -> Point:
        """Of the equally precise thresholds, the one that catches most."""
        return self._best(np.where(self.precision == self.precision.max(), self.recall, -1))

    @property
    def best_f1(self) -> Point:
        return self._best(self.f1)

    @property
    def least_cost(self) -> Point:
        return self._best(-self.cost)

    def _best(self, merit: Floats) -> Point:
        equals = np.flatnonzero(merit == merit.max())
        return self[equals[self.thresholds[equals].argmax()]]


def threshold_sweep(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    cost: CostMatrix | None = None,
    *,
    thresholds: ArrayLike | None = None,
    **details: Unpack[Details],
) -> Sweep:
    """Measure the given `thresholds` or, by default, each distinct score and then infinity."""
    ranking = rank(y_true, y_proba, cost, details)
    if thresholds is None:
        return measure(ranking, ranking.at_breakpoints())
    grid = np.array(thresholds, dtype=np.float64)
    if grid.ndim != 1 or not len(grid) or np.isnan(grid).any():
        raise FraudgateError("thresholds must be a list of one or more numbers, none of them NaN")
    return measure(ranking, ranking.at(grid))


def measure(ranking: Ranking, totals: Totals) -> Sweep:
    caught, flagged, frauds = totals.true_positives, totals.flagged, ranking.frauds.weight
    return Sweep(
        thresholds=totals.thresholds,
        precision=totals.precision,
        recall=share(caught, frauds),
        f1=share(2 * caught, frauds + flagged),
        f2=share(5 * caught, 4 * frauds + flagged),
        flag_rate=flagged / ranking.weight,
        cost=totals.cost,
    )
