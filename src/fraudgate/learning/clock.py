"""The present, as the transactions tell it."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

DAY_SECONDS = 86_400
_GAP_DAYS = 3
_LEAST_AFTER_GAP = 10
_COARSEST_DAYS = 31


def transaction_now(times: pl.Series, counts: pl.Series) -> datetime | None:
    """The latest time that enough events vouch for, or None when there are no events.

    `times` and `counts` describe buckets of a day or less, in any order: the latest time in each
    and its number of events. Stray events cannot move the result, and events that follow a gap
    count only once they amount to an ordinary day.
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
    credible = np.flatnonzero(sizes >= max(ordinary_day, _LEAST_AFTER_GAP))
    last = credible[-1] if len(credible) else sizes.argmax()
    from_the_end = np.cumsum(events[stretch <= last][::-1])
    witnesses = min(max(2, ordinary_day / 1000), sizes[last])
    latest = len(from_the_end) - 1 - from_the_end.searchsorted(witnesses)
    return datetime.fromtimestamp(micros[latest] / 1e6, UTC)


def in_days(time: datetime) -> float:
    return time.timestamp() / DAY_SECONDS


def days_covered(times: pl.Series) -> float:
    """The days that some events span, leaving out long gaps and stray dates, and at least one.

    A time that was rounded to its day, week or month stands for all of it.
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
