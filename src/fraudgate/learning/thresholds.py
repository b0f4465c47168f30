"""From a calibration and the costs to the cheapest table of thresholds within the limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.learning.calibration import Curve
from fraudgate.learning.outcomes import MAX_LOGIT
from fraudgate.learning.traffic import Traffic, dot
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.types import Floats, Ints

_HIGHEST_PRICE = 1e15


class LimitError(FraudgateError):
    pass


class CellCosts(NamedTuple):
    fn: Floats
    fp: Floats
    tn: Floats
    tp: Floats

    @classmethod
    def of(cls, costs: CostMatrix, names: list[str], segment: Ints, amounts: Floats) -> "CellCosts":
        """What one transaction of each given segment and amount costs."""
        formulas = (
            [costs.for_segment(name) for name in names] if costs.segments else [costs.for_segment()]
        )
        rate, fee = np.array(formulas).T[:, :, segment if costs.segments else [0]]
        return cls(*(rate * amounts + fee))

    @property
    def gain(self) -> Floats:
        """From flagging a fraud."""
        return self.fn - self.tp

    @property
    def harm(self) -> Floats:
        """From flagging a good payment."""
        return self.fp - self.tn


@dataclass(frozen=True)
class Tables:
    """Derives tables for some traffic, in which `fraud` is known or expected cell by cell."""

    traffic: Traffic
    fraud: Floats
    days: float | None
    curve: Curve
    shifts: Floats
    costs: CostMatrix
    ceiling: Floats | float = np.inf

    def cheapest(self) -> Floats:
        costs = self._segment_costs()
        return self._cuts(costs.gain, costs.harm)

    def within(self, limits: Limits, cuts: Floats) -> Floats:
        """Raise `cuts` just enough. Each limit puts one price on flags, in every segment."""
        costs = self._segment_costs()
        gain, harm, rows = costs.gain, costs.harm, self.traffic.count

        def flags(cuts: Floats, among: Floats) -> float:
            return dot(self.traffic.flagged(cuts), among)

        if (rate := limits.max_flag_rate) is not None:
            cuts = _least_raise(
                cuts,
                lambda price: self._cuts(gain - price, harm + price),
                lambda cuts: flags(cuts, rows) <= rate * rows.sum(),
            )
        if (per_day := limits.max_false_positives_per_day) is not None:
            if self.days is None:
                raise LimitError("a limit on false positives per day needs transaction times")
            budget = per_day * self.days
            cuts = _least_raise(
                cuts,
                lambda price: self._cuts(gain, harm + price),
                lambda cuts: flags(cuts, rows - self.fraud) <= budget,
            )
        if limits.min_precision is not None:
            cuts = self._precise_enough(cuts, limits.min_precision, costs)
        return cuts

    def _precise_enough(self, cuts: Floats, least: float, costs: CellCosts) -> Floats:
        def precision(cuts: Floats) -> float:
            flagged = self.traffic.flagged(cuts)
            return dot(flagged, self.fraud) / (dot(flagged, self.traffic.count) or 1)

        def priced(price: float) -> Floats:
            return self._cuts(costs.gain + price * (1 - least), costs.harm + price * least)

        def likelier_than(odds: float) -> Floats:
            return self._cuts(np.ones_like(cuts), np.full_like(cuts, odds))

        if precision(cuts) >= least or not self.traffic.flagged(cuts).any():
            return cuts
        if precision(np.maximum(cuts, priced(_HIGHEST_PRICE))) >= least:
            return _least_raise(cuts, priced, lambda cuts: precision(cuts) >= least)
        # The labels are less kind than the curve, so keep only ever likelier frauds.
        reached = precision(cuts)
        for odds in np.exp(np.arange(-6, 12, 0.05)):
            cuts = np.maximum(cuts, likelier_than(odds))
            reached = max(reached, precision(cuts))
            if reached >= least:
                return cuts
            if not precision(cuts):
                break
        raise LimitError(
            f"no table reaches a precision of {least:g}; "
            f"set min_precision to {np.floor(reached * 1000) / 1000:g} or less"
        )

    def _segment_costs(self) -> CellCosts:
        grid = self.traffic.grid
        return CellCosts.of(self.costs, grid.names, np.arange(len(grid)), self.traffic.mean_amounts)

    def _cuts(self, gain: Floats, harm: Floats) -> Floats:
        """A flag pays from the odds `harm / gain` (Elkan, 2001)."""
        log_odds = np.log(np.maximum(harm, 1e-300)) - np.log(np.maximum(gain, 1e-300))
        cuts = np.where(harm > 0, self.curve.cuts(log_odds) + self.shifts, -MAX_LOGIT)
        cuts = np.where((gain > 0) & (cuts <= MAX_LOGIT), np.maximum(cuts, -MAX_LOGIT), np.inf)
        return np.minimum(cuts, self.ceiling)


def _least_raise(
    cuts: Floats, priced: Callable[[float], Floats], meets: Callable[[Floats], bool]
) -> Floats:
    if meets(cuts):
        return cuts
    low, high, best = 1e-9, _HIGHEST_PRICE, np.maximum(cuts, priced(_HIGHEST_PRICE))
    for _ in range(24):
        price = (low * high) ** 0.5
        raised = np.maximum(cuts, priced(price))
        if meets(raised):
            high, best = price, raised
        else:
            low = price
    return best
