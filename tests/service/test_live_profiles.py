"""Screeners' profiles, held to what `features` and `predict` make of the same file."""

import signal
import time
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from confluent_kafka import Producer

from fraudgate.io.writing import to_messages
from fraudgate_stream.kafka.profile_topic import FRAUDS, LOG, PACKS
from testbed.deployment import wait_until
from testbed.raw_payments import CARD_PREFIX, INPUTS, PROFILES, raw_payments, write_checksum_model


@pytest.fixture
def live(deployment, tmp_path):
    model = write_checksum_model(tmp_path / "model.joblib")
    deployment.configure(
        profiles=PROFILES,
        model={"path": model},
        archive={"flush_seconds": 0.3},
        kafka={"session_timeout_seconds": 6},
    )
    deployment.init()
    return deployment


def publish(live, payments):
    """Returns each payment's score from `predict`."""
    payments.write_parquet(live.folder / "all.parquet")
    live.run("tune", "all.parquet", "--method", "sweep", "--cost-fp", 1000)
    live.run("thresholds", "publish", "threshold.json")
    live.run("predict", "all.parquet", "--out", "expected.parquet")
    expected = pl.read_parquet(live.folder / "expected.parquet")
    return dict(expected.select("id", "fraud_probability").rows())


def send(live, payments, **record):
    events = to_messages(payments.drop("is_fraud", "label_time")).values
    live.send("transactions", events, **record)


def load(live, payments):
    payments.write_csv(live.folder / "history.csv")
    return live.json("profiles", "import", "history.csv")


def scores(live, count):
    def all_decided():
        decisions = live.read("decisions")
        return len({each["id"] for each in decisions}) >= count and decisions

    return [(each["id"], each["fraud_probability"]) for each in wait_until(all_decided, 120, 0.3)]


def records_in(live, partition):
    return sum(each.partition() == partition for each in live.records("profiles"))


def test_one_screener_agrees_with_files_through_kills_and_a_rewind(live):
    payments = raw_payments(30_000).with_row_index()
    is_old = pl.col("index") < 10_000
    payments = payments.with_columns(is_fraud=pl.col("is_fraud") & is_old)
    old, new = (payments.filter(each).drop("index") for each in (is_old, ~is_old))
    expected = publish(live, pl.concat([old, new]))
    assert load(live, old) == load(live, old)
    live.start("collect")

    for part in new.iter_slices(7000):
        screener, before = (
            live.start("screen"),
            sum(end for _, end in live.offsets("screen", "decisions")),
        )
        send(live, part, partition=0)
        wait_until(lambda before=before: len(live.read("decisions")) > before, 120)
        screener.stop(signal.SIGKILL)
    wait_until(lambda: records_in(live, PACKS))
    send(live, new[::7], partition=0)
    live.start("screen")

    wait_until(lambda: live.lag("screen", "transactions") == 0, 120, 0.3)
    found = scores(live, len(new))
    assert len(found) >= len(new) * 8 // 7
    assert found == [(id, expected[id]) for id, _ in found]

    live.run("features", "all.parquet", "--out", "features.parquet")
    row = pl.read_parquet(live.folder / "features.parquet").row(25_000, named=True)
    wait_until(lambda: live.lag("collect", "decisions") == 0)
    assert live.json("explain", row["id"])["profiles"] == {name: row[name] for name in INPUTS}
    stored = [each.value() + (each.key() or b"") for each in live.records("profiles")]
    stored += [each.log().encode() for each in live.processes]
    stored += [
        pl.read_parquet(x).write_csv().encode() for x in live.folder.glob("archive/*/*.parquet")
    ]
    assert not any(f"{CARD_PREFIX}100000".encode() in each for each in stored)


def test_screeners_see_each_others_payments(live):
    payments = raw_payments(600, days=2)
    expected = publish(live, payments.with_columns(label_time=pl.col("time") + timedelta(days=9)))
    screeners = [live.start("screen"), live.start("screen")]
    wait_until(
        lambda: all('"partitions": 1' in each.log().replace('":1', '": 1') for each in screeners)
    )

    for turn, part in enumerate(payments.iter_slices(100)):
        send(live, part, partition=turn % 2)
        found = scores(live, 100 * (turn + 1))

    assert dict(found) == expected
    assert wait_until(lambda: all(each.processed == 300 for each in live.heartbeats("screen")))
    problems = live.json("status", check=False)["problems"]
    assert any("profile card is cold: payments with its key cover 7%" in each for each in problems)


def test_a_backlog_over_uneven_partitions_is_read_in_time_order(live):
    payments = raw_payments(40_000, days=8)  # several fetches
    expected = publish(live, payments.with_columns(label_time=pl.col("time") + timedelta(days=9)))
    live.grow_topic("transactions", 5)
    events = to_messages(payments.drop("is_fraud", "label_time")).values
    partitions = np.random.default_rng(0).choice(5, len(events), p=[0.5, 0.3, 0.15, 0.049, 0.001])
    producer, first = Producer({"bootstrap.servers": live.brokers}), int(time.time() - 60) * 1000
    topic = live.topic("transactions")
    wait_until(lambda: len(producer.list_topics(topic, 30).topics[topic].partitions) == 5)
    for number, (event, partition) in enumerate(zip(events, partitions.tolist(), strict=True)):
        producer.produce(topic, event, partition=partition, timestamp=first + number)
    assert producer.flush(60) == 0

    live.start("screen")

    found = scores(live, len(payments))
    assert len(found) == len(payments)
    # Within a batch, two payments of one key and one second can change places.
    assert sum(score == expected[id] for id, score in found) >= 0.999 * len(payments)


def test_a_screener_reports_rows_under_another_secret(live):
    publish(live, payments := raw_payments(600))
    live.start("screen")
    send(live, payments[:1])
    scores(live, 1)
    assert not any("another secret" in each for each in live.heartbeats("screen")[0].warnings)

    live.configure(screen={"profile_secret": "not the secret in Kafka"})
    load(live, payments)

    wait_until(lambda: "another secret" in str(live.json("status", check=False)["problems"]))


def test_labels_reach_the_profiles_and_are_taken_back(live):
    payments = raw_payments(300, days=5).with_columns(pl.lit("one").alias("shop.id"))
    publish(live, payments)
    imported = payments[:100].with_columns(is_fraud=pl.col("id") == "p1").drop("label_time")
    assert load(live, imported)["frauds"] == 1
    live.start("collect")
    live.start("screen")
    end, sent = payments["time"].max(), iter(range(100))

    def label(id, is_fraud, hours):
        time = (end + timedelta(hours=hours)).isoformat()
        live.send("labels", [{"id": id, "is_fraud": is_fraud, "label_time": time}])

    def frauds(hours):
        at = (end + timedelta(hours=hours)).isoformat()
        inputs = live.json("profiles", "show", "shop", "one", "--at", at)["inputs"]
        return inputs["profiles.shop.frauds_7d"]

    def score_of_next():
        probe = payments[-1:].with_columns(
            id=pl.lit(id := f"probe {next(sent)}"), time=end + timedelta(hours=12)
        )
        send(live, probe)
        wait_until(lambda: id in {each["id"] for each in live.read("decisions")})
        wait_until(lambda: live.lag("collect", "decisions") == 0)
        return live.json("explain", id)["profiles"]["profiles.shop.frauds_7d"]

    label("p200", True, 1)  # before its payment has arrived
    label("p2", True, 2)  # an imported payment
    send(live, payments[100:])
    wait_until(lambda: frauds(3) == 3, 120)
    assert (frauds(0), frauds(1), score_of_next()) == (1, 2, 3)

    label("p200", False, 5)
    label("p1", False, 6)  # an imported fraud
    wait_until(lambda: frauds(7) == 1, 120)
    assert (frauds(4), frauds(5), score_of_next()) == (3, 2, 1)
    shown = live.json("profiles", "show", "shop", "one")["inputs"]
    assert shown["profiles.shop.count_30d"] == 302
    assert records_in(live, FRAUDS) <= 5 and records_in(live, LOG)


def test_a_model_is_refused_under_other_definitions(live):
    publish(live, raw_payments(600))
    live.configure(profiles={"card": {"key": "card", "windows": ["1h"]}})

    result = live.run("screen", check=False)

    assert "trained with [profiles.card]" in result.stderr and "Traceback" not in result.stderr
