"""One run of the feedback loop. The worker and the backtest both call `recalibrate`."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from fraudgate.learning.alerts import fraud_report_count, score_alerts, shift_alert, silence_alerts
from fraudgate.learning.calibration import DegenerateFitError
from fraudgate.learning.forecast import Forecast
from fraudgate.learning.guardrails import Guardrails, move_without_labels
from fraudgate.learning.outcomes import Outcomes
from fraudgate.learning.review_load import ReviewLoad
from fraudgate.learning.run import Alert, AlertKind, Evidence, Proposal, Run, Saving, Status
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import LimitError
from fraudgate.learning.window import RECENT_DAYS, NoTrafficError
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.policy.review import Review

AUTHOR = "recalibrate"
# The least saving, as a share of the daily cost, that is worth a new version or an operator's time.
_WORTH_PUBLISHING = 0.002
_WORTH_ASKING = 0.02
# These put the labels in doubt but not the scores, so a shift and the flag rate can be measured.
_LABEL_ALERTS = {"reports_missing", "source_silent", "limits_unmet", "degenerate_fit"}
_NEEDS_APPROVAL = (
    "loosening beyond the shift in the scores, or more than doubling the flags, needs an operator"
)
_SEGMENTS_NAMED = 3


def recalibrate(
    outcomes: Outcomes,
    policy: Policy,
    settings: RecalibrateSettings,
    limits: Limits,
    *,
    at: datetime,
    collector_lag_seconds: float = 0.0,
    review: Review | None = None,
) -> Run:
    """Decide whether to move the thresholds. `at` is the wall clock.

    `review` takes the place of the policy's terms.
    """
    policy = policy.replace(review=review) if review else policy
    outcomes = outcomes.as_of(at)
    run = _Recalibration(outcomes, policy, settings, limits, at)
    if collector_lag_seconds > settings.max_collector_lag_seconds:
        run.alert("collector_lag", f"the collector is {collector_lag_seconds:,.0f} s behind")
    try:
        forecast = Forecast(outcomes, policy, settings)
    except NoTrafficError as error:
        age = at - (policy.created_at or at)
        return run.warm_up(str(error), for_a_week=age >= timedelta(RECENT_DAYS))
    try:
        result = run.decide(forecast)
    except DegenerateFitError as error:
        run.alert("degenerate_fit", str(error))
        return run.hold()
    except LimitError as error:
        run.alert("limits_unmet", str(error))
        result = run.do_without_labels(forecast)
    has_review = policy.review.max_per_day or policy.review_bands
    return run.with_review_bands(result, forecast) if has_review else result


@dataclass
class _Recalibration:
    outcomes: Outcomes
    policy: Policy
    settings: RecalibrateSettings
    limits: Limits
    at: datetime
    alerts: tuple[Alert, ...] = ()  # these hold the worker
    warnings: tuple[Alert, ...] = ()  # alerts that do not
    evidence: Evidence = field(default_factory=Evidence)

    def alert(self, kind: AlertKind, message: str) -> None:
        self.alerts += (Alert(kind=kind, message=message),)

    def hold(self) -> Run:
        return self._record("held", self._alert_messages())

    def warm_up(self, shortage: str, for_a_week: bool) -> Run:
        if self.alerts:
            return self.hold()
        if for_a_week:
            message = f"the worker has been unable to learn for a week or more: {shortage}"
            self.warnings += (Alert(kind="not_learning", message=message),)
        return self._record("warming_up", f"warming up: {shortage}")

    def do_without_labels(self, forecast: Forecast) -> Run:
        scores_are_sound = all(alert.kind in _LABEL_ALERTS for alert in self.alerts)
        found = scores_are_sound and move_without_labels(forecast, self.limits, self.settings)
        if found and not self._why_not_publish():
            move, why = found
            return self._publish(move, f"{why}; {self._alert_messages() or self._shortage()}")
        return self.warm_up(self._shortage(), for_a_week=_covers_a_week(forecast))

    def decide(self, forecast: Forecast) -> Run:
        window = forecast.window
        self.alerts += tuple(score_alerts(window, forecast.has_evidence))
        scores_broken = any(a.kind in ("constant_scores", "inverted_scores") for a in self.alerts)
        if suspect_shift := None if scores_broken else shift_alert(window):
            self.alerts += (suspect_shift,)
        if window.surges.volume and not (scores_broken or suspect_shift):
            self._warn_of_surge("traffic is far above its usual volume", window.surges.volume)
        self._check_labels(forecast)
        if not forecast.curve or (self.alerts and not suspect_shift):
            return self.do_without_labels(forecast)
        guardrails = Guardrails(forecast, forecast.curve, self.limits)
        if suspect_shift:
            reason = f"{self._alert_messages()}; accept the proposal only if the model is sound"
            proposal = guardrails.as_proposal(guardrails.best())
            return self._record("held", reason, proposal=proposal, needs_operator=True)
        return self._learn(forecast, guardrails)

    def with_review_bands(self, run: Run, forecast: Forecast) -> Run:
        """Bands go with whichever thresholds the run offers, and move alone to keep their load."""
        window = forecast.window
        curve = window.prior if self.alerts else forecast.curve
        if curve is None or window.calm[1] < 1:  # less than a day does not show a day's load
            return run
        load = ReviewLoad(window, curve)
        changes: dict[str, Any] = {
            name: each.model_copy(update={"policy": load.with_bands(each.policy)})
            for name, each in (("move", run.move), ("proposal", run.proposal))
            if each
        }
        scores_are_sound = all(alert.kind in _LABEL_ALERTS for alert in self.alerts)
        if not (run.move or self._why_not_publish()) and scores_are_sound:
            banded = load.with_bands(self.policy)
            if why := load.why_change(self.policy, banded):
                move = forecast.propose(window.logit_thresholds)
                signed = banded.replace(author=AUTHOR, reason=why)
                changes |= {"move": move.model_copy(update={"policy": signed})}
                changes |= {"status": "published", "reason": f"{why}; otherwise, {run.reason}"}
        return run.model_copy(update=changes)

    def _warn_of_surge(self, what: str, segments: list[str]) -> None:
        names = ", ".join(name[:80] for name in segments[:_SEGMENTS_NAMED])
        more = len(segments) - _SEGMENTS_NAMED
        message = f"{what} in {names}" + (f" and {more} more segments" if more > 0 else "")
        self.warnings += (Alert(kind="surge", message=message),)

    def _shortage(self) -> str:
        return (
            f"{self.evidence.fraud_labels} of the {self.settings.min_fraud_labels} fraud labels "
            "needed on the current model's scores"
        )

    def _check_labels(self, forecast: Forecast) -> None:
        """Alert if fraud reports are missing, and note the evidence for the run's record."""
        window, count, drift = forecast.window, None, forecast.window.drift
        if curve := window.prior or forecast.curve:
            count = fraud_report_count(window, curve)
            self.alerts += tuple(silence_alerts(window, curve, count, self.settings))
        self.evidence = Evidence(
            transactions=round(window.traffic.count.sum()),
            observed=round(window.observed.count.sum()),
            fraud_labels=forecast.fraud_labels,
            report_delay_days=round(window.delay.median_days, 1),
            reports=round(count.received) if count else None,
            expected_reports=round(count.expected, 1) if count else None,
            score_shifts=window.grid.write(drift.round(3).tolist()) if drift.any() else {},
        )

    def _learn(self, forecast: Forecast, guardrails: Guardrails) -> Run:
        current, best = forecast.window.logit_thresholds, guardrails.best()
        allowed = guardrails.allowed_part(best, self.settings)
        move = guardrails.as_move(guardrails.step_towards(allowed, self.settings))
        in_surge = guardrails.surge_breaks_limit
        proposal = guardrails.as_proposal(guardrails.best(with_surge=True) if in_surge else best)
        if in_surge and not self.warnings:
            self._warn_of_surge("far more than usual is flagged", forecast.window.surges.flags)
        cost = abs(forecast.effect_at(current).cost_per_day or 0)

        def is_worth(saving: Saving, share: float) -> bool:
            # A saving above half the interval's margin is real about four times in five.
            return saving.per_day > max(share * cost, (saving.per_day - saving.low) / 2)

        if guardrails.costs_changed:
            why = "the costs changed"
        elif guardrails.breaks_limit and not forecast.window.surges.volume:
            why = "the thresholds broke a limit"
        elif is_worth(move.saving, _WORTH_PUBLISHING):
            why = f"expected to save {_describe(move.saving)}"
        elif guardrails.outlasts_shift(self.settings).any():
            why = "the scores have shifted back"
        else:
            why = None
        ask = in_surge or is_worth(forecast.saving(allowed, best), _WORTH_ASKING)
        if not (why or ask):
            if not (forecast.has_evidence or _covers_a_week(forecast)):
                return self.warm_up(self._shortage(), for_a_week=False)
            reason = f"no clear gain from the move now allowed: {_describe(move.saving)}"
            return self._record("unchanged", reason, proposal=proposal)
        obstacle = self._why_not_publish()
        if guardrails.costs_multiply_flags:
            obstacle = "the new costs would more than double the flags, which needs an operator"
        if why and not obstacle:
            return self._publish(move, why, proposal=proposal, needs_operator=ask)
        if in_surge and not obstacle:
            obstacle = "a surge breaks a limit, and loosening for it needs an operator"
        obstacle = obstacle or _NEEDS_APPROVAL
        reason = f"{obstacle}; the proposal would save {_describe(proposal.saving)}"
        return self._record("waiting", reason, proposal=proposal, needs_operator=True)

    def _alert_messages(self) -> str:
        return "; ".join(alert.message for alert in self.alerts)

    def _why_not_publish(self) -> str | None:
        if self.policy.paused:
            return "publishing is paused"
        return "the worker only proposes" if self.settings.propose_only else None

    def _publish(self, move: Proposal, reason: str, **details: Any) -> Run:
        signed = move.policy.replace(author=AUTHOR, reason=reason)
        move = move.model_copy(update={"policy": signed})
        return self._record("published", reason, move=move, **details)

    def _record(self, status: Status, reason: str, **details: Any) -> Run:
        return Run(
            at=self.at,
            transaction_time=self.outcomes.now,
            policy_version=self.policy.version,
            model=self.policy.model,
            status=status,
            reason=reason,
            alerts=self.alerts + self.warnings,
            evidence=self.evidence,
            **details,
        )


def _covers_a_week(forecast: Forecast) -> bool:
    return forecast.window.today - forecast.window.first_day >= RECENT_DAYS


def _describe(saving: Saving) -> str:
    return f"{saving.per_day:,.0f} a day (90% interval {saving.low:,.0f} to {saving.high:,.0f})"
