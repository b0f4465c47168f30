"""The present, as the transactions tell it."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

DAY_SECONDS = 86_400
_GAP_DAYS = 3
_LEAST_AFTER_GAP = 10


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
    """The days that some events span, leaving out long gaps, and at least one."""
    gaps = np.diff(times.sort().dt.epoch("s").to_numpy()) / DAY_SECONDS
    return max(float(gaps[gaps <= _GAP_DAYS].sum()), 1.0)
