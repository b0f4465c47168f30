"""Simulated labelled card payments, for tests and benchmarks."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from fraudgate.types import Floats

START = datetime(2026, 1, 1, tzinfo=UTC)
FRAUD_RATE = 0.025
MICROSECONDS_A_DAY = 86_400e6

# Each value's share of good payments and of frauds.
CATEGORIES = {
    "grocery": (0.36, 0.16),
    "dining": (0.24, 0.14),
    "fashion": (0.18, 0.22),
    "electronics": (0.12, 0.28),
    "travel": (0.10, 0.20),
}
CHANNELS = {"store": (0.45, 0.2), "web": (0.3, 0.5), "app": (0.25, 0.3)}
DEVICES = {"android": (0.35, 0.33), "ios": (0.35, 0.22), "desktop": (0.2, 0.3), None: (0.1, 0.15)}
TYPICAL_AMOUNT = {"grocery": 28, "dining": 22, "fashion": 55, "electronics": 130, "travel": 210}

# How far a fraud's behaviour lies from a good payment's, in standard deviations of each signal.
SEPARATION = 1.0
SIGNALS = 5
LEARNED_SHARE = 0.62  # of the true slope; a model meets few frauds among ordinary payments


def transactions(
    rows: int = 50_000,
    *,
    days: float = 60,
    median_delay_days: float = 10,
    drift_from: float | None = None,
    drift: float = 2.0,
    start: datetime = START,
    first_id: int = 0,
    seed: int = 0,
) -> pl.DataFrame:
    """Payments in time order, with `is_fraud` and, for frauds, the `label_time` of the report.

    From `drift_from`, a share of the rows between 0 and 1, everyone behaves more as fraudsters do.
    A model trained earlier then scores about `drift` logits higher, though fraud is no commoner.
    """
    random = np.random.default_rng(seed)
    is_fraud = random.random(rows) < FRAUD_RATE

    def draw(
        shares: dict[str, tuple[float, float]] | dict[str | None, tuple[float, float]],
    ) -> pl.Series:
        good, fraud = (
            random.choice(len(shares), rows, p=p) for p in np.array([*shares.values()]).T
        )
        return pl.Series(list(shares)).gather(np.where(is_fraud, fraud, good))

    category, channel, device = draw(CATEGORIES), draw(CHANNELS), draw(DEVICES)
    typical = category.replace_strict(TYPICAL_AMOUNT, return_dtype=pl.Float64).to_numpy()
    amount = typical * random.lognormal(0.3 * is_fraud, 0.9)
    signals = random.normal(SEPARATION * is_fraud, size=(SIGNALS, rows))
    if drift_from is not None:
        # The true log odds rise by SEPARATION for each unit of each signal.
        signals[:, round(drift_from * rows) :] += drift / (SEPARATION * SIGNALS * LEARNED_SHARE)
    elapsed = np.sort(random.uniform(0, days, rows))
    delay = median_delay_days * random.lognormal(0, 0.8, rows)
    return pl.DataFrame(
        {
            "id": "tx-" + pl.Series(np.arange(rows) + first_id).cast(pl.String).str.zfill(8),
            "time": _times(start, elapsed),
            "amount": np.maximum(amount, 0.5).round(2),
            "category": category,
            "channel": channel,
            "device": device,
            **_behaviour(signals, random),
            "is_fraud": is_fraud,
            "label_time": _times(start, np.where(is_fraud, elapsed + delay, np.nan)),
        },
        nan_to_null=True,
    )


def _behaviour(signals: Floats, random: np.random.Generator) -> dict[str, Floats]:
    age, distance, pace, spending, merchant = signals
    unlocated = random.random(len(distance)) < 0.08
    return {
        "account_age_days": np.exp(6 - 0.9 * age).round(),
        "distance_km": np.where(unlocated, np.nan, np.exp(2.3 + 1.2 * distance).round(1)),
        "minutes_since_last": np.exp(6 - 1.3 * pace).round(1),
        "spend_ratio": np.exp(0.5 * spending).round(3),
        "merchant_risk": (1 / (1 + np.exp(2.5 - 0.8 * merchant))).round(4),
    }


def _times(start: datetime, days: Floats) -> pl.Series:
    elapsed = pl.Series(days * MICROSECONDS_A_DAY, nan_to_null=True).cast(pl.Int64)
    return (elapsed + round(start.timestamp() * 1e6)).cast(pl.Datetime("us", "UTC"))
