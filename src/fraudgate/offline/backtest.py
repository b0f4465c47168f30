"""The feedback loop replayed on history, and its cost beside the policies that it has to beat."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from fraudgate.engine import Engine
from fraudgate.errors import FraudgateError
from fraudgate.io.frames import as_frame
from fraudgate.io.input_file import InputFile
from fraudgate.learning.outcomes import (
    ANSWERED,
    BY_RULE,
    REVIEWED,
    Outcomes,
    count_outcomes,
    in_days,
)
from fraudgate.learning.recalibrate import recalibrate
from fraudgate.learning.run import Run, Status
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.offline.enforced import EnforcedReplay
from fraudgate.offline.report_delays import with_simulated_reports
from fraudgate.offline.scored import Scored
from fraudgate.offline.tune import tune
from fraudgate.optimise.rows import price
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.policy.review import Review
from fraudgate.policy.rules import NO_RULE
from fraudgate.records.batch import Batch
from fraudgate.records.decisions import ACTIONS, Action, Decision, DecisionBatch
from fraudgate.records.fields import Fields
from fraudgate.types import Document

LOOP, NEVER_UPDATED = "Feedback loop", "Table never updated"
_DAY = timedelta(days=1)
_Rescore: TypeAlias = Callable[[pl.DataFrame, Policy], pl.DataFrame]


def backtest_rows(file: InputFile, scored: pl.DataFrame, median_delay_days: float) -> pl.DataFrame:
    """The scored rows, in the columns of `ROW_SCHEMA`, with their ids."""
    if scored["time"].has_nulls():
        file.times()  # says which row has none
    rows = scored.hstack(file.label_records().joined().rename({"is_fraud": "label"}))
    has_times = file.has(file.fields.label_time)
    return rows if has_times else with_simulated_reports(rows, median_delay_days)


def caveats(file: InputFile, rows: pl.DataFrame, start: datetime, delay_days: float) -> list[str]:
    """What the backtest had to assume about a file."""
    later = rows.filter(pl.col("time") >= start)
    counts = {
        "Rows with no label, left out of the history or costed as good": rows["label"].null_count(),
        "Frauds with no label time, which are never reported": (
            later.filter("label")["label_time"].null_count()
        ),
        "Rows that repeat an earlier id, and count again": len(rows) - rows["id"].n_unique(),
    }
    found = [f"{what}: {count:,}." for what, count in counts.items() if count]
    if not file.has(file.fields.label_time):
        found.append(
            f"The file has no {file.fields.label_time!r} column, so fraud reports are simulated "
            f"with a median delay of {delay_days:g} days."
        )
    return found


def labels_of(rows: pl.DataFrame) -> pl.DataFrame:
    """The labels that ever arrive, each with the position of its `row`."""
    given = (name for name in ("final", "source") if name in rows)
    labels = rows.with_row_index("row").select("row", "label", "label_time", *given)
    return labels.drop_nulls(["label", "label_time"])


class Total(Document):
    cost: float
    flag_rate: float
    false_positives: int
    fraud_missed: float  # money, as are the next two
    fraud_stopped: float
    good_declined: float
    reviews: int  # each counts above as the share of a flag that it is expected to become


class Backtest(NamedTuple):
    decisions: pl.DataFrame  # one for each row from the start on, in the order given
    totals: dict[str, Total]
    daily: dict[str, pl.DataFrame]  # day, cost and flag_rate
    runs: list[Run]
    history_rows: int
    costs: CostMatrix
    limits: Limits
    review: Review

    @property
    def statuses(self) -> dict[Status, int]:
        return dict(Counter(run.status for run in self.runs).most_common())

    def saving_against(self, name: str) -> float | None:
        """The share of another policy's cost that the loop saved."""
        other = self.totals[name].cost
        return 1 - self.totals[LOOP].cost / other if other > 0 else None


def backtest(
    rows: pl.DataFrame,
    start: datetime,
    blank: Policy,
    settings: RecalibrateSettings,
    limits: Limits,
    *,
    enforced: bool = True,
    labels: Callable[[pl.DataFrame], pl.DataFrame] = labels_of,
    on_progress: Callable[[int, int], None] | None = None,
    first_policy: Policy | None = None,
    replay: EnforcedReplay | None = None,
) -> Backtest:
    """Tune on the rows before `start`, then let the worker run once a day on the rest.

    `labels` says which labels arrive for the later rows. Where a row has none, it costs as good.
    With a `first_policy` nothing is tuned, and the worker knows nothing of the earlier rows.
    With a `replay` of the same rows, the later ones are scored anew under each policy.
    """
    history, later = _split(rows, start, needs_history=first_policy is None)
    plain = blank.replace(rules={}, review=Review())
    if first_policy:
        history, first = history.clear(), first_policy.replace(model=None)
        rivals = {NEVER_UPDATED: first}
    else:
        first = tune(Scored.of(history), blank, limits)
        single = tune(Scored.of(history), plain, limits, method="sweep")
        rivals = {NEVER_UPDATED: first, "One global threshold": single}
    if first.rules or first.review_bands:
        rivals["With no rules or review"] = first.replace(rules={}, review_bands={})
    rivals["Threshold 0.5"] = plain.replace(default=0.5)

    def from_the_start() -> _Rescore:
        if replay is None:
            return lambda own, _: own
        replay.restart(len(rows) - len(later))
        return partial(_rescored, replay)

    course = start, first, settings, limits, enforced, from_the_start()
    decisions, runs = _replay(history, later, labels(later), *course, on_progress)
    actions = {LOOP: decisions["action"].cast(pl.Enum(ACTIONS)).to_physical().to_numpy()}
    for name, policy in rivals.items():
        actions[name] = decide_rows(from_the_start()(later, policy), policy, start).actions

    truth = Scored.of(later)
    prices = price(truth.is_fraud, blank.costs, truth.details(blank))
    if_flagged, if_allowed = (prices.costs(np.full(len(later), each)) for each in (True, False))
    totals, daily, review = {}, {}, first.review
    for name, own in actions.items():
        flagged, reviewed = review.declined(own, truth.is_fraud), own == Action.REVIEW
        costs = flagged * if_flagged + (1 - flagged) * if_allowed + review.cost * reviewed
        stopped = flagged * truth.amounts
        totals[name] = Total(
            cost=costs.sum(),
            flag_rate=flagged.mean(),
            false_positives=round(flagged[~truth.is_fraud].sum()),
            fraud_missed=(truth.amounts - stopped)[truth.is_fraud].sum(),
            fraud_stopped=stopped[truth.is_fraud].sum(),
            good_declined=stopped[~truth.is_fraud].sum(),
            reviews=reviewed.sum(),
        )
        days = later.select(day=pl.col("time").dt.date(), cost=costs, flag=flagged).group_by("day")
        daily[name] = days.agg(pl.sum("cost"), flag_rate=pl.mean("flag")).sort("day")
    return Backtest(decisions, totals, daily, runs, len(history), blank.costs, limits, review)


def _rescored(replay: EnforcedReplay, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    turn = rows["time"].rank("ordinal").to_numpy() - 1
    scored = [decided.transactions.columns for decided in replay.decide(len(rows), policy)]
    names = ("score", "matches") if policy.rules else ("score",)
    return rows.with_columns(**{x: np.concatenate([c[x] for c in scored])[turn] for x in names})


def _split(
    rows: pl.DataFrame, start: datetime, needs_history: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    history = rows.filter(pl.col("time") < start).drop_nulls("label")
    later = rows.filter(pl.col("time") >= start)
    if (needs_history and history.is_empty()) or later.is_empty():
        missing = "rows from" if later.is_empty() else "labelled rows before"
        first, last = rows.select(first=pl.min("time"), last=pl.max("time")).row(0)
        span = f"; choose one between {first:%F %T} and {last:%F %T}" if first else ""
        raise FraudgateError(f"there are no {missing} the start, {start:%F %T} UTC{span}")
    return history, later


def decide_rows(
    rows: pl.DataFrame, policy: Policy, now: datetime, enforced: bool = True
) -> DecisionBatch:
    """Scored rows go through the engine as transactions with ready scores."""
    engine = Engine(policy, None, Fields(segment="value"), enforced=enforced)
    columns: dict[str, Any] = {name: rows[name].to_numpy() for name in ("amount", "score")}
    columns |= {"matches": rows["matches"].to_numpy()} if policy.rules else {}
    columns |= {"id": rows["id"], "time": rows["time"], "segment": rows["value"].to_list()}
    return engine.decide_scored(Batch(range(len(rows)), columns, np.empty((len(rows), 0))), now)


def _replay(
    history: pl.DataFrame,
    rows: pl.DataFrame,
    labels: pl.DataFrame,
    start: datetime,
    policy: Policy,
    settings: RecalibrateSettings,
    limits: Limits,
    enforced: bool,
    rescore: _Rescore,
    on_progress: Callable[[int, int], None] | None,
) -> tuple[pl.DataFrame, list[Run]]:
    """Decide a day, reveal the labels that have come due, run the worker, and go on.

    `history` is known in full. Of `rows`, the worker learns only what `labels` has told it.
    """
    arrivals = _label_arrivals(labels, rows["time"])
    outcomes = count_outcomes(
        history.drop("label_time").with_columns(final=True), policy.segmentation
    )
    transactions = rows.select("time", "amount", "value", enforced=enforced)
    scores, routes = np.zeros(len(rows)), np.zeros(len(rows), np.int8)
    is_fraud = rows["label"].fill_null(False).to_numpy()
    chances = np.random.default_rng(0).random(len(rows))  # by which a simulated reviewer decides
    blocked, decided, runs = np.zeros(len(rows), bool), [], []

    days = rows.with_row_index("row").group_by(day=(pl.col("time") - start).dt.total_days())
    schedule = days.agg("row").sort("day")
    yesterday = pl.DataFrame()
    for done, (day, today) in enumerate(zip(schedule["day"], schedule["row"], strict=True)):
        morning = start + day * _DAY
        if done:
            due = arrivals["known_at"].search_sorted(morning)
            news, arrivals = arrivals[:due], arrivals[due:]
            about = news["row"].to_numpy()
            news = news.with_columns(
                blocked=blocked[about], score=scores[about], route=routes[about]
            )
            # A payment that was really stopped has no outcome.
            news = news.filter(~pl.col("blocked")) if enforced else news
            fresh = pl.concat([yesterday, news.hstack(transactions[news["row"]])], how="diagonal")
            outcomes = _with(outcomes, count_outcomes(fresh, policy.segmentation), settings)
            runs.append(run := recalibrate(outcomes, policy, settings, limits, at=morning))
            if published := run.policy_to_publish:
                policy = published.replace(version=policy.version + 1)
        decisions = decide_rows(rescore(rows[today], policy), policy, morning, enforced)
        decided.append(as_frame(Decision, decisions.columns()))
        declined = chances[today] < policy.review.declined(decisions.actions, is_fraud[today])
        route = decisions.reviewed * (REVIEWED | ANSWERED * enforced)
        route |= BY_RULE * (decisions.rules.decided != NO_RULE) if decisions.rules else 0
        blocked[today], scores[today], routes[today] = declined, decisions.scores, route
        yesterday = transactions[today].with_columns(
            blocked=blocked[today], score=scores[today], route=routes[today]
        )
        if on_progress:
            on_progress(done + 1, len(schedule))
    return pl.concat(decided)[schedule["row"].explode().arg_sort()], runs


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
