"""The recent outcomes of the current model, as one run of the worker sees them."""

from dataclasses import replace
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.learning.calibration import Curve
from fraudgate.learning.delays import Cohorts, Delay, came_in_bulk, label_horizon
from fraudgate.learning.drift import measure_drift
from fraudgate.learning.outcomes import ANSWERED, IS_RULED, Outcomes, in_days
from fraudgate.learning.reference import describe_scores, share_of_day_before, weekday_volumes
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.surges import Surges
from fraudgate.learning.traffic import Traffic, dot, expit, logit, sums
from fraudgate.policy.basis import Basis
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import EVERYTHING
from fraudgate.types import Floats

RECENT_DAYS = 7
_LATELY_DAYS = 3
_MIN_BINS = 3
_MOST_MOVE = 6.0  # log odds
_FORMAT_1_ZERO = -16.0  # the logit that policy format 1 gave a score of 0


class NoTrafficError(FraudgateError):
    pass


class Window:
    """Traffic in three views.

    What a rule allowed or blocked is in none of them.

    `traffic` is as it was scored. `observed` is the part with outcomes, less each day's shift, so
    that the days can be fitted together. `recent` is the last week, as if scored today.

    `basis` is the policy's, with any gaps filled and its volumes up to date.
    `shifts` is how far each segment's logits now lie from those calibrated, and `drift` is the
    part of that which has come since the thresholds were approved.
    """

    observed: Traffic

    def __init__(self, outcomes: Outcomes, policy: Policy, settings: RecalibrateSettings) -> None:
        if outcomes.now is None:
            raise NoTrafficError("no decisions have been archived yet")
        self.now: datetime = outcomes.now
        self.today = int(in_days(self.now))
        self.policy, self.basis = policy, policy.basis or Basis(costs=policy.costs)
        cells = outcomes.cells.filter(
            pl.col("day").is_between(self.today - settings.window_days, self.today)
        )
        self.model = policy.model or _latest_model(cells)
        cells = cells.filter(pl.col("model").eq_missing(self.model), ~IS_RULED)
        if cells.is_empty():
            raise NoTrafficError("the current model has no recent decisions in the archive")
        self.first_day = _first_day(cells)
        cells = cells.filter(pl.col("day") >= self.first_day)
        keep = (
            *(self.basis.anchor or policy.thresholds),
            *policy.overrides,
            *policy.costs.segments,
        )
        self.traffic = traffic = Traffic.of(cells, policy.segmentation, keep)
        self.grid = traffic.grid
        self.logit_thresholds = self.grid.read_thresholds(policy.thresholds, policy.default)
        self._align(traffic, outcomes.hours)
        self._find_recent(outcomes.hours)

        self.is_too_coarse = self._scores_share_few_bins()
        calibration = None if self.is_too_coarse else self.basis.calibration
        self.prior = Curve.read(calibration, self.grid) if calibration else None
        self.fraud_reports = outcomes.fraud_reports.filter(pl.col("day") <= self.today)
        in_window = self.fraud_reports.filter(pl.col("day") >= self.first_day)
        self.horizon = label_horizon(in_window, in_days(self.now))
        estimated = Delay.estimate(self.fraud_reports, self.horizon, settings.report_delay_days)
        configured = Delay.around(settings.report_delay_days)
        self.delay = estimated.shortened_to_fit(self._cohorts(in_window), configured)
        # With no final label, a payment counts as 0.6 if 60% of fraud is reported by its age.
        seen = self.observed
        self.trials = seen.settled + (seen.count - seen.settled) * self.share_reported(self.delay)
        if (seen.route & ANSWERED).any():
            self.observed = replace(seen, fraud=self._fraud_given_verdicts())

    def _fraud_given_verdicts(self) -> Floats:
        """A reviewer errs, so a verdict counts as the share of such verdicts that are fraud."""
        seen, review = self.observed, self.policy.review
        is_answered, is_declined = seen.route & ANSWERED > 0, ~seen.observed
        cases = seen.count * is_answered
        risk = self.prior.probability(seen.segment, seen.logit) if self.prior else 0 * cases + 0.5
        # Move the calibration until it expects as many declines as there were.
        low, high = -_MOST_MOVE, _MOST_MOVE
        for _ in range(12):
            moved = expit(logit(risk) + (move := (low + high) / 2))
            declines = moved * review.catch_rate + (1 - moved) * review.false_decline_rate
            low, high = (move, high) if dot(cases, declines - is_declined) < 0 else (low, move)
        share = review.risk_after(moved, is_declined)
        due = np.where(is_declined, 0, self.share_reported(self.delay))
        reported = seen.fraud * ~is_declined
        to_come = (seen.count - reported) * share * (1 - due) / np.maximum(1 - share * due, 1e-12)
        return np.where(is_answered, reported + to_come, seen.fraud)

    def share_reported(self, delay: Delay, by: float | None = None) -> Floats:
        """Of each observed cell's fraud, by a given day or else by the horizon."""
        days = np.arange(self.first_day, self.today + 1.0)
        elapsed = (self.horizon if by is None else by) - days
        return delay.share_reported(elapsed)[self.observed.day - self.first_day]

    @cached_property
    def surges(self) -> Surges:
        as_of_today = self.aligned.shifted(self.shifts[self.aligned.segment])
        flagged = as_of_today.flagged(self.logit_thresholds)
        return Surges(self.aligned, flagged, self._daily, self.basis)

    @cached_property
    def calm(self) -> tuple[Traffic, float]:
        """Like `recent` and `recent_days`, but of the latest days with no surge, if any."""
        days = np.flatnonzero(self.surges.is_calm)[-RECENT_DAYS - 1 :] + self.first_day
        if not len(days) or np.array_equal(days, np.unique(self.recent.day)):
            return self.recent, self.recent_days
        calm = self.aligned.where(np.isin(self.traffic.day, days))
        length = np.where(days == self.traffic.day.max(), self._share_of_last_day, 1).sum()
        return calm.shifted(self.shifts[calm.segment]), max(length, 1 / 24)

    @cached_property
    def volume_ratio(self) -> Floats:
        """Of each observed cell's day to an ordinary one: not 1 where traffic joined or left."""
        totals = sums(self.traffic.day - self.first_day, self.traffic.count)
        ratio = (totals + 1) / (self._daily.volumes + 1)
        return np.asarray(ratio[self.observed.day - self.first_day])

    def as_approved(self) -> Basis:
        """The basis, with the recent traffic as what is ordinary from now on."""
        recent = self.recent
        distribution, shares = describe_scores(recent.shifted(-self.shifts[recent.segment]))
        changes = {
            "score_distribution": distribution,
            "shares": shares,
            "weekday_volumes": weekday_volumes(recent.day, recent.count),
            "shifts": self.grid.write(self.shifts.round(3).tolist()),
        }
        return self.basis.model_copy(update=changes)

    def _complete_basis(self, hours: pl.DataFrame) -> None:
        """Take what the policy does not say about ordinary traffic from the earliest there is."""
        basis, week_ends = self.basis, self.first_day + RECENT_DAYS
        stored = basis.score_distribution
        if not stored or any(len(row) < 5 and row[0] <= _FORMAT_1_ZERO for row in stored.values()):
            stored, shares = describe_scores(self.traffic.where(self.traffic.day < week_ends))
            basis = basis.model_copy(update={"score_distribution": stored, "shares": shares})
        if basis.weekday_volumes is None:
            early = hours.filter(pl.col("hour") // 24 <= week_ends)
            volumes = weekday_volumes(early["hour"].to_numpy() // 24, early["count"].to_numpy())
            basis = basis.model_copy(update={"weekday_volumes": volumes})
        self.basis = basis

    def _align(self, traffic: Traffic, hours: pl.DataFrame) -> None:
        first, last = self.first_day, traffic.day.max()
        self._complete_basis(hours)
        self._share_of_last_day = share_of_day_before(hours, in_days(self.now) - last)
        self._daily = measure_drift(traffic, self.basis, self._share_of_last_day)
        self.basis = self.basis.model_copy(update={"weekday_volumes": self._daily.weekday_volumes})
        daily = self._daily.shifts
        self.was_lately_ordinary = bool(self._daily.is_ordinary[-_LATELY_DAYS:].any())
        self.has_shifted = bool(daily.any())
        cell_shifts = daily[traffic.day - first, traffic.segment]
        self.shifts: Floats = daily[-1]
        self.aligned = traffic.shifted(-cell_shifts)
        is_answered = traffic.route & ANSWERED > 0
        settled = np.where(is_answered, traffic.count, traffic.settled)
        has_outcome = traffic.observed | is_answered
        self.observed = replace(self.aligned, settled=settled).where(has_outcome)
        approved = np.array(self.grid.read(self.basis.shifts, 0.0))
        self.drift: Floats = self.shifts - approved
        self.observed_drift: Floats = (cell_shifts - approved[traffic.segment])[has_outcome]

    def _find_recent(self, hours: pl.DataFrame) -> None:
        last = int(self.traffic.day.max())
        recent = self.aligned.where(self.traffic.day >= last - RECENT_DAYS)
        self.recent = recent.shifted(self.shifts[recent.segment])
        # `hours` counts every model's transactions, so scale the days by this model's share.
        hours = hours.filter((pl.col("hour") // 24).is_between(int(recent.day.min()), last))
        start = hours["hour"].to_numpy().min() / 24
        days = max(min(in_days(self.now), last + 1) - start, 1 / 24)
        self.recent_days = float(
            days * recent.count.sum() / (hours["count"] - hours["ruled"]).sum()
        )

    def _scores_share_few_bins(self) -> bool:
        """Outcomes are counted in bins, so then no calibration can say what a cell's risk is."""
        cells = self.recent.where(self.recent.is_inner)
        quantiles = self.basis.score_distribution.get(EVERYTHING)
        if not quantiles or quantiles[-1] == quantiles[0]:
            return False
        spread, widths = quantiles[-1] - quantiles[0], dot(cells.high - cells.low, cells.count)
        return widths * _MIN_BINS > spread * float(cells.count.sum())

    def _cohorts(self, fraud_reports: pl.DataFrame) -> Cohorts:
        seen = self.observed.where(self.observed.settled < self.observed.count)
        risk = self.prior.probability(seen.segment, seen.logit) if self.prior else 1.0
        days, cohort = np.unique(seen.day, return_inverse=True)
        return Cohorts(
            elapsed=self.horizon - days.astype(float),
            reported=sums(cohort, seen.fraud),
            risk=sums(cohort, risk * seen.count),
            risk_is_calibrated=self.prior is not None,
            may_be_imported=came_in_bulk(fraud_reports),
        )


def _first_day(cells: pl.DataFrame) -> int:
    """The first day, ignoring the earliest 0.1% of transactions, which may be wrongly dated."""
    days = cells.group_by("day").agg(pl.sum("count")).sort("day")
    so_far = days["count"].to_numpy().cumsum()
    return int(days["day"][int(so_far.searchsorted(min(max(2, so_far[-1] / 1000), so_far[-1])))])


def _latest_model(cells: pl.DataFrame) -> str | None:
    """A policy that names no model applies to whichever scored most of the latest day."""
    latest = cells.filter(pl.col("day") == pl.col("day").max())
    volumes = latest.group_by("model").agg(pl.col("count").sum()).sort("count", "model")
    return volumes["model"][-1] if len(volumes) else None
