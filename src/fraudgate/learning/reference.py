"""The scores and volumes of ordinary traffic, which later traffic is compared with."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from fraudgate.learning.traffic import Grid, Traffic, sums
from fraudgate.policy.basis import ScoreDistribution, Shares
from fraudgate.policy.segments import ANY, EVERYTHING, join_segment
from fraudgate.types import Floats, Ints

LEVELS = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
WEEK = 7
_MIN_ROWS = 200
_MAX_PATTERNS = 300


def describe_scores(traffic: Traffic) -> tuple[ScoreDistribution, Shares]:
    """Of the busiest segments and groups of segments. Quantiles leave out scores of 0 and 1."""
    inner, total = traffic.where(traffic.is_inner), traffic.count.sum()
    if not len(inner.count):
        return {}, {}
    found: list[tuple[float, str, float, list[float]]] = []
    for names, group_of in groupings(traffic.grid):
        group = group_of[inner.segment]
        rows = sums(group, inner.count, len(names))
        zeros = sums(group_of[traffic.segment], traffic.count * traffic.is_zero, len(names))
        quantiles = SortedLogits(inner, group, rows).at(rows[:, None] * LEVELS)
        found += zip(rows, names, zeros, quantiles.round(3).tolist(), strict=True)
    busiest = sorted(found, reverse=True)[:_MAX_PATTERNS]
    kept = [each for each in busiest if each[1] and each[0] >= _MIN_ROWS]
    return (
        {name: tuple(quantiles) for _, name, _, quantiles in kept},
        {name: (round(rows / total, 6), round(zeros / total, 6)) for rows, name, zeros, _ in kept},
    )


def read_quantiles(distribution: ScoreDistribution, names: list[str]) -> Floats:
    """A row for each name, with NaN for what is unknown. Policy format 1 lacks the last level."""
    rows = [distribution.get(name, ()) for name in names]
    return np.array([(*row, *[np.nan] * (len(LEVELS) - len(row))) for row in rows])


def weekday_volumes(days: Ints, counts: Floats) -> tuple[float, ...]:
    """The median number of transactions on each day of the week, indexed by `day % 7`."""
    dates, date = np.unique(days, return_inverse=True)
    volumes = sums(date, counts)
    # The first and last days may be partial, and a nearly empty one is a stray date.
    whole = volumes >= np.quantile(volumes, 0.5, weights=volumes, method="inverted_cdf") / 100
    dates, volumes = dates[whole], volumes[whole]
    if len(dates) > 2:
        dates, volumes = dates[1:-1], volumes[1:-1]
    alike = (volumes[dates % WEEK == weekday] for weekday in range(WEEK))
    return tuple(round(float(np.median(each if len(each) else volumes)), 1) for each in alike)


def share_of_day_before(hours: pl.DataFrame, fraction: float) -> float:
    """The share of a day's transactions that usually comes in its first `fraction`."""
    by_hour = sums(hours["hour"].to_numpy() % 24, hours["count"].to_numpy(), 24) + 1e-9
    return float(np.interp(24 * fraction, range(25), np.r_[0, by_hour.cumsum()]) / by_hour.sum())


def groupings(grid: Grid) -> Iterator[tuple[list[str], Ints]]:
    """From broad to narrow: the names of the groups, and the group of each segment."""
    yield [EVERYTHING], np.zeros(len(grid), np.int64)
    # The pooled values have no distribution of their own, since `*` there would mean all values.
    if len(grid.values) > 1:
        yield ["", *(join_segment(value, ANY) for value in grid.values[1:])], grid.value_of
    yield grid.names[: grid.band_count], grid.band_of
    if len(grid.values) > 1:
        yield [""] * grid.band_count + grid.names[grid.band_count :], np.arange(len(grid))


class SortedLogits:
    """The logits of many groups, sorted once. `rows` counts each group's transactions."""

    def __init__(self, traffic: Traffic, group: Ints, rows: Floats) -> None:
        quarter = (traffic.high - traffic.low) / 4
        logits = np.r_[traffic.logit - quarter, traffic.logit + quarter]
        order = np.argsort(np.tile(group, 2) * (np.ptp(logits) + 1) + logits)
        self._logits: Floats = logits[order]
        self._ranks = np.cumsum(np.tile(traffic.count / 2, 2)[order])
        self._rows, self._starts = rows, np.cumsum(rows) - rows

    def at(self, ranks: Floats, groups: Ints | slice = slice(None)) -> Floats:
        """The logit at given ranks within each group, or else the group's lowest or highest."""
        within = np.minimum(np.maximum(ranks, 1e-3), self._rows[groups, None] - 1e-3)
        places: Ints = self._ranks.searchsorted(self._starts[groups, None] + within)
        return self._logits[np.minimum(places, len(self._logits) - 1)]
