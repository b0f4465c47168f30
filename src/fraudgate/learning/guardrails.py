"""How far the worker may move the thresholds without an operator.

Arrays here hold a logit threshold for each segment. To loosen is to raise one, which flags less.
"""

from bisect import bisect_left
from dataclasses import replace
from datetime import timedelta

import numpy as np

from fraudgate.learning.calibration import Curve
from fraudgate.learning.forecast import Forecast
from fraudgate.learning.outcomes import MAX_LOGIT
from fraudgate.learning.run import Proposal
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import LimitError, ThresholdSolver
from fraudgate.learning.traffic import dot
from fraudgate.policy.limits import Limits
from fraudgate.types import Floats

_DAY = timedelta(days=1)
_RAISES = np.arange(0, 2 * MAX_LOGIT + 1, 0.01)


class Guardrails:
    """The best thresholds for one run, and the part of the way there that needs no approval."""

    def __init__(self, forecast: Forecast, curve: Curve, limits: Limits) -> None:
        self._forecast, self._curve, self._limits = forecast, curve, limits
        self._window = window = forecast.window
        recent, costs, anchor = window.recent, window.policy.costs, window.basis.anchor
        self.solver = ThresholdSolver(
            recent, forecast.expected_fraud, window.recent_days, curve, window.shifts, costs
        )
        self._cheapest = self.solver.cheapest()
        current = window.logit_thresholds
        approved = current if anchor is None else window.grid.read_thresholds(anchor, None)
        # A person chose the costs, so a move that follows from new costs needs no approval.
        self.costs_changed = window.basis.costs != costs
        self.start, self._anchor = self._at_new_costs(current), self._at_new_costs(approved)

    def best(self) -> Floats:
        return self.solver.within(self._limits, self._cheapest)

    def allowed_part(self, best: Floats, settings: RecalibrateSettings) -> Floats:
        """Any tightening, and as much loosening as the drift in the scores explains."""
        ceiling = self._anchor + self._window.drift + settings.max_unexplained_loosening
        return np.minimum(best, np.maximum(ceiling, self.start))

    def step_towards(self, goal: Floats, settings: RecalibrateSettings) -> Floats:
        """One step. Thresholds that break a limit are loosened at once, as far as it needs."""
        start, step = self._clip(self.start), settings.max_step_per_day * self._days_of_steps()
        distance = self._clip(goal) - start
        moved = np.where(np.abs(distance) <= step, goal, start + np.sign(distance) * step)
        moved = moved if step else self.start
        if not self.solver.meets(self._limits, self.start):
            return self.solver.within(self._limits, moved)
        # Tightening one segment must not force an unapproved loosening of another.
        capped = replace(self.solver, ceiling=np.maximum(moved, self.start))
        try:
            return capped.within(self._limits, moved)
        except LimitError:
            return self.start

    def as_move(self, logit_thresholds: Floats, learned: bool = True) -> Proposal:
        """For the worker to publish. The approved thresholds stay in the basis, as its anchor."""
        window = self._window
        return self._forecast.propose(
            logit_thresholds,
            costs=window.policy.costs,
            calibration=window.basis.calibration or self._curve.write(window.grid),
            score_distribution=window.score_distribution,
            anchor=window.grid.write_thresholds(self._anchor),
            moved_at=window.now if learned else window.basis.moved_at,
        )

    def as_proposal(self, logit_thresholds: Floats) -> Proposal:
        """For an operator to accept, which also approves the present calibration and shifts."""
        window = self._window
        return self._forecast.propose(
            logit_thresholds,
            costs=window.policy.costs,
            calibration=self._curve.write(window.grid),
            score_distribution=window.score_distribution,
            shifts=window.grid.write(window.shifts.round(3).tolist()),
            anchor=None,
            moved_at=window.now,
        )

    def _clip(self, logit_thresholds: Floats) -> Floats:
        """All thresholds beyond the scores that occur decide alike, so that distance is free."""
        return np.clip(logit_thresholds, *self._window.recent.logit_range)

    def _at_new_costs(self, logit_thresholds: Floats) -> Floats:
        """Moved as far as a change of costs moves the cheapest thresholds."""
        if not self.costs_changed:
            return logit_thresholds
        before = replace(self.solver, costs=self._window.basis.costs).cheapest()
        change = self._clip(self._cheapest) - self._clip(before)
        moved = self._clip(self._clip(logit_thresholds) + change)
        moved = np.where(moved == self._clip(self._cheapest), self._cheapest, moved)
        return np.where(change == 0, logit_thresholds, moved)

    def _days_of_steps(self) -> float:
        window, basis = self._window, self._window.basis
        if basis.moved_at and basis.moved_at < window.now + _DAY:
            return float(np.clip((window.now - basis.moved_at) / _DAY, 0, 1))
        # Hand-written thresholds may be far out, so their first move gets a step per day of data.
        return 1.0 if basis.calibration else float(np.ptp(window.traffic.day) + 1)


def within_flag_rate(forecast: Forecast, rate: float) -> Proposal | None:
    """Raise every threshold equally, just enough to meet the rate. None if it is met already.

    This is the one limit that needs no labels, so it can be kept while they are in doubt.
    """
    window = forecast.window
    recent, current = window.recent, window.logit_thresholds

    def is_enough(rise: float) -> bool:
        return bool(dot(recent.flagged(current + rise), recent.count) <= rate * recent.count.sum())

    if is_enough(0):
        return None
    least = _RAISES[bisect_left(_RAISES.tolist(), True, key=is_enough)]
    anchor = window.basis.anchor or window.grid.write_thresholds(current)
    # Estimate the effect of the thresholds as they will be stored, which is rounded.
    as_stored = window.grid.read_thresholds(window.grid.write_thresholds(current + least), None)
    return forecast.propose(as_stored, anchor=anchor)
