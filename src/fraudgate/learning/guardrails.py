"""How far the worker may move the thresholds without an operator.

Arrays here hold a logit threshold for each segment. To loosen is to raise one, which flags less.
"""

from bisect import bisect_left
from dataclasses import replace
from datetime import timedelta

import numpy as np

from fraudgate.learning.calibration import Curve
from fraudgate.learning.forecast import Forecast
from fraudgate.learning.outcomes import MAX_LOGIT, MIN_LOGIT
from fraudgate.learning.run import Proposal, Saving
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import LimitError, ThresholdSolver
from fraudgate.learning.traffic import Traffic, dot, shift_logits
from fraudgate.learning.window import Window
from fraudgate.policy.limits import Limits
from fraudgate.types import Bools, Floats

_DAY = timedelta(days=1)
_RAISES = np.arange(0, MAX_LOGIT - MIN_LOGIT + 1, 0.01)
MAX_FLAG_GROWTH = 2  # times the flag rate of the approved thresholds
_ROUNDING = 0.01  # logits
_SMALL_FLAG_RATE = 0.002  # allowed even where the approved thresholds flag next to nothing
_WORTH_FOLLOWING = 0.15  # the decisions that a move changes, as a share of the flags


class Guardrails:
    """The best thresholds for one run, and the part of the way there that needs no approval."""

    def __init__(self, forecast: Forecast, curve: Curve, limits: Limits) -> None:
        self._forecast, self._curve, self._limits = forecast, curve, limits
        self._window = window = forecast.window
        # Limits are measured on calm days, or an attacker could use them up to loosen thresholds.
        self._solver = self._solver_for(*window.calm)
        self._cheapest = self._solver.cheapest()
        current, approved = window.logit_thresholds, _approved(window)
        # A person chose the costs, so a move that follows from new costs needs no approval.
        self.costs_changed = window.basis.costs != window.policy.costs
        self._start, self._anchor = self._at_new_costs(current), self._at_new_costs(approved)
        usual = self._flag_rate(shift_logits(approved, window.drift))
        self._most_flags = max(MAX_FLAG_GROWTH * usual, self._flag_rate(current), _SMALL_FLAG_RATE)
        self.breaks_limit = not self._solver.meets(limits, current)
        self._recent = self._solver_for(window.recent, window.recent_days)
        self.surge_breaks_limit = bool(
            window.surges.volume or (window.surges.flags and not self.breaks_limit)
        ) and not self._recent.meets(limits, current)

    @property
    def costs_multiply_flags(self) -> bool:
        return self._flag_rate(self._start) > self._most_flags

    def best(self, *, with_surge: bool = False) -> Floats:
        solver = self._recent if with_surge else self._solver
        return solver.within(self._limits, self._goal())

    def allowed_part(self, best: Floats, settings: RecalibrateSettings) -> Floats:
        """The loosening that drift explains, and tightening short of multiplying the flags."""
        window = self._window
        # Unusual traffic can mislead the calibration, as a surge or a new scale of scores does.
        is_usual = window.was_lately_ordinary and not window.surges.volume
        unexplained = settings.max_unexplained_loosening if is_usual else 0
        ceiling = np.maximum(shift_logits(self._anchor, window.drift + unexplained), self._start)
        ceiling = np.where(self.outlasts_shift(settings), self._anchor, ceiling)
        return self._with_few_more_flags(np.minimum(best, ceiling))

    def outlasts_shift(self, settings: RecalibrateSettings) -> Bools:
        """The thresholds that were loosened for a shift which has gone, and no limit needs."""
        allowance = settings.max_unexplained_loosening + _ROUNDING
        ceiling = shift_logits(self._anchor, np.full(len(self._anchor), allowance))
        is_loose = _clip(self._window, self._start) > _clip(self._window, ceiling)
        can_return = self._solver.meets(self._limits, self._anchor)
        return np.asarray(is_loose & (self._window.drift == 0) & can_return)

    def step_towards(self, goal: Floats, settings: RecalibrateSettings) -> Floats:
        """One step. Thresholds that break a limit are loosened at once, as far as it needs."""
        moved = self._with_few_more_flags(_step(self._window, self._start, goal, settings))
        if not (self._window.surges.volume or self._solver.meets(self._limits, self._start)):
            return self._solver.within(self._limits, moved)
        # Tightening one segment must not force an unapproved loosening of another.
        capped = replace(self._solver, ceiling=np.maximum(moved, self._start))
        try:
            return capped.within(self._limits, moved)
        except LimitError:
            return self._start

    def as_move(self, logit_thresholds: Floats) -> Proposal:
        """For the worker to publish. The approved thresholds stay in the basis, as its anchor."""
        window = self._window
        return self._forecast.propose(
            logit_thresholds,
            costs=window.policy.costs,
            calibration=window.basis.calibration or self._curve.write(window.grid),
            anchor=window.grid.write_thresholds(self._anchor),
            moved_at=window.now,
        )

    def as_proposal(self, logit_thresholds: Floats) -> Proposal:
        """For an operator to accept, which also approves the present calibration and traffic."""
        window = self._window
        changes = dict(window.as_approved()) | {
            "costs": window.policy.costs,
            "calibration": self._curve.write(window.grid),
            "anchor": None,
            "moved_at": window.now,
        }
        return self._forecast.propose(logit_thresholds, **changes)

    def _solver_for(self, traffic: Traffic, days: float) -> ThresholdSolver:
        curve, shifts, costs = self._curve, self._window.shifts, self._window.policy.costs
        unshifted = traffic.logit - shifts[traffic.segment]
        fraud = traffic.count * curve.probability(traffic.segment, unshifted)
        return ThresholdSolver(traffic, fraud, days, curve, shifts, costs)

    def _goal(self) -> Floats:
        """Where one threshold beat the calibration's, it moves only as far as those have moved."""
        window = self._window
        if not (window.basis.single_threshold and window.prior):
            return self._cheapest
        before = replace(self._solver, curve=window.prior).cheapest()
        learned = _clip(window, self._cheapest) - _clip(window, before)
        return shift_logits(self._anchor, window.drift + learned)

    def _flag_rate(self, logit_thresholds: Floats) -> float:
        return _flag_rate(self._solver.traffic, logit_thresholds)

    def _with_few_more_flags(self, logit_thresholds: Floats) -> Floats:
        """Keep the tightening that pays best, up to the most flags that need no operator."""
        capped = replace(self._solver, ceiling=np.maximum(logit_thresholds, self._start))
        return capped.within(Limits(max_flag_rate=min(self._most_flags, 1)), logit_thresholds)

    def _at_new_costs(self, logit_thresholds: Floats) -> Floats:
        """Moved as far as a change of costs moves the cheapest thresholds."""
        if not self.costs_changed:
            return logit_thresholds
        window = self._window
        before = replace(self._solver, costs=window.basis.costs).cheapest()
        after = _clip(window, self._cheapest)
        change = after - _clip(window, before)
        moved = _clip(window, _clip(window, logit_thresholds) + change)
        moved = np.where(moved == after, self._cheapest, moved)
        return np.where(change == 0, logit_thresholds, moved)


def move_without_labels(
    forecast: Forecast, limits: Limits, settings: RecalibrateSettings
) -> tuple[Proposal, str] | None:
    """A step after a shift in the scores, within the one limit that needs no labels, and why."""
    window, rate = forecast.window, limits.max_flag_rate
    calm, current, approved = window.calm[0], window.logit_thresholds, _approved(window)
    goal = shift_logits(approved, window.drift) if window.has_shifted else current
    moved = _step(window, current, goal, settings)
    breaks_limit = rate is not None and _flag_rate(calm, current) > rate
    if rate is not None and not window.surges.volume:
        fits = bisect_left(_RAISES, True, key=lambda rise: _flag_rate(calm, moved + rise) <= rate)
        moved = moved + _RAISES[fits]
    changed = dot(np.abs(calm.flagged(moved) - calm.flagged(current)), calm.count)
    if breaks_limit and not window.surges.volume:
        why = "the flag rate broke its limit"
    elif changed > _WORTH_FOLLOWING * dot(calm.flagged(current), calm.count):
        why = "the scores have shifted"
    else:
        return None
    # Estimate the effect of the thresholds as they will be stored, which is rounded.
    thresholds, anchor = map(window.grid.write_thresholds, (moved, approved))
    moved = window.grid.read_thresholds(thresholds, None)
    if forecast.curve:
        return forecast.propose(moved, anchor=anchor, moved_at=window.now), why
    basis = window.basis.model_copy(update={"anchor": anchor, "moved_at": window.now})
    policy = window.policy.replace(thresholds=thresholds, basis=basis)
    unknown = Saving(per_day=0, low=0, high=0)
    return Proposal(policy=policy, saving=unknown, flag_rate=_flag_rate(window.recent, moved)), why


def _approved(window: Window) -> Floats:
    anchor = window.basis.anchor
    return window.logit_thresholds if anchor is None else window.grid.read_thresholds(anchor, None)


def _flag_rate(traffic: Traffic, logit_thresholds: Floats) -> float:
    return dot(traffic.flagged(logit_thresholds), traffic.count) / float(traffic.count.sum())


def _clip(window: Window, logit_thresholds: Floats) -> Floats:
    """All thresholds beyond the scores that occur decide alike, so that distance is free."""
    return np.clip(logit_thresholds, *window.recent.logit_range)


def _step(window: Window, start: Floats, goal: Floats, settings: RecalibrateSettings) -> Floats:
    step, origin = settings.max_step_per_day * _days_of_steps(window), _clip(window, start)
    distance = _clip(window, goal) - origin
    moved = np.where(np.abs(distance) <= step, goal, origin + np.sign(distance) * step)
    return moved if step else start


def _days_of_steps(window: Window) -> float:
    basis = window.basis
    if basis.moved_at and basis.moved_at < window.now + _DAY:
        return float(np.clip((window.now - basis.moved_at) / _DAY, 0, 1))
    # Hand-written thresholds may be far out, so their first move gets a step per day of data.
    return 1.0 if basis.calibration else float(np.ptp(window.traffic.day) + 1)
