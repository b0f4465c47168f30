"""What thresholds would do to recent traffic."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.learning.calibration import WEEKS, Curve, Fit, Sample, choose_knots, fit_curve
from fraudgate.learning.outcomes import Outcomes
from fraudgate.learning.run import Proposal, Saving
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import UnitCosts
from fraudgate.learning.traffic import dot
from fraudgate.learning.window import Window
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.policy import Policy
from fraudgate.types import Floats

_NINETY_PERCENT = 1.645


class Outlook(NamedTuple):
    flag_rate: float
    cost_per_day: float | None  # None with no calibration


class Forecast:
    """The window of outcomes, the calibration fitted to it, and the estimates that follow."""

    def __init__(self, outcomes: Outcomes, policy: Policy, settings: RecalibrateSettings) -> None:
        self.window = window = Window(outcomes, policy, settings)
        self.costs = policy.costs
        self.calibrated_logits = window.recent.logit - window.shifts[window.recent.segment]
        self.fraud_labels = int(window.observed.fraud.sum())
        self.has_evidence = self.fraud_labels >= settings.min_fraud_labels

    @cached_property
    def fit(self) -> Fit | None:
        window, seen = self.window, self.window.observed
        # With an approved calibration to start from, even a few labels can be weighed.
        can_start = (self.has_evidence or window.prior) and not window.is_too_coarse
        if not can_start or len(np.unique(seen.logit)) < 2:
            return None
        week = np.minimum((window.today - seen.day) // 7, WEEKS - 1)
        knots = window.prior.knots if window.prior else choose_knots(window.aligned)
        sample = Sample.of(seen, knots, window.trials, week, window.observed_drift)
        return fit_curve(sample, window.grid, window.prior or knots, window.drift)

    @property
    def curve(self) -> Curve | None:
        return self.fit.curve if self.fit else self.window.prior

    def effect_at(self, logit_thresholds: Floats) -> Outlook:
        recent, cost = self.window.recent, None
        flagged = recent.flagged(logit_thresholds)
        if self.curve:
            allowed, flagging = self._cell_costs(self.costs)
            cost = (allowed.sum() + dot(flagged, flagging)) / self.window.recent_days
        return Outlook(dot(flagged, recent.count) / recent.count.sum(), cost)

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
                recent.segment[moved], self.calibrated_logits[moved], stake[moved]
            )
            margin = _NINETY_PERCENT * error
        return Saving(per_day=per_day, low=per_day - margin, high=per_day + margin)

    @cached_property
    def expected_fraud(self) -> Floats:
        """In each cell of the recent traffic."""
        if self.curve is None:
            raise FraudgateError("there are too few fraud labels to estimate from")
        recent = self.window.recent
        return recent.count * self.curve.probability(recent.segment, self.calibrated_logits)

    def _unit_costs(self, costs: CostMatrix) -> UnitCosts:
        recent = self.window.recent
        return UnitCosts.of(costs, recent.grid.names, recent.segment, recent.amount / recent.count)

    def _cell_costs(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        """What each recent cell costs when allowed, and what flagging it adds."""
        unit, fraud = self._unit_costs(costs), self.expected_fraud
        good = self.window.recent.count - fraud
        return fraud * unit.fn + good * unit.tn, good * unit.harm - fraud * unit.gain
