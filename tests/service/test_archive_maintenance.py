import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from fraudgate_stream.archive import maintenance, series, table
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.storage import open_storage
from fraudgate_stream.archive.summary import Counts
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.settings import ArchiveSettings
from testbed.outcomes import add, day, decision, label
from testbed.s3 import SECRET, S3Server

MUCH_LATER = day(5000)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(params=["folder", "s3"])
def settings(request, tmp_path):
    place = {"path": str(tmp_path)}
    if request.param == "s3":
        place = request.getfixturevalue("s3").archive_settings(f"risk team/{uuid.uuid4()}")
    return ArchiveSettings(**place, retention_days=10)


def traffic(days):
    return [decision(f"{on}-{n}", on) for on in days for n in range(20)]


def test_several_writers_compact_at_once_and_lose_nothing(settings):
    def collect(name):
        archive = Archive(settings)
        for n in range(9):
            add(archive, [decision(f"{name}{n}")], [label(f"{name}{n}")] if n % 3 == 0 else [])
            maintenance.compact(archive)
        return archive.summary().counts.decisions

    with ThreadPoolExecutor(3) as pool:
        assert max(pool.map(collect, "abc")) == 27

    archive = Archive(settings)
    maintenance.compact(archive)
    assert archive.summary().counts == Counts(decisions=27, labelled=9, frauds=9)
    assert len(archive.decisions.files()) < 12
    assert archive.lookup("b3").labels[0].is_fraud


def test_retention_takes_old_days_with_their_labels_across_days_without_traffic(settings):
    archive = Archive(settings)
    resent = decision("0-1", on=20)
    labels = [label("0-0"), label("0-1"), label("20-0"), label("still to come", on=0)]
    add(archive, [*traffic([0, 9, 10, 20]), resent], labels)
    add(archive, traffic([1]))
    archive.summary()

    maintenance.expire(archive, MUCH_LATER)

    expected = Counts(decisions=41, labelled=2, frauds=2, unmatched_labels=1)
    assert archive.summary().counts == Archive(settings).summary().counts == expected
    assert archive.lookup("0-0") == archive.lookup("9-0") == ([], [], [], [], 0)
    assert archive.lookup("10-0").decisions


def test_retention_leaves_a_reused_id_only_the_labels_of_its_newer_payment(tmp_path):
    archive = Archive(ArchiveSettings(path=str(tmp_path), retention_days=10))
    reused = [decision(id, on) for id in "abc" for on in (0, 30)]
    labels = [label("a", on=25), label("b"), label("c", on=5), label("c", False, on=31)]
    add(archive, [*traffic([0, 30]), *reused], labels)

    maintenance.expire(archive, MUCH_LATER)

    assert archive.summary().counts == Counts(decisions=23, labelled=1)
    assert [each.label_time for each in archive.lookup("c").labels] == [day(31)]


def test_a_write_survives_retention_that_commits_in_the_middle_of_it(tmp_path, monkeypatch):
    settings = ArchiveSettings(path=str(tmp_path), retention_days=10)
    archive = Archive(settings)
    add(archive, traffic([0, 20]))
    write = archive.decisions._write

    def overtaken(*arguments, **options):
        maintenance.expire(Archive(settings), MUCH_LATER)
        return write(*arguments, **options)

    monkeypatch.setattr(archive.decisions, "_write", overtaken)
    add(archive, traffic([21]))

    assert archive.summary().counts == Counts(decisions=40)


@pytest.mark.parametrize("stray", [15, 4000, 60_000])
def test_a_wrongly_dated_event_moves_nothing(tmp_path, stray):
    archive = Archive(ArchiveSettings(path=str(tmp_path), retention_days=10))
    add(archive, [*traffic(range(5)), decision("stray", on=stray)])

    maintenance.expire(archive, MUCH_LATER)

    assert archive.summary().clock == day(4)
    assert series.by_segment(archive.summary()).height == 5
    assert archive.summary().counts.decisions == 101


def test_a_flood_dated_in_the_future_expires_nothing(tmp_path):
    archive = Archive(ArchiveSettings(path=str(tmp_path), retention_days=10))
    add(archive, traffic([0, 1, 400, 401, 402]))

    maintenance.expire(archive, now=day(2))

    assert archive.summary().counts.decisions == 100


def test_vacuum_deletes_replaced_files_and_no_others(settings, monkeypatch):
    monkeypatch.setitem(table.PROPERTIES, "delta.deletedFileRetentionDuration", "interval 0 hours")
    archive = Archive(settings)
    for n in range(maintenance.FILES_PER_MERGE):
        add(archive, [decision(n)])
    replaced = archive.decisions.files()
    maintenance.compact(archive)

    maintenance.vacuum(archive)

    assert not any(open_storage(settings).get(f"decisions/{file.path}") for file in replaced)
    assert archive.lookup("3").decisions
    assert Archive(settings).summary().counts == Counts(decisions=maintenance.FILES_PER_MERGE)


def test_vacuum_spares_a_file_that_is_about_to_be_committed(tmp_path):
    archive = Archive(ArchiveSettings(path=str(tmp_path)))
    archive.create()
    fresh, abandoned = (tmp_path / "decisions" / f"{name}.parquet" for name in ("new", "old"))
    fresh.touch()
    abandoned.touch()
    os.utime(abandoned, (0, 0))

    maintenance.vacuum(archive)

    assert (fresh.exists(), abandoned.exists()) == (True, False)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({"s3_secret_access_key": SECRET + "!"}, "403"), ({"path": "s3://absent/x"}, "NoSuchBucket")],
)
def test_a_mistake_in_the_s3_settings_is_named(s3, mistake, cause):
    archive = Archive(ArchiveSettings(**s3.archive_settings("x") | mistake))

    for use in (archive.create, archive.summary):
        with pytest.raises(Unavailable, match=cause) as refusal:
            use()
        assert SECRET not in str(refusal.value)


def test_an_s3_outage_is_reported_and_outlived(s3):
    archive = Archive(ArchiveSettings(**s3.archive_settings("outage")))
    add(archive, [decision(1)])
    s3.stop()
    try:
        with pytest.raises(Unavailable, match="s3://archive/outage"):
            add(archive, [decision(2)])
    finally:
        s3.start()

    add(archive, [decision(2)])

    assert archive.summary().counts == Counts(decisions=2)
