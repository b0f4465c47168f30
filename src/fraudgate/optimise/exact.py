"""The one threshold that costs least, and how far the costs may change before it does."""

import math
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from fraudgate.errors import FraudgateError
from fraudgate.optimise.ranking import Totals, last_argmin, rank
from fraudgate.optimise.rows import Details, binary, price
from fraudgate.policy.costs import CostMatrix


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
    # Another threshold draws level when savings are scaled by its slope from the best one.
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = more_lost / more_saved
    low = slopes[more_saved < 0].max(initial=0.0)
    high = slopes[more_saved > 0].min(initial=math.inf)
    return CostRatioRange(*map(float, (totals.thresholds[best], ratio, low * ratio, high * ratio)))
