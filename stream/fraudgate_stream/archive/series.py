"""Daily figures for watching the system, from a summary."""

import polars as pl

from fraudgate.policy.segments import ANY
from fraudgate_stream.archive.summary import Summary

MAX_OUTLIER_EVENTS = 10  # a future day with no more than this is misdated, and left off charts
_CHART_LOGIT = 16.0  # for scores of exactly 0 and 1
_COUNT, _BLOCKED = pl.col("count"), pl.col("blocked")
_TRAFFIC = {
    "decisions": _COUNT.sum().cast(pl.Int64),
    "flagged": _COUNT.filter(_BLOCKED).sum().cast(pl.Int64),
    "flag_rate": _COUNT.filter(_BLOCKED).sum() / _COUNT.sum(),
}


def by_segment(summary: Summary, days: int = 30) -> pl.DataFrame:
    """Flag rate and mean score logit, by day and segment."""
    middle = (pl.col("low") + pl.col("high")) / 2
    logit = (middle / (1 - middle)).log().clip(-_CHART_LOGIT, _CHART_LOGIT)
    mean_logit = ((logit * _COUNT).sum() / _COUNT.sum()).alias("mean_logit")
    traffic = (figure.alias(name) for name, figure in _TRAFFIC.items())
    return _by(summary, days, *traffic, mean_logit).sort("day", "segment")


def label_delays(summary: Summary) -> pl.DataFrame:
    """How many fraud reports came after each number of days."""
    delay = (pl.col("reported") - pl.col("day")).clip(lower_bound=0)
    reports = summary.outcomes.fraud_reports.drop_nulls("reported")
    return reports.group_by(days=delay).agg(reports=_COUNT.sum().cast(pl.Int64)).sort("days")


def _by(summary: Summary, days: int, *figures: pl.Expr) -> pl.DataFrame:
    """Figures by day and segment."""
    tomorrow = summary.day(-1) or 0
    is_credible = (pl.col("day") <= tomorrow) | (_COUNT.sum().over("day") > MAX_OUTLIER_EVENTS)
    cells = summary.recent(days).cells.filter(is_credible)
    groups = cells.group_by("day", "value", "band").agg(*figures)
    band = pl.lit(pl.Series(summary.segmentation.bands)).gather(pl.col("band"))
    return groups.select(
        pl.col("day").cast(pl.Date),
        (pl.col("value").fill_null(ANY) + "/" + band).alias("segment"),
        pl.exclude("day", "value", "band"),
    )
