"""How long fraud takes to be reported."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from fraudgate.learning.outcomes import DAY_SECONDS, in_days, transaction_now
from fraudgate.types import Floats, Ints

_MAX_DAYS = 180
_AGES = np.r_[0, np.arange(_MAX_DAYS + 1) + 0.5]  # of a day's transactions, as each day ends
_PRIOR_SHAPE = 2.2  # log-logistic: 80% of delays are 0.37 to 2.7 times the median
_PRIOR_WEIGHT = 20
_RATE_SPREAD = 0.15  # of the log of the fraud rate, around what the calibration expects
_DECISIVE = 8  # the lead in log likelihood that shows labels to have been imported


class Cohorts(NamedTuple):
    """The fraud reported so far on each day's transactions, and their relative risk."""

    elapsed: Floats
    reported: Floats
    risk: Floats
    risk_is_calibrated: bool
    may_be_imported: bool


@dataclass(frozen=True)
class Delay:
    """The distribution of the time from a fraud to its fraud report."""

    shares: Floats  # of the frauds that are reported by each of `_AGES`

    @classmethod
    def around(cls, median_days: float) -> "Delay":
        odds = (_AGES / median_days) ** _PRIOR_SHAPE
        return cls(odds / (1 + odds))

    @classmethod
    def estimate(cls, fraud_reports: pl.DataFrame, horizon: float, median_days: float) -> "Delay":
        """The prior has the configured median, or a first estimate's if that is shorter."""
        first = cls.around(median_days)._updated(fraud_reports, horizon)
        return cls.around(min(median_days, first.median_days))._updated(fraud_reports, horizon)

    def shortened_to_fit(self, cohorts: Cohorts, configured: "Delay") -> "Delay":
        """Prefer a shorter delay where it better explains the fraud that has been reported.

        Too long a delay inflates the fraud rate. The estimate is too long after an outage has held
        up fraud reports, and when labels were imported in bulk and so had no delay at all.
        """
        at_once = Delay(np.ones_like(_AGES))
        blends = np.linspace(0, 1, 9)
        shorter = [(self._towards(configured, share), 0) for share in blends]
        imported = [(self._towards(at_once, share), _DECISIVE) for share in blends[2:]]
        if not cohorts.risk_is_calibrated:
            # With no expected fraud rate to compare with, assume no delay unless one is clear.
            imported.append((at_once, -_DECISIVE // 2))
        candidates = shorter + imported if cohorts.may_be_imported else shorter
        return max(candidates, key=lambda pair: pair[0]._log_likelihood(cohorts) - pair[1])[0]

    def share_reported(self, elapsed: Floats) -> Floats:
        """Of a day's frauds, given the days elapsed since that day began."""
        return np.interp(elapsed, np.arange(len(_AGES)), self.shares)

    @property
    def median_days(self) -> float:
        return float(np.interp(0.5, self.shares, _AGES))

    def _updated(self, fraud_reports: pl.DataFrame, horizon: float) -> "Delay":
        """The Lynden-Bell estimate from the label times, shrunk towards this delay.

        Young transactions can only show short delays (right truncation). So each delay is compared
        only with shorter ones, among transactions old enough to have shown it.
        """
        timed = fraud_reports.filter(pl.col("reported") < int(horizon))
        day, count = timed["day"].to_numpy(), timed["count"].to_numpy()
        delay = np.clip(timed["reported"].to_numpy() - day, 0, _MAX_DAYS)
        too_young_from = np.clip(int(horizon) - day, delay + 1, _MAX_DAYS + 1)

        def tally(days: Ints) -> Floats:
            return np.bincount(days, count, _MAX_DAYS + 2)[:-1].astype(float)

        this_late, no_later = tally(delay), np.cumsum(tally(delay) - tally(too_young_from))
        prior_this_late = _PRIOR_WEIGHT * np.diff(self.shares) / self.shares[1:]
        earlier = 1 - (this_late + prior_this_late) / (no_later + _PRIOR_WEIGHT)
        return Delay(np.r_[np.cumprod(earlier[::-1])[::-1], 1.0])

    def _towards(self, other: "Delay", share: float) -> "Delay":
        return Delay(self.shares + share * np.maximum(other.shares - self.shares, 0))

    def _log_likelihood(self, cohorts: Cohorts) -> float:
        """The log likelihood of the fraud reports' spread over ages, and of their total."""
        expected = cohorts.risk * self.share_reported(cohorts.elapsed) + 1e-9
        fit = float(cohorts.reported @ np.log(expected / expected.sum()))
        if cohorts.risk_is_calibrated and (reported := cohorts.reported.sum()):
            fit -= np.log(reported / expected.sum()) ** 2 / (_RATE_SPREAD**2 + 1 / reported) / 2
        return fit


def came_in_bulk(fraud_reports: pl.DataFrame) -> bool:
    """Whether at least half of the fraud reports have no time, or arrived on one day."""
    per_day = fraud_reports.group_by("reported").agg(pl.sum("count"))["count"].to_numpy()
    return bool(per_day.max(initial=0) >= per_day.sum() / 2)


def label_horizon(fraud_reports: pl.DataFrame, now: float) -> float:
    """The day up to which fraud reports have arrived. In a replay it can be later than `now`."""
    timed = fraud_reports.drop_nulls("reported")
    days = pl.from_epoch(timed["reported"].cast(pl.Int64) * DAY_SECONDS)
    latest = transaction_now(days, timed["count"]) if timed["count"].sum() >= 10 else None
    return max(now, in_days(latest)) if latest else now
