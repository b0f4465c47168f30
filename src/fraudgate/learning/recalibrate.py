"""One run of the feedback loop. The worker and the backtest both call `recalibrate`."""

from datetime import datetime
from typing import Any

from fraudgate.learning.alerts import open_reports, score_alerts, shift_alert, silence_alerts
from fraudgate.learning.calibration import DegenerateFitError
from fraudgate.learning.forecast import Forecast
from fraudgate.learning.guardrails import Moves, within_flag_rate
from fraudgate.learning.outcomes import Outcomes
from fraudgate.learning.run import Alert, AlertKind, Evidence, Proposal, Run, Saving, Status
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.thresholds import LimitError
from fraudgate.learning.window import NoTrafficError
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.types import Floats

AUTHOR = "recalibrate"
# Shares of the daily cost. Below them, a new version or an operator's attention is not worth it.
_WORTH_PUBLISHING = 0.002
_WORTH_ASKING = 0.02
# These leave no doubt about which transactions a table flags.
_LABEL_ALERTS = {"reports_missing", "source_silent", "limits_unmet"}


def recalibrate(
    outcomes: Outcomes,
    policy: Policy,
    settings: RecalibrateSettings,
    limits: Limits,
    *,
    at: datetime,
    collector_lag_seconds: float = 0.0,
) -> Run:
    """Decide whether to move the thresholds. `at`, the wall clock, only dates the record."""
    run = _Recalibration(outcomes, policy, settings, limits, at)
    if collector_lag_seconds > settings.max_collector_lag_seconds:
        run.alert("collector_lag", f"the collector is {collector_lag_seconds:,.0f} s behind")
    try:
        forecast = Forecast(outcomes, policy, settings)
    except NoTrafficError as error:
        return run.hold(str(error))
    try:
        return run.decide(forecast)
    except DegenerateFitError as error:
        run.alert("degenerate_fit", str(error))
    except LimitError as error:
        run.alert("limits_unmet", str(error))
    return run.hold_within_flag_rate(forecast)


class _Recalibration:
    def __init__(
        self,
        outcomes: Outcomes,
        policy: Policy,
        settings: RecalibrateSettings,
        limits: Limits,
        at: datetime,
    ) -> None:
        self._outcomes, self._settings, self._limits, self._at = outcomes, settings, limits, at
        self._policy = policy
        self._alerts: list[Alert] = []
        self._evidence = Evidence()

    def alert(self, kind: AlertKind, message: str) -> None:
        self._alerts.append(Alert(kind=kind, message=message))

    def hold(self, shortage: str = "") -> Run:
        if self._alerts:
            return self._record("held", self._alarm())
        return self._record("warming_up", f"warming up: {shortage}")

    def hold_within_flag_rate(self, forecast: Forecast) -> Run:
        window, rate = forecast.window, self._limits.max_flag_rate
        about_labels = all(alert.kind in _LABEL_ALERTS for alert in self._alerts)
        if rate is None or not about_labels or self._why_not_publish():
            return self.hold()
        if not (policy := within_flag_rate(window, self._policy, rate)):
            return self.hold()
        before, after = (
            window.grid.read_cuts(p.thresholds, p.default) for p in (self._policy, policy)
        )
        move = _weigh(forecast, before, after, policy)
        return self._publish(move, f"the flag rate broke its limit; {self._alarm()}")

    def decide(self, forecast: Forecast) -> Run:
        self._alerts += score_alerts(forecast.window, forecast.has_evidence)
        doubt = None if self._has_score_alert() else shift_alert(forecast.window)
        self._alerts += [doubt] if doubt else []
        self._examine(forecast)
        if doubt and forecast.curve:
            return self._ask_about_shift(forecast, Moves(forecast, forecast.curve, self._policy))
        if self._alerts:
            return self.hold_within_flag_rate(forecast)
        if forecast.has_evidence and forecast.curve:
            return self._learn(forecast, Moves(forecast, forecast.curve, self._policy))
        if forecast.curve and not self._why_not_publish():
            moves = Moves(forecast, forecast.curve, self._policy)
            if moves.costs_changed:
                cuts = moves.within(self._limits, moves.recosted)
                policy = moves.as_move(cuts, learned=False)
                return self._publish(
                    _weigh(forecast, moves.current, cuts, policy), "the costs changed"
                )
        return self.hold(
            f"{forecast.fraud_labels} of the {self._settings.min_fraud_labels} fraud labels "
            "needed on the current model's scores"
        )

    def _examine(self, forecast: Forecast) -> None:
        window, reports = forecast.window, None
        if curve := window.prior or forecast.curve:
            reports = open_reports(window, curve)
            self._alerts += silence_alerts(window, curve, self._settings)
        self._evidence = Evidence(
            transactions=round(window.traffic.count.sum()),
            observed=round(window.observed.count.sum()),
            fraud_labels=forecast.fraud_labels,
            report_delay_days=round(forecast.report_delay_days, 1),
            reports=round(reports.received) if reports else None,
            expected_reports=round(reports.expected, 1) if reports else None,
            score_shifts=forecast.score_shifts,
        )

    def _has_score_alert(self) -> bool:
        return any(alert.kind in ("constant_scores", "inverted_scores") for alert in self._alerts)

    def _alarm(self) -> str:
        return "; ".join(alert.message for alert in self._alerts)

    def _ask_about_shift(self, forecast: Forecast, moves: Moves) -> Run:
        best = moves.best(self._limits)
        proposal = _weigh(forecast, moves.current, best, moves.as_proposal(best))
        reason = f"{self._alarm()}; accept the proposal only if the model is sound"
        return self._record("held", reason, proposal=proposal, needs_operator=True)

    def _learn(self, forecast: Forecast, moves: Moves) -> Run:
        best = moves.best(self._limits)
        approved = moves.approved_part(best, self._settings)
        step = moves.step_towards(approved, self._settings, self._limits)
        proposal = _weigh(forecast, moves.current, best, moves.as_proposal(best))
        saving = forecast.saving(moves.current, step)
        cost = abs(forecast.effect_of_cuts(moves.current).cost_per_day or 0)

        def is_worth(saving: Saving, share: float) -> bool:
            # Half the interval's margin leaves about four chances in five of a gain.
            return saving.per_day > max(share * cost, (saving.per_day - saving.low) / 2)

        if moves.costs_changed:
            why = "the costs changed"
        elif not moves.meet(self._limits, moves.current):
            why = "the thresholds broke a limit"
        elif is_worth(saving, _WORTH_PUBLISHING):
            why = f"expected to save {_describe(saving)}"
        else:
            why = None
        ask = is_worth(forecast.saving(approved, best), _WORTH_ASKING)
        if (obstacle := self._why_not_publish()) and (why or ask):
            reason = f"{obstacle}; the proposal would save {_describe(proposal.saving)}"
        elif why:
            move = _weigh(forecast, moves.current, step, moves.as_move(step))
            return self._publish(move, why, proposal=proposal, needs_operator=ask)
        elif ask:
            reason = (
                "loosening beyond the shift in the scores needs an operator; "
                f"the proposal would save {_describe(proposal.saving)}"
            )
        else:
            reason = f"no clear gain from the move now allowed: {_describe(saving)}"
            return self._record("unchanged", reason, proposal=proposal)
        return self._record("waiting", reason, proposal=proposal, needs_operator=True)

    def _why_not_publish(self) -> str | None:
        if self._policy.paused:
            return "publishing is paused"
        return "the worker only proposes" if self._settings.propose_only else None

    def _publish(self, move: Proposal, reason: str, **details: Any) -> Run:
        signed = move.policy.replace(author=AUTHOR, reason=reason)
        move = move.model_copy(update={"policy": signed})
        return self._record("published", reason, move=move, **details)

    def _record(self, status: Status, reason: str, **details: Any) -> Run:
        return Run(
            at=self._at,
            transaction_time=self._outcomes.now,
            policy_version=self._policy.version,
            model=self._policy.model,
            status=status,
            reason=reason,
            alerts=tuple(self._alerts),
            evidence=self._evidence,
            **details,
        )


def _weigh(forecast: Forecast, current: Floats, cuts: Floats, policy: Policy) -> Proposal:
    return Proposal(
        policy=policy,
        saving=forecast.saving(current, cuts),
        flag_rate=forecast.effect_of_cuts(cuts).flag_rate,
    )


def _describe(saving: Saving) -> str:
    return f"{saving.per_day:,.0f} a day (90% interval {saving.low:,.0f} to {saving.high:,.0f})"
