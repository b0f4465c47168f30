"""Signs that the outcomes cannot be trusted. Any of them stops the learning from labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from fraudgate.learning.calibration import Curve
from fraudgate.learning.delays import Delay
from fraudgate.learning.drift import looks_inverted
from fraudgate.learning.run import Alert
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.traffic import (
    CLEAR_SEPARATION,
    Traffic,
    dot,
    scores_are_constant,
    separation,
)
from fraudgate.learning.window import Window
from fraudgate.types import Floats

_MIN_ROWS = 50
_LATELY_DAYS = 10
_MAX_SOURCES = 20
_MOSTLY_THERE = 0.85  # of the usual volume
_MAX_RISE = 4.0  # logits since approval
_CLEAR_SHIFT = 0.5  # logits
_SOURCE_LENIENCY = 2 / 3  # a few days of one source vary more than the whole window does


class FraudReportCount(NamedTuple):
    received: float
    expected: float

    def falls_short(self, ratio: float) -> bool:
        beyond_chance = self.expected - self.received > 4 * np.sqrt(self.expected)
        return bool(beyond_chance and self.received < ratio * self.expected)

    def __str__(self) -> str:
        return f"{self.received:,.0f} where the allowed traffic predicts {self.expected:,.0f}"


def score_alerts(window: Window, has_evidence: bool) -> Iterator[Alert]:
    traffic = window.traffic
    volume_since = np.cumsum(np.bincount(window.today - traffic.day, traffic.count))
    latest = traffic.where(window.today - traffic.day <= volume_since.searchsorted(_MIN_ROWS))
    if latest.count.sum() >= _MIN_ROWS and scores_are_constant(latest):
        yield Alert(kind="constant_scores", message="the latest scores are all the same")
    elif window.is_too_coarse:
        message = "the scores lie too close together to learn from; spread them out and tune again"
        yield Alert(kind="not_learning", message=message)
    elif has_evidence:
        # Where good low-risk traffic has left, the low scores that remain may be mostly fraud.
        is_whole = window.volume_ratio > _MOSTLY_THERE
        seen, trials = window.observed.where(is_whole), window.trials[is_whole]
        lately = seen.day > window.today - _LATELY_DAYS
        overall = separation(seen, trials)
        if min(overall, separation(seen.where(lately), trials[lately])) < -CLEAR_SEPARATION:
            yield Alert(kind="inverted_scores", message="fraud scores lower than good payments")
        elif overall < CLEAR_SEPARATION / 2 and _should_separate(window.prior, seen, trials):
            yield Alert(kind="degenerate_fit", message="the scores do not separate fraud")


def shift_alert(window: Window) -> Alert | None:
    """Inverted scores look like a shift, and labels take a week to tell the two apart."""
    recent = window.recent
    drift = window.drift[recent.segment]
    has_moved = abs(dot(drift, recent.count)) > _CLEAR_SHIFT * recent.count.sum()
    if has_moved and looks_inverted(window.traffic, window.basis.score_distribution):
        message = "the latest scores look like one minus the usual ones"
        return Alert(kind="inverted_scores", message=message)
    if drift.max() > _MAX_RISE:
        message = f"scores have risen by {drift.max():.1f} logits, and may be inverted or broken"
        return Alert(kind="score_jump", message=message)
    return None


def _should_separate(prior: Curve | None, seen: Traffic, trials: Floats) -> bool:
    """Tight thresholds let only low scores through, and even a good model may not rank those."""
    if prior is None:
        return True
    expected = trials * prior.probability(seen.segment, seen.logit)
    return separation(replace(seen, fraud=expected), trials) > 2 * CLEAR_SEPARATION


def fraud_report_count(window: Window, curve: Curve) -> FraudReportCount:
    """Fraud reports on the transactions that have no final label."""
    seen = window.observed
    unsettled = seen.settled < seen.count
    expected = curve.probability(seen.segment, seen.logit) * window.trials
    # Traffic that has joined may be safer than its scores say, so no reports are expected of it.
    expected /= np.maximum(window.volume_ratio, 1)
    return FraudReportCount(dot(seen.fraud, unsettled), dot(expected, unsettled))


def silence_alerts(
    window: Window, curve: Curve, overall: FraudReportCount, settings: RecalibrateSettings
) -> Iterator[Alert]:
    """Missing fraud reports would otherwise look like an end to fraud."""
    if overall.falls_short(settings.min_report_ratio):
        yield Alert(kind="reports_missing", message=f"fraud reports number {overall}")
        return
    for source, count in _counts_by_source(window, curve, settings).items():
        if count.falls_short(settings.min_report_ratio * _SOURCE_LENIENCY):
            origin = "" if source is None else f" from {source[:80]!r}"
            yield Alert(
                kind="reports_missing" if source is None else "source_silent",
                message=f"recent fraud reports{origin} number {count}",
            )


def _counts_by_source(
    window: Window, curve: Curve, settings: RecalibrateSettings
) -> dict[str | None, FraudReportCount]:
    """Each source's recent fraud reports, against its usual share of those expected."""
    since = int(window.horizon) - settings.silence_days
    seen = window.observed
    at_risk = curve.probability(seen.segment, seen.logit) * (seen.count - seen.settled)
    at_risk /= np.maximum(window.volume_ratio, 1)
    elapsed = since - np.unique(window.fraud_reports["day"].to_numpy())
    # A fraud report with no time is taken to have come after the usual delay.
    arrival = pl.col("reported").fill_null(pl.col("day") + round(window.delay.median_days))
    in_window = pl.col("model").eq_missing(window.model) & (pl.col("day") >= window.first_day)

    per_day, received, due = {}, {}, {}
    volumes = window.fraud_reports.group_by("source").agg(pl.sum("count"))
    for source in volumes.sort("count", "source", descending=True)["source"].head(_MAX_SOURCES):
        sent = window.fraud_reports.filter(pl.col("source").eq_missing(source))
        delay = Delay.estimate(sent, since, settings.report_delay_days)
        days_reported = max(delay.share_reported(elapsed).sum(), 1)
        per_day[source] = float(sent.filter(arrival < since)["count"].sum()) / days_reported
        received[source] = float(sent.filter(in_window, arrival >= since)["count"].sum())
        arriving = window.share_reported(delay) - window.share_reported(delay, by=since)
        due[source] = dot(at_risk, arriving)
    all_per_day = sum(per_day.values()) or 1
    return {
        source: FraudReportCount(received[source], due[source] * per_day[source] / all_per_day)
        for source in received
    }
