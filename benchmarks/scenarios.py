"""Things that go wrong for a feedback loop, simulated on scored and labelled transactions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.offline.backtest import backtest, labels_of
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.policy.review import Review
from fraudgate.synthetic import START, transactions

TIME, SCORE, LABEL, REPORTED = map(pl.col, ("time", "score", "label", "label_time"))
FLAT, MARGIN = CostMatrix("amount", 5), CostMatrix("amount", "0.1 * amount + 5")


def rescore(change):
    return 1 / (1 + (-change((SCORE / (1 - SCORE)).log())).exp())


@dataclass(frozen=True)
class Scenario:
    """Rows for a backtest. Each method returns them with one thing changed."""

    rows: pl.DataFrame
    start: datetime
    labels: Callable = labels_of
    limits: Limits = field(default_factory=Limits)
    review: Review = field(default_factory=Review)

    @property
    def end(self):
        return self.rows["time"].max()

    @property
    def middle(self):
        return self.start + (self.end - self.start) / 2

    def run(self, costs=FLAT, **settings):
        policy = Policy(default=None, costs=costs, review=self.review)
        settings = RecalibrateSettings(**settings)
        return backtest(self.rows, self.start, policy, settings, self.limits, labels=self.labels)

    def _with(self, **columns):
        return replace(self, rows=self.rows.with_columns(**columns))

    def _joined_by(self, rows, times):
        return replace(self, rows=pl.concat([self.rows, *[rows] * times]).sort("time"))

    def _chance(self):
        return pl.lit(np.random.default_rng(1).random(len(self.rows)))

    def rescored(self, change, where=True):
        is_changed = pl.when(self.middle <= TIME, where)
        return self._with(score=is_changed.then(rescore(change)).otherwise(SCORE))

    def on_another_scale(self, change):
        """History too."""
        return self._with(score=rescore(change))

    def mostly_zeros(self, share=0.7):
        """The scores below a fixed level, at first this share of them, are exactly 0."""
        level = self.rows.filter(self.start > TIME)["score"].quantile(share)
        return self._with(score=pl.when(level <= SCORE).then(SCORE).otherwise(0.0))

    def thinned(self, one_in, seed=0):
        return replace(self, rows=self.rows.gather_every(one_in, offset=seed % one_in))

    def _low_risk(self, share):
        """The good payments with the lowest scores, from a quarter into the replay."""
        later = self.start + (self.end - self.start) / 4 <= TIME
        return later & ~LABEL & (self.rows["score"].quantile(share) > SCORE)

    def low_risk_leaves(self):
        return replace(self, rows=self.rows.filter(~self._low_risk(0.7)))

    def low_risk_joins(self):
        return self._joined_by(self.rows.filter(self._low_risk(0.15)), 8)

    def drift(self, logits, where=True):
        return self.rescored(lambda logit: logit + logits, where)

    def gradual_drift(self, logits):
        return self.drift(logits * (TIME - self.middle) / (self.end - self.middle))

    def more_fraud(self, times):
        """Each later fraud is repeated, score and all."""
        return self._joined_by(self.rows.filter(LABEL, self.middle <= TIME), times - 1)

    def attack(self, days=5):
        """Fraud with the scores of the riskiest tenth of payments doubles the traffic."""
        during = TIME.is_between(self.middle, self.middle + timedelta(days))
        risky = self.rows.filter(during).filter(SCORE.quantile(0.9) < SCORE)
        delay = pl.duration(hours=(pl.int_range(pl.len()) % 480))
        frauds = risky.with_columns(label=True, label_time=TIME + delay)
        return self._joined_by(frauds, 10)

    def blocked_attack(self, max_flag_rate, size=1.0, days=6):
        """Fraud with the very highest scores adds `size` times the traffic, under a limit."""
        during = self.rows.filter(TIME.is_between(self.middle, self.middle + timedelta(days)))
        copied = during.sample(fraction=size, with_replacement=True, seed=2)
        scores = self.rows["score"].top_k(len(self.rows) // 500)
        attack = copied.with_columns(
            id=pl.lit("attack"),
            score=scores.sample(len(copied), with_replacement=True, seed=3),
            amount=pl.col("amount").clip(lower_bound=50),
            label=True,
            label_time=TIME + timedelta(10),
        )
        return replace(self._joined_by(attack, 1), limits=Limits(max_flag_rate=max_flag_rate))

    def one_huge_amount(self):
        """A good payment with the lowest score, so that the true cost does not change."""
        payment = self.rows.filter(~LABEL, self.middle <= TIME).head(2000).sort("score").head(1)
        return self._joined_by(payment.with_columns(amount=1e308), 1)

    def weekly_cycle(self):
        """On two days a week, most low scores and half of the others stay away."""
        stays = pl.when(SCORE.median() > SCORE).then(0.3).otherwise(0.5) > self._chance()
        return replace(self, rows=self.rows.filter((TIME.dt.weekday() < 6) | stays))

    def growth(self, times=3):
        """Traffic of all kinds grows steadily through the replay."""
        progress = ((TIME - self.start) / (self.end - self.start)).clip(lower_bound=0)
        return replace(self, rows=self.rows.filter(self._chance() < times ** (progress - 1)))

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

        return replace(self, labels=labels)


def generated(per_day=2500, history_days=15, days=45, median_delay_days=10, seed=0, apart=1.8):
    """Simulated payments, scored as by a model trained with balanced classes.

    The scores of fraud and of good payments lie `apart` standard deviations apart.
    """
    span = history_days + days
    rows = transactions(per_day * span, days=span, median_delay_days=median_delay_days, seed=seed)
    noise = np.random.default_rng(seed + 1).normal(size=len(rows))
    logit = 1.8 * (noise + apart * (rows["is_fraud"].to_numpy() - 0.5))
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
