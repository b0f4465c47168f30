"""What is said and done when the profiles' topic is unfit, unread, cut short or made anew."""

import asyncio
import time

import polars as pl
import pytest

from fraudgate.errors import FraudgateError
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.collect.profile_upkeep import ProfileUpkeep
from fraudgate_stream.kafka import shared_profiles
from fraudgate_stream.kafka.profile_topic import FRAUDS, LOG, PACKS
from fraudgate_stream.operations.profile_status import check_profile_topics
from fraudgate_stream.operations.status import system_status
from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.deployment import wait_until
from testbed.operator import CommandLine
from testbed.raw_payments import INPUTS, PROFILES, raw_payments

PAYMENTS = raw_payments(300, days=5).drop("label_time").with_columns(is_fraud=False)


@pytest.fixture
def live(deployment):
    deployment.configure(profiles=PROFILES)
    deployment.init()
    return deployment


@pytest.fixture
def upkeep(live):
    (archive := Archive(live.settings.archive)).create()
    return ProfileUpkeep(live.settings, archive, lambda: True)


def load(live, payments):
    payments.write_csv(file := live.folder / "history.csv")
    CommandLine(live).text("profiles", "import", file)


def records(live, partition):
    return [each for each in live.records("profiles") if each.partition() == partition]


def status(live):
    return system_status(PolicyStore(live.settings), Archive(live.settings.archive))


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


@pytest.mark.parametrize("topic", ["profiles", "profile_secret"])
def test_status_fails_if_kafka_may_remove_records(live, topic):
    assert check_profile_topics(live.settings, has_collector=True) == ([], [])

    live.alter_topic(topic, "retention.ms", 86_400_000)

    wait_until(lambda: f"{live.topic(topic)} has retention.ms" in str(status(live).problems))


def test_status_reports_rows_that_no_collector_reads(live, upkeep):
    load(live, PAYMENTS)
    upkeep.run_once()
    an_hour_ago = int(time.time() - 3600) * 1000
    live.send("profiles", [records(live, LOG)[0].value()], partition=LOG, timestamp=an_hour_ago)

    assert "for 60 minutes" in str(status(live).warnings)
    (problem,), warnings = check_profile_topics(live.settings, has_collector=True)
    assert "no collector has read" in problem and not warnings
    upkeep.run_once()
    assert check_profile_topics(live.settings, has_collector=True) == ([], [])


def test_status_warns_of_lost_rows_unless_packs_have_them(live, upkeep):
    load(live, PAYMENTS[:100])
    upkeep.run_once()
    load(live, PAYMENTS[100:])

    live.expire("profiles", LOG, 1)
    assert check_profile_topics(live.settings, has_collector=True) == ([], [])
    live.expire("profiles", PACKS, 1)
    assert "has lost the rows" in str(status(live).warnings)


def test_a_collector_carries_on_in_a_topic_that_was_made_anew(live, upkeep):
    load(live, PAYMENTS[:100])
    upkeep.run_once()
    live.delete_topic("profiles")
    live.init()
    load(live, PAYMENTS[100:])  # at the offset that the archive has already
    archive = Archive(live.settings.archive)
    labels = PAYMENTS[[0, 200]].select("id", is_fraud=True, label_time="time")
    archive.add_labels(labels.with_columns(source=pl.lit("bank"), final=False))

    wait_until(lambda: not upkeep.run_once())

    rows = archive.profile_rows.scan(archive.profile_rows.files()).collect()
    assert rows["number"].n_unique() == rows["place"].n_unique() == len(PAYMENTS)
    assert records(live, PACKS) and records(live, FRAUDS)
    for card in PAYMENTS["card"][[0, 200]]:
        shown = CommandLine(live).json("profiles", "show", "card", card, "--at", "2026-01-07")
        assert shown["inputs"]["profiles.card.frauds_7d"] >= 1


def test_a_screener_says_when_it_is_behind_and_when_the_topic_was_made_anew(live, monkeypatch):
    monkeypatch.setattr(shared_profiles, "BEHIND_SECONDS", 1)
    for part in PAYMENTS.iter_slices(100):
        load(live, part)
    shared = shared_profiles.SharedProfiles(live.settings)

    def says(words):
        return words in str(shared.warnings(INPUTS))

    async def run():
        await shared.load()
        await until(lambda: says("s behind"))
        following = asyncio.create_task(shared.follow())
        await until(lambda: not says("s behind"))
        assert not says("made anew")
        await asyncio.to_thread(live.delete_topic, "profiles")
        await asyncio.to_thread(live.init)
        await asyncio.to_thread(load, live, PAYMENTS)
        await until(lambda: says("made anew"))
        following.cancel()

    asyncio.run(run())


def test_a_screener_stops_if_rows_were_deleted_before_it_read_them(live):
    shared = shared_profiles.SharedProfiles(live.settings)
    asyncio.run(shared.load())
    for part in PAYMENTS.iter_slices(150):
        load(live, part)
    live.expire("profiles", LOG, 1)

    with pytest.raises(FraudgateError, match="before this screener read them"):
        asyncio.run(asyncio.wait_for(shared.follow(), 60))
