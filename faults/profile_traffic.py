"""One steady stream of raw payments. Its start is imported, and the rest is sent as time passes."""

import json
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from faults.repeating import Repeating
from faults.traffic import PATIENCE_SECONDS, TICK_SECONDS, new_producer
from testbed.raw_payments import START, raw_payments

LONGEST_WINDOW = timedelta(minutes=30)
WINDOWS = ["1m", "5m", "30m"]
HISTORY, LONGEST_RUN = timedelta(minutes=45), timedelta(minutes=15)
DAYS = 60  # of `raw_payments`, which pass within that hour
FIELDS = ["id", "time", "amount", "card", "shop.id"]
PAYMENTS_A_SPELL = 1000  # for each sale or attack
ATTACK_PAYMENTS = 40


def payments_from(start, per_second, seed):
    """Shops turn bad, have sales and suffer card tests, so that long and short windows matter."""
    span, random = HISTORY + LONGEST_RUN, np.random.default_rng(seed)
    count = int(span.total_seconds() * per_second)
    squeezed = (pl.col("time", "label_time") - START) * (span / timedelta(days=DAYS))
    payments = raw_payments(count, DAYS, seed).with_columns(squeezed.name.keep())
    payments = payments.with_columns(pl.col("time", "label_time") + start)
    spells = []
    for number, at in enumerate(random.integers(0, count, count // PAYMENTS_A_SPELL).tolist()):
        is_attack = bool(number % 2)
        size = ATTACK_PAYMENTS if is_attack else int(random.integers(5, 20))
        later = random.integers(0, 30_000 if is_attack else 300_000, size)
        times = payments["time"][at] + pl.duration(milliseconds=pl.lit(later))
        spells.append(
            payments[random.integers(0, count, size)].with_columns(
                pl.lit(payments["shop.id"][at]).alias("shop.id"),
                id=f"spell-{number}-" + pl.int_range(size).cast(pl.String),
                time=times,
                is_fraud=is_attack,
                label_time=pl.when(is_attack).then(times + timedelta(minutes=2)),
            )
        )
    rows = pl.concat([payments, *spells]).filter(pl.col("time") < start + span)
    return rows.sort("time", maintain_order=True)


class ProfileTraffic(Repeating):
    """Payments are keyed by id, so each card's and each shop's go to every partition."""

    def __init__(self, deployment, seed, per_second):
        super().__init__(self._tick, TICK_SECONDS)
        self._deployment, self._producer = deployment, new_producer(deployment)
        self._origin = self._sent_until = datetime.now(UTC).replace(microsecond=0)
        is_live = pl.col("time") >= self._origin
        self._planned = payments_from(self._origin - HISTORY, per_second, seed).with_columns(
            id=pl.when(is_live).then("live-" + pl.col("id")).otherwise("id")
        )
        self._live = self._planned.filter(is_live).select(FIELDS)
        self._labels = self._planned.filter("is_fraud").select("id", "is_fraud", "label_time")
        self._began_at, self.reports = None, 0

    def send(self, topic, message, **record):
        value = json.dumps(message, default=datetime.isoformat)
        self._producer.produce(self._deployment.topic(topic), value, message["id"], **record)
        self._producer.poll(0)

    def flush(self):
        assert self._producer.flush(PATIENCE_SECONDS) == 0

    def so_far(self):
        """The history and all that was sent, as a file would hold it."""
        reported = pl.when(pl.col("label_time") < self._sent_until).then("label_time")
        rows = self._planned.filter(pl.col("time") < self._sent_until)
        return rows.with_columns(is_fraud=reported.is_not_null(), label_time=reported)

    def _tick(self):
        self._began_at = self._began_at or time.monotonic()
        now = self._origin + timedelta(seconds=time.monotonic() - self._began_at)
        due = self._sent_until, now, "left"
        for payment in self._live.filter(pl.col("time").is_between(*due)).to_dicts():
            self.send("transactions", payment)
        for label in self._labels.filter(pl.col("label_time").is_between(*due)).to_dicts():
            self.send("labels", label)
            self.reports += 1
        self._sent_until = now
