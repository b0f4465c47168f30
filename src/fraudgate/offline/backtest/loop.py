"""Decide a day, reveal the labels that have come due, run the worker, and go on."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fraudgate.engine import Engine
from fraudgate.io.frames import as_frame
from fraudgate.learning.outcomes import Outcomes, count_outcomes, in_days
from fraudgate.learning.recalibrate import recalibrate
from fraudgate.learning.run import Run
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.records.batch import Batch
from fraudgate.records.decisions import Decision, DecisionBatch
from fraudgate.records.fields import Fields

_DAY = timedelta(days=1)


class Replay(NamedTuple):
    decisions: pl.DataFrame  # one for each row, in order
    runs: list[Run]


def decide_rows(
    rows: pl.DataFrame, policy: Policy, now: datetime, enforced: bool = True
) -> DecisionBatch:
    """Scored rows go through the engine as transactions with ready scores."""
    engine = Engine(policy, None, Fields(segment="value"), enforced=enforced)
    columns: dict[str, Any] = {name: rows[name].to_numpy() for name in ("amount", "score")}
    columns |= {"id": rows["id"], "time": rows["time"], "segment": rows["value"].to_list()}
    return engine.decide(Batch(range(len(rows)), columns, np.empty((len(rows), 0))), now)


def replay(
    history: pl.DataFrame,
    rows: pl.DataFrame,
    labels: pl.DataFrame,
    start: datetime,
    policy: Policy,
    settings: RecalibrateSettings,
    limits: Limits,
    enforced: bool,
    on_progress: Callable[[int, int], None] | None = None,
) -> Replay:
    """`history` is known in full. Of `rows`, the worker learns only what `labels` has told it."""
    arrivals = _label_arrivals(labels, rows["time"])
    outcomes = count_outcomes(
        history.drop("label_time").with_columns(final=True), policy.segmentation
    )
    transactions = rows.select("time", "amount", "score", "value", enforced=enforced)
    blocked, decided, runs = np.zeros(len(rows), bool), [], []

    days = rows.with_row_index("row").group_by(day=(pl.col("time") - start).dt.total_days())
    schedule = days.agg("row").sort("day")
    yesterday = transactions.clear()
    for done, (day, today) in enumerate(zip(schedule["day"], schedule["row"], strict=True)):
        morning = start + day * _DAY
        if done:
            due = arrivals["known_at"].search_sorted(morning)
            news, arrivals = arrivals[:due], arrivals[due:]
            news = news.with_columns(blocked=blocked[news["row"].to_numpy()])
            # A payment that was really stopped has no outcome.
            news = news.filter(~pl.col("blocked")) if enforced else news
            fresh = pl.concat([yesterday, news.hstack(transactions[news["row"]])], how="diagonal")
            outcomes = _with(outcomes, count_outcomes(fresh, policy.segmentation), settings)
            runs.append(run := recalibrate(outcomes, policy, settings, limits, at=morning))
            if published := run.policy_to_publish:
                policy = published.replace(version=policy.version + 1)
        decisions = decide_rows(rows[today], policy, morning, enforced)
        decided.append(as_frame(Decision, decisions.columns()))
        blocked[today] = decisions.blocked
        yesterday = transactions[today].with_columns(blocked=decisions.blocked)
        if on_progress:
            on_progress(done + 1, len(schedule))
    return Replay(pl.concat(decided)[schedule["row"].explode().arg_sort()], runs)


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
