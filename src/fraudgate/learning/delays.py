"""How long fraud takes to be reported."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from fraudgate.learning.clock import DAY_SECONDS, in_days, transaction_now
from fraudgate.schema import Floats

_LONGEST = 180
_AGES = np.arange(_LONGEST + 1) + 0.5  # the mean age of a day's transactions as each day ends
_PRIOR_SHAPE = 2.2  # log-logistic: four reports in five take 0.37 to 2.7 times the median
_PRIOR_REPORTS = 20
_DECISIVE_LOG_LIKELIHOOD = 8


@dataclass(frozen=True)
class Delay:
    """The share of frauds reported by each of `_AGES`, and the share that needed no report."""

    shares: Floats
    known_at_once: float = 0.0

    @classmethod
    def estimate(cls, reports: pl.DataFrame, horizon: float, median_days: float) -> "Delay":
        """The Lynden-Bell estimate, shrunk towards the configured median.

        Young transactions can only show short delays. So each delay is weighed only against
        shorter ones, among transactions old enough to have shown it.
        """
        timed = reports.filter(pl.col("reported") < int(horizon))
        day, count = timed["day"].to_numpy(), timed["count"].to_numpy()
        delay = np.clip(timed["reported"].to_numpy() - day, 0, _LONGEST)
        too_young_from = np.clip(int(horizon) - day, delay + 1, _LONGEST + 1)

        def tally(days: Floats) -> Floats:
            return np.bincount(days.astype(int), count, _LONGEST + 2)[:-1].astype(float)

        this_late, no_later = tally(delay), np.cumsum(tally(delay) - tally(too_young_from))
        prior = 1 / (1 + (median_days / _AGES) ** _PRIOR_SHAPE)
        prior_this_late = _PRIOR_REPORTS * np.diff(prior, prepend=0) / prior
        earlier = 1 - (this_late + prior_this_late) / (no_later + _PRIOR_REPORTS)
        return cls(np.r_[np.cumprod(earlier[:0:-1])[::-1], 1.0])

    def share_reported(self, ages: Floats) -> Floats:
        shares = np.interp(ages, np.r_[0, _AGES], np.r_[0, self.shares])
        return self.known_at_once + (1 - self.known_at_once) * shares

    @property
    def median_days(self) -> float:
        return float(np.interp(0.5, np.r_[0, self.shares], np.r_[0, _AGES]))

    def allowing_for_imports(self, ages: Floats, exposure: Floats, fraud: Floats) -> "Delay":
        """Notice labels imported in bulk: the newest days then hold as much fraud as the oldest."""

        def log_likelihood(delay: Delay) -> float:
            expected = exposure * delay.share_reported(ages) + 1e-9
            return float(fraud @ np.log(expected / expected.sum()))

        candidates = (replace(self, known_at_once=share) for share in (0.25, 0.5, 0.75, 1.0))
        best = max(candidates, key=log_likelihood)
        decisive = log_likelihood(best) > log_likelihood(self) + _DECISIVE_LOG_LIKELIHOOD
        return best if decisive else self


def label_horizon(reports: pl.DataFrame, now: float) -> float:
    """The day up to which reports are in. They run ahead of the traffic when it is replayed."""
    timed = reports.drop_nulls("reported")
    days = pl.from_epoch(timed["reported"].cast(pl.Int64) * DAY_SECONDS)
    latest = transaction_now(days, timed["count"]) if timed["count"].sum() >= 10 else None
    return max(now, in_days(latest)) if latest else now
