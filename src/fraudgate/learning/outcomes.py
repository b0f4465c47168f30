"""Decisions and their labels, reduced to the counts that everything else is learned from."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import polars as pl

from fraudgate.learning.clock import transaction_now
from fraudgate.segments import ANY, Segmentation

MAX_LOGIT = 16.0
MAX_VALUES = 500
_BIN_LOGITS = 0.25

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
        "label": pl.Boolean(),  # true for fraud, null while there is none
        "final": pl.Boolean(),
        "label_time": pl.Datetime("us", "UTC"),
        "source": pl.String(),
        "weight": pl.Float64(),
    }
)
_DEFAULTS = {"blocked": False, "enforced": True, "final": False, "weight": 1.0}


@dataclass(frozen=True)
class Outcomes:
    """Three small tables. Days are counted from 1970, in UTC.

    `cells`, by `day`, `model`, `value`, `band`, score `bin`, `blocked` and `enforced`: `count`,
    `amount`, the `low` and `high` score, `fraud`, `fraud_amount` and `settled` (labelled final).
    `reports` of fraud that went through, by `day`, `model`, `source` and the day `reported`.
    `hours`: the `count` of transactions in each hour, and its latest `time`.
    """

    cells: pl.DataFrame
    reports: pl.DataFrame
    hours: pl.DataFrame

    @classmethod
    def concat(cls, parts: Iterable["Outcomes"]) -> "Outcomes":
        listed = list(parts) or [count_outcomes(ROW_SCHEMA.to_frame(), Segmentation())]
        return cls(
            pl.concat(part.cells for part in listed),
            pl.concat(part.reports for part in listed),
            pl.concat(part.hours for part in listed),
        )

    def without_cells(self) -> "Outcomes":
        """All that is needed of a day before the window."""
        return replace(self, cells=self.cells.clear())

    @cached_property
    def now(self) -> datetime | None:
        return transaction_now(self.hours["time"], self.hours["count"])


def count_outcomes(
    rows: pl.DataFrame | pl.LazyFrame, segmentation: Segmentation, keep: Collection[str] = ()
) -> Outcomes:
    """Count rows of `ROW_SCHEMA`. Only `time`, `amount` and `score` must be present.

    Beyond the `MAX_VALUES` most common segment values and those in `keep`, values are pooled.
    """
    frame = _complete(rows.lazy())
    cells, reports, hours = pl.collect_all(
        [_cells(frame, segmentation), _reports(frame), _hours(frame)]
    )
    return Outcomes(_pool_rare_values(cells, keep), reports, hours)


def _complete(rows: pl.LazyFrame) -> pl.LazyFrame:
    present = rows.collect_schema()
    columns = []
    for name, dtype in ROW_SCHEMA.items():
        column = (pl.col(name) if name in present else pl.lit(None)).cast(dtype)
        columns.append(
            (column.fill_null(_DEFAULTS[name]) if name in _DEFAULTS else column).alias(name)
        )
    scored = rows.with_columns(columns).drop_nulls(["time", "amount", "score"])
    return scored.with_columns(day=pl.col("time").dt.epoch("d"))


def _cells(rows: pl.LazyFrame, segmentation: Segmentation) -> pl.LazyFrame:
    score, amount, weight = pl.col("score"), pl.col("amount"), pl.col("weight")
    logit = (score / (1 - score)).log().clip(-MAX_LOGIT, MAX_LOGIT)
    band = sum(((amount >= edge).cast(pl.Int16) for edge in segmentation.band_edges), pl.lit(0))
    return (
        rows.with_columns(
            value=pl.when(~pl.col("value").is_in(["", ANY])).then("value"),
            band=band.cast(pl.Int16),
            bin=(logit / _BIN_LOGITS).floor().cast(pl.Int16),
            fraud=weight * pl.col("label").fill_null(False),
            settled=weight * (pl.col("final") & pl.col("label").is_not_null()),
        )
        .with_columns(fraud_amount=pl.col("fraud") * amount, amount=weight * amount)
        .with_columns(count=weight, low=score, high=score)
        .pipe(_merge_cells)
    )


def _merge_cells(cells: pl.LazyFrame) -> pl.LazyFrame:
    return cells.group_by("day", "model", "value", "band", "bin", "blocked", "enforced").agg(
        pl.col("count", "amount", "fraud", "fraud_amount", "settled").sum(),
        pl.col("low").min(),
        pl.col("high").max(),
    )


def commonest_values(cells: pl.DataFrame, limit: int) -> list[str]:
    volumes = cells.group_by("value").agg(pl.col("count").sum()).drop_nulls()
    return volumes.sort("count", "value", descending=[True, False])["value"].head(limit).to_list()


def _pool_rare_values(cells: pl.DataFrame, keep: Collection[str]) -> pl.DataFrame:
    common = commonest_values(cells, MAX_VALUES)
    if len(common) < MAX_VALUES:
        return cells
    pooled = pl.when(pl.col("value").is_in([*common, *keep])).then("value")
    return _merge_cells(cells.lazy().with_columns(value=pooled)).collect()


def _reports(rows: pl.LazyFrame) -> pl.LazyFrame:
    went_through = ~(pl.col("blocked") & pl.col("enforced"))
    # A final label with no time is settled history, which says nothing about how reports arrive.
    is_report = pl.col("label") & (pl.col("label_time").is_not_null() | ~pl.col("final"))
    return (
        rows.filter(went_through & is_report)
        .group_by("day", "model", "source", reported=pl.col("label_time").dt.epoch("d"))
        .agg(count=pl.col("weight").sum())
    )


def _hours(rows: pl.LazyFrame) -> pl.LazyFrame:
    hour = pl.col("time").dt.epoch("s") // 3600
    return rows.group_by(hour=hour).agg(pl.col("time").max(), count=pl.len()).drop("hour")
