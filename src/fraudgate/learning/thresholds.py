"""From a calibration and the costs to each segment's cheapest threshold within the limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.learning.calibration import Curve
from fraudgate.learning.outcomes import MAX_LOGIT, MIN_LOGIT
from fraudgate.learning.traffic import Traffic, dot, shift_logits
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.review import Review
from fraudgate.types import Floats, Ints

_MAX_PENALTY = 1e15
_ROUNDING = 1e-6  # logits. A score this near a band's upper end may lie within it


class LimitError(FraudgateError):
    pass


class UnitCosts(NamedTuple):
    """What one transaction costs, for each of some segments and amounts."""

    fn: Floats
    tn: Floats
    gain: Floats  # from flagging a fraud
    harm: Floats  # from flagging a good payment

    @classmethod
    def of(cls, costs: CostMatrix, names: list[str], segment: Ints, amounts: Floats) -> "UnitCosts":
        formulas = [costs.for_segment(name) for name in (names if costs.segments else names[:1])]
        rate, fee = np.array(formulas).T[:, :, segment if costs.segments else [0]]
        fn, fp, tn, tp = rate * amounts + fee
        return cls(fn, tn, gain=fn - tp, harm=fp - tn)


@dataclass(frozen=True)
class ThresholdSolver:
    """Finds a logit threshold for each segment. `fraud` is known or expected, cell by cell."""

    traffic: Traffic
    fraud: Floats
    days: float | None
    curve: Curve
    shifts: Floats
    costs: CostMatrix
    ceiling: Floats | float = np.inf

    def cheapest(self) -> Floats:
        costs = self._segment_costs()
        return self._break_even(costs.gain, costs.harm)

    def within(self, limits: Limits, logit_thresholds: Floats) -> Floats:
        """Raise thresholds just enough to meet the limits.

        Each limit becomes a penalty on flags (a Lagrange multiplier) that all segments share.
        """
        costs, raised = self._segment_costs(), logit_thresholds
        gain, harm, rows = costs.gain, costs.harm, self.traffic.count
        if (rate := limits.max_flag_rate) is not None:
            raised = _least_raise(
                raised,
                lambda penalty: self._break_even(gain - penalty, harm + penalty),
                lambda trial: dot(self.traffic.flagged(trial), rows) <= rate * rows.sum(),
            )
        if (per_day := limits.max_false_positives_per_day) is not None:
            if self.days is None:
                raise LimitError("a limit on false positives per day needs transaction times")
            budget = per_day * self.days
            raised = _least_raise(
                raised,
                lambda penalty: self._break_even(gain, harm + penalty),
                lambda trial: dot(self.traffic.flagged(trial), rows - self.fraud) <= budget,
            )
        if limits.min_precision is not None:
            raised = self._raise_to_precision(raised, limits.min_precision, costs)
        return raised

    def review_bands(
        self, logit_thresholds: Floats, review: Review, per_day: float
    ) -> tuple[Floats, Floats]:
        """The logits from which to review and to block, so that reviews save the most.

        A review must beat what its threshold would do by a margin, which rises until they fit.
        """
        if not per_day:
            return logit_thresholds, logit_thresholds
        if self.days is None:
            raise FraudgateError("[review] max_per_day needs a time column")
        _, _, gain, harm = self._segment_costs()
        catches, errs, budget = review.catch_rate, review.false_decline_rate, per_day * self.days

        def ends(margin: float) -> Floats:
            """The upper one is negated, so that both rise as the bands narrow."""
            fee = review.cost + margin
            low = self._break_even(catches * gain - fee, errs * harm + fee)
            high = self._break_even((1 - catches) * gain + fee, (1 - errs) * harm - fee)
            return np.array(
                [np.minimum(low, logit_thresholds), -np.maximum(high, logit_thresholds)]
            )

        def fits(trial: Floats) -> bool:
            high = -trial[1] + _ROUNDING * (trial[0] < -trial[1])
            return dot(self.traffic.between(trial[0], high), self.traffic.count) <= budget

        low, negated_high = _least_raise(ends(0), ends, fits)
        return low, -negated_high

    def meets(self, limits: Limits, logit_thresholds: Floats) -> bool:
        try:
            return bool((self.within(limits, logit_thresholds) == logit_thresholds).all())
        except LimitError:
            return False

    def _raise_to_precision(self, start: Floats, least: float, costs: UnitCosts) -> Floats:
        def precision(logit_thresholds: Floats) -> float:
            flagged = self.traffic.flagged(logit_thresholds)
            return dot(flagged, self.fraud) / (dot(flagged, self.traffic.count) or 1)

        def penalised(by: float) -> Floats:
            return self._break_even(costs.gain + by * (1 - least), costs.harm + by * least)

        if precision(start) >= least or not self.traffic.flagged(start).any():
            return start
        if precision(np.maximum(start, penalised(_MAX_PENALTY))) >= least:
            return _least_raise(start, penalised, lambda trial: precision(trial) >= least)
        # Observed precision is below the calibrated estimate, so demand ever higher odds of fraud.
        raised, reached, ones = start, precision(start), np.ones_like(start)
        for odds in np.exp(np.arange(-6, 12, 0.05)):
            raised = np.maximum(raised, self._break_even(ones, odds * ones))
            reached = max(reached, precision(raised))
            if reached >= least:
                return raised
            if not precision(raised):
                break
        raise LimitError(
            f"no thresholds reach a precision of {least:g}; "
            f"set min_precision to {np.floor(reached * 1000) / 1000:g} or less"
        )

    def _segment_costs(self) -> UnitCosts:
        grid = self.traffic.grid
        return UnitCosts.of(self.costs, grid.names, np.arange(len(grid)), self.traffic.mean_amounts)

    def _break_even(self, gain: Floats, harm: Floats) -> Floats:
        """The logits from which a flag pays: where fraud's odds are `harm / gain` (Elkan, 2001)."""
        log_odds = np.log(np.maximum(harm, 1e-300)) - np.log(np.maximum(gain, 1e-300))
        logits = np.where(
            harm > 0, shift_logits(self.curve.logits_at(log_odds), self.shifts), MIN_LOGIT
        )
        can_pay = (gain > 0) & (logits <= MAX_LOGIT)
        return np.minimum(np.where(can_pay, np.maximum(logits, MIN_LOGIT), np.inf), self.ceiling)


def _least_raise(
    start: Floats, penalised: Callable[[float], Floats], meets: Callable[[Floats], bool]
) -> Floats:
    """Bisect for the smallest penalty whose thresholds meet a limit. None falls below `start`."""
    if meets(start):
        return start
    low, high, best = 1e-9, _MAX_PENALTY, np.maximum(start, penalised(_MAX_PENALTY))
    for _ in range(24):
        penalty = (low * high) ** 0.5
        raised = np.maximum(start, penalised(penalty))
        if meets(raised):
            high, best = penalty, raised
        else:
            low = penalty
    return best
