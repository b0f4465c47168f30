"""A process that has work and makes no progress recovers or exits, and `status` says so.

With FULL_OUTAGES=1 the two outages last seven minutes, under the default settings.
"""

import asyncio
import json
import os
import shutil
import signal
import sys
import time
import urllib.request
import uuid
from pathlib import Path

import msgspec
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from fraudgate.io.packed import Packed
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.operations.status import system_status
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.screen.screener import PACE
from fraudgate_stream.worker.worker import Worker
from testbed.cluster import KafkaCluster
from testbed.deployment import Deployment, wait_until
from testbed.kafka import KafkaBroker
from testbed.outcomes import decision

IS_FULL_LENGTH = bool(os.environ.get("FULL_OUTAGES"))
FULL_OUTAGE_SECONDS = 420
IMPATIENT = {"kafka": {"session_timeout_seconds": 6}, "telemetry": {"stall_seconds": 2}}
ZSTD = {"compression.type": "zstd"}


@pytest.fixture(scope="module")
def own_kafka(kafka_installed, tmp_path_factory):
    """A broker that a test may stop, and that enforces whatever ACLs it is given."""
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with KafkaBroker(tmp_path_factory.mktemp("own-kafka"), properties) as broker:
        yield broker


@pytest.fixture
def own_deployment(own_kafka, redis_server, tmp_path):
    with Deployment(tmp_path, own_kafka.address, redis_server.url) as deployment:
        deployment.init()
        deployment.publish(default=0.5)
        yield deployment


def payments(numbers, **more):
    return ({"id": number, "amount": 1, "score": 0.9, **more} for number in numbers)


def decisions(numbers):
    template = msgspec.json.encode(decision("ID"))
    return (template.replace(b'"ID"', b'"%d"' % number) for number in numbers)


def problems(deployment):
    settings = deployment.settings
    return " | ".join(system_status(PolicyStore(settings), Archive(settings.archive)).problems)


def wait_for_problem(deployment, role, words):
    return wait_until(lambda: [m for m in deployment.heartbeats(role) if words in str(m.problems)])


def wait_until_ready(deployment, role):
    return wait_until(lambda: [m for m in deployment.heartbeats(role) if not m.problems])[0]


def drain(deployment, role, topic):
    wait_until(lambda: deployment.lag(role, topic) == 0, timeout=120, interval=0.2)


def written(deployment):
    return sum(end for _, end in deployment.offsets("collect", "decisions"))


def patched(statement):
    """fraudgate, with a fault put in."""
    script = f"{statement}\nfrom fraudgate_stream.cli.main import main\nmain()"
    return [sys.executable, "-c", script]


@pytest.mark.timeout(900)
def test_a_collector_resumes_when_the_archive_is_back(deployment):
    if not IS_FULL_LENGTH:
        deployment.configure(**IMPATIENT, archive={"flush_seconds": 0.1})
    deployment.send("decisions", decisions([0]))
    collector = deployment.start("collect")
    drain(deployment, "collect", "decisions")
    archive, aside = deployment.folder / "archive", deployment.folder / "aside"
    archive.rename(aside)

    deployment.send("decisions", decisions([1]))
    wait_for_problem(deployment, "collect", "has gone")
    sent = 2 + (60 * FULL_OUTAGE_SECONDS if IS_FULL_LENGTH else 270_000)  # fills the buffer
    if IS_FULL_LENGTH:
        producer = Producer({"bootstrap.servers": deployment.brokers})
        for message in decisions(range(2, sent)):
            producer.produce(deployment.topic("decisions"), message, os.urandom(4))
            time.sleep(1 / 60)
        assert producer.flush(60) == 0
    else:
        deployment.send("decisions", decisions(range(2, sent)))
    wait_for_problem(deployment, "collect", "not in its Kafka consumer group")
    aside.rename(archive)

    drain(deployment, "collect", "decisions")
    wait_until_ready(deployment, "collect")
    assert Archive(deployment.settings.archive).summary().counts.decisions == sent
    assert collector.stop() == 0


@pytest.mark.timeout(900)
def test_a_screener_resumes_when_kafka_is_back(own_deployment, own_kafka):
    deployment = own_deployment
    if not IS_FULL_LENGTH:
        deployment.configure(**IMPATIENT)
    deployment.send("transactions", payments(range(5)))
    screener = deployment.start("screen")
    drain(deployment, "screen", "transactions")

    own_kafka.stop(signal.SIGTERM)
    try:
        wait_for_problem(deployment, "screen", "not in its Kafka consumer group")
        time.sleep(FULL_OUTAGE_SECONDS if IS_FULL_LENGTH else 3)
    finally:
        own_kafka.start()

    deployment.send("transactions", payments(range(5, 10)))
    drain(deployment, "screen", "transactions")
    assert sorted(int(each["id"]) for each in deployment.read("decisions")) == list(range(10))
    assert screener.stop() == 0


def test_a_process_that_may_not_join_its_group_exits_with_the_cause(own_deployment):
    deployment = own_deployment
    # Once a group has any ACL, all that no ACL allows is denied.
    groups = [deployment.settings.kafka.group(role) for role in ("screen", "collect")]
    others = ("User:other", "*", AclOperation.READ, AclPermissionType.ALLOW)
    acls = [AclBinding(ResourceType.GROUP, g, ResourcePatternType.LITERAL, *others) for g in groups]
    admin = AdminClient({"bootstrap.servers": deployment.brokers})
    for creation in admin.create_acls(acls).values():
        creation.result(30)

    processes = [deployment.start("screen"), deployment.start("collect")]

    for process, group in zip(processes, groups, strict=True):
        assert process.wait(60) == 1
        last_words = " ".join(process.log().rpartition("}")[2].split())
        assert group in last_words and "Read" in last_words and "Traceback" not in process.log()


def test_a_session_under_the_brokers_minimum_ends_the_process_with_the_cause(deployment):
    deployment.configure(kafka={"session_timeout_seconds": 3})
    deployment.publish(default=0.5)

    screener = deployment.start("screen")

    assert screener.wait(60) == 1
    assert "group.min.session.timeout.ms" in screener.log()


HANGS = {
    "a write": (
        "collect",
        "import time, fraudgate_stream.archive.archive as m\n"
        "m.Archive.add_decisions = lambda *_: time.sleep(600)",
        "the process has stalled",
    ),
    "the Kafka client": (
        "collect",
        "import asyncio, aiokafka.consumer.fetcher as m\n"
        "m.Fetcher._proc_fetch_request = lambda *_: asyncio.sleep(600)",
        "gets no answer for partition",
    ),
    "the event loop": (
        "screen",
        "import time, fraudgate_stream.screen.message_engine as m\n"
        "m.MessageEngine.decide = lambda *_: time.sleep(600)",
        "the process has stalled",
    ),
    "an extension that holds the GIL": (
        "screen",
        "import ctypes, fraudgate_stream.screen.message_engine as m\n"
        "m.MessageEngine.decide = lambda *_: ctypes.PyDLL(None).sleep(600)",
        "Timeout",
    ),
}


def test_a_stalled_process_exits(deployment):
    deployment.publish(default=0.5)
    deployment.send("transactions", payments([0]))
    deployment.send("decisions", decisions([0]))
    deployment.configure(**IMPATIENT, archive={"flush_seconds": 0.1})
    processes = {}
    for hang, (role, fault, _) in HANGS.items():  # side by side, since they mostly wait
        own_group = f"import os; os.environ['FRAUDGATE_KAFKA__GROUP_PREFIX'] = '{uuid.uuid4()}'"
        processes[hang] = deployment.start(role, program=patched(f"{own_group}\n{fault}"))

    for hang, process in processes.items():
        assert process.wait(90) == 1, hang
        assert HANGS[hang][2] in process.log(), hang


def test_nothing_begins_a_new_archive_where_a_volume_is_missing(deployment):
    deployment.configure(archive={"flush_seconds": 0.1})
    deployment.publish(default=0.5)
    deployment.send("decisions", decisions([0]))
    first = deployment.start("collect")
    drain(deployment, "collect", "decisions")
    first.stop()
    mount_point = deployment.folder / "archive"
    mount_point.rename(deployment.folder / "volume")
    mount_point.mkdir()
    deployment.send("decisions", decisions([1]))

    assert "--new-archive" in problems(deployment)
    with pytest.raises(Unavailable, match="it is missing"):
        Worker(deployment.settings).run_once()
    second = deployment.start("collect")
    wait_for_problem(deployment, "collect", "it is missing")
    assert not list(mount_point.iterdir()) and deployment.lag("collect", "decisions") == 1

    second.stop()
    deployment.start("collect", "--new-archive")
    drain(deployment, "collect", "decisions")
    assert Archive(deployment.settings.archive).summary().counts.decisions == 1


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_events_that_compress_well_take_little_memory(deployment):
    deployment.publish(default=0.5)
    padding = b',"pad":"' + b"x" * 200_000 + b'"}'
    unbatched = {**ZSTD, "message.max.bytes": 10**9, "batch.size": 10**9, "linger.ms": 5000}
    for topic, role, messages in (
        ("decisions", "collect", decisions(range(12_000))),
        ("transactions", "screen", map(msgspec.json.encode, payments(range(12_000)))),
    ):
        large = (message[:-1] + padding for message in messages)
        for options in (unbatched, *[ZSTD] * 5):  # the first makes one batch of 400 MB
            some = (next(large) for _ in range(2000))
            deployment.send(topic, some, options, partition=0)
        deployment.send(topic, [b" " * 200_000_000], unbatched, partition=0)

        process = deployment.start(role)

        drain(deployment, role, topic)
        assert peak_megabytes(process) < 600, role
        print(role, peak_megabytes(process))
        process.stop()
    assert written(deployment) == 2 * 12_000 + 1
    assert Archive(deployment.settings.archive).summary().counts.decisions == 12_000
    assert [letter["cause"] for letter in deployment.read("dead_letters")] == ["too_large"] * 2


def test_an_offset_past_the_end_of_the_log_is_reported_and_nothing_is_lost(deployment):
    deployment.publish(default=0.5)
    deployment.send("transactions", payments(range(10)), partition=0)
    deployment.move_offset("screen", "transactions", 0, 5000)
    assert "screen committed offset 5,000 in partition 0" in problems(deployment)

    screener = deployment.start("screen")

    wait_until(lambda: deployment.offsets("screen", "transactions")[0] == (10, 10))
    assert len(deployment.read("decisions")) == 10
    wait_until(lambda: "was read again from offset 0" in problems(deployment))
    assert "reading a partition again" in screener.log()
    screener.stop()
    assert "was read again from offset 0" in problems(deployment)


def test_payments_behind_an_open_transaction_count_as_waiting(deployment):
    deployment.publish(default=0.5)
    topic = deployment.topic("transactions")
    producer = Producer({"bootstrap.servers": deployment.brokers, "transactional.id": topic})
    producer.init_transactions(60)
    producer.begin_transaction()
    a_minute_ago = int(time.time() - 60) * 1000
    next_hour = a_minute_ago + 3_600_000  # a wrong clock must not hide the wait
    producer.produce(topic, json.dumps(next(payments([0]))), partition=0, timestamp=next_hour)
    producer.flush(60)
    deployment.send("transactions", payments(range(1, 50)), partition=0, timestamp=a_minute_ago)

    deployment.start("screen")

    metrics = wait_until_ready(deployment, "screen").metrics_url
    gauge = f'fraudgate_lag_records{{topic="{topic}"}} 50.0'.encode()
    wait_until(lambda: gauge in urllib.request.urlopen(metrics).read())
    assert f"messages in partition 0 of {topic} have waited" in problems(deployment)
    deployment.send("transactions", payments(range(50, 5000)), partition=0)
    assert "screen is behind, with 5,000" in problems(deployment)

    producer.commit_transaction(60)
    wait_until(lambda: written(deployment) == 5000)  # the broker ends it a moment after it answers
    drain(deployment, "screen", "transactions")
    assert problems(deployment) == ""


def screen_all(deployment):
    screener = deployment.start("screen")
    wait_until(lambda: "partitions assigned" in screener.log())
    drain(deployment, "screen", "transactions")
    return screener


def test_a_restart_repeats_nothing_and_does_not_forget_dead_letters(deployment):
    deployment.publish(default=0.5)
    deployment.send("transactions", [*payments(range(80)), *[b"junk"] * 20], partition=0)
    screen_all(deployment).stop()
    deployment.send("transactions", payments(range(80, 100)), partition=0)

    screen_all(deployment)

    found = "20 of 120 payments became dead letters in the last 5 minutes"
    wait_until(lambda: problems(deployment) == f"{found}; see `fraudgate dead-letters list`")


def test_repeats_after_a_crash_are_reported_for_a_while(deployment, monkeypatch):
    deployment.configure(kafka={"session_timeout_seconds": 6})
    deployment.publish(default=0.5)
    deployment.send("transactions", payments(range(10)), partition=0)
    dies_before_its_first_commit = patched(
        "import os, fraudgate_stream.kafka.transport.consumer as m\n"
        "m.BatchConsumer.finish = lambda *_: os._exit(9)"
    )
    assert deployment.start("screen", program=dies_before_its_first_commit).wait(60) == 9

    screen_all(deployment)

    assert written(deployment) == 20
    wait_until(lambda: problems(deployment).endswith("decided twice from offset 0 of partition 0"))
    monkeypatch.setattr("fraudgate_stream.telemetry.activity.RECENT_MINUTES", 0)
    wait_until(lambda: problems(deployment) == "")


def test_an_offset_that_was_moved_is_reported_with_what_it_repeats_or_skips(deployment):
    deployment.publish(default=0.5)
    deployment.send("transactions", payments(range(50)), partition=0)
    screen_all(deployment).stop()

    deployment.move_offset("screen", "transactions", 0, 30)
    screen_all(deployment).stop()
    assert written(deployment) == 70
    assert "from 50 to 30, so up to 20 payments are decided twice" in problems(deployment)

    deployment.move_offset("screen", "transactions", 0, 90)
    deployment.send("transactions", payments(range(50, 100)), partition=0)  # outgrows the offset
    screen_all(deployment)
    assert written(deployment) == 80
    skipped = "up to 40 payments were skipped; to decide them, reset it to 50"
    wait_until(lambda: problems(deployment).count(skipped) == 1)


@pytest.mark.parametrize("is_running", [False, True])
def test_nothing_is_skipped_in_a_log_that_lost_its_tail_and_grew_again(
    own_deployment, own_kafka, is_running
):
    deployment = own_deployment
    deployment.send("transactions", payments(range(10)), partition=0)
    (segment,) = own_kafka.data.glob(f"{deployment.topic('transactions')}-0/*.log")
    survives = segment.stat().st_size
    deployment.send("transactions", payments(range(10, 30)), partition=0)
    screener = screen_all(deployment)
    screener.send_signal(signal.SIGSTOP) if is_running else screener.stop()

    own_kafka.stop()
    os.truncate(segment, survives)  # as a power cut does to what was not flushed
    own_kafka.start()
    deployment.send("transactions", payments(range(30, 80)), partition=0)
    screener.send_signal(signal.SIGCONT) if is_running else deployment.start("screen")

    wait_until(lambda: deployment.offsets("screen", "transactions")[0] == (60, 60))
    assert sorted(int(each["id"]) for each in deployment.read("decisions")) == list(range(80))
    wait_until(lambda: "was read again from offset 10," in problems(deployment))


def test_an_older_copy_of_the_archive_is_refused_until_the_offsets_are_reset(deployment):
    deployment.configure(archive={"flush_seconds": 0.1})
    deployment.publish(default=0.5)
    archive, backup = deployment.folder / "archive", deployment.folder / "backup"
    deployment.send("decisions", decisions([0]), partition=0)
    first = deployment.start("collect")
    drain(deployment, "collect", "decisions")
    shutil.copytree(archive, backup)
    deployment.send("decisions", decisions([1]), partition=0)
    drain(deployment, "collect", "decisions")
    assert "older copy" not in problems(deployment)

    archive.rename(deployment.folder / "newest")
    backup.rename(archive)

    assert "the decisions table is an older copy" in problems(deployment)
    with pytest.raises(Unavailable, match="older copy"):
        Worker(deployment.settings).run_once()
    deployment.send("decisions", decisions([2]), partition=0)
    wait_for_problem(deployment, "collect", "older copy")
    first.stop()
    wait_until(lambda: not deployment.heartbeats("collect"))
    deployment.start("collect")
    wait_for_problem(deployment, "collect", "older copy")
    assert deployment.lag("collect", "decisions") == 1

    deployment.move_offset("collect", "decisions", 0, 0)
    drain(deployment, "collect", "decisions")
    assert Archive(deployment.settings.archive).summary().counts.decisions == 3
    wait_until(lambda: "older copy" not in problems(deployment))


@pytest.mark.timeout(600)
def test_a_screener_gets_past_a_frozen_broker_with_no_request_timing_out(
    kafka_installed, redis_server, tmp_path
):
    never_times_out = patched(
        "from fraudgate_stream.kafka import clients\n"
        "from fraudgate_stream.kafka.transport import group\n"
        "clients.REQUEST_TIMEOUT_MS = group.REQUEST_MARGIN_MS = 3_600_000"
    )
    with (
        KafkaCluster(tmp_path / "kafka") as cluster,
        Deployment(
            tmp_path, cluster.address, redis_server.url, kafka={"partitions": 3}
        ) as deployment,
    ):
        deployment.init()
        deployment.publish(default=0.5)
        screener = deployment.start("screen", program=never_times_out)
        wait_until_ready(deployment, "screen")
        # With three partitions it also leads one of each topic.
        frozen = cluster.brokers[cluster.coordinator(deployment.settings.kafka.group("screen"))]
        others = [broker.address for broker in cluster.brokers.values() if broker is not frozen]
        deployment.brokers = ",".join(others)
        producer = Producer({"bootstrap.servers": deployment.brokers, "socket.timeout.ms": 2000})

        frozen.process.send_signal(signal.SIGSTOP)
        for payment in payments(range(30)):
            topic = deployment.topic("transactions")
            producer.produce(topic, json.dumps(payment), partition=payment["id"] % 3)
        assert producer.flush(120) == 0

        drain(deployment, "screen", "transactions")
        assert {int(each["id"]) for each in deployment.read("decisions")} == set(range(30))
        assert screener.poll() is None


def test_sequence_numbers_wrap_to_zero(deployment):
    topic = deployment.topic("decisions")

    async def send():
        async with open_sender(deployment.settings.kafka, [topic]) as sender:
            # A broker takes any first number from a producer that is new to the partition.
            sender._producer._txn_manager._sequence_numbers[topic, 0] = 2**31 - 4
            for first in range(0, 9, 3):
                values = Packed.of([b"%d" % number for number in range(first, first + 3)])
                await sender.send(topic, values, values, 0)
                await sender.confirmation()

    deployment.send("decisions", [b"-1"], partition=0)
    asyncio.run(send())

    assert deployment.read("decisions") == list(range(-1, 9))


def test_a_crash_repeats_little_and_a_frozen_screener_wakes_to_repeat_nothing(deployment):
    deployment.configure(kafka={"session_timeout_seconds": 6})
    deployment.publish(default=0.95)
    backlog = 200_000
    events = (b'{"id":%d,"amount":1,"score":0.9}' % number for number in range(backlog))
    deployment.send("transactions", events, ZSTD)
    frozen = deployment.start("screen")
    wait_until(lambda: written(deployment), interval=0)

    def take_over(meanwhile):
        assignments = frozen.log().count("partitions assigned")
        frozen.send_signal(signal.SIGSTOP)
        meanwhile()
        drain(deployment, "screen", "transactions")
        frozen.send_signal(signal.SIGCONT)
        wait_until(lambda: frozen.log().count("partitions assigned") > assignments)
        return written(deployment)

    def send_more():
        for partition in (0, 1):
            deployment.send("transactions", payments(range(500)), partition=partition)

    total = take_over(lambda: deployment.start("screen"))
    assert 0 <= total - backlog <= PACE.largest_window + PACE.batch_records
    time.sleep(0.2)  # so that it has a fetch waiting at the broker, which is answered as it sleeps
    assert take_over(send_more) == total + 1000
