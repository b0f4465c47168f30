"""Traffic far above a segment's usual volume. It may be an attack, so it must loosen nothing."""

from typing import NamedTuple

import numpy as np

from fraudgate.learning.drift import Drift
from fraudgate.learning.reference import LEVELS, WEEK, read_quantiles
from fraudgate.learning.traffic import Traffic, sums
from fraudgate.policy.basis import Basis
from fraudgate.policy.segments import EVERYTHING
from fraudgate.types import Bools, Floats

_SURGE = 3  # times the usual number
_MORE_VOLUME = 1.5
_MORE_FLAGS = 1.25
_LEAST_EXCESS = 30  # transactions a day
_LEAST_SHARE = 0.1  # of all traffic: small segments often multiply for a day
_LATEST = slice(-2, None)  # days, since the last may only have begun


class Surges(NamedTuple):
    """`volume` and `flags` name the segments that are now above their usual, worst first."""

    is_calm: Bools  # by day
    volume: list[str]
    flags: list[str]


def find_surges(aligned: Traffic, flagged: Floats, drift: Drift, basis: Basis) -> Surges:
    """`aligned` is the traffic less each day's shift, and `flagged` is each cell's share."""
    grid, days = aligned.grid, len(drift.volumes)
    keys = (aligned.day - aligned.day.min()) * len(grid) + aligned.segment

    def daily(share: Floats | Bools | float) -> Floats:
        return sums(keys, aligned.count * share, days * len(grid)).reshape(days, len(grid))

    def is_high(names: list[str], usual: Floats) -> Bools:
        """Whether each name's count above its highest stored quantile has multiplied."""
        quantiles = read_quantiles(basis.score_distribution, names)
        top = np.where(np.isnan(quantiles[:, -1]), -2, -1)
        level = np.nan_to_num(quantiles[range(len(names)), top], nan=np.inf)
        high = daily(aligned.flagged(np.resize(level, len(grid))))
        return _exceeds(high if names[1:] else _total(high), usual * (1 - LEVELS[top]), _SURGE)

    def worst_first(excess: Floats) -> list[str]:
        latest = excess[_LATEST].sum(axis=0)
        return [grid.names[at] for at in np.argsort(-latest, kind="stable") if latest[at] > 0]

    # With other values in the grid, a stored `*` stands for all of them, not for the pooled ones.
    pooled = grid.band_count if len(grid.values) > 1 else 0
    names = [""] * pooled + grid.names[pooled:]
    approved = np.array([sum(basis.shares.get(name, [np.nan])) for name in names])
    counts, volumes = daily(1.0), drift.volumes[:, None]
    usual = volumes * np.fmax(drift.usual_shares(counts, approved), approved)

    # High scores that multiply are an attack that the model sees. A segment that outgrows all the
    # others may be one that it does not see. Low-risk traffic that joins everywhere is neither.
    is_riskier = is_high(names, usual)
    others = (_total(counts) - counts + 1) / (_total(usual) - usual + 1)
    outgrows = _exceeds(counts, usual * np.maximum(others, 1), _SURGE)
    excess = np.maximum(counts - usual, 0)
    outgrows &= _total(excess * outgrows) > _total(excess) / 2
    surging = _exceeds(counts, usual, _MORE_VOLUME) & (is_riskier | outgrows)
    surging &= _total(excess * surging) > _LEAST_SHARE * volumes
    # A small merchant's segments are too thin to judge alone.
    inner = volumes * basis.shares.get(EVERYTHING, (1, 0))[0]
    everywhere = _exceeds(_total(counts), volumes, _MORE_VOLUME) & is_high([EVERYTHING], inner)
    surging |= everywhere & (counts > _MORE_VOLUME * usual)

    # A smaller attack is lost in the volume, but still adds flags.
    flags, is_calm = daily(flagged), surging.sum(axis=1) == 0
    rates = flags / np.maximum(drift.volumes, 1)[:, None]
    usual_flags = flags.copy()
    for weekday in range(min(WEEK, days)):
        alike = np.arange(weekday, days, WEEK)
        calm = alike[is_calm[alike] & (drift.volumes[alike] > 0) & counts[alike].any(axis=1)]
        if len(calm) < 2:
            calm = np.flatnonzero(is_calm & counts.any(axis=1))
        if len(calm):
            median_day = calm[np.argsort(rates[calm].sum(axis=1))[(len(calm) - 1) // 2]]
            usual_flags[alike] = drift.volumes[alike, None] * rates[median_day]
    many_flags = _exceeds(flags.sum(axis=1), usual_flags.sum(axis=1), _MORE_FLAGS, least=0)
    return Surges(
        is_calm & ~many_flags & counts.any(axis=1),
        volume=worst_first(excess * surging),
        flags=worst_first((flags - usual_flags) * many_flags[:, None]),
    )


def _exceeds(count: Floats, usual: Floats, times: float, least: float = _LEAST_EXCESS) -> Bools:
    """By a given factor, and by more than chance."""
    bound: Floats = times * usual + 4 * np.sqrt(usual + 1) + least
    return count > bound


def _total(by_segment: Floats) -> Floats:
    return np.asarray(by_segment.sum(axis=1, keepdims=True))
