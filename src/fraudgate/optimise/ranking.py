"""Transactions sorted by score once, so that any threshold's totals are a look-up."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fraudgate.optimise.rows import Details, PerRow, Rows, finite, pick, price
from fraudgate.policy.costs import CostMatrix
from fraudgate.types import Bools, Floats, Ints


class Totals(NamedTuple):
    """What each threshold flags, and what all transactions then cost."""

    thresholds: Floats
    true_positives: Floats
    false_positives: Floats
    fraud_cost: Floats
    good_cost: Floats

    @property
    def cost(self) -> Floats:
        return self.fraud_cost + self.good_cost

    @property
    def flagged(self) -> Floats:
        return self.true_positives + self.false_positives

    @property
    def precision(self) -> Floats:
        return share(self.true_positives, self.flagged)

    def where(self, chosen: Ints | Bools) -> "Totals":
        return Totals(*(column[chosen] for column in self))


def share(part: Floats, whole: PerRow) -> Floats:
    """A ratio that is 0 where there is nothing to divide by."""
    ratio: Floats = np.divide(part, whole, out=np.zeros(len(part)), where=np.not_equal(whole, 0))
    return ratio


def last_argmin(values: Floats) -> int:
    """Thresholds rise, so among equals this is the one that flags least."""
    return len(values) - 1 - int(values[::-1].argmin())


class RankedClass:
    """The frauds or the good payments, by rising score."""

    def __init__(self, member: Bools, scores: Floats, *per_row: PerRow) -> None:
        self.scores = scores[member]
        columns = [pick(values, member) for values in per_row]
        if any(isinstance(column, np.ndarray) for column in columns):
            order = self.scores.argsort()
            self.scores = self.scores[order]
            columns = [pick(column, order) for column in columns]
        else:
            self.scores.sort()  # several times faster than finding the order
        self._weights, self._if_allowed, self._if_flagged = columns

    @property
    def weight(self) -> float:
        if isinstance(self._weights, np.ndarray):
            return float(self._weights.sum())
        return float(self._weights * len(self.scores))

    def worth_flagging(self) -> Floats:
        """The scores of the rows that cost less flagged than allowed."""
        gains = self._if_flagged < self._if_allowed
        if isinstance(gains, np.ndarray):
            return self.scores[gains]
        return self.scores if gains else self.scores[:0]

    def flagged_and_cost(self, thresholds: Floats) -> tuple[Floats, Floats]:
        allowed = self.scores.searchsorted(thresholds)
        flagged = len(self.scores) - allowed
        cost = _sums(self._if_allowed, allowed) + _sums(self._if_flagged, flagged, step=-1)
        return _sums(self._weights, flagged, step=-1), cost


def _sums(values: PerRow, counts: Ints, step: int = 1) -> Floats:
    """The sum of the first so many values or, with a step of -1, of the last."""
    if isinstance(values, np.ndarray):
        return np.concatenate(([0.0], values[::step].cumsum()))[counts]
    return counts.astype(np.float64) * values


class Ranking:
    def __init__(self, rows: Rows, scores: Floats) -> None:
        self.frauds = RankedClass(rows.is_fraud, scores, rows.weights, rows.fn, rows.tp)
        self.goods = RankedClass(~rows.is_fraud, scores, rows.weights, rows.tn, rows.fp)

    @property
    def weight(self) -> float:
        return self.frauds.weight + self.goods.weight

    def at(self, thresholds: Floats) -> Totals:
        caught, fraud_cost = self.frauds.flagged_and_cost(thresholds)
        false_alarms, good_cost = self.goods.flagged_and_cost(thresholds)
        return Totals(thresholds, caught, false_alarms, fraud_cost, good_cost)

    def at_breakpoints(self) -> Totals:
        """Every distinct outcome, from flagging everything to flagging nothing."""
        return self._at_scores(self.frauds.scores, self.goods.scores)

    def at_candidates(self) -> Totals:
        """The breakpoints that can be best, under any limits.

        Lowering a threshold helps only if it catches a fraud or saves money, so most are skipped.
        """
        return self._at_scores(self.frauds.scores, self.goods.worth_flagging())

    def at_outline(self, points: int = 50_000) -> Totals:
        """The candidates, and enough of the other breakpoints to draw every curve."""
        goods = self.goods.scores
        spread = goods[:: len(goods) // points + 1], goods[-points:]
        return self._at_scores(self.frauds.scores, self.goods.worth_flagging(), *spread)

    def _at_scores(self, *scores: Floats) -> Totals:
        merged = np.concatenate((*scores, [math.inf]))
        merged.sort(kind="stable")  # which merges sorted runs in linear time
        return self.at(merged[np.append(merged[:-1] != merged[1:], True)])


def rank(
    y_true: ArrayLike, y_proba: ArrayLike, cost: CostMatrix | None, details: Details
) -> Ranking:
    rows = price(y_true, cost, details)
    return Ranking(rows, finite("y_proba", y_proba, len(rows.is_fraud)))
