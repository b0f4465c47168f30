"""Payments whose fraud shows only in what their card or shop did before."""

from datetime import UTC, datetime

import joblib
import numpy as np
import pandas as pd
import polars as pl
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fraudgate.policy.profiles import checked_definitions, input_names

START = datetime(2026, 1, 1, tzinfo=UTC)
PROFILES = {"card": {"key": "card"}, "shop": {"key": "shop.id", "distinct": ["card"]}}
INPUTS = input_names(checked_definitions(PROFILES))
CARD_PREFIX = "411111"


def raw_payments(count, days=60, seed=0):
    """In time order. Some shops turn bad for three weeks, and reports take about two days."""
    random, shops = np.random.default_rng(seed), max(10, count // 150)
    seconds = np.sort(random.integers(0, days * 86_400, count))
    shop, card = random.integers(0, shops, count), random.integers(0, count // 15 + 1, count)
    bad_since = np.where(random.random(shops) < 0.25, random.uniform(-10, days, shops), np.inf)
    bad_for = seconds / 86_400 - bad_since[shop]
    is_fraud = random.random(count) < np.where((bad_for > 0) & (bad_for < 21), 0.9, 0.002)
    delay = (random.lognormal(np.log(2), 0.5, count) * 86_400).astype(int)
    return pl.select(
        id="p" + pl.int_range(count).cast(pl.String),
        time=START + pl.duration(seconds=pl.lit(seconds)),
        amount=random.lognormal(3.8, 0.7, count).round(2),
        card=CARD_PREFIX + pl.lit(10**9 + card).cast(pl.String),
        **{"shop.id": "shop-" + pl.lit(shop).cast(pl.String)},
        is_fraud=is_fraud,
        label_time=pl.when(pl.lit(is_fraud)).then(
            START + pl.duration(seconds=pl.lit(seconds + delay))
        ),
    )


def write_checksum_model(path):
    """A model whose score moves with every profile input, so equal scores mean equal inputs."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.random((4, len(INPUTS))), columns=INPUTS)
    model = make_pipeline(
        SimpleImputer(strategy="constant", fill_value=-0.5),
        FunctionTransformer(np.log1p),
        LogisticRegression(),
    ).fit(rows, [0, 1, 0, 1])
    model[-1].coef_[:], model[-1].intercept_[:] = random.normal(0, 0.05, len(INPUTS)), 0
    joblib.dump(model, path)
    return path
