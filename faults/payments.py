"""The run's input. A message's key is its id, and says what must become of it."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

CATEGORIES = ["grocery", "dining", "fashion", "electronics", "travel", "gift cards", "fuel"]
CARD = "card-4000123412341234"  # in every payload, and so never in a log
INVALID_SHARE = 0.002
START = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())
DAYS = 40
REPORT_DELAY_SECONDS = 3600
DRIFT_LOGITS = 1.5

INVALID_PAYMENTS = [
    None,
    f'{{"id": "x", "card": "{CARD}", "amo'.encode(),
    f'["{CARD}"]'.encode(),
    f'{{"amount": 5, "score": 0.5, "card": "{CARD}"}}'.encode(),
    f'{{"id": "x", "amount": "five", "score": 0.5, "card": "{CARD}"}}'.encode(),
    f'{{"id": "x", "amount": "{CARD}", "score": 0.5}}'.encode(),
    f'{{"id": "x", "amount": 5, "score": 1.5, "card": "{CARD}"}}'.encode(),
    b"\xff\xfe" + CARD.encode(),
]
INVALID_LABELS = [f'{{"id": "x", "is_fraud": "{CARD}"}}'.encode(), CARD.encode()]


class Payments:
    """`planned` payments cover forty days, in which the scores drift so that the worker acts."""

    def __init__(self, seed, planned):
        self._random = np.random.default_rng(seed)
        self._planned = planned
        self._made = 0

    def next(self, count, prefix="ok"):
        """Transactions and their labels, each as a list of keys and values."""
        random, numbers = self._random, np.arange(self._made, self._made + count)
        self._made += count
        progress = numbers / self._planned
        logits = random.normal(-4.5, 2, count)
        rows = pl.DataFrame(
            {
                "id": f"{prefix}-" + pl.Series(numbers).cast(pl.String),
                "time": START + (progress * DAYS * 86_400).astype(int),
                # Whole amounts and rounded scores land exactly on band edges and thresholds.
                "amount": random.lognormal(4, 1.3, count).round(),
                "score": _sigmoid(logits + DRIFT_LOGITS * progress).round(3),
                "category": random.choice(CATEGORIES, count),
                "card": CARD,
            }
        )
        labels = self._labels(rows, random.random(count) < _sigmoid(logits))
        return (
            self._spoil(_messages(rows), INVALID_PAYMENTS),
            self._spoil(_messages(labels), INVALID_LABELS),
        )

    def _labels(self, rows, is_fraud):
        """Reports of fraud, early good labels that some reverse, repeats, and strays."""
        chance = self._random.random(rows.height)
        good = rows.select("id", is_fraud=False, label_time="time")
        reports = good.with_columns(
            is_fraud=True, label_time=pl.col("label_time") + REPORT_DELAY_SECONDS
        )
        return pl.concat(
            [
                reports.filter(is_fraud),
                good.filter(chance < 0.02),
                reports.filter(is_fraud & (chance > 0.9)),
                good.filter(chance > 0.999).with_columns(id=pl.col("id") + "-stray"),
            ]
        )

    def _spoil(self, messages, invalid):
        for at in np.flatnonzero(self._random.random(len(messages)) < INVALID_SHARE):
            messages[at] = f"bad-{messages[at][0]}", invalid[self._random.integers(len(invalid))]
        return messages


def _sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def _messages(rows):
    return rows.select("id", json=pl.struct(pl.all()).struct.json_encode()).rows()
