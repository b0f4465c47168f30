"""What people are shown of a forecast: the money that thresholds would stop, decline and cost."""

from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from fraudgate.errors import FraudgateError
from fraudgate.learning.alerts import fraud_report_count, silence_alerts
from fraudgate.learning.forecast import Forecast
from fraudgate.learning.outcomes import Outcomes
from fraudgate.learning.risk import Risk, Terms
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import ThresholdSolver, UnitCosts
from fraudgate.learning.traffic import dot, expit, logit, to_logit_thresholds
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import join_segment, patterns_matching
from fraudgate.types import Document, Floats

_CURVE_POINTS = 80
# Standard errors of the log odds of fraud. Blocked payments lie beyond the scores that have
# outcomes, so more labels shrink the error only so far.
_FITTED_ERROR, _APPROVED_ERROR = 0.3, 0.5
_SHIFT_NOISE = 0.4  # logits. A day whose shift is this near today's is taken as it was scored
_STALE_AFTER_DAYS = 3  # with no fraud report
_STALE_AFTER_REPORTS = 7  # that should have come in that time


class Effect(Document):
    """Blocked payments have no outcome, so four figures are estimates, or None if unknown.

    They leave out a surge, whose senders are not the usual mix of customers and fraudsters, and
    whatever a rule allowed or blocked.
    """

    transactions_per_day: float
    flags_per_day: float
    flag_rate: float
    reviews_per_day: float = 0
    surge_per_day: float = Field(description="Transactions above their segment's usual volume")
    surge_flags_per_day: float
    surge_amount_flagged_per_day: float
    fraud_stopped_per_day: float | None = None
    good_declined_per_day: float | None = None
    false_positives_per_day: float | None = None
    cost_per_day: float | None = None
    intervals: dict[str, tuple[float, float]] = Field(
        {}, description="90%, by estimate. They allow for a surge being all fraud or all good"
    )


class CostCurve(NamedTuple):
    thresholds: list[float]
    cost_per_day: list[float]
    flag_rate: list[float]


class Estimates:
    """The risk in each cell of the recent traffic, from the best calibration that can be trusted.

    `stale` says why the labels cannot be, in which case the approved calibration is used.
    """

    def __init__(self, outcomes: Outcomes, policy: Policy, settings: RecalibrateSettings) -> None:
        forecast = Forecast(outcomes, policy, settings)
        self.window = window = forecast.window
        self.stale = _why_stale(forecast, settings)
        self.curve = window.prior if self.stale else forecast.curve
        recent = window.recent
        is_recent = window.traffic.day >= recent.day.min()
        self.as_scored = window.traffic.where(is_recent)
        moved = recent.logit - self.as_scored.logit
        self._as_now = self.as_scored.shifted(moved * (np.abs(moved) >= _SHIFT_NOISE))
        self.surge = surge = window.surges.excess[is_recent]
        if self.curve is None:
            self.risk = Risk(0 * surge, recent.count, 0 * surge, 0.0)
            return
        cells = recent.segment, forecast.calibrated_logits
        probability = self.curve.probability(*cells)
        error: Floats | float = _APPROVED_ERROR
        if self.curve is not window.prior:
            # The approved calibration may have seen outcomes at scores that are now blocked.
            approved = window.prior.probability(*cells) if window.prior else probability
            doubt = logit(probability) - logit(approved)
            error = np.sqrt(_FITTED_ERROR**2 + 4 / max(forecast.fraud_labels, 25) + doubt**2)
        # Past the last knot no payment had an outcome, so the curve's slope is a guess.
        error = np.hypot(error, np.maximum(forecast.calibrated_logits - self.curve.knots[-1], 0))
        self.risk = Risk(recent.count - surge, surge, probability, error)

    def effect(self, policy: Policy, now: datetime) -> Effect:
        recent, days = self._as_now, self.window.recent_days
        (low, high), review = self._in_force(policy, now), policy.review
        flagged, amount = recent.flagged(high), recent.amount / recent.count
        reviewed = recent.between(low, high)
        counted = {
            "transactions_per_day": recent.count,
            "flags_per_day": flagged * recent.count,
            "reviews_per_day": reviewed * recent.count,
            "surge_per_day": self.surge,
            "surge_flags_per_day": flagged * self.surge,
            "surge_amount_flagged_per_day": flagged * self.surge * amount,
        }
        figures = {name: each.sum() / days for name, each in counted.items()}
        flag_rate = figures["flags_per_day"] / figures["transactions_per_day"]
        costs, intervals = self._unit_costs(policy.costs), {}
        caught, fees = flagged + review.catch_rate * reviewed, review.cost * reviewed
        declined = flagged + review.false_decline_rate * reviewed
        worth: dict[str, tuple[Floats | float, Floats | float]] = {
            "fraud_stopped_per_day": (caught * amount, 0),
            "good_declined_per_day": (0, declined * amount),
            "false_positives_per_day": (0, declined),
            "cost_per_day": (
                costs.fn - caught * costs.gain + fees,
                costs.tn + declined * costs.harm + fees,
            ),
        }
        for name, outcomes in worth.items() if self.curve else ():
            terms = Terms(*self.risk.terms(*outcomes).sum(axis=0))
            estimate = terms.estimate()
            figures[name] = terms.expected / days
            intervals[name] = estimate.low / days, estimate.high / days
        return Effect(flag_rate=flag_rate, intervals=intervals, **figures)

    def cheapest(self, policy: Policy, limits: Limits) -> Policy:
        """The policy, with the thresholds that cost least at its costs."""
        if self.curve is None:
            raise FraudgateError("there are too few fraud labels to tell where these costs lead")
        window, recent = self.window, self.window.recent
        fraud = recent.count * self.risk.probability
        solver = ThresholdSolver(
            recent, fraud, window.recent_days, self.curve, window.shifts, policy.costs
        )
        best = solver.within(limits, solver.cheapest())
        return policy.replace(thresholds=window.grid.write_thresholds(best))

    def cost_curve(self, pattern: str) -> CostCurve:
        """The estimated cost of each threshold, were it set on the segments that match."""
        window, costs = self.window, self._unit_costs(self.window.policy.costs)
        names, recent = window.grid.names, self._as_now
        chosen = np.array([pattern in patterns_matching(name) for name in names])[recent.segment]
        if self.curve is None or not chosen.any():
            return CostCurve([], [], [])
        fraud = self.risk.count * self.risk.probability
        good, traffic = self.risk.count - fraud, recent.where(chosen)
        allowed = dot(fraud * costs.fn + good * costs.tn, chosen)
        flagging = (good * costs.harm - fraud * costs.gain)[chosen]
        points = np.linspace(*traffic.logit_range, _CURVE_POINTS)
        shares = (traffic.flagged(np.full(len(names), point)) for point in points)
        totals = [(dot(share, flagging), dot(share, traffic.count)) for share in shares]
        extra, flags = np.array(totals).T
        return CostCurve(
            expit(points).tolist(),
            ((allowed + extra) / window.recent_days).tolist(),
            (flags / traffic.count.sum()).tolist(),
        )

    def _in_force(self, policy: Policy, now: datetime) -> Floats:
        """The logits from which each segment is reviewed and blocked, with overrides applied."""
        grid, segmentation = self.window.grid, policy.segmentation
        # The policy may have other bands than the grid, so place each segment by its mean amount.
        bands = np.take(segmentation.bands, segmentation.band_of(self.window.recent.mean_amounts))
        names = map(join_segment, (grid.values[value] for value in grid.value_of), bands)
        return to_logit_thresholds(
            np.array([policy.review_band_for(name, now) for name in names]).T
        )

    def _unit_costs(self, costs: CostMatrix) -> UnitCosts:
        recent = self.window.recent
        return UnitCosts.of(costs, recent.grid.names, recent.segment, recent.amount / recent.count)


def _why_stale(forecast: Forecast, settings: RecalibrateSettings) -> str | None:
    """Missing fraud reports would be fitted as less fraud."""
    window = forecast.window
    per_day = window.fraud_reports.drop_nulls("reported").group_by("reported").agg(pl.sum("count"))
    days, counts = per_day["reported"].to_numpy(), per_day["count"].to_numpy()
    if len(days) and (silent := window.today - days.max()) >= _STALE_AFTER_DAYS:
        rate = counts[days > days.max() - settings.window_days].sum() / settings.window_days
        if rate * silent >= _STALE_AFTER_REPORTS and len(days) > 1:  # one day is an import
            return f"the newest fraud report is {silent} days older than the newest payment"
    if curve := window.prior or forecast.curve:
        count = fraud_report_count(window, curve)
        for alert in silence_alerts(window, curve, count, settings):
            return alert.message
    return None
