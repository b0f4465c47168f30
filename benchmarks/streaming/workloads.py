"""The events, model and thresholds that every contender is given."""

import io
import itertools
import math
import subprocess
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import fastavro
import joblib
import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fraudgate import profile_features
from fraudgate.io.writing import to_messages
from fraudgate.models.load import load_model
from fraudgate.models.store import hash_of
from fraudgate.offline.scored import Scored
from fraudgate.offline.tune import tune
from fraudgate.policy.file import read_policy
from fraudgate.policy.policy import Policy, infinity_as_none
from fraudgate.policy.segments import Segmentation
from fraudgate.synthetic import START, transactions
from testbed.deployment import FRAUDGATE
from testbed.raw_payments import raw_payments

TITLES = {
    "boosting": "100 boosted trees, 12 features",
    "ieee": "IEEE-CIS, the model from train",
    "forest": "Random forest, 100 full trees",
    "logistic": "Logistic Pipeline",
    "scored": "Ready-scored events",
    "nested": "Boosted trees, nested events of 1.5 KB",
    "zoneless": "Boosted trees, times with no zone",
    "faulty": "Boosted trees, one bad message in 1,000",
    "avro": "Boosted trees, Avro",
    "profiles": "Boosted trees, two profiles",
}
PROFILES = {"card": {"key": "card"}, "shop": {"key": "shop"}}
DISTINCT_EVENTS = 50_000
FEATURES = [
    *["amount", "account_age_days", "distance_km", "minutes_since_last", "spend_ratio"],
    *["merchant_risk", *(f"v{number}" for number in range(6))],
]
AVRO_TYPES = {pl.String(): "string", pl.Float64(): "double", pl.Int64(): "long"}
NESTED = {name: f"signals.{name}" for name in FEATURES}
NESTED |= {name: f"payment.{name}" for name in ("amount", "category")}
IEEE_CONFIG = """[fields]
id = "TransactionID"
time = "TransactionDT"
amount = "TransactionAmt"
segment = "ProductCD"
label = "isFraud"
"""


@dataclass
class Workload:
    name: str
    rows: pl.DataFrame  # event n is row n, counting round and round, under the id n
    policy: Policy
    model_path: Path | None
    profiles: dict = field(default_factory=dict)
    lists: dict = field(default_factory=dict)  # each one's file

    def events(self, count):
        """Yield each event's key and value."""
        if self.avro_schema:
            # The header names schema 1, and the id is a string of nine bytes.
            start, tails = b"\0\0\0\0\1\x12", list(map(self._as_avro, self.rows.to_dicts()))
        else:
            values = to_messages(self.rows.hstack(self._unused()), key="time").values
            start, tails = b'{"id":"', [b'",' + value[1:] for value in values]
        for number, tail in zip(range(count), itertools.cycle(tails)):
            key = b"%09d" % number
            yield key, start + key + tail
            if self.name == "faulty" and number % 999 == 0:
                yield key, start + key + tail[:-20]

    @cached_property
    def avro_schema(self):
        types = {"id": pl.String(), **self.rows.schema}
        fields = [{"name": name, "type": AVRO_TYPES[dtype]} for name, dtype in types.items()]
        return (
            {"type": "record", "name": "Payment", "fields": fields} if self.name == "avro" else None
        )

    def _as_avro(self, row):
        fastavro.schemaless_writer(written := io.BytesIO(), self.avro_schema, {"id": "", **row})
        return written.getvalue()[1:]

    def _unused(self):
        """What a processor sends beside the fields that are wanted."""
        if self.name != "nested":
            return []
        random, count = np.random.default_rng(2), len(self.rows)
        words = pl.Series(random.integers(10**11, 10**12, count)).cast(pl.String)
        values = {
            "reference": "ref_" + words,
            "description": "Order number " + words + ", sent by post",
            "created": pl.Series(random.integers(10**9, 2 * 10**9, count)),
            "fee": pl.Series(random.random(count).round(2)),
            "verified": pl.Series(random.random(count) < 0.5),
            "failure": pl.Series([None] * count, dtype=pl.String),
        }
        parts = (
            "payment",
            "card",
            "card.checks",
            "customer",
            "customer.address",
            "shipping",
            "device",
        )
        return [each.alias(f"{part}.{name}") for part in parts for name, each in values.items()]

    @cached_property
    def inputs(self):
        model = load_model(self.model_path) if self.model_path else None
        return {
            "numbers": [each.name for each in model.number_inputs] if model else [],
            "texts": [each.name for each in model.text_inputs] if model else [],
        }

    @cached_property
    def thresholds(self):
        segments, now = self._segments().unique(), datetime.now(UTC)
        return {
            segment: infinity_as_none(self.policy.threshold_for(segment, now))
            for segment in segments
        }

    @cached_property
    def expected(self):
        """Each row's decision, with the score from the model's own `predict_proba`."""
        scores = self.rows.get_column("score", default=None)
        if self.model_path:
            model = joblib.load(self.model_path)
            rows = profile_features(self.rows, self.profiles) if self.profiles else self.rows
            scores = model.predict_proba(rows[list(model.feature_names_in_)].to_pandas())[:, 1]
        segments = self._segments()
        decided = pl.DataFrame(
            {
                "time": self.rows["time"].str.to_datetime(time_zone="UTC"),
                "amount": self.rows[self.policy.segmentation.amount_field],
                "segment": segments,
                "fraud_probability": scores,
                "threshold": segments.replace_strict(self.thresholds, return_dtype=pl.Float64),
            }
        )
        is_fraud = pl.col("fraud_probability") >= pl.col("threshold").fill_null(math.inf)
        return decided.with_columns(
            is_fraud=is_fraud,
            action=pl.when(is_fraud).then(pl.lit("block")).otherwise(pl.lit("allow")),
            enforced=True,
            policy_version=1,
            model=pl.lit(self.policy.model, pl.String),
        )

    def _segments(self):
        by = self.policy.segmentation
        bands = pl.Series(by.bands).gather(by.band_of(self.rows[by.amount_field].to_numpy()))
        return self.rows[by.field] + "/" + bands


def simulated(name, folder):
    history, later = _payments(30_000, seed=0), _payments(DISTINCT_EVENTS, seed=1)
    columns, by = FEATURES, Segmentation(field="category")
    if name == "nested":
        history, later = history.rename(NESTED), later.rename(NESTED)
        columns = [NESTED[each] for each in FEATURES]
        by = Segmentation(field=NESTED["category"], amount_field=NESTED["amount"])
    features = columns
    if name not in ("forest", "logistic", "scored"):
        model = HistGradientBoostingClassifier(max_iter=100, early_stopping=False, random_state=0)
    elif name == "forest":
        model = RandomForestClassifier(100, random_state=0)
    else:
        columns = [*FEATURES, "category"]
        encode = OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["category"]
        steps = make_column_transformer(encode, (StandardScaler(), FEATURES))
        model = make_pipeline(steps, LogisticRegression())
    model.fit(history[columns].to_pandas(), history["is_fraud"].to_numpy())
    scores = model.predict_proba(later[columns].to_pandas())[:, 1]

    rows, path = later.select(_iso("time"), by.field, *features), None
    if name == "zoneless":
        rows = rows.with_columns(pl.col("time").str.strip_suffix("Z"))
    if name == "scored":
        rows = rows.select("time", "category", "amount", score=pl.Series(scores))
    else:
        joblib.dump(model, path := folder / f"{name}.joblib")
    blank = Policy(default=None, model=path and hash_of(path), segmentation=by)
    scored = Scored(
        later["is_fraud"].to_numpy(), scores, later[by.amount_field].to_numpy(), later[by.field]
    )
    return Workload(name, rows, tune(scored, blank), path)


def with_profiles(count, folder):
    """A month of raw payments, with 15 for each card and 150 for each shop. None comes twice."""

    def payments(count, seed):
        rows = raw_payments(count, days=30, seed=seed).rename({"shop.id": "shop"})
        return rows.with_columns(category=pl.col("shop").str.slice(-1))

    history = profile_features(payments(30_000, seed=0), PROFILES)
    inputs = history.select(pl.selectors.starts_with("profiles."), "amount").to_pandas()
    model = HistGradientBoostingClassifier(max_iter=100, early_stopping=False, random_state=0)
    joblib.dump(model.fit(inputs, history["is_fraud"]), path := folder / "profiles.joblib")
    rows = payments(count, seed=1).select(_iso("time"), "amount", "card", "shop", "category")
    # No labels flow here, so the threshold is set to block a usual share.
    unlabelled = profile_features(payments(30_000, seed=2).drop("is_fraud"), PROFILES)
    scores = model.predict_proba(unlabelled[list(inputs)].to_pandas())[:, 1]
    by, threshold = Segmentation(field="category"), float(np.quantile(scores, 0.97))
    policy = Policy(default=threshold, model=hash_of(path), segmentation=by)
    return Workload("profiles", rows, policy, path, PROFILES)


def ieee(file, folder, trained=None):
    """The file's last rows, with the model and thresholds that `train` makes from the file."""
    if trained is None:
        trained, config = folder / "ieee", folder / "ieee.toml"
        config.write_text(IEEE_CONFIG)
        command = [*FRAUDGATE, "train", file, "--out", trained, "--config", config]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    rows = pl.read_csv(file, infer_schema_length=100_000).tail(DISTINCT_EVENTS)
    rows = rows.with_columns(time=START + pl.duration(seconds="TransactionDT"))
    rows = rows.with_columns(_iso("time")).drop("TransactionID", "TransactionDT", "isFraud")
    policy = read_policy(trained / "threshold.json")
    return Workload("ieee", rows, policy, (trained / "model.joblib").resolve())


def _payments(count, seed):
    payments = transactions(count, seed=seed).with_columns(pl.col("distance_km").fill_null(0))
    noise = np.random.default_rng([seed, 1]).normal(size=(6, count))
    signals = (noise + 0.3 * payments["is_fraud"].to_numpy()).round(3)
    return payments.with_columns(pl.Series(f"v{n}", values) for n, values in enumerate(signals))


def _iso(name):
    return pl.col(name).dt.truncate("1ms").dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ")
