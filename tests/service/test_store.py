import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate_stream.errors import Conflict, CorruptPolicy, NeedsRestore, Unavailable
from fraudgate_stream.kafka.lag import group_positions
from fraudgate_stream.policy_store import live
from fraudgate_stream.policy_store.journal import Journal, latest_journalled
from fraudgate_stream.policy_store.policies import PolicyStore


@pytest.fixture
def store(deployment):
    return PolicyStore(deployment.settings)


def commit_several(store, count):
    return [store.commit(Policy(default=n / 100), based_on=n) for n in range(count)]


def journal_only(deployment, version, parent_offset, reason):
    """The record of a writer that got no further than the journal."""
    policy = Policy(default=1.0, version=version, reason=reason, created_at="2030-01-01T00:00Z")
    headers = {"version": str(version), "parent_offset": str(parent_offset)}
    deployment.send("policies", [policy.model_dump_json().encode()], headers=headers)


def test_commits_are_numbered_and_an_outdated_one_is_refused(store, deployment):
    assert store.current() is latest_journalled(deployment.settings) is None
    first, second = commit_several(store, 2)

    with pytest.raises(Conflict) as refusal:
        store.commit(Policy(default=0.9), based_on=1)

    assert (first.version, second.version) == (1, 2)
    assert refusal.value.newer == store.current() == second
    assert store.history() == [second, first]


def test_a_writer_that_died_after_the_journal_blocks_nobody(store, deployment):
    commit_several(store, 1)
    journal_only(deployment, 2, 0, "killed")

    with pytest.raises(Conflict, match="killed"):
        store.commit(Policy(default=0.5), based_on=1)

    assert store.current().reason == "killed"
    assert store.commit(Policy(default=0.5), based_on=2).version == 3


@pytest.mark.parametrize("paused_before", ["journal", "redis"])
def test_a_writer_that_wakes_up_late_undoes_nothing(store, deployment, monkeypatch, paused_before):
    commit_several(store, 1)
    paused, woken = threading.Event(), threading.Event()
    owner, name = (Journal, "append") if paused_before == "journal" else (PolicyStore, "_install")
    step = getattr(owner, name)

    def step_after_a_pause(*arguments):
        if not paused.is_set():
            paused.set()
            woken.wait(20)
        return step(*arguments)

    monkeypatch.setattr(owner, name, step_after_a_pause)
    with ThreadPoolExecutor() as pool:
        late = pool.submit(store.commit, Policy(default=0.9, author="late"), 1)
        paused.wait(20)
        for based_on in (1, 2):
            with suppress(Conflict):
                store.commit(Policy(default=0.1, author="prompt"), based_on)
        woken.set()

    is_acknowledged = not isinstance(late.exception(), Conflict)
    assert is_acknowledged == (store.get(2).author == "late") == (paused_before == "redis")
    assert store.current() == store.get(3) == latest_journalled(deployment.settings)


def test_every_reader_passes_over_void_and_foreign_records(store, deployment):
    chance = random.Random(1)
    committed, offsets, end = [], [-1], 0
    for based_on in range(10):
        committed.append(store.commit(Policy(default=0.1), based_on))
        offsets.append(end)
        end += 1
        for _ in range(chance.randrange(3)):
            stale = chance.randint(1, based_on + 1)
            journal_only(deployment, stale, offsets[stale - 1], "woke up late")
            end += 1
        if based_on % 3 == 0:
            deployment.send("policies", [b"junk", None])
            end += 2
        assert latest_journalled(deployment.settings) == committed[-1]

    assert [store.get(policy.version) for policy in committed] == committed
    assert store.history(100) == committed[::-1]
    assert store.history(3, before=6) == committed[4:1:-1]
    assert store.history(before=1) == []
    with pytest.raises(FraudgateError, match="no version 11"):
        store.get(11)


@pytest.mark.parametrize("damage", ["wiped", "stale", "garbage", "wrong type", "edited"])
def test_writers_refuse_a_damaged_redis_until_it_is_restored(store, deployment, damage):
    first, _, third = commit_several(store, 3)
    key = deployment.settings.redis.key("policy")
    store.client.flushall()
    documents = {
        "stale": first.model_dump_json(),
        "garbage": b"\xff{",
        "edited": third.replace(default=0.99).model_dump_json(),
    }
    if damage in documents:
        store.client.set(key, documents[damage])
    elif damage == "wrong type":
        store.client.rpush(key, "x")

    for based_on in (0, 1, 3):
        with pytest.raises(NeedsRestore, match="thresholds restore"):
            store.commit(Policy(default=0.5), based_on)
    if damage in ("garbage", "wrong type"):
        with pytest.raises(CorruptPolicy):
            store.current()

    assert store.restore() == store.current() == third
    assert store.commit(Policy(default=0.5), based_on=3).version == 4


def test_numbering_goes_on_when_kafka_lost_the_journal(store, deployment):
    *_, last = commit_several(store, 3)
    deployment.configure(topics={"policies": deployment.topic("policies") + "-empty"})
    store = PolicyStore(deployment.settings)
    with pytest.raises(FraudgateError, match="fraudgate init"):
        store.history()
    deployment.init()

    with pytest.raises(NeedsRestore):
        store.commit(Policy(default=0.5), 3)
    with pytest.raises(NeedsRestore, match="journal lacks version 3"):
        store.verified()

    assert store.restore() == last
    assert store.commit(Policy(default=0.5), based_on=3).version == 4
    assert store.get(3) == last


def test_a_hung_redis_changes_nothing_and_the_journal_still_answers(
    deployment, redis_server, monkeypatch
):
    (first,) = commit_several(PolicyStore(deployment.settings), 1)
    monkeypatch.setattr("fraudgate_stream.redis_client.TIMEOUT_SECONDS", 0.2)
    redis_server.process.send_signal(signal.SIGSTOP)

    with pytest.raises(Unavailable):
        PolicyStore(deployment.settings).commit(Policy(default=0.5), based_on=1)

    assert latest_journalled(deployment.settings) == first


def test_a_watcher_is_woken_by_commits_and_staging(store, deployment, monkeypatch):
    monkeypatch.setattr("fraudgate_stream.redis_client.TIMEOUT_SECONDS", 600)
    monkeypatch.setattr(live, "REREAD_SECONDS", 500)  # so only a notification can wake it
    watcher = PolicyStore(deployment.settings)
    assert watcher.wait_for_change() == (None, None)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(watcher.wait_for_change)
        (first,) = commit_several(store, 1)
        assert waiting.result(30) == (first, None)
    watcher.client.connection_pool.disconnect()
    with store.staging(first, seconds=60):
        assert watcher.wait_for_change() == (first, first)
    assert watcher.wait_for_change() == (first, None)


def test_thousands_of_segments_fit_and_redis_keeps_one_version(store):
    chance = random.Random(1)
    bands = Policy(default=None).segmentation.bands
    table = {f"merchant-{n}/{band}": chance.random() for n in range(4000) for band in bands}

    for based_on in range(2):
        store.commit(Policy(default=0.5, thresholds=table), based_on)

    assert store.get(1).thresholds == table
    assert store.client.dbsize() == 2


def test_lag_counts_what_waits_and_what_retention_took(deployment):
    kafka, topic = deployment.settings.kafka, deployment.topic("transactions")
    deployment.send("transactions", [{}] * 10, partition=0)

    def lag():
        positions = group_positions(kafka, "screen", [topic])
        return {where: (at.committed, len(at.waiting), at.lost) for where, at in positions.items()}

    assert lag() == {(topic, 0): (None, 10, 0), (topic, 1): (None, 0, 0)}

    member = Consumer({"bootstrap.servers": kafka.brokers, "group.id": kafka.group("screen")})
    member.commit(offsets=[TopicPartition(topic, 0, 3)], asynchronous=False)
    member.close()
    admin = AdminClient({"bootstrap.servers": kafka.brokers})
    for deletion in admin.delete_records([TopicPartition(topic, 0, 8)]).values():
        deletion.result(30)

    assert lag() == {(topic, 0): (3, 2, 5), (topic, 1): (None, 0, 0)}
