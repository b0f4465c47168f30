"""Raw payments at a made-up marketplace: customers, stolen cards and card testing.

A row says only who paid whom how much. Whatever tells fraud apart lies in the rows before it.
"""

from datetime import datetime

import numpy as np
import polars as pl

from fraudgate.policy.profiles import DAY
from fraudgate.types import Floats, Ints

REGULAR_CARDS = 4000
MERCHANTS_A_CATEGORY = 8
REPORT_DELAY_DAYS = 3
STOLEN_SHARE = 0.006  # of visits, each of which is one payment or several
SECONDS_BETWEEN_TESTS = 10
# Each one's typical amount, and its share of customers' visits and of thieves'.
CATEGORIES = {
    "games": (5, 0.15, 0.05),
    "dining": (18, 0.25, 0.15),
    "grocery": (28, 0.30, 0.20),
    "fashion": (45, 0.18, 0.30),
    "electronics": (80, 0.12, 0.30),
}
TYPICAL_AMOUNTS, CUSTOMERS_SHARES, THIEVES_SHARES = np.array([*CATEGORIES.values()]).T


def ordinary_payments(rows: int, start: datetime, days: int, price_rise: float = 1) -> pl.DataFrame:
    """Customers and thieves. The start decides the ids and the seed, so no periods share them."""
    random = np.random.default_rng(second := int(start.timestamp()))
    is_stolen = random.random(rows) < STOLEN_SHARE

    def either(customer: float | Floats | Ints, thief: float | Floats | Ints) -> Floats:
        return np.where(is_stolen, thief, customer)

    is_new_card = random.random(rows) < 0.1
    card = np.where(is_new_card, _unseen(rows, random), random.integers(REGULAR_CARDS, size=rows))
    is_new_device = random.random(rows) < either(0.1, 0.7)
    device = np.where(is_new_device, _unseen(rows, random), card)
    category = either(
        *(random.choice(len(CATEGORIES), rows, p=p) for p in (CUSTOMERS_SHARES, THIEVES_SHARES))
    ).astype(int)
    merchant = category * MERCHANTS_A_CATEGORY + random.integers(MERCHANTS_A_CATEGORY, size=rows)
    hour = random.normal(either(15, 22), either(4.5, 6))
    began = random.integers(days, size=rows) * DAY + (hour * 3600 - second) % DAY

    visit = np.arange(rows).repeat(random.geometric(either(0.88, 0.55)))[:rows]
    elapsed = (began[visit] + random.exponential(900, rows)) % (days * DAY)
    typical = price_rise * TYPICAL_AMOUNTS[category] * either(1, 2.5)
    amount = typical[visit] * random.lognormal(0, 0.6, rows)
    columns = {"amount": amount, "card": card[visit], "device": device[visit]}
    columns |= {"merchant": merchant[visit], "is_fraud": is_stolen[visit]}
    return _frame(f"tx-{second}-", second + elapsed, columns, random)


def card_tests(rows: int, start: datetime) -> pl.DataFrame:
    """A bot tries stolen cards at one games shop, with a new device id for each.

    Taken alone, each looks like any new customer's purchase there.
    """
    random = np.random.default_rng(second := int(start.timestamp()))
    columns = {
        "amount": TYPICAL_AMOUNTS[0] * random.lognormal(-0.3, 0.5, rows),
        "card": _unseen(rows, random),
        "device": _unseen(rows, random),
        "merchant": np.full(rows, random.integers(MERCHANTS_A_CATEGORY)),
        "is_fraud": np.full(rows, True),
    }
    elapsed = random.exponential(SECONDS_BETWEEN_TESTS, rows).cumsum()
    return _frame(f"test-{second}-", second + elapsed, columns, random)


def _unseen(rows: int, random: np.random.Generator) -> Ints:
    return random.integers(REGULAR_CARDS, 10**12, rows)


def _frame(
    id_prefix: str, seconds: Floats, columns: dict[str, np.ndarray], random: np.random.Generator
) -> pl.DataFrame:
    def time(seconds: Floats) -> pl.Series:
        return pl.Series(seconds * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC"))

    delay = REPORT_DELAY_DAYS * DAY * random.lognormal(0, 0.8, len(seconds))
    rows = pl.DataFrame({"time": time(seconds), "label_time": time(seconds + delay), **columns})
    return rows.sort("time").select(
        id=id_prefix + pl.int_range(pl.len()).cast(pl.String),
        time="time",
        amount=pl.col("amount").clip(0.5).round(2),
        card=pl.format("card-{}", "card"),
        device=pl.format("device-{}", "device"),
        merchant=pl.format("shop-{}", "merchant"),
        category=pl.lit(pl.Series([*CATEGORIES])).gather(
            pl.col("merchant") // MERCHANTS_A_CATEGORY
        ),
        is_fraud="is_fraud",
        label_time=pl.when("is_fraud").then("label_time"),
    )
