"""The exact sweep: the threshold that costs least, and every measure of any threshold."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fraudgate.errors import FraudgateError
from fraudgate.optimise.ranking import Ranking, Totals, last_argmin, rank, share
from fraudgate.optimise.rows import Details, binary, price
from fraudgate.policy.costs import CostMatrix
from fraudgate.types import Floats


class Optimum(NamedTuple):
    threshold: float  # infinity flags nothing
    total_cost: float


def expected_cost(
    y_true: ArrayLike, y_pred: ArrayLike, cost: CostMatrix | None = None, **details: Unpack[Details]
) -> float:
    """The total cost of flagging the rows where `y_pred` is 1."""
    rows = price(y_true, cost, details)
    return float(rows.costs(binary("y_pred", y_pred, len(rows.is_fraud))).sum())


def optimal_threshold_by_cost(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    cost: CostMatrix | None = None,
    **details: Unpack[Details],
) -> Optimum:
    """The threshold with the least total cost, and that cost. Of equals, the highest wins.

    The threshold is one of the scores, or `math.inf` when it is best to flag nothing.
    Keywords give each row's `amounts`, `weights` and `segments`.
    """
    return cheapest(rank(y_true, y_proba, cost, details).at_candidates())


def cheapest(totals: Totals) -> Optimum:
    costs = totals.cost
    best = last_argmin(costs)
    return Optimum(float(totals.thresholds[best]), float(costs[best]))


class CostRatioRange(NamedTuple):
    """`threshold` is best at the given costs' `ratio`, and at any from `low` to `high`."""

    threshold: float
    ratio: float
    low: float
    high: float


def cost_ratio_range(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    cost: CostMatrix | None = None,
    **details: Unpack[Details],
) -> CostRatioRange:
    """The range of `(cost_fn - cost_tp) / (cost_fp - cost_tn)` that keeps the optimum in place.

    The optimum is a corner of the ROC convex hull, and the range lies between the slopes of its
    two edges. Where costs differ by row, the ratio is of their means, and all scale together.
    """
    ranking = rank(y_true, y_proba, cost, details)
    totals = ranking.at_breakpoints()
    saved, lost = totals.fraud_cost[-1] - totals.fraud_cost, totals.good_cost - totals.good_cost[-1]
    if saved[0] <= 0 or lost[0] <= 0:
        raise FraudgateError(
            "a cost ratio needs both frauds and good payments, "
            "with cost_fn above cost_tp and cost_fp above cost_tn"
        )
    ratio = (saved[0] / ranking.frauds.weight) / (lost[0] / ranking.goods.weight)
    best = last_argmin(totals.cost)
    more_saved, more_lost = saved - saved[best], lost - lost[best]
    # Another threshold ties with the best when savings are scaled by the slope between them.
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = more_lost / more_saved
    low = slopes[more_saved < 0].max(initial=0.0)
    high = slopes[more_saved > 0].min(initial=math.inf)
    return CostRatioRange(*map(float, (totals.thresholds[best], ratio, low * ratio, high * ratio)))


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
    """An array for each measure, and `sweep[i]` for one point. An undefined ratio is 0.

    `DataFrame(vars(sweep))` gives a row for each threshold.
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
