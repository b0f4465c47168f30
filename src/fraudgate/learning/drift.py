"""How far the scores have moved since they were calibrated, by day and segment.

Labels take weeks to show that scores have drifted, but the scores show it the same day. Only a
move of the whole distribution counts: an attack adds high scores and leaves the low ones alone.
"""

from collections.abc import Iterator

import numpy as np

from fraudgate.learning.traffic import Grid, Traffic, sums
from fraudgate.policy.basis import ScoreDistribution
from fraudgate.policy.segments import ANY, EVERYTHING, join_segment
from fraudgate.types import Floats, Ints

_LEVELS = np.array([0.1, 0.25, 0.5, 0.75])
_MIN_DAILY_ROWS = 20
_MIN_ROWS = 200
_MAX_PATTERNS = 300
_DAILY_VARIATION = 0.07  # as a share of the spread; smaller moves are learned from labels
_QUIET_DAY = 0.25  # quantile of the daily volumes
_MAX_SHIFT_RATIO = 4  # of a shift to the smallest move of any quantile
_RESOLUTION = 0.1  # logits, of a quantile taken from binned scores
_NOISE = 2.5  # about three standard errors of a quantile, in units of spread / sqrt(rows)


def score_distribution(traffic: Traffic) -> ScoreDistribution:
    """Quantiles of the logits in the busiest segments and groups of segments."""
    found: list[tuple[float, str, list[float]]] = []
    for names, group_of in _groupings(traffic.grid):
        group = group_of[traffic.segment]
        rows = sums(group, traffic.count, len(names))
        quantiles = _SortedLogits(traffic, group, rows).at(rows[:, None] * _LEVELS)
        found += zip(rows, names, quantiles.round(3).tolist(), strict=True)
    busiest = sorted(found, reverse=True)[:_MAX_PATTERNS]
    return {name: tuple(row) for rows, name, row in busiest if name and rows >= _MIN_ROWS}


def daily_shifts(
    traffic: Traffic, calibrated: ScoreDistribution, share_of_last_day: float
) -> Floats:
    """Shifts in logits: a row for each day from the first to the last, a column a segment."""
    day = traffic.day - traffic.day.min()
    source_day = _last_day_with_enough_volume(day, traffic.count)
    elapsed = np.r_[np.ones(len(source_day) - 1), share_of_last_day]

    shifts = np.zeros((len(source_day), len(traffic.grid)))
    for names, group_of in _groupings(traffic.grid):
        unknown = (np.nan,) * len(_LEVELS)
        reference = np.array([calibrated.get(name, unknown) for name in names])
        known = ~np.isnan(reference[group_of, 0])[traffic.segment]
        if known.any():
            remaining = traffic.shifted(-shifts[day, traffic.segment]).where(known)
            group = day[known] * len(names) + group_of[remaining.segment]
            shifts += _group_shifts(remaining, group, reference, elapsed)[:, group_of]
    return shifts[source_day]


def looks_inverted(traffic: Traffic, calibrated: ScoreDistribution) -> bool:
    """Whether one minus the latest scores would look as the calibrated scores did."""
    if EVERYTHING not in calibrated:
        return False
    day = traffic.day - traffic.day.min()
    latest = traffic.where(day == _last_day_with_enough_volume(day, traffic.count)[-1])
    rows, reference = latest.count.sum(keepdims=True), np.array(calibrated[EVERYTHING])
    from_the_top = _SortedLogits(latest, 0 * latest.day, rows).at(rows[:, None] * (1 - _LEVELS))
    return bool(np.abs(from_the_top + reference).max() < _noise(np.ptp(reference), rows)[0])


def _last_day_with_enough_volume(day: Ints, count: Floats) -> Ints:
    """For each day, the latest one up to it that has a third of the usual volume."""
    volumes = sums(day, count)
    usual = np.median(volumes[volumes > 0])
    return np.maximum.accumulate(np.where(volumes >= usual / 3, np.arange(len(volumes)), 0))


def _noise(spread: Floats, rows: Floats) -> Floats:
    return spread * (_DAILY_VARIATION + _NOISE / np.sqrt(rows + 1)) + _RESOLUTION


def _groupings(grid: Grid) -> Iterator[tuple[list[str], Ints]]:
    """From broad to narrow: the names of the groups, and the group of each segment."""
    yield [EVERYTHING], np.zeros(len(grid), np.int64)
    # The pooled values have no distribution of their own, since `*` there would mean all values.
    if len(grid.values) > 1:
        yield ["", *(join_segment(value, ANY) for value in grid.values[1:])], grid.value_of
    yield grid.names[: grid.band_count], grid.band_of
    if len(grid.values) > 1:
        yield [""] * grid.band_count + grid.names[grid.band_count :], np.arange(len(grid))


def _group_shifts(traffic: Traffic, group: Ints, reference: Floats, elapsed: Floats) -> Floats:
    """The shift by day and group: 0 unless every quantile moved one way by more than noise."""
    shape = (len(elapsed), len(reference))
    rows = sums(group, traffic.count, shape[0] * shape[1]).reshape(shape)
    is_busy = rows >= _MIN_DAILY_ROWS
    kept = is_busy.ravel()[group]
    if not kept.any():
        return np.zeros(shape)
    logits = _SortedLogits(traffic.where(kept), group[kept], rows[is_busy])
    usual = reference[is_busy.nonzero()[1]]

    def move_among(lowest: Floats) -> Floats:
        rises = logits.at(lowest[is_busy][:, None] * _LEVELS) - usual
        noise, moves = _noise(usual[:, -1] - usual[:, 0], lowest[is_busy]), np.zeros(shape)
        moves[is_busy] = _common_rise(rises, noise) - _common_rise(-rises, noise)
        return moves

    # Traffic above a quiet day's volume may be an attack. A rise that depends on that traffic
    # counts only up to yesterday's rise.
    share = np.maximum(elapsed, 1e-3)[:, None]
    quiet = np.quantile((rows / share)[rows.any(axis=1)], _QUIET_DAY, axis=0) * share
    moves, without_surge = move_among(rows), move_among(np.minimum(rows, quiet))
    yesterday = np.zeros(len(reference))
    for today, certain in zip(moves, without_surge, strict=True):
        yesterday = np.minimum(today, np.maximum(certain, yesterday.clip(min=0)), out=today)
    return moves


def _common_rise(rises: Floats, noise: Floats) -> Floats:
    """The rise that all quantiles share, sized by the upper ones: models compress low scores."""
    least, upper = rises.min(axis=1), rises[:, _LEVELS >= 0.5].mean(axis=1)
    return np.where(least > noise, np.minimum(upper, _MAX_SHIFT_RATIO * least), 0)


class _SortedLogits:
    """The logits of many groups, sorted once."""

    def __init__(self, traffic: Traffic, group: Ints, rows: Floats) -> None:
        quarter = (traffic.high - traffic.low) / 4
        logits = np.r_[traffic.logit - quarter, traffic.logit + quarter]
        order = np.argsort(np.tile(group, 2) * (np.ptp(logits) + 1) + logits)
        self._logits: Floats = logits[order]
        self._ranks = np.cumsum(np.tile(traffic.count / 2, 2)[order])
        self._starts = np.cumsum(rows) - rows

    def at(self, ranks: Floats) -> Floats:
        """The logit at given ranks within each group."""
        places: Ints = self._ranks.searchsorted(self._starts[:, None] + ranks)
        return self._logits[np.minimum(places, len(self._logits) - 1)]
