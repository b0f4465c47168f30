"""What thresholds would do to recent traffic."""

from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.learning.calibration import WEEKS, Curve, Fit, Sample, choose_knots, fit_curve
from fraudgate.learning.outcomes import Outcomes
from fraudgate.learning.run import Proposal, Saving
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import UnitCosts
from fraudgate.learning.traffic import dot, expit, scores_are_constant, to_logit_thresholds
from fraudgate.learning.window import Window
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import join_segment, patterns_matching
from fraudgate.types import Document, Floats

_NINETY_PERCENT = 1.645
_CURVE_POINTS = 80


class Effect(Document):
    """Blocked payments have no outcome, so the last three are estimates, or None if unknown."""

    transactions_per_day: float
    flags_per_day: float
    flag_rate: float
    fraud_stopped_per_day: float | None = None
    false_positives_per_day: float | None = None
    cost_per_day: float | None = None


class CostCurve(NamedTuple):
    thresholds: list[float]
    cost_per_day: list[float]
    flag_rate: list[float]


class Forecast:
    """The window of outcomes, the calibration fitted to it, and the estimates that follow."""

    def __init__(self, outcomes: Outcomes, policy: Policy, settings: RecalibrateSettings) -> None:
        self.window = window = Window(outcomes, policy, settings)
        self.costs = policy.costs
        self._unshifted = window.recent.logit - window.shifts[window.recent.segment]
        self.fraud_labels = int(window.observed.fraud.sum())
        self.has_evidence = self.fraud_labels >= settings.min_fraud_labels

    @cached_property
    def fit(self) -> Fit | None:
        window, seen = self.window, self.window.observed
        if not self.has_evidence or scores_are_constant(seen):
            return None
        week = np.minimum((window.today - seen.day) // 7, WEEKS - 1)
        sample = Sample.of(seen, window.trials, week, window.observed_drift)
        return fit_curve(sample, window.grid, window.prior or choose_knots(seen), window.drift)

    @property
    def curve(self) -> Curve | None:
        return self.fit.curve if self.fit else self.window.prior

    def effect(self, policy: Policy, now: datetime) -> Effect:
        return self.effect_at(self._in_force(policy, now), policy.costs)

    def effect_at(self, logit_thresholds: Floats, costs: CostMatrix | None = None) -> Effect:
        recent = self.window.recent
        flagged = recent.flagged(logit_thresholds)
        cells = {"transactions_per_day": recent.count, "flags_per_day": flagged * recent.count}
        if self.curve:
            fraud, (allowed, flagging) = self.expected_fraud, self._cell_costs(costs or self.costs)
            cells["fraud_stopped_per_day"] = flagged * fraud * recent.amount / recent.count
            cells["false_positives_per_day"] = flagged * (recent.count - fraud)
            cells["cost_per_day"] = allowed + flagged * flagging
        daily = {name: each.sum() / self.window.recent_days for name, each in cells.items()}
        return Effect(flag_rate=daily["flags_per_day"] / daily["transactions_per_day"], **daily)

    def cost_curve(self, pattern: str) -> CostCurve:
        """The estimated cost of each threshold, were it set on the segments that match."""
        names, recent = self.window.grid.names, self.window.recent
        chosen = np.array([pattern in patterns_matching(name) for name in names])[recent.segment]
        if self.curve is None or not chosen.any():
            return CostCurve([], [], [])
        traffic = recent.where(chosen)
        allowed, flagging = (cost[chosen] for cost in self._cell_costs(self.costs))
        points = np.linspace(*traffic.logit_range, _CURVE_POINTS)
        shares = (traffic.flagged(np.full(len(names), point)) for point in points)
        totals = [(dot(share, flagging), dot(share, traffic.count)) for share in shares]
        extra, flags = np.array(totals).T
        return CostCurve(
            expit(points).tolist(),
            ((allowed.sum() + extra) / self.window.recent_days).tolist(),
            (flags / traffic.count.sum()).tolist(),
        )

    def propose(self, logit_thresholds: Floats, **basis_changes: Any) -> Proposal:
        """The current policy with other thresholds, and what the change would save."""
        window = self.window
        policy = window.policy.replace(
            thresholds=window.grid.write_thresholds(logit_thresholds),
            basis=dict(window.basis) | basis_changes,
        )
        saving = self.saving(window.logit_thresholds, logit_thresholds)
        flag_rate = self.effect_at(logit_thresholds).flag_rate
        return Proposal(policy=policy, saving=saving, flag_rate=flag_rate)

    def saving(self, before: Floats, after: Floats) -> Saving:
        recent, days = self.window.recent, self.window.recent_days
        newly_flagged = (recent.flagged(after) - recent.flagged(before)) / days
        per_day = -dot(newly_flagged, self._cell_costs(self.costs)[1])
        margin, moved = 0.0, newly_flagged != 0
        if self.fit:
            costs = self._unit_costs(self.costs)
            stake = newly_flagged * recent.count * (costs.gain + costs.harm)
            error = self.fit.standard_error(
                recent.segment[moved], self._unshifted[moved], stake[moved]
            )
            margin = _NINETY_PERCENT * error
        return Saving(per_day=per_day, low=per_day - margin, high=per_day + margin)

    @cached_property
    def expected_fraud(self) -> Floats:
        """In each cell of the recent traffic."""
        if self.curve is None:
            raise FraudgateError("there are too few fraud labels to estimate from")
        recent = self.window.recent
        return recent.count * self.curve.probability(recent.segment, self._unshifted)

    def _in_force(self, policy: Policy, now: datetime) -> Floats:
        """Each segment's logit threshold, with overrides applied."""
        grid, segmentation = self.window.grid, policy.segmentation
        # The policy may have other bands than the grid, so place each segment by its mean amount.
        bands = np.take(segmentation.bands, segmentation.band_of(self.window.recent.mean_amounts))
        names = map(join_segment, (grid.values[value] for value in grid.value_of), bands)
        return to_logit_thresholds(np.array([policy.threshold_for(name, now) for name in names]))

    def _unit_costs(self, costs: CostMatrix) -> UnitCosts:
        recent = self.window.recent
        return UnitCosts.of(costs, recent.grid.names, recent.segment, recent.amount / recent.count)

    def _cell_costs(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        """What each recent cell costs when allowed, and what flagging it adds."""
        unit, fraud = self._unit_costs(costs), self.expected_fraud
        good = self.window.recent.count - fraud
        return fraud * unit.fn + good * unit.tn, good * unit.harm - fraud * unit.gain
