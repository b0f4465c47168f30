"""How many of each cell's payments are above the usual volume, and so of unknown risk."""

from datetime import datetime

import numpy as np
import polars as pl

from fraudgate.learning.traffic import Traffic, sums
from fraudgate.types import Floats, Ints

_LEAST_USUAL_DAYS = 3
# Times a busy day's number. That of high scores also moves with any drift that goes unmeasured.
_MORE_VOLUME, _MORE_HIGH_SCORES = 1.3, 2.0


def excess_traffic(aligned: Traffic, hours: pl.DataFrame, now: datetime) -> Floats:
    """`aligned` is the traffic less each day's shift.

    An attack spread over small segments shows only in their band, and one that is small beside
    its segment shows only among the high scores.
    """
    days, day = np.unique(aligned.day, return_inverse=True)
    if len(days) <= _LEAST_USUAL_DAYS:
        return np.zeros(len(day))
    elapsed = np.where(days == now.timestamp() // 86_400, _share_of_day(hours, now), 1)
    bins = np.floor(2 * aligned.logit)
    is_high = bins > np.quantile(bins, 0.85, weights=aligned.count, method="inverted_cdf")
    kind = np.unique(aligned.segment * 1000 + bins, return_inverse=True)[1]
    excesses = []
    for group in (aligned.segment, aligned.grid.band_of[aligned.segment]):
        excesses.append(_excess(aligned.count, day, elapsed, group, kind, _MORE_VOLUME))
        high = aligned.count * is_high
        excesses.append(_excess(high, day, elapsed, group, kind, _MORE_HIGH_SCORES))
    return np.asarray(np.max(excesses, axis=0))


def _excess(
    count: Floats, day: Ints, elapsed: Floats, group: Ints, kind: Ints, ratio: float
) -> Floats:
    """Each group's excess on its surging days, placed on the kinds of cell that are up."""
    shape = len(elapsed), group.max() + 1

    def by_day(per_cell: Floats) -> Floats:
        return sums(day * shape[1] + group, per_cell, shape[0] * shape[1]).reshape(shape)

    volume = by_day(count)
    usual, busy = (np.outer(elapsed, np.quantile(volume[:-1], q, axis=0)) for q in (0.5, 0.75))
    in_surge = (volume > ratio * busy + 4 * np.sqrt(busy) + 10)[day, group]
    if not in_surge.any():
        return np.zeros(len(count))
    calm = count * ~in_surge
    mix = sums(kind, calm)[kind] / np.maximum(sums(group, calm), 1)[group]
    kind_today = np.unique(kind * len(elapsed) + day, return_inverse=True)[1]
    seen = np.maximum(sums(kind_today, count), 1)[kind_today]
    excess = in_surge * count * (1 - mix * usual[day, group] / seen).clip(min=0)
    # Chance alone puts some kinds above their usual, so scale down to the group's own excess.
    scale = ((volume - usual) / np.maximum(by_day(excess), 1)).clip(0, 1)
    return np.asarray(excess * scale[day, group])


def _share_of_day(hours: pl.DataFrame, now: datetime) -> float:
    """How much of a day's traffic has usually come by the end of this hour."""
    earlier = hours.filter(pl.col("time").dt.date() < now.date())
    by_now = earlier.filter(pl.col("hour") % 24 <= now.hour)
    return float(by_now["count"].sum()) / max(float(earlier["count"].sum()), 1)
