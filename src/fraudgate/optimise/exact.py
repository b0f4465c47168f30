"""The cost of decisions, and the one threshold that costs least."""

from typing import NamedTuple, Unpack

from numpy.typing import ArrayLike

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
