"""Decisions and their labels as counts, and the time that they cover."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
import polars as pl

from fraudgate.policy.segments import ANY, Segmentation

# These stand for scores of exactly 0 and 1. The largest float below 1 has a logit of 36.7.
MIN_LOGIT, MAX_LOGIT = -200.0, 37.0
# Past this, adding an amount to a sum and taking it away again would not restore the sum.
LARGEST_AMOUNT = 1e12
CELL_KEYS = ("day", "model", "value", "band", "bin", "blocked", "enforced", "route")
# The bits of a route. A review is `blocked` if it was declined or, unanswered, fell back on that.
BY_RULE, REVIEWED, ANSWERED = 1, 2, 4
# No threshold had a say in these, and a rule picks them by more than their score.
IS_RULED = pl.col("route") == BY_RULE
DAY_SECONDS = 86_400
_BIN_LOGITS = 0.25
_GAP_DAYS = 3  # without traffic, after which later times may be a wrong clock
_MIN_EVENTS_AFTER_GAP = 10
_COARSEST_DAYS = 31  # times may be rounded to the month

# One row per transaction: its earliest decision, joined to its latest label.
ROW_SCHEMA = pl.Schema(
    {
        "time": pl.Datetime("us", "UTC"),
        "amount": pl.Float64(),
        "score": pl.Float64(),
        "value": pl.String(),  # of the segment field
        "model": pl.String(),
        "blocked": pl.Boolean(),
        "enforced": pl.Boolean(),
        "route": pl.Int8(),
        "label": pl.Boolean(),  # true for fraud, null while there is none
        "final": pl.Boolean(),
        "label_time": pl.Datetime("us", "UTC"),
        "source": pl.String(),
        "weight": pl.Float64(),
    }
)
_DEFAULTS = {"blocked": False, "enforced": True, "route": 0, "final": False, "weight": 1.0}


@dataclass(frozen=True)
class Outcomes:
    """Three small data frames. Days are counted from 1970, in UTC.

    `cells`, by `CELL_KEYS`: `count`, `amount`, the `low` and `high` score, `fraud`, `fraud_amount`
    and `settled` (labelled final).
    `fraud_reports` on payments that went through, by `day`, `model`, `source` and day `reported`.
    `hours`, by `hour`: the `count` of transactions, how many were `ruled`, and the latest `time`.
    """

    cells: pl.DataFrame
    fraud_reports: pl.DataFrame
    hours: pl.DataFrame

    @classmethod
    def concat(cls, parts: Iterable["Outcomes"]) -> "Outcomes":
        listed = list(parts) or [count_outcomes(ROW_SCHEMA.to_frame(), Segmentation())]
        return cls(
            pl.concat(part.cells for part in listed),
            pl.concat(part.fraud_reports for part in listed),
            pl.concat(part.hours for part in listed),
        )

    def merged(self) -> "Outcomes":
        """One row per key. Rows counted again with a weight of -1 cancel out."""
        frames = _merge(self.cells.lazy(), self.fraud_reports.lazy(), self.hours.lazy())
        return Outcomes(*(frame.filter(pl.col("count") != 0) for frame in frames))

    def as_of(self, wall_clock: datetime) -> "Outcomes":
        """Without the times that have yet to come, which can only be from a wrong clock."""
        hours = self.hours.filter(pl.col("hour") <= wall_clock.timestamp() // 3600)
        reported = pl.when(pl.col("reported") <= in_days(wall_clock)).then("reported")
        return Outcomes(
            self.cells,
            self.fraud_reports.with_columns(reported=reported),
            hours.with_columns(pl.col("time").clip(upper_bound=wall_clock.astimezone(UTC))),
        )

    @cached_property
    def now(self) -> datetime | None:
        return transaction_now(self.hours["time"], self.hours["count"])


def count_outcomes(rows: pl.DataFrame | pl.LazyFrame, segmentation: Segmentation) -> Outcomes:
    """Count rows of `ROW_SCHEMA`. Only `time`, `amount` and `score` must be present."""
    frame = _complete(rows.lazy())
    hours = frame.with_columns(
        hour=pl.col("time").dt.epoch("s") // 3600, ruled=IS_RULED * pl.col("count")
    )
    return Outcomes(*_merge(_as_cells(frame, segmentation), _as_fraud_reports(frame), hours))


def _complete(rows: pl.LazyFrame) -> pl.LazyFrame:
    present = rows.collect_schema()
    columns = []
    for name, dtype in ROW_SCHEMA.items():
        column = (pl.col(name) if name in present else pl.lit(None)).cast(dtype)
        columns.append(
            (column.fill_null(_DEFAULTS[name]) if name in _DEFAULTS else column).alias(name)
        )
    scored = rows.with_columns(columns).drop_nulls(["time", "amount", "score"])
    return scored.with_columns(day=pl.col("time").dt.epoch("d"), count="weight")


def _as_cells(rows: pl.LazyFrame, segmentation: Segmentation) -> pl.LazyFrame:
    score, count = pl.col("score"), pl.col("count")
    amount = pl.col("amount").clip(upper_bound=LARGEST_AMOUNT)
    logit = (score / (1 - score)).log().clip(MIN_LOGIT, MAX_LOGIT)
    band = sum(((amount >= edge).cast(pl.Int16) for edge in segmentation.band_edges), pl.lit(0))
    fraud = count * pl.col("label").fill_null(False)
    return rows.with_columns(
        value=pl.when(~pl.col("value").is_in(["", ANY])).then("value"),
        band=band.cast(pl.Int16),
        bin=(logit / _BIN_LOGITS).floor().cast(pl.Int16),
        amount=count * amount,
        fraud=fraud,
        fraud_amount=fraud * amount,
        settled=count * (pl.col("final") & pl.col("label").is_not_null()),
        low=score,
        high=score,
    )


def _as_fraud_reports(rows: pl.LazyFrame) -> pl.LazyFrame:
    went_through = ~(pl.col("blocked") & pl.col("enforced"))
    # A final label with no time is imported history, and says nothing of fraud reports' delays.
    is_fraud_report = pl.col("label") & (pl.col("label_time").is_not_null() | ~pl.col("final"))
    return rows.filter(went_through & is_fraud_report).with_columns(
        reported=pl.col("label_time").dt.epoch("d")
    )


def _merge(cells: pl.LazyFrame, fraud: pl.LazyFrame, hours: pl.LazyFrame) -> list[pl.DataFrame]:
    sums = pl.col("count", "amount", "fraud", "fraud_amount", "settled").sum()
    return pl.collect_all(
        [
            cells.group_by(CELL_KEYS).agg(sums, pl.col("low").min(), pl.col("high").max()),
            fraud.group_by("day", "model", "source", "reported").agg(pl.col("count").sum()),
            hours.group_by("hour").agg(pl.col("time").max(), pl.col("count", "ruled").sum()),
        ]
    )


def transaction_now(times: pl.Series, counts: pl.Series) -> datetime | None:
    """The newest transaction time, ignoring outliers, or None when there are no events.

    `times` and `counts` describe buckets of a day or less, in any order: the latest time in each
    and its number of events. The newest 0.1% of an ordinary day's events are ignored. So are
    events that follow a gap, until there are as many as on an ordinary day.
    """
    if times.is_empty():
        return None
    order = times.arg_sort()
    micros = times.gather(order).dt.epoch("us").to_numpy()
    events = counts.gather(order).to_numpy().astype(float)
    days = micros / 1e6 / DAY_SECONDS
    per_day = np.bincount(np.unique(np.floor(days), return_inverse=True)[1], events)
    ordinary_day = np.quantile(per_day, 0.5, weights=per_day, method="inverted_cdf")

    stretch = np.cumsum(np.diff(days, prepend=days[0]) > _GAP_DAYS)
    sizes = np.bincount(stretch, events)
    credible = np.flatnonzero(sizes >= max(ordinary_day, _MIN_EVENTS_AFTER_GAP))
    last = credible[-1] if len(credible) else sizes.argmax()
    from_the_end = np.cumsum(events[stretch <= last][::-1])
    rank_from_end = min(max(2, ordinary_day / 1000), sizes[last])
    latest = len(from_the_end) - 1 - from_the_end.searchsorted(rank_from_end)
    return datetime.fromtimestamp(micros[latest] / 1e6, UTC)


def in_days(time: datetime) -> float:
    return time.timestamp() / DAY_SECONDS


def days_covered(times: pl.Series) -> float:
    """The days that some events span, leaving out long gaps and stray dates, and at least one.

    Where times are rounded to the day, week or month, each counts as that whole period.
    """
    seconds, events = np.unique(times.dt.epoch("s").to_numpy(), return_counts=True)
    ordinary = np.quantile(events, 0.5, weights=events, method="inverted_cdf")
    gaps = np.diff(seconds[events >= ordinary / 100]) / DAY_SECONDS
    steps = gaps[gaps <= _COARSEST_DAYS]
    if not len(steps):
        return 1.0
    step = np.quantile(steps, 0.5, method="lower")
    is_long = gaps > _GAP_DAYS * max(step, 1)
    return max(float(np.where(is_long, step, gaps).sum() + step), 1.0)
