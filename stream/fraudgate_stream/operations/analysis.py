"""Trends under the live policy, and previews of a change to it, from the archive."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import polars as pl
from pydantic import BaseModel, Field

from fraudgate.errors import FraudgateError
from fraudgate.learning.forecast import Effect, Forecast
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import ANY, split_segment
from fraudgate_stream.archive import series
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.summary import Counts, Summary
from fraudgate_stream.operations.editor import Change
from fraudgate_stream.settings import Settings

FRESH_SECONDS = 5
RECENT_DAYS = 2
DRIFT_MIN_DECISIONS = 50  # the mean score of fewer is too noisy
ESTIMATES = (
    "Fraud money, good customers and cost are estimates, because a blocked payment has no outcome "
    "and fraud reports arrive late."
)


class Preview(Change):
    effect_before: Effect | None = None
    effect_after: Effect | None = None
    caveat: str = Field(description="Which figures are estimates, or why there are none")


class Trends(BaseModel):
    counts: Counts
    daily: list[dict[str, Any]]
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
        self._settings = settings.recalibrate
        self._lock = threading.Lock()
        self._forecast_of: tuple[Summary, int, Forecast] | None = None
        self._summary_of: tuple[float, object, Summary] | None = None

    def preview(self, change: Change) -> Preview:
        now, before, after = datetime.now(UTC), change.before, change.after
        try:
            if before is None or (before.model, before.segmentation) != (
                after.model,
                after.segmentation,
            ):
                raise FraudgateError(
                    "recent traffic was not scored by this model in these segments"
                )
            forecast = self._forecast(before)
        except FraudgateError as error:
            return Preview(**dict(change), caveat=f"The effect cannot be estimated: {error}")
        return Preview(
            **dict(change),
            # Use the new costs for both, or a change of costs would look like a saving.
            effect_before=forecast.effect(before.replace(costs=after.costs), now),
            effect_after=forecast.effect(after, now),
            caveat=ESTIMATES,
        )

    def trends(self, policy: Policy) -> Trends:
        summary = self._summary(policy)
        return Trends(
            counts=summary.counts,
            daily=series.daily(summary, policy.costs).to_dicts(),
            label_delays=series.label_delays(summary).to_dicts(),
        )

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
            points = self._forecast(policy).cost_curve(segment)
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

    def _forecast(self, policy: Policy) -> Forecast:
        summary = self._summary(policy)
        with self._lock:
            known = self._forecast_of
            if not known or known[0] is not summary or known[1] != policy.version:
                known = summary, policy.version, Forecast(summary.outcomes, policy, self._settings)
                self._forecast_of = known
            return known[2]


def _mean(figure: str, rows: pl.Expr | None = None) -> pl.Expr:
    """The mean over transactions of a figure that is given by day and segment."""
    weight = pl.col("decisions") * (1 if rows is None else rows)
    return ((pl.col(figure) * weight).sum() / weight.sum()).fill_nan(None)
