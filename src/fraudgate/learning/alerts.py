"""Signs that the outcomes cannot be trusted. Any of them stops the worker from learning."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from fraudgate.learning.curve import Curve
from fraudgate.learning.delays import Delay
from fraudgate.learning.run import Alert
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.soundness import CLEAR_SIGNAL, are_constant, signal
from fraudgate.learning.window import Window
from fraudgate.schema import Floats

_LEAST_ROWS = 50
_LATELY_DAYS = 10
_MAX_SOURCES = 20


class Reports(NamedTuple):
    received: float
    expected: float

    def fall_short(self, ratio: float) -> bool:
        beyond_chance = self.expected - self.received > 4 * np.sqrt(self.expected)
        return bool(beyond_chance and self.received < ratio * self.expected)

    def __str__(self) -> str:
        return f"{self.received:,.0f} where the allowed traffic predicts {self.expected:,.0f}"


def score_alerts(window: Window, has_evidence: bool) -> Iterator[Alert]:
    traffic, seen = window.traffic, window.observed
    volume_since = np.cumsum(np.bincount(window.today - traffic.day, traffic.count))
    latest = traffic.where(window.today - traffic.day <= volume_since.searchsorted(_LEAST_ROWS))
    if latest.count.sum() >= _LEAST_ROWS and are_constant(latest):
        yield Alert(kind="constant_scores", message="the latest scores are all the same")
    elif has_evidence:
        lately = seen.day > window.today - _LATELY_DAYS
        overall = signal(seen, window.trials)
        if min(overall, signal(seen.where(lately), window.trials[lately])) < -CLEAR_SIGNAL:
            yield Alert(kind="inverted_scores", message="fraud scores lower than good payments")
        elif overall < CLEAR_SIGNAL / 2 and _should_show_signal(window):
            yield Alert(kind="degenerate_fit", message="the scores do not separate fraud")


def _should_show_signal(window: Window) -> bool:
    # Tight thresholds leave only low scores to observe, and those may well look alike.
    if window.prior is None:
        return True
    seen = window.observed
    expected = window.trials * window.prior.probability(seen.segment, seen.logit)
    return signal(replace(seen, fraud=expected), window.trials) > 2 * CLEAR_SIGNAL


def open_reports(window: Window, curve: Curve) -> Reports:
    """Fraud reported on the transactions that are not settled history."""
    seen = window.observed
    unsettled = seen.settled < seen.count
    expected = _risk(window, curve) * window.trials
    return Reports(float(seen.fraud @ unsettled), float(expected @ unsettled))


def silence_alerts(window: Window, curve: Curve, settings: RecalibrateSettings) -> Iterator[Alert]:
    """Missing reports would otherwise look like an end to fraud."""
    overall = open_reports(window, curve)
    if overall.fall_short(settings.min_report_ratio):
        yield Alert(kind="reports_missing", message=f"fraud reports number {overall}")
        return
    for source, reports in _reports_by_source(window, curve, settings).items():
        if reports.fall_short(settings.min_report_ratio * 2 / 3):
            origin = "" if source is None else f" from {source[:80]!r}"
            yield Alert(
                kind="reports_missing" if source is None else "source_silent",
                message=f"recent fraud reports{origin} number {reports}",
            )


def _risk(window: Window, curve: Curve) -> Floats:
    """The lower of two readings, since a fall in the scores may be a real fall in fraud."""
    seen = window.observed
    return curve.probability(seen.segment, seen.logit + np.minimum(window.observed_drift, 0))


def _reports_by_source(
    window: Window, curve: Curve, settings: RecalibrateSettings
) -> dict[str | None, Reports]:
    """Each source's recent reports, against its earlier share of the fraud that is expected."""
    seen, days = window.observed, settings.silence_days
    since = int(window.horizon) - days
    at_risk = _risk(window, curve) * (seen.count - seen.settled)
    first_day = int(window.traffic.day.min())
    of_window = (pl.col("day") >= first_day) & pl.col("model").eq_missing(window.model)
    # A report with no time is taken to have come after the usual delay.
    usual_delay = round(window.delay.median_days)
    recent = pl.col("reported").fill_null(pl.col("day") + usual_delay) >= since
    sources = window.reports.partition_by("source")
    earlier_days = np.unique(window.reports["day"].to_numpy())

    rates, found = {}, {}
    for reports in sorted(sources, key=lambda reports: -reports["count"].sum())[:_MAX_SOURCES]:
        source = reports["source"][0]
        delay = Delay.estimate(reports, since, settings.report_delay_days)
        due = delay.share_reported(since - (earlier_days + 0.5)).sum()
        rates[source] = reports.filter(~recent)["count"].sum() / max(due, 1)
        arriving = window.share_reported(delay) - window.share_reported(
            delay, window.horizon - since
        )
        found[source] = float(reports.filter(recent & of_window)["count"].sum()), at_risk @ arriving
    total = max(sum(rates.values()), 1e-9)
    return {
        source: Reports(received, float(expected * rates[source] / total))
        for source, (received, expected) in found.items()
    }
