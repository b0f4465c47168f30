"""How far the worker may move the thresholds without an operator."""

from bisect import bisect_left
from dataclasses import replace
from datetime import timedelta

import numpy as np

from fraudgate.learning.calibration import Curve
from fraudgate.learning.forecast import Forecast
from fraudgate.learning.outcomes import MAX_LOGIT
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import LimitError, Tables
from fraudgate.learning.traffic import dot
from fraudgate.learning.window import Window
from fraudgate.policy.basis import Basis
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.types import Floats

_DAY = timedelta(days=1)
_RAISES = np.arange(0, 2 * MAX_LOGIT + 1, 0.01)


class Moves:
    """The tables that one run weighs up, as cuts."""

    def __init__(self, forecast: Forecast, curve: Curve, policy: Policy) -> None:
        self._policy, self._curve = policy, curve
        self._window = window = forecast.window
        self._tables = Tables(
            window.recent,
            forecast.expected_fraud,
            window.recent_days,
            curve,
            window.shifts,
            policy.costs,
        )
        self._cheapest = self._tables.cheapest()
        self._range = window.recent.low.min(), window.recent.high.max() + 0.01
        self.current = window.grid.read_cuts(policy.thresholds, policy.default)
        anchor = window.basis.anchor
        approved = self.current if anchor is None else window.grid.read_cuts(anchor, None)
        # A person chose the costs, so what a change in them explains needs no further approval.
        self.costs_changed = window.basis.costs != policy.costs
        self.recosted, self._anchor = self._recost(self.current), self._recost(approved)

    def best(self, limits: Limits) -> Floats:
        return self._tables.within(limits, self._cheapest)

    def within(self, limits: Limits, cuts: Floats) -> Floats:
        return self._tables.within(limits, cuts)

    def meet(self, limits: Limits, cuts: Floats) -> bool:
        try:
            return bool((self.within(limits, cuts) == cuts).all())
        except LimitError:
            return False

    def approved_part(self, best: Floats, settings: RecalibrateSettings) -> Floats:
        """Any tightening, and as much loosening as the shift in the scores explains."""
        ceiling = self._anchor + self._window.drift + settings.max_unexplained_loosening
        return np.minimum(best, np.maximum(ceiling, self.recosted))

    def step_towards(self, goal: Floats, settings: RecalibrateSettings, limits: Limits) -> Floats:
        """One step. A table that breaks a limit is loosened at once, as far as it must be."""
        start, step = self._clip(self.recosted), settings.max_step_per_day * self._days_to_spend()
        distance = self._clip(goal) - start
        cuts = np.where(np.abs(distance) <= step, goal, start + np.sign(distance) * step)
        cuts = cuts if step else self.recosted
        if not self.meet(limits, self.recosted):
            return self.within(limits, cuts)
        # Tightening one segment must not buy an unapproved loosening of another.
        try:
            return replace(self._tables, ceiling=np.maximum(cuts, self.recosted)).within(
                limits, cuts
            )
        except LimitError:
            return self.recosted

    def as_move(self, cuts: Floats, learned: bool = True) -> Policy:
        """The policy with the worker's own table, which stays tied to the approved one."""
        window = self._window
        basis = Basis(
            costs=self._policy.costs,
            calibration=window.basis.calibration or self._curve.write(window.grid),
            profile=window.profile,
            shifts=window.basis.shifts,
            anchor=window.grid.write_cuts(self._anchor),
            moved_at=window.now if learned else window.basis.moved_at,
        )
        return self._policy.replace(thresholds=window.grid.write_cuts(cuts), basis=basis)

    def as_proposal(self, cuts: Floats) -> Policy:
        """The policy as it would be once a person has approved the table."""
        window = self._window
        basis = Basis(
            costs=self._policy.costs,
            calibration=self._curve.write(window.grid),
            profile=window.profile,
            shifts=window.grid.write(window.shifts.round(3).tolist()),
            moved_at=window.now,
        )
        return self._policy.replace(thresholds=window.grid.write_cuts(cuts), basis=basis)

    def _clip(self, cuts: Floats) -> Floats:
        """Beyond the scores that occur, all cuts decide alike, so that distance is not counted."""
        return np.clip(cuts, *self._range)

    def _recost(self, cuts: Floats) -> Floats:
        if not self.costs_changed:
            return cuts
        before = replace(self._tables, costs=self._window.basis.costs).cheapest()
        change = self._clip(self._cheapest) - self._clip(before)
        moved = self._clip(self._clip(cuts) + change)
        moved = np.where(moved == self._clip(self._cheapest), self._cheapest, moved)
        return np.where(change == 0, cuts, moved)

    def _days_to_spend(self) -> float:
        window, basis = self._window, self._window.basis
        if basis.moved_at and basis.moved_at < window.now + _DAY:
            return float(np.clip((window.now - basis.moved_at) / _DAY, 0, 1))
        # A table written by hand may be far out, so its first move may use every day it has stood.
        return 1.0 if basis.calibration else float(np.ptp(window.traffic.day) + 1)


def within_flag_rate(window: Window, policy: Policy, rate: float) -> Policy | None:
    """The policy with every threshold raised alike, just enough. None if there is no need."""
    grid, recent = window.grid, window.recent
    cuts = grid.read_cuts(policy.thresholds, policy.default)

    def is_enough(logits: float) -> bool:
        return bool(dot(recent.flagged(cuts + logits), recent.count) <= rate * recent.count.sum())

    if is_enough(0):
        return None
    least = _RAISES[bisect_left(_RAISES.tolist(), True, key=is_enough)]
    anchor = window.basis.anchor or grid.write_cuts(cuts)
    basis = window.basis.model_copy(update={"anchor": anchor})
    return policy.replace(thresholds=grid.write_cuts(cuts + least), basis=basis)
