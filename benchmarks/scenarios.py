"""Things that go wrong for a feedback loop, simulated on scored and labelled transactions."""

from datetime import timedelta

import numpy as np
import polars as pl

from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.offline.backtest import backtest, labels_of
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.synthetic import START, transactions

TIME, SCORE, LABEL, REPORTED = map(pl.col, ("time", "score", "label", "label_time"))


class Scenario:
    """Rows for a backtest. Each method returns them with one thing changed."""

    def __init__(self, rows, start, labels=labels_of):
        self.rows, self.start, self.labels = rows, start, labels
        self.end = rows["time"].max()
        self.middle = start + (self.end - start) / 2

    def run(self, limits=None, **settings):
        policy, settings = Policy(default=None), RecalibrateSettings(**settings)
        return backtest(
            self.rows, self.start, policy, settings, limits or Limits(), labels=self.labels
        )

    def _with(self, **columns):
        return Scenario(self.rows.with_columns(**columns), self.start)

    def _chance(self):
        return pl.lit(np.random.default_rng(1).random(len(self.rows)))

    def rescored(self, change, where=True):
        logit = (SCORE / (1 - SCORE)).log()
        changed = 1 / (1 + (-change(logit)).exp())
        return self._with(score=pl.when(self.middle <= TIME, where).then(changed).otherwise(SCORE))

    def drift(self, logits, where=True):
        return self.rescored(lambda logit: logit + logits, where)

    def gradual_drift(self, logits):
        return self.drift(logits * (TIME - self.middle) / (self.end - self.middle))

    def more_fraud(self, times):
        """Each later fraud is repeated, score and all."""
        frauds = self.rows.filter(LABEL, self.middle <= TIME)
        return Scenario(pl.concat([self.rows, *[frauds] * (times - 1)]).sort("time"), self.start)

    def attack(self, days=5):
        """Fraud with the scores of the riskiest tenth of payments doubles the traffic."""
        during = TIME.is_between(self.middle, self.middle + timedelta(days))
        risky = self.rows.filter(during).filter(SCORE.quantile(0.9) < SCORE)
        delay = pl.duration(hours=(pl.int_range(pl.len()) % 480))
        frauds = risky.with_columns(label=True, label_time=TIME + delay)
        return Scenario(pl.concat([self.rows, *[frauds] * 10]).sort("time"), self.start)

    def slower_reports(self, factor):
        return self._with(label_time=TIME + (REPORTED - TIME) * factor)

    def lost_reports(self, share):
        return self._with(label_time=pl.when(self._chance() >= share).then(REPORTED))

    def stall(self, days, after_days=20, catch_up_days=0):
        """Reports stop. Those held up then arrive over `catch_up_days`."""
        since = self.start + timedelta(after_days)
        until = since + timedelta(days)
        stalled = REPORTED.is_between(since, until)
        late = until + (REPORTED - since) * (catch_up_days / days)
        return self._with(label_time=pl.when(stalled).then(late).otherwise(REPORTED))

    def early_good_labels(self):
        """Every payment is labelled good after a day, and chargebacks reverse that later."""

        def labels(rows):
            next_day = TIME + timedelta(1)
            unreported = REPORTED.is_null() | (next_day < REPORTED)
            early = rows.with_columns(label=False, label_time=pl.when(unreported).then(next_day))
            return pl.concat([labels_of(early), labels_of(rows)])

        return Scenario(self.rows, self.start, labels)


def generated(per_day=2500, history_days=15, days=45, median_delay_days=10, seed=0):
    """Simulated payments, scored as by a model trained with balanced classes."""
    span = history_days + days
    rows = transactions(per_day * span, days=span, median_delay_days=median_delay_days, seed=seed)
    noise = np.random.default_rng(seed + 1).normal(size=len(rows))
    logit = 1.8 * (noise + 1.8 * (rows["is_fraud"].to_numpy() - 0.5))
    scored = rows.select(
        "id",
        "time",
        "amount",
        "label_time",
        score=1 / (1 + np.exp(-logit)),
        value="category",
        label="is_fraud",
    )
    return Scenario(scored, START + timedelta(history_days))
