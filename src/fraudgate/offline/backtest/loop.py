"""Decide a day, reveal the labels that have come due, run the worker, and go on."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from fraudgate.learning.outcomes import Outcomes, count_outcomes, in_days
from fraudgate.learning.recalibrate import recalibrate
from fraudgate.learning.run import Run
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.policy.decider import Decider, Decisions
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.types import Bools, Floats

_DAY = timedelta(days=1)


class Replay(NamedTuple):
    """A decision for each row, in order, and every run of the worker."""

    blocked: Bools
    threshold: Floats
    runs: list[Run]


def decide_rows(rows: pl.DataFrame, decider: Decider, now: datetime) -> Decisions:
    scores, amounts = rows["score"].to_numpy(), rows["amount"].to_numpy()
    return decider.decide(scores, amounts, rows["value"].to_list(), now)


def replay(
    history: pl.DataFrame,
    rows: pl.DataFrame,
    labels: pl.DataFrame,
    start: datetime,
    policy: Policy,
    settings: RecalibrateSettings,
    limits: Limits,
    on_progress: Callable[[int, int], None] | None = None,
) -> Replay:
    """`history` is known in full. Of `rows`, the worker learns only what `labels` has told it."""
    transactions = rows.select("time", "amount", "score", "value", model=pl.lit(policy.model))
    arrivals = _label_arrivals(labels, rows["time"])
    settled = history.drop("label_time").with_columns(final=True, model=pl.lit(policy.model))
    outcomes = count_outcomes(settled, policy.segmentation)
    result = Replay(np.zeros(len(rows), bool), np.zeros(len(rows)), [])

    days = rows.with_row_index("row").group_by(day=(pl.col("time") - start).dt.total_days())
    schedule = days.agg("row").sort("day")
    decider, unlabelled = Decider(policy, start), transactions.clear()
    for done, (day, today) in enumerate(zip(schedule["day"], schedule["row"], strict=True)):
        morning = start + day * _DAY
        if done:
            due = arrivals["known_at"].search_sorted(morning)
            news, arrivals = arrivals[:due], arrivals[due:]
            news = news.filter(~result.blocked[news["row"].to_numpy()])
            labelled = news.hstack(transactions[news["row"]])
            fresh = pl.concat([unlabelled, labelled], how="diagonal")
            outcomes = _with(outcomes, count_outcomes(fresh, policy.segmentation), settings)
            result.runs.append(run := recalibrate(outcomes, policy, settings, limits, at=morning))
            if published := run.policy_to_publish:
                policy = published.replace(version=policy.version + 1)
                decider = Decider(policy, morning)
        decided = decide_rows(transactions[today], decider, morning)
        result.blocked[today], result.threshold[today] = decided.is_fraud, decided.threshold
        unlabelled = transactions[today].with_columns(blocked=decided.is_fraud)
        if on_progress:
            on_progress(done + 1, len(schedule))
    return result


def _label_arrivals(labels: pl.DataFrame, times: pl.Series) -> pl.DataFrame:
    """Each label counts its transaction afresh, and takes back the count that it supersedes."""
    known_at = pl.max_horizontal("label_time", pl.lit(times).gather("row"))
    labels = labels.with_columns(known_at=known_at).sort("label_time", "label")
    details = pl.exclude("row", "known_at")
    superseded = labels.with_columns(details.shift().over("row"))
    both = [labels.with_columns(weight=1.0), superseded.with_columns(weight=-1.0)]
    return pl.concat(both).sort("known_at")


def _with(outcomes: Outcomes, fresh: Outcomes, settings: RecalibrateSettings) -> Outcomes:
    """Add counts, and drop those that the worker no longer reads."""
    # Late labels touch few cells, so only those are merged again.
    touched = _rough_keys(outcomes).is_in(_rough_keys(fresh).implode())
    merged = Outcomes.concat(
        [replace(outcomes, cells=outcomes.cells.filter(touched)), fresh]
    ).merged()
    cells = pl.concat([outcomes.cells.filter(~touched), merged.cells])
    today = int(in_days(merged.now)) if merged.now else 0
    return Outcomes(
        cells.filter(pl.col("day") >= today - settings.window_days),
        merged.fraud_reports.filter(pl.col("day") >= today - settings.history_days),
        merged.hours,
    )


def _rough_keys(outcomes: Outcomes) -> pl.Series:
    """Equal for cells that belong together, and for few others."""
    day, band, bin = (outcomes.cells[name].cast(pl.Int64) for name in ("day", "band", "bin"))
    return (day * 256 + band) * 256 + bin
