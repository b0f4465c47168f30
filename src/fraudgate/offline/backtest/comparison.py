"""What the feedback loop cost, beside the policies that it has to beat."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.learning.run import Run, Status
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.offline.backtest.loop import decide_rows, replay
from fraudgate.offline.backtest.rows import labels_of
from fraudgate.offline.scored import Scored
from fraudgate.offline.tune import tune
from fraudgate.optimise.rows import price
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.types import Bools, Document

LOOP, NEVER_UPDATED = "Feedback loop", "Table never updated"


class Total(Document):
    cost: float
    flag_rate: float
    false_positives: int
    fraud_missed: float  # money


class Backtest(NamedTuple):
    decisions: pl.DataFrame  # one for each row from the start on, in the order given
    totals: dict[str, Total]
    daily: dict[str, pl.DataFrame]  # day, cost and flag_rate
    runs: list[Run]
    history_rows: int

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
) -> Backtest:
    """Tune on the rows before `start`, then let the worker run once a day on the rest.

    `labels` says which labels arrive for the later rows. Where a row has none, it costs as good.
    """
    history, later = _split(rows, start)
    tuned = tune(Scored.of(history), blank, limits)
    decisions, runs = replay(
        history, later, labels(later), start, tuned, settings, limits, enforced, on_progress
    )
    rivals = {
        NEVER_UPDATED: tuned,
        "One global threshold": tune(Scored.of(history), blank, limits, method="sweep"),
        "Threshold 0.5": blank.replace(default=0.5),
    }
    flags = {LOOP: decisions["is_fraud"].to_numpy()}
    for name, policy in rivals.items():
        flags[name] = decide_rows(later, policy, start).blocked

    truth = Scored.of(later)
    prices = price(truth.is_fraud, blank.costs, truth.details(blank))

    def total(flagged: Bools) -> Total:
        return Total(
            cost=prices.costs(flagged).sum(),
            flag_rate=flagged.mean(),
            false_positives=(flagged & ~truth.is_fraud).sum(),
            fraud_missed=truth.amounts[truth.is_fraud & ~flagged].sum(),
        )

    def by_day(flagged: Bools) -> pl.DataFrame:
        each = later.select(day=pl.col("time").dt.date(), cost=prices.costs(flagged), flag=flagged)
        return each.group_by("day").agg(pl.sum("cost"), flag_rate=pl.mean("flag")).sort("day")

    return Backtest(
        decisions,
        {name: total(flagged) for name, flagged in flags.items()},
        {name: by_day(flagged) for name, flagged in flags.items()},
        runs,
        len(history),
    )


def _split(rows: pl.DataFrame, start: datetime) -> tuple[pl.DataFrame, pl.DataFrame]:
    history = rows.filter(pl.col("time") < start).drop_nulls("label")
    later = rows.filter(pl.col("time") >= start)
    if history.is_empty() or later.is_empty():
        missing = "labelled rows before" if history.is_empty() else "rows from"
        first, last = rows.select(first=pl.min("time"), last=pl.max("time")).row(0)
        span = f"; choose one between {first:%F %T} and {last:%F %T}" if first else ""
        raise FraudgateError(f"there are no {missing} the start, {start:%F %T} UTC{span}")
    return history, later
