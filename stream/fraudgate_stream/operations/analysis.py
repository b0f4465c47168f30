"""Trends under the live policy, and previews of a change to it, from the archive."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import polars as pl
from pydantic import BaseModel, Field

from fraudgate.errors import FraudgateError
from fraudgate.learning.estimates import Effect, Estimates
from fraudgate.learning.money import Money
from fraudgate.learning.recalibrate import recalibrate
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import ANY, split_segment
from fraudgate_stream.archive import series
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.summary import Counts, Coverage, Summary
from fraudgate_stream.operations.difference import difference
from fraudgate_stream.operations.editor import Change
from fraudgate_stream.operations.past_policies import PastPolicies
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Settings

FRESH_SECONDS = 5
RECENT_DAYS = 2
DRIFT_MIN_DECISIONS = 50  # the mean score of fewer is too noisy
TREND_DAYS = 30
TRENDS_KEPT_FOR = 5  # times as long as they took to work out
ESTIMATES = (
    "Money, good customers and cost are estimates, because a blocked payment has no outcome and "
    "fraud reports arrive late."
)


class Preview(Change):
    effect_before: Effect | None = None
    effect_after: Effect | None = None
    costs: CostMatrix = Field(description="Both effects are priced at these")
    limits: Limits
    stale_labels: bool = False
    caveat: str = Field(description="The costs used and what is estimated, or why nothing is")


class Trends(BaseModel):
    counts: Counts
    daily: list[dict[str, Any]] = Field(description="Each has `day`, and the fields of `total`")
    total: Money | None
    notes: list[str]
    label_delays: list[dict[str, Any]]


class Activity(BaseModel):
    segment: str
    per_day: float
    flag_rate: float | None = Field(description="Over the last two days")
    drift: float | None = Field(description="Mean score logit then, less that of the days before")


class SegmentDetail(BaseModel):
    segment: str
    curve: dict[str, list[float]] | None = Field(
        description="`thresholds`, `cost_per_day` (estimated) and `flag_rate`; null without labels"
    )
    daily: list[dict[str, Any]]


class Analysis:
    """Safe to share between threads. Its figures are at most a few seconds old."""

    def __init__(self, settings: Settings) -> None:
        self.archive = Archive(settings.archive)
        self._settings, self._limits = settings.recalibrate, settings.limits
        self._past = PastPolicies(PolicyStore(settings))
        self._lock = threading.Lock()
        self._estimates_of: tuple[Summary, int, Estimates] | None = None
        self._summary_of: tuple[float, object, Summary] | None = None
        self._trends_of: tuple[float, Coverage, Trends] | None = None

    def preview(self, change: Change) -> Preview:
        now, before, after = datetime.now(UTC), change.before, change.after
        facts: dict[str, Any] = dict(change) | {"costs": after.costs, "limits": self._limits}
        used = f"Costs: {after.costs}. Limits: {self._limits}."
        try:
            if before is None or (before.model, before.segmentation) != (
                after.model,
                after.segmentation,
            ):
                raise FraudgateError(
                    "recent traffic was not scored by this model in these segments"
                )
            estimates = self._estimates(before)
            if before.costs != after.costs and after.basis and after.basis.costs != after.costs:
                after, note = self._at_its_costs(after, estimates, now)
                facts |= {"difference": difference(before, after, now)}
                facts |= {"notes": [*change.notes, note]}
        except FraudgateError as error:
            return Preview(**facts, caveat=f"The effect cannot be estimated: {error}. {used}")
        if estimates.stale:
            source = "use the approved calibration" if estimates.curve else "cannot be made"
            stale = f"Labels are stale, so estimates {source}: {estimates.stale}."
            facts |= {"stale_labels": True, "notes": [*facts["notes"], stale]}
        return Preview(
            **facts,
            # Use the new costs for both, or a change of costs would look like a saving.
            effect_before=estimates.effect(before.replace(costs=after.costs), now),
            effect_after=estimates.effect(after, now),
            caveat=f"{ESTIMATES} {used}",
        )

    def _at_its_costs(
        self, policy: Policy, estimates: Estimates, now: datetime
    ) -> tuple[Policy, str]:
        """The thresholds that new costs lead to, and a note on how they would come about."""
        outcomes = self._summary(policy).recent(self._settings.history_days)
        run = recalibrate(outcomes, policy, self._settings, self._limits, at=now)
        if run.move:
            return run.move.policy, "The thresholds shown are those that the worker would publish."
        return (
            estimates.cheapest(policy, self._limits),
            "The thresholds shown are the cheapest at these costs. The worker would not publish "
            f"them just now: {run.reason}.",
        )

    def trends(self, policy: Policy) -> Trends:
        summary, known, started = self._summary(policy), self._trends_of, time.monotonic()
        if known and (started < known[0] or known[1] == summary.coverage):
            return known[2]
        today = summary.day(0) or 0
        money = self._past.statement(summary, range(today - TREND_DAYS, today + 2), policy)
        trends = Trends(
            counts=summary.counts,
            daily=[
                {"day": day, "cost_of_flags": each.estimates["cost_of_flags"].value, **dict(each)}
                for day, each in money.days.items()
            ],
            total=money.total,
            notes=money.notes,
            label_delays=series.label_delays(summary).to_dicts(),
        )
        # A fit for each week is slow with many segments, and every open console asks for it.
        kept_until = started + TRENDS_KEPT_FOR * (time.monotonic() - started)
        self._trends_of = kept_until, summary.coverage, trends
        return trends

    def activity(self, policy: Policy) -> list[Activity]:
        days = series.by_segment(self._summary(policy))
        days = days.with_columns(recent=pl.col("day").rank("dense", descending=True) <= RECENT_DAYS)
        recent, decisions = pl.col("recent"), pl.col("decisions")
        fewest = pl.min_horizontal(decisions.filter(recent).sum(), decisions.filter(~recent).sum())
        figures = days.group_by("segment").agg(
            per_day=decisions.sum() / max(1, days["day"].n_unique()),
            flag_rate=_mean("flag_rate", recent),
            drift=pl.when(fewest >= DRIFT_MIN_DECISIONS).then(
                _mean("mean_logit", recent) - _mean("mean_logit", ~recent)
            ),
        )
        return [Activity(**row) for row in figures.to_dicts()]

    def detail(self, policy: Policy, segment: str) -> SegmentDetail:
        segment = policy.segmentation.parse(segment)
        value, band = split_segment(segment)
        days = series.by_segment(self._summary(policy))
        if value != ANY:
            days = days.filter(pl.col("segment").str.replace("/[^/]*$", "") == value)
        if band != ANY:
            days = days.filter(pl.col("segment").str.ends_with(f"/{band}"))
        daily = days.group_by("day").agg(
            flag_rate=_mean("flag_rate"), mean_logit=_mean("mean_logit")
        )
        curve = None
        with suppress(FraudgateError):
            points = self._estimates(policy).cost_curve(segment)
            curve = points._asdict() if points.thresholds else None
        return SegmentDetail(segment=segment, curve=curve, daily=daily.sort("day").to_dicts())

    def _summary(self, policy: Policy) -> Summary:
        with self._lock:
            known = self._summary_of
            if not known or known[1] != policy.segmentation or time.monotonic() > known[0]:
                summary = self.archive.summary(policy, self._settings.window_days)
                known = time.monotonic() + FRESH_SECONDS, policy.segmentation, summary
                self._summary_of = known
            return known[2]

    def _estimates(self, policy: Policy) -> Estimates:
        summary = self._summary(policy)
        with self._lock:
            known = self._estimates_of
            if not known or known[0] is not summary or known[1] != policy.version:
                known = summary, policy.version, Estimates(summary.credible, policy, self._settings)
                self._estimates_of = known
            return known[2]


def _mean(figure: str, rows: pl.Expr | None = None) -> pl.Expr:
    """The mean over transactions of a figure that is given by day and segment."""
    weight = pl.col("decisions") * (1 if rows is None else rows)
    return ((pl.col(figure) * weight).sum() / weight.sum()).fill_nan(None)
