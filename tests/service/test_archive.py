import tempfile
import zlib
from collections import Counter
from datetime import date
from pathlib import Path
from random import Random

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import Segmentation
from fraudgate_stream.archive import maintenance, series, summariser
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.runs import RecordedRun
from fraudgate_stream.archive.summary import Counts
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.settings import ArchiveSettings
from testbed.outcomes import add, day, decision, label

SAME_KEY = "plumless", "buckeroo"


def open_archive(path):
    return Archive(ArchiveSettings(path=str(path)))


@pytest.fixture
def archive(tmp_path):
    return open_archive(tmp_path / "the [archive] 100%")


@pytest.fixture
def always_stored(monkeypatch):
    monkeypatch.setattr(summariser, "STORE_AFTER_ROWS", 1)


def totals(summary, *keys, figure="count"):
    groups = summary.outcomes.cells.group_by(keys).agg(pl.sum(figure))
    return {row[0] if len(keys) == 1 else row[:-1]: row[-1] for row in groups.rows() if row[-1]}


def test_an_archive_that_does_not_exist_reads_as_empty(archive, tmp_path):
    summary = archive.summary()

    assert (summary.counts, summary.clock) == (Counts(), None)
    assert archive.lookup("1") == ([], [], [], [], 0)
    assert (archive.runs(), archive.latest_proposal()) == ([], None)
    assert summary.ledger.is_empty()
    assert series.by_segment(summary).is_empty() and series.label_delays(summary).is_empty()
    assert not list(tmp_path.iterdir())


def test_a_transaction_sent_again_on_another_day_counts_on_the_first(archive):
    add(archive, [decision(7, on=3, action="block"), decision(8, on=3)])
    archive.summary()
    add(archive, [decision(7, on=2), decision(7, on=2)])

    summary = archive.summary()

    assert summary.counts == Counts(decisions=2, duplicates=2)
    assert series.by_segment(summary).select("day", "decisions", "flagged").rows() == [
        (date(2025, 1, 3), 1, 0),
        (date(2025, 1, 4), 1, 0),
    ]
    assert [each.action for each in archive.lookup("7").decisions] == ["allow", "block"]


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        (label(1, False, on=5), label(1, True, on=4)),
        (label(1, False, on=4), label(1, True)),
        (label(1, True, on=4), label(1, False, on=4, final=True)),
        (label(1, True), label(1, False)),
        (label(1, False, on=4, final=True), label(1, False, on=4)),
    ],
)
def test_which_label_counts(archive, winner, loser):
    add(archive, [decision(1)], [loser, winner, loser])

    assert list(map(asdict, archive.lookup("1").labels)) == [winner, loser]
    assert archive.summary().counts == Counts(1, labelled=1, frauds=winner["is_fraud"])


@pytest.mark.parametrize(
    ("later", "payments"),
    [
        ({"on": 30}, 2),
        ({"on": 1, "amount": 21.0}, 2),
        ({"on": 20}, 1),
        ({"on": 0.01, "amount": 21.0}, 1),
        ({"decided": 60}, 1),
        ({"on": 1, "amount": None, "fraud_probability": None, "action": "block"}, 1),
    ],
)
def test_a_reuse_is_told_from_a_redelivery(archive, later, payments):
    add(archive, [decision(1), decision(1, **later)])

    assert archive.summary().counts == Counts(payments, 2 - payments, reused_ids=payments - 1)


def test_each_label_of_a_reused_id_joins_its_own_payment(archive):
    refund = decision("refunded", on=2, amount=5.0, fraud_probability=None)
    add(archive, [*map(decision, ["old", "new", "date", "untimed", "refunded"]), refund])
    add(archive, labels=[label("old", on=9), label("untimed"), label("refunded", on=9)])
    archive.summary()
    add(archive, [decision(id, on=30) for id in ("old", "new", "date", "untimed")])
    add(archive, labels=[label("new", on=35), label("new", False, on=1), label("date", on=29.5)])

    summary = archive.summary()

    first = int(day(0).timestamp() // 86_400)
    assert totals(summary, "day", figure="fraud") == {first: 2, first + 30: 2}
    assert summary.counts == Counts(
        10, 0, 1, labelled=5, frauds=4, unmatched_labels=1, reused_ids=5
    )
    record = archive.lookup("new")
    assert [each.time for each in record.decisions] == [day(30), day(0)]
    assert [each.is_fraud for each in record.labels] == [True, False]
    assert record.decision_payments == record.label_payments == [2, 1]
    assert archive.lookup("untimed").label_payments == [None]


def test_ids_reused_a_month_later_teach_the_worker_what_new_ids_would(tmp_path):
    def outcomes(name, ids):
        archive, random = open_archive(tmp_path / name), Random(0)
        for month in (0, 1):
            decisions, labels = [], []
            for n in range(1000):
                id, on, score = ids(month, n), 30 * month + n / 40, random.random()
                decisions.append(decision(id, on, fraud_probability=score))
                if random.random() < score / 5:
                    labels.append(label(id, on=on + random.uniform(0, 25)))
            add(archive, decisions, labels)
            cells = archive.summary(Policy(default=0.5), window_days=60).outcomes.cells
        return cells.select("day", "bin", "count", "fraud").sort("day", "bin").rows()

    assert outcomes("reused", lambda _, n: n) == outcomes("new", lambda month, n: f"{month}-{n}")


def test_a_lookup_is_bounded_and_keeps_the_rows_that_count(archive):
    add(archive, [decision(1, on=-30 * n) for n in range(50)], [label(1, on=9)])
    seconds = pl.duration(seconds=pl.int_range(500_000))
    flood = pl.select(id=pl.lit("1"), is_fraud=False, label_time=day(1) + seconds)
    archive.add_labels(flood.with_columns(source=pl.lit("bank"), final=False))

    record = archive.lookup("1")

    assert (len(record.decisions), len(record.labels), record.left_out) == (10, 20, 500_021)
    assert record.decisions[0].time == day(0) and record.labels[0].is_fraud


def test_ids_that_share_a_key_stay_apart(archive):
    first, second = SAME_KEY
    assert zlib.crc32(first.encode()) == zlib.crc32(second.encode())
    add(archive, [decision(first)], [label(second)])
    assert archive.summary().counts == Counts(decisions=1, unmatched_labels=1)
    assert archive.lookup(first).labels == []

    add(archive, [decision(second)])

    assert archive.summary().counts == Counts(decisions=2, labelled=1, frauds=1)


IDS = st.sampled_from([*SAME_KEY, "1", "01", "é"])
DAYS = st.integers(0, 2)
DECISION = st.builds(
    decision, IDS, DAYS, DAYS, fraud_probability=st.sampled_from([None, 0.0, 0.3, 1.0])
)
LABEL = st.builds(label, IDS, st.booleans(), st.none() | DAYS, final=st.booleans())
STEP = st.tuples(st.lists(DECISION, max_size=4), st.lists(LABEL, max_size=4), st.booleans())


@settings(max_examples=12)
@given(st.lists(STEP, min_size=2, max_size=5))
def test_a_running_summary_equals_a_count_by_hand(steps):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(summariser, "STORE_AFTER_ROWS", 3)
        patch.setattr(summariser, "ROWS_AT_ONCE", 10)
        patch.setattr(maintenance, "FILES_PER_MERGE", 2)
        archive = open_archive(folder)
        for decisions, labels, restarts in steps:
            add(archive, decisions, labels)
            if restarts:
                maintenance.compact(archive := open_archive(folder))
            summary = archive.summary()

    def age(row):
        score = row["fraud_probability"]
        return row["decided_at"], row["time"], -1 if score is None else score

    def recency(row):
        return row["label_time"] or day(-1), row["is_fraud"]

    decisions = sorted((row for step in steps for row in step[0]), key=age, reverse=True)
    earliest = {row["id"]: row for row in decisions}
    labels = sorted((row for step in steps for row in step[1]), key=recency)
    truth = {row["id"]: row["is_fraud"] for row in labels}
    scored = [row for row in earliest.values() if row["fraud_probability"] is not None]
    assert summary.counts == Counts(
        decisions=len(earliest),
        duplicates=len(decisions) - len(earliest),
        unscored=len(earliest) - len(scored),
        labelled=len(truth.keys() & earliest),
        frauds=sum(truth.get(id, False) for id in earliest),
        unmatched_labels=len(truth.keys() - earliest),
    )
    days = {row["id"]: int(row["time"].timestamp() // 86_400) for row in scored}
    assert totals(summary, "day") == Counter(days.values())
    assert dict(summary.ledger.group_by("day").agg(pl.sum("count")).rows()) == Counter(
        days.values()
    )
    assert totals(summary, "day", figure="fraud") == Counter(days[i] for i in days if truth.get(i))


def test_a_new_process_reads_only_what_the_stored_summary_lacks(
    archive, always_stored, monkeypatch
):
    add(archive, map(decision, range(50)))
    archive.summary()
    add(archive, [decision(50)], [label(3)])
    monkeypatch.delattr(summariser, "count_from_scratch")

    summary = open_archive(archive.settings.path).summary()

    assert summary.counts == Counts(decisions=51, labelled=1, frauds=1)


@pytest.mark.parametrize("damage", [lambda c: b"", lambda c: c[:-50], lambda c: c[:-9] + b"x" * 9])
def test_a_damaged_summary_is_made_again(archive, always_stored, tmp_path, damage):
    add(archive, map(decision, range(5)))
    archive.summary()
    stored = next(tmp_path.rglob(summariser.STORED_SUMMARY))
    stored.write_bytes(damage(stored.read_bytes()))

    assert open_archive(archive.settings.path).summary().counts == Counts(decisions=5)


def test_rows_that_another_tool_deleted_and_vacuumed_leave_the_summary(tmp_path):
    archive = open_archive(tmp_path)
    add(archive, map(decision, range(20)))
    add(archive, map(decision, range(20, 23)))
    archive.summary()

    table = DeltaTable(tmp_path / "decisions")
    table.delete("id = '21'")
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)

    assert archive.summary().counts == Counts(decisions=22)
    assert pl.read_delta(str(tmp_path / "decisions")).height == 22


def test_the_summary_follows_the_policys_bands_and_window(archive):
    add(archive, [decision(f"{on}-{n}", on) for on in range(60) for n in range(3)])
    assert totals(archive.summary(), "band").keys() == {1}
    policy = Policy(default=0.5, segmentation=Segmentation(band_edges=(5, 15)))

    summary = archive.summary(policy, window_days=58)

    assert totals(summary, "band") == {2: 180}
    assert set(series.by_segment(summary)["segment"]) == {"*/15+"}


def test_rare_segment_values_are_pooled_unless_the_policy_names_them(archive, monkeypatch):
    monkeypatch.setattr(summariser, "MAX_VALUES", 2)
    values = ["a/b"] * 4 + ["c"] * 3 + ["d", "e"]
    add(archive, [decision(n, segment=f"{value}/10-25") for n, value in enumerate(values)])
    archive.summary()
    add(archive, labels=[label(8)])
    assert totals(archive.summary(), "value") == {"a/b": 4, "c": 3, None: 2}

    summary = archive.summary(Policy(default=0.5, thresholds={"e/*": 0.1}))

    assert totals(summary, "value") == {"a/b": 4, "c": 3, "e": 1, None: 1}
    assert totals(summary, "value", figure="fraud") == {"e": 1}


def test_the_series_and_the_ledger_count_each_outcome(archive):
    travel = {"segment": "travel/100-250", "amount": 200.0}
    unscored = {"fraud_probability": None, "amount": None, "segment": None, "action": "block"}
    add(
        archive,
        [
            decision("missed", **travel),
            decision("false alarm", **travel, action="block", fraud_probability=0.9),
            decision("caught", action="block", enforced=False),
            decision("good"),
            decision("unscored", **unscored),
        ],
        [label("missed", on=3), label("caught", on=3), label("good", False, on=1)],
    )

    summary = archive.summary()

    assert summary.ledger.select(pl.sum("count", "amount", "fraud_amount")).row(0) == (4, 440, 220)
    logits = dict(series.by_segment(summary).select("segment", "mean_logit").rows())
    assert logits == pytest.approx({"*/10-25": -2.197, "travel/100-250": 0}, abs=1e-3)
    assert series.label_delays(summary).rows() == [(3, 2)]


def test_runs_come_back_newest_first(archive):
    common = {"transaction_time": None, "policy_version": 1, "model": None, "reason": "why"}
    runs = [
        RecordedRun(at=day(n), status="waiting", needs_operator=n == 2, **common) for n in range(4)
    ]
    for run in (runs[1], runs[2], runs[0], runs[2]):
        archive.add_run(run)

    assert archive.runs(2) == [runs[2], runs[1]]
    assert archive.latest_proposal() == runs[2]
    archive.add_run(runs[3])
    assert archive.latest_proposal() is None


def test_a_newer_format_is_neither_read_nor_written(tmp_path):
    archive = open_archive(tmp_path)
    archive.create()
    newer = {"fraudgate.format": "3"}
    DeltaTable(tmp_path / "decisions").alter.set_table_properties(newer, raise_if_not_exists=False)

    for use in (archive.summary, archive.create, lambda: add(archive, [decision(1)])):
        with pytest.raises(FraudgateError, match=r"format 3.*upgrade fraudgate"):
            use()


def test_someone_elses_table_is_left_alone(tmp_path):
    write_deltalake(tmp_path / "labels", pl.DataFrame({"id": ["1"]}))

    with pytest.raises(FraudgateError, match="not a fraudgate table"):
        add(open_archive(tmp_path), labels=[label(1)])


def test_an_archive_that_cannot_be_read_is_not_taken_for_empty(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(Unavailable, match="Not a directory"):
        open_archive(tmp_path / "file").summary()


def test_the_manuals_example_finds_the_same_outcomes(tmp_path, monkeypatch):
    manual = Path(__file__).parents[2] / "docs" / "archive.md"
    example = manual.read_text().split("```python")[1].split("```")[0]
    monkeypatch.chdir(tmp_path)
    decisions = [decision(1, on=1), decision(1), decision(2)]
    add(Archive(ArchiveSettings()), decisions, [label(1, False, on=3), label(1, on=2), label(1)])

    exec(example, names := {})

    outcomes = names["outcomes"].sort("id").select("id", "time", "label")
    assert outcomes.rows() == [("1", day(0), False), ("2", day(0), None)]


def test_the_manuals_example_agrees_with_the_summary_on_reused_ids(tmp_path, monkeypatch):
    manual = Path(__file__).parents[2] / "docs" / "archive.md"
    monkeypatch.chdir(tmp_path)
    archive, random = Archive(ArchiveSettings()), Random(0)
    for _ in range(2):
        decisions = [
            decision(
                random.randrange(150),
                random.choice([0, 0.01, 2, 30]),
                offset=random.randrange(10**9),
                amount=random.choice([20.0, 21.0]),
                fraud_probability=random.choice([0.1, 0.1, 0.1, None]),
            )
            for _ in range(200)
        ]
        days = [None, -1, 1, 1.5, 29.5, 40]
        labels = [label(random.randrange(150), n % 2 == 0, random.choice(days)) for n in range(150)]
        add(archive, decisions, labels)
        summary = archive.summary(Policy(default=0.5), window_days=40)

    exec(manual.read_text().split("```python")[1].split("```")[0], names := {})

    outcomes = names["outcomes"]
    frauds = outcomes.drop_nulls("fraud_probability").filter("label")["time"].dt.epoch("d")
    assert summary.counts.decisions == outcomes.height and summary.counts.reused_ids > 50
    assert totals(summary, "day", figure="fraud") == Counter(frauds)
