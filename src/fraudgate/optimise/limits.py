"""The best thresholds within limits on precision, flag rate and false positives."""

from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.optimise.knapsack import choose_one_of_each
from fraudgate.optimise.ranking import Ranking, Totals, rank
from fraudgate.optimise.rows import Details, distinct, finite, price
from fraudgate.optimise.sweep import Optimum, Point, cheapest, measure
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.types import Floats

# Lets 29 flags in 100 meet a limit of 0.29, although 0.29 * 100 is a little under 29.
ROUNDING = 1 + 1e-12


class SegmentOptimum(NamedTuple):
    thresholds: dict[str, float]
    total_cost: float


class Budget:
    """Limits in absolute terms. Each is linear, so what the segments use adds up."""

    def __init__(self, limits: Limits, transactions: float, days: float | None) -> None:
        self.min_precision = limits.min_precision
        self.flags = self.false_positives = np.inf
        if limits.max_flag_rate is not None:
            self.flags = limits.max_flag_rate * transactions * ROUNDING
        if limits.max_false_positives_per_day is not None:
            if days is None or not 0 < days < np.inf:
                raise FraudgateError("a limit per day needs `days`, the time that the rows span")
            self.false_positives = limits.max_false_positives_per_day * days * ROUNDING

    @property
    def capacity(self) -> Floats:
        return np.array([self.flags, self.false_positives, 0.0])

    def use(self, totals: Totals) -> Floats:
        """A row for each threshold, to be held to `capacity`."""
        shortfall = (self.min_precision or 0) * totals.flagged - totals.true_positives * ROUNDING
        return np.column_stack((totals.flagged, totals.false_positives, shortfall))

    def affordable(self, totals: Totals) -> Totals:
        within = (totals.flagged <= self.flags) & (totals.false_positives <= self.false_positives)
        return totals.where(within)

    def require_precision(self, segments: list[Totals]) -> None:
        """Flagging nothing is within every limit, but does not count as reaching a precision."""
        # A mix of segments is never more precise than the best of them alone.
        best = max(self.affordable(totals).precision.max() for totals in segments)
        if self.min_precision and best * ROUNDING < self.min_precision:
            beside = " within the other limits" if np.isfinite(self.capacity[:2]).any() else ""
            raise FraudgateError(
                f"no threshold reaches a precision of {self.min_precision:g}{beside}; "
                f"the best is {np.floor(best * 1e4) / 1e4:g}"
            )


def best_recall_at_precision(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    min_precision: float,
    cost: CostMatrix | None = None,
    **details: Unpack[Details],
) -> Point:
    """The threshold that catches most fraud with at least the given precision."""
    try:
        limits = Limits(min_precision=min_precision)
    except ValidationError as error:
        raise FraudgateError(describe_invalid(error)) from None
    ranking = rank(y_true, y_proba, cost, details)
    return measure(ranking, _allowed(ranking, limits, days=None)).best_recall


def optimal_threshold_within_limits(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    cost: CostMatrix | None = None,
    *,
    limits: Limits,
    days: float | None = None,
    **details: Unpack[Details],
) -> Optimum:
    """The cheapest threshold that keeps to `limits`. `days` is the time that the rows span."""
    return cheapest_within(rank(y_true, y_proba, cost, details), limits, days)


def cheapest_within(ranking: Ranking, limits: Limits, days: float | None) -> Optimum:
    return cheapest(_allowed(ranking, limits, days))


def _allowed(ranking: Ranking, limits: Limits, days: float | None) -> Totals:
    totals, budget = ranking.at_candidates(), Budget(limits, ranking.weight, days)
    budget.require_precision([totals])
    return totals.where(np.all(budget.use(totals) <= budget.capacity, axis=1))


def optimal_thresholds_by_segment(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    cost: CostMatrix | None = None,
    *,
    limits: Limits | None = None,
    days: float | None = None,
    **details: Unpack[Details],
) -> SegmentOptimum:
    """The cheapest threshold for each value of `segments`, all sharing one budget.

    It is exact on these rows, and so overfits segments with few frauds. For thresholds to use on
    new transactions, prefer `calibrated_policy`.
    """
    rows = price(y_true, cost, details)
    scores = finite("y_proba", y_proba, len(rows.is_fraud))
    if (segments := details.get("segments")) is None:
        raise FraudgateError("pass `segments`, the segment of each row")
    names, codes = distinct(segments, len(scores))
    members = np.split(codes.argsort(), np.bincount(codes).cumsum()[:-1])
    rankings = [Ranking(rows.take(chosen), scores[chosen]) for chosen in members]
    budget = Budget(limits or Limits(), sum(ranking.weight for ranking in rankings), days)
    options = [budget.affordable(ranking.at_candidates()) for ranking in rankings]
    budget.require_precision(options)
    picks = choose_one_of_each(
        [totals.cost for totals in options], list(map(budget.use, options)), budget.capacity
    )
    chosen = list(zip(names, options, picks, strict=True))
    thresholds = {name: float(totals.thresholds[at]) for name, totals, at in chosen}
    return SegmentOptimum(thresholds, sum(float(totals.cost[at]) for _, totals, at in chosen))
