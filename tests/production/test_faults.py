"""The short fault run, and proof that its checker can fail. Recovery times are not judged here."""

import copy
import dataclasses

import polars as pl
import pytest

from faults.checker import broken_promises
from faults.run import SABOTAGED, SHORT, run_faults
from testbed.kafka import KafkaBroker

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def broker(kafka_installed, tmp_path_factory):
    """One of its own, since the run kills it."""
    with KafkaBroker(tmp_path_factory.mktemp("doomed-kafka")) as broker:
        yield broker


@pytest.fixture(scope="module")
def evidence(broker, tmp_path_factory):
    return run_faults(tmp_path_factory.mktemp("faults"), broker, seed=1, plan=SHORT).evidence


def test_nothing_is_lost(evidence):
    assert broken_promises(evidence) == {}
    assert evidence.payments.height + evidence.invalid.height >= SHORT.transactions
    assert evidence.flags.height and evidence.dead_letters.height and evidence.labels.height
    assert evidence.decisions["policy_version"].n_unique() > 1
    assert set(evidence.statuses["ok"]) == {True, False}


def test_committing_before_writing_is_caught(broker, tmp_path):
    plan = dataclasses.replace(
        SHORT,
        faults=["kill -9 every process"],
        transactions=20_000,
        roles={"screen": 1, "collect": 1, "console": 1},
    )

    outcome = run_faults(tmp_path, broker, seed=1, plan=plan, program=SABOTAGED)

    assert outcome.broken_promises["transactions with no decision"] > 0
    assert outcome.broken_promises["decisions missing from the archive"] > 0


def without_first_id(rows):
    return rows.filter(pl.col("id") != rows["id"][0])


def without_last_override(policies):
    policies = copy.deepcopy(policies)
    policies[max(policies) + 1] = {**policies[max(policies)], "overrides": {}}
    return policies


@pytest.mark.parametrize(
    ("part", "spoil", "finding"),
    [
        ("decisions", without_first_id, "transactions with no decision"),
        ("payments", without_first_id, "decisions on aborted or invalid input"),
        ("dead_letters", pl.DataFrame.clear, "invalid messages with no dead letter"),
        ("flags", pl.DataFrame.clear, "blocks with no flag"),
        (
            "decisions",
            lambda rows: rows.with_columns(policy_version=pl.lit(1, pl.Int64)),
            "decisions at odds with their policy",
        ),
        (
            "decisions",
            lambda rows: rows.with_columns(action=pl.lit("allow")),
            "decisions at odds with their policy",
        ),
        ("archived_labels", without_first_id, "labels missing from the archive"),
        (
            "counts",
            lambda counts: {**counts, "decisions": counts["decisions"] + 1},
            "the archive's count of decisions is off by",
        ),
        ("policies", without_last_override, "acknowledged changes lost"),
        ("history", lambda versions: versions[1:], "versions missing from the history"),
        ("secrets", lambda _: ["started"], "logs with a payload or a secret"),
    ],
)
def test_spoiled_evidence_is_caught(evidence, part, spoil, finding):
    spoiled = dataclasses.replace(evidence, **{part: spoil(getattr(evidence, part))})

    assert finding in broken_promises(spoiled)


def test_a_repeat_is_caught_if_status_reported_none(evidence):
    twice = pl.concat([evidence.decisions, evidence.decisions.head(1)])
    spoiled = dataclasses.replace(evidence, decisions=twice, reports_of_repeats=[])

    assert "repeated decisions, though status reported none" in broken_promises(spoiled)


@pytest.mark.parametrize(
    ("asked_after", "ok", "decided_after", "count"),
    [(61, True, 70, 1), (61, False, 70, 0), (59, True, 70, 0), (61, True, 61.5, 0)],
)
def test_a_long_wait_is_caught_only_if_status_hid_it(
    evidence, asked_after, ok, decided_after, count
):
    id, at_ms = evidence.payments.select("id", "at_ms").row(0)
    late = pl.when(id=id).then(at_ms + int(decided_after * 1000)).otherwise("at_ms")
    begun_ms = at_ms + asked_after * 1000
    spoiled = dataclasses.replace(
        evidence,
        payments=evidence.payments.head(1),
        decisions=evidence.decisions.with_columns(at_ms=late),
        statuses=pl.DataFrame({"begun_ms": begun_ms, "given_ms": begun_ms + 1000, "ok": ok}),
    )

    found = broken_promises(spoiled)

    assert found.get("waits over 60 s while status said all was well", 0) == count
