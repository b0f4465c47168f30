import json
import signal
import urllib.error
import urllib.request
from datetime import UTC, datetime

import msgspec
import pytest

from fraudgate.io.packed import Packed
from fraudgate.records.decisions import Decision
from fraudgate.records.fields import Fields
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.summary import Counts
from fraudgate_stream.collect.collector import Parser
from testbed.deployment import wait_until
from testbed.outcomes import day, decision, label
from testbed.s3 import S3Server


def encoded(*messages):
    return [
        each if isinstance(each, bytes | None) else msgspec.json.encode(each) for each in messages
    ]


def decisions(ids):
    return encoded(*map(decision, ids))


def is_drained(deployment):
    return deployment.lag("collect", "decisions") == deployment.lag("collect", "labels") == 0


def test_labels_are_read_as_users_spell_them():
    spellings = [True, 1, 1.0, "1", "Fraud", " YES ", "true", False, 0, "0.0", "legit", "No"]
    times = ["2025-01-01T12:00:00Z", "2025-01-01 13:00+01:00", "2025-01-01T12:00", 1735732800000]
    messages = [{"id": n, "is_fraud": spelling} for n, spelling in enumerate(spellings)]
    messages += [{"id": "007", "is_fraud": 0, "label_time": t, "final": "yes"} for t in times]
    messages += [{"id": "b", "is_fraud": 1, "label_time": "", "source": "", "final": None, "x": 1}]

    rows, rejected = Parser(Fields(time_unit="ms")).labels(Packed.of(encoded(*messages)))

    assert not rejected
    assert rows["is_fraud"][:12].to_list() == [True] * 7 + [False] * 5
    assert rows.row(3, named=True) == label(3)
    assert rows[12:16].unique().to_dicts() == [label("007", False, on=0, final=True)]
    assert rows.row(16, named=True) == label("b")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"id": ""}, "id must be"),
        ({"is_fraud": None}, "is_fraud must be"),
        ({"is_fraud": "maybe"}, "is_fraud must be"),
        ({"is_fraud": 2}, "is_fraud must be"),
        ({"is_fraud": 0.5}, "is_fraud must be"),
        ({"label_time": "yesterday"}, "label_time must be"),
        ({"label_time": 1735732800000}, "label_time must be"),
        ({"final": "soon"}, "final must be"),
        ({"source": ["bank"]}, "source must be"),
    ],
)
def test_a_bad_label_is_named_and_its_neighbours_are_kept(change, reason):
    messages = encoded(b"{", label("a"), label("bad") | change, label("b", on=1))

    rows, rejected = Parser(Fields()).labels(Packed.of(messages))

    assert rows.to_dicts() == [label("a"), label("b", on=1)]
    assert rejected.keys() == {0, 2} and rejected[2].reason.startswith(reason)


@pytest.mark.parametrize(
    "change",
    [
        {"time": "soon"},
        {"time": "0001-01-01T00:00:00Z"},
        {"decided_at": None},
        {"fraud_probability": 1.5},
        {"amount": "much"},
        {"action": "hold"},
        {"policy_version": 2**70},
    ],
)
def test_a_bad_decision_is_named_and_its_neighbours_are_kept(change):
    exact = decision("b", time=datetime(2025, 1, 1, 1, 2, 3, 456789, UTC), amount=None)

    rows, rejected = Parser(Fields()).decisions(
        Packed.of(encoded(decision("a"), decision(0) | change, exact))
    )

    no_rules = {"rule": None, "shadow_rules": None}  # which an older screener leaves out
    assert rows.to_dicts() == [decision("a") | no_rules, exact | no_rules]
    assert list(rejected) == [1] and rejected[1].reason.startswith(f"{next(iter(change))} must be")


def test_collect_archives_both_topics_and_writes_what_it_holds_when_stopped(deployment):
    deployment.configure(archive={"flush_seconds": 600})
    deployment.send("labels", encoded(label(1, on=2), {"id": 2}, None, label("unmatched")))
    deployment.send("decisions", [*decisions(range(7000)), b"[]", *decisions([1])])
    collector = deployment.start("collect")
    wait_until(lambda: [m for m in deployment.heartbeats("collect") if m.processed == 7006])
    assert deployment.lag("collect", "decisions") > 0

    assert collector.stop() == 0

    archive = Archive(deployment.settings.archive)
    assert archive.summary().counts == Counts(7000, 1, labelled=1, frauds=1, unmatched_labels=1)
    assert archive.lookup("1").decisions == [Decision(**decision(1))]
    assert archive.lookup("1").labels[0].label_time == day(2)
    assert len(archive.decisions.files()) == 1 and is_drained(deployment)
    letters = deployment.read("dead_letters")
    assert sorted((letter["topic"], letter["cause"]) for letter in letters) == [
        (deployment.topic("decisions"), "not_json"),
        (deployment.topic("labels"), "missing_field"),
        (deployment.topic("labels"), "tombstone"),
    ]


def test_of_one_id_twice_in_a_batch_the_first_on_the_topic_counts(deployment):
    scores = {id: (0.2, 0.1) if id % 2 else (0.1, 0.2) for id in range(10)}
    twice = [decision(id, fraud_probability=scores[id][n]) for n in (0, 1) for id in scores]
    deployment.send("decisions", [b"[]", *encoded(*twice)], partition=0)
    deployment.configure(archive={"flush_seconds": 0.1})
    deployment.start("collect")
    wait_until(lambda: is_drained(deployment))

    archive = Archive(deployment.settings.archive)
    for id, (first, _) in scores.items():
        assert archive.lookup(str(id)).decisions[0].fraud_probability == first


def test_an_unwritable_archive_loses_nothing_and_says_why(deployment):
    deployment.configure(archive={"flush_seconds": 0.1})
    deployment.send("decisions", decisions(range(10)))
    deployment.start("collect")
    wait_until(lambda: is_drained(deployment))
    table, aside = deployment.folder / "archive" / "decisions", deployment.folder / "aside"
    table.rename(aside)
    table.touch()

    deployment.send("decisions", decisions(range(10, 20)))

    (heartbeat,) = wait_until(
        lambda: [m for m in deployment.heartbeats("collect") if "archive" in str(m.problems)]
    )
    with pytest.raises(urllib.error.HTTPError, match="503") as refusal:
        urllib.request.urlopen(heartbeat.metrics_url.replace("metrics", "readyz"))
    assert "Not a directory" in json.load(refusal.value)["problems"][0]
    assert deployment.lag("collect", "decisions") == 10

    table.unlink()
    wait_until(lambda: "has gone" in str(deployment.heartbeats("collect")))
    aside.rename(table)
    wait_until(lambda: is_drained(deployment))
    wait_until(lambda: [m for m in deployment.heartbeats("collect") if not m.problems])
    assert Archive(deployment.settings.archive).summary().counts == Counts(decisions=20)


def test_readiness_fails_while_most_labels_are_dead_letters(deployment):
    deployment.send("decisions", decisions(range(500)))
    deployment.send("labels", [{"id": n, "fraud": 1} for n in range(60)], partition=0)
    deployment.start("collect")
    expected = f"most of topic {deployment.topic('labels')} is becoming dead letters"
    wait_until(lambda: expected in str(deployment.heartbeats("collect")))

    deployment.send("labels", encoded(*map(label, range(200))), partition=0)

    wait_until(lambda: [m for m in deployment.heartbeats("collect") if not m.problems])


def test_two_collectors_share_an_archive_on_s3_and_one_is_killed(deployment, tmp_path):
    with S3Server(tmp_path / "s3") as s3:
        deployment.configure(
            archive={**s3.archive_settings("shared"), "flush_seconds": 0.1},
            kafka={"session_timeout_seconds": 6},
        )
        archive = Archive(deployment.settings.archive)
        collectors = [deployment.start("collect") for _ in range(2)]
        wait_until(lambda: all("partitions assigned" in each.log() for each in collectors))
        for step in range(6):
            ids = range(step * 100, step * 100 + 100)
            deployment.send("decisions", decisions(ids), partition=step % 2)
            deployment.send("labels", encoded(label(ids[0])), partition=step % 2)
            if step == 3:
                wait_until(archive.decisions.files)
                collectors[0].stop(signal.SIGKILL)

        wait_until(lambda: is_drained(deployment), interval=0.3)

        counts = archive.summary().counts
        assert (counts.decisions, counts.labelled, counts.unmatched_labels) == (600, 6, 0)
        assert collectors[1].stop() == 0
