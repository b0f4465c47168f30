"""The run with profiles: live decisions are held to `predict`, and each payment must count once."""

import random
import shutil
import time
from datetime import UTC, datetime, timedelta
from itertools import zip_longest
from typing import NamedTuple

import joblib
import pandas as pd
import polars as pl
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from faults import checker
from faults.evidence import read_decisions, read_topic
from faults.profile_traffic import LONGEST_WINDOW, WINDOWS, ProfileTraffic, payments_from
from faults.run import Plan, Recovery, inject_faults, recoveries_in
from faults.supervisor import Supervisor
from faults.system import System
from fraudgate_stream.demo.redis_server import RedisServer
from testbed.deployment import Deployment
from testbed.raw_payments import CARD_PREFIX, PROFILES

PLAN = Plan(
    [
        "kill -9 a screener",
        "SIGTERM a screener",
        "SIGSTOP a screener",
        "a screener joins, one leaves",
        "kill -9 a collector",
        "broker killed, restarted",
    ],
    transactions=0,
    per_second=100,
    burst=0,
    roles={"screen": 3, "collect": 1},
)
PARTITIONS = 6
TRAINING_START = datetime(2026, 1, 1, 12, tzinfo=UTC)
CALM_SECONDS = 5  # before each fault
LEAST_AGREEMENT = 0.995
COUNTS = [f"profiles.{name}.count_{WINDOWS[-1]}" for name in PROFILES]
LOGITS_A_PAYMENT = 0.001
IS_LIVE = pl.col("id").str.starts_with("live-")


class ProfileOutcome(NamedTuple):
    system: System
    figures: dict
    recoveries: list[Recovery]
    broken_promises: dict[str, int]


class ProfileSystem(System):
    def __init__(self, folder, kafka, seed, plan, program):
        self.kafka, self.plan, self.random = kafka, plan, random.Random(seed)
        self.redis = RedisServer(folder / "redis")
        self.deployment = deployment = Deployment(
            folder,
            kafka.address,
            self.redis.url,
            kafka={"partitions": PARTITIONS},
            archive={"flush_seconds": 1},
            profiles={name: each | {"windows": WINDOWS} for name, each in PROFILES.items()},
        )
        deployment.init()
        # Payments keep their producer's timestamps, which give their order after an outage.
        deployment.alter_topic("decisions", "message.timestamp.type", "LogAppendTime")
        self.supervisor = Supervisor(deployment, plan.roles, program)
        self.traffic = ProfileTraffic(deployment, seed, plan.per_second)
        self._seed = seed

    def prepare(self):
        """Train, import and publish, as the manual says."""
        deployment, folder = self.deployment, self.deployment.folder
        training = payments_from(TRAINING_START, self.plan.per_second, self._seed + 1000)
        training.write_parquet(folder / "training.parquet")
        self.traffic.so_far().write_parquet(folder / "history.parquet")
        deployment.run("train", "training.parquet", "--out", "trained")
        shutil.copytree(folder / "trained", folder / "model")
        deployment.configure(model={"path": folder / "model"})
        deployment.run("profiles", "import", "history.parquet")
        deployment.run("thresholds", "publish", "model/threshold.json")

    def make_busy(self):
        time.sleep(CALM_SECONDS)

    def predict(self):
        deployment = self.deployment
        self.traffic.so_far().write_parquet(deployment.folder / "all.parquet")
        model = ["--thresholds", "trained/threshold.json", "--model", "trained/model.joblib"]
        deployment.run("predict", "all.parquet", *model, "--out", "predicted.parquet")
        return pl.read_parquet(deployment.folder / "predicted.parquet")

    def probe(self):
        """Swap in a model that gives away its counts, and ask each screener for every key."""
        deployment, probes = self.deployment, []
        live = self.traffic.so_far().filter(IS_LIVE)
        (deployment.folder / "counter").mkdir()
        _write_counting_model(deployment.folder / "counter" / "model.joblib")
        files = ["--model", "counter/model.joblib", "--out", "counter/threshold.json"]
        deployment.run("tune", "training.parquet", "--method", "sweep", *files)
        deployment.run("model", "publish", "counter")
        version = deployment.json("thresholds", "show")["version"]
        self.wait(lambda: {m.policy_version for m in self.heartbeats("screen")} == {version})
        keys = [live[field].unique().sort() for field in ("card", "shop.id")]
        at = live["time"].max() + timedelta(seconds=1)
        for partition in range(PARTITIONS):
            for number, (card, shop) in enumerate(zip_longest(*keys)):
                probe = {"id": f"probe-{partition}-{number}", "amount": 1.0, "card": card}
                # Each round is dated before the last, and so does not count it.
                probe |= {"shop.id": shop, "time": at + timedelta(seconds=PARTITIONS - partition)}
                self.traffic.send("transactions", probe, partition=partition)
                probes.append(probe)
            self.traffic.flush()
            self.catch_up("screen")
        return pl.DataFrame(probes)


def _write_counting_model(path):
    model = make_pipeline(SimpleImputer(strategy="constant", fill_value=0), LogisticRegression())
    model.fit(pd.DataFrame([[0.5, 0.5], [1.5, 1.5]], columns=COUNTS), [0, 1])
    model[-1].coef_[:], model[-1].intercept_[:] = LOGITS_A_PAYMENT, 0
    joblib.dump(model, path)


def run_profile_faults(folder, kafka, seed, plan, program, on_fault):
    system = ProfileSystem(folder, kafka, seed, plan, program)
    deployment, traffic = system.deployment, system.traffic
    with system.redis, deployment:
        system.prepare()
        with system.supervisor:
            system.wait(system.is_ready)
            with traffic:
                spans = inject_faults(system, on_fault)
                system.make_busy()
            traffic.flush()
            system.catch_up("screen")
            status = deployment.json("status", check=False)
            on_fault("asking each screener for its counts")
            probes = system.probe()
        decisions, inputs = read_decisions(deployment), read_topic(deployment, "transactions")
    logs = [process.log() for process in deployment.processes]
    figures, broken = _judge(traffic.so_far(), probes, decisions, system.predict())
    broken |= {
        "logs with a card number": sum(f"{CARD_PREFIX}1000" in log for log in logs),
        "findings about profiles in the last status": sum(
            "profile" in finding for finding in status["problems"] + status["warnings"]
        ),
    }
    waits = checker.waits_between(inputs.select("at_ms", id="key"), decisions)
    figures["frauds reported during the run"] = traffic.reports
    broken = {name: count for name, count in broken.items() if count}
    return ProfileOutcome(system, figures, recoveries_in(spans, waits), broken)


def _judge(payments, probes, decisions, predicted):
    firsts = decisions.filter(IS_LIVE).sort("at_ms").unique("id", keep="first")
    both = firsts.join(predicted, on="id", suffix="_predicted")
    live, agreed = both.height, (both["action"] == both["action_predicted"]).sum()
    same_scores = (both["fraud_probability"] == both["fraud_probability_predicted"]).sum()
    sent = pl.concat([payments.filter(IS_LIVE).select("id"), probes.select("id")])
    probes = probes.join(decisions.select("id", "fraud_probability"), on="id")
    figures = {
        "payments imported": payments.filter(~IS_LIVE).height,
        "live payments": live,
        "blocked by predict": both.filter(action_predicted="block").height,
        "decided otherwise than by predict": live - agreed,
        "scored otherwise than by predict": live - same_scores,
        "repeated decisions": decisions.filter(IS_LIVE).height - live,
        "counts asked of the screeners": probes.height,
    }
    broken = {
        "transactions with no decision": sent.join(decisions, on="id", how="anti").height,
        "decisions at odds with predict, past the limit": max(
            0, round(LEAST_AGREEMENT * live) - agreed
        ),
        "wrong counts in a screener's profiles": _wrong_counts(probes, payments),
    }
    return figures, broken


def _wrong_counts(probes, payments):
    """A probe's score gives the sum of its card's and its shop's payments in the longest window."""
    now, then = (pl.col(name).dt.truncate("1s") for name in ("time", "time_right"))
    is_within = then > now - LONGEST_WINDOW
    counted = pl.concat(
        probes.unique("id").join(payments, on=key).filter(is_within).select("id")
        for key in ("card", "shop.id")
    )
    score = pl.col("fraud_probability")
    found = ((score / (1 - score)).log() / LOGITS_A_PAYMENT).round()
    expected = probes.join(counted.group_by("id").len(), on="id", how="left")
    return expected.filter(found.ne_missing(pl.col("len").fill_null(0))).height
