"""What a table of thresholds would do to recent traffic."""

from datetime import datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.learning.calibration import WEEKS, Curve, Fit, Sample, choose_knots, fit_curve
from fraudgate.learning.outcomes import Outcomes
from fraudgate.learning.run import Saving
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import CellCosts
from fraudgate.learning.traffic import are_constant, cuts_from, dot, expit
from fraudgate.learning.window import Window
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.decider import Decider
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import patterns_matching
from fraudgate.types import Document, Floats

_NINETY_PERCENT = 1.645
_CURVE_POINTS = 80


class Effect(Document):
    """The last three are estimates, since blocked payments have no outcome, or None if unknown."""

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
    def __init__(self, outcomes: Outcomes, policy: Policy, settings: RecalibrateSettings) -> None:
        self.window = window = Window(outcomes, policy, settings)
        self.costs = policy.costs
        self.fraud_labels = int(window.observed.fraud.sum())
        self.has_evidence = self.fraud_labels >= settings.min_fraud_labels

    @cached_property
    def fit(self) -> Fit | None:
        window, seen = self.window, self.window.observed
        if not self.has_evidence or are_constant(seen):
            return None
        week = np.minimum((window.today - seen.day) // 7, WEEKS - 1)
        sample = Sample.of(seen, window.trials, week, window.observed_drift)
        return fit_curve(sample, window.grid, window.prior or choose_knots(seen), window.drift)

    @property
    def curve(self) -> Curve | None:
        return self.fit.curve if self.fit else self.window.prior

    @property
    def report_delay_days(self) -> float:
        return self.window.delay.median_days

    @property
    def score_shifts(self) -> dict[str, float]:
        """In logits, since the thresholds were approved."""
        drift = self.window.drift
        return self.window.grid.write(drift.round(3).tolist()) if drift.any() else {}

    def effect(self, policy: Policy, now: datetime) -> Effect:
        return _as_effect(self._by_segment(self._cuts_of(policy, now), policy.costs).sum(axis=1))

    def effects_by_segment(self, policy: Policy, now: datetime) -> dict[str, Effect]:
        totals = self._by_segment(self._cuts_of(policy, now), policy.costs).T
        named = zip(self.window.grid.names, totals, strict=True)
        return {name: _as_effect(column) for name, column in named if column[0]}

    def cost_curve(self, pattern: str) -> CostCurve:
        """The estimated cost of each threshold, were it set on the segments that match."""
        names, recent = self.window.grid.names, self.window.recent
        chosen = np.array([pattern in patterns_matching(name) for name in names])[recent.segment]
        if self.curve is None or not chosen.any():
            return CostCurve([], [], [])
        traffic = recent.where(chosen)
        allowed, flagging = (cost[chosen] for cost in self._cell_costs(self.costs))
        cuts = np.linspace(traffic.low.min(), traffic.high.max() + 0.01, _CURVE_POINTS)
        shares = (traffic.flagged(np.full(len(names), cut)) for cut in cuts)
        totals = [(dot(share, flagging), dot(share, traffic.count)) for share in shares]
        extra, flags = np.array(totals).T
        return CostCurve(
            expit(cuts).tolist(),
            ((allowed.sum() + extra) / self.window.recent_days).tolist(),
            (flags / traffic.count.sum()).tolist(),
        )

    def effect_of_cuts(self, cuts: Floats) -> Effect:
        return _as_effect(self._by_segment(cuts, self.costs).sum(axis=1))

    def saving(self, before: Floats, after: Floats) -> Saving:
        recent, days = self.window.recent, self.window.recent_days
        newly_flagged = (recent.flagged(after) - recent.flagged(before)) / days
        per_day = -dot(newly_flagged, self._cell_costs(self.costs)[1])
        margin, moved = 0.0, newly_flagged != 0
        if self.fit:
            costs = self._unit_costs(self.costs)
            stake = newly_flagged * recent.count * (costs.gain + costs.harm)
            error = self.fit.standard_error(
                recent.segment[moved], self._logits[moved], stake[moved]
            )
            margin = _NINETY_PERCENT * error
        return Saving(per_day=per_day, low=per_day - margin, high=per_day + margin)

    @cached_property
    def expected_fraud(self) -> Floats:
        """In each cell of the recent traffic."""
        if self.curve is None:
            raise FraudgateError("there are too few fraud labels to estimate from")
        recent = self.window.recent
        return recent.count * self.curve.probability(recent.segment, self._logits)

    @cached_property
    def _logits(self) -> Floats:
        recent = self.window.recent
        return recent.logit - self.window.shifts[recent.segment]

    def _cuts_of(self, policy: Policy, now: datetime) -> Floats:
        grid, amounts = self.window.grid, self.window.recent.mean_amounts
        values = [grid.values[value] for value in grid.value_of]
        return cuts_from(Decider(policy, now).decide(0 * amounts, amounts, values, now).threshold)

    def _unit_costs(self, costs: CostMatrix) -> CellCosts:
        recent = self.window.recent
        return CellCosts.of(costs, recent.grid.names, recent.segment, recent.amount / recent.count)

    def _cell_costs(self, costs: CostMatrix) -> tuple[Floats, Floats]:
        """What each recent cell costs when allowed, and what flagging it adds."""
        unit, fraud = self._unit_costs(costs), self.expected_fraud
        good = self.window.recent.count - fraud
        return fraud * unit.fn + good * unit.tn, good * unit.harm - fraud * unit.gain

    def _by_segment(self, cuts: Floats, costs: CostMatrix) -> Floats:
        recent = self.window.recent
        flagged = recent.flagged(cuts)
        measures = [recent.count, flagged * recent.count]
        if self.curve:
            fraud, (allowed, flagging) = self.expected_fraud, self._cell_costs(costs)
            measures += [
                flagged * fraud * recent.amount / recent.count,
                flagged * (recent.count - fraud),
                allowed + flagged * flagging,
            ]
        return np.array([recent.by_segment(cells) for cells in measures]) / self.window.recent_days


def _as_effect(totals: Floats) -> Effect:
    transactions, flags, *estimates = totals.tolist()
    figures = (transactions, flags, flags / transactions, *estimates)
    return Effect(**dict(zip(Effect.model_fields, figures, strict=False)))
