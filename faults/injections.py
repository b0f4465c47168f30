"""The faults. Each does its harm, sees that the promises hold meanwhile, and undoes it."""

import resource
import shutil
import time
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import NamedTuple

from faults.checker import UNREPORTED_SECONDS
from faults.evidence import read_topic
from faults.repeating import Repeating
from fraudgate_stream.redis_client import connect_redis

NOUNS = {
    "screen": "screener",
    "collect": "collector",
    "recalibrate": "worker",
    "console": "console",
}
EXIT_SECONDS = 60


class Fault(NamedTuple):
    inject: Callable
    longest_wait: float | None = None  # the seconds for which a transaction may go undecided


def _victim(system, role):
    return system.random.choice(system.supervisor.running(role))


def _end(system, processes, how):
    system.make_busy()
    for process in processes:
        system.supervisor.signal(process, how)
    for process in processes:
        status = process.wait(EXIT_SECONDS)
        assert how == SIGKILL or status == 0, f"{process.log_path} ended with status {status}"


def end_one(role, how, system):
    _end(system, [_victim(system, role)], how)


def kill_all(system):
    _end(system, system.supervisor.running(), SIGKILL)


@contextmanager
def frozen(process):
    process.send_signal(SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(SIGCONT)


def freeze(role, system):
    system.make_busy()
    with frozen(_victim(system, role)):
        time.sleep(system.deployment.settings.kafka.session_timeout_seconds + 1)
        system.catch_up("screen", "collect")


def _scale(system, role, count):
    system.supervisor.wanted[role] = count
    running = system.supervisor.running(role)
    _end(system, system.random.sample(running, max(0, len(running) - count)), SIGTERM)


def join_and_leave(role, system):
    usual = system.supervisor.wanted[role]
    _scale(system, role, usual + 1)
    system.settle()
    _scale(system, role, usual)


def restart_broker(how, system):
    system.make_busy()
    system.kafka.stop(how)
    system.kafka.start()


def add_partitions(system):
    for topic in ("transactions", "decisions", "labels"):
        system.deployment.grow_topic(topic, system.random.randint(5, 8))
    for role, topic in (("screen", "transactions"), ("collect", "labels")):
        system.wait(lambda pair=(role, topic): system.deployment.offsets(*pair)[4:5] > [(1, 0)])


def _restart_screeners_without_redis(system):
    system.await_refusal()
    _end(system, system.supervisor.running("screen"), SIGTERM)
    system.catch_up("screen", "collect")


def stop_redis(system):
    system.redis.stop()
    _restart_screeners_without_redis(system)
    system.redis.start()


def hang_redis(system):
    with frozen(system.redis.process):
        _restart_screeners_without_redis(system)


def _restore_after(system, damage):
    """Screening goes on, through a restart too, until an operator restores the policy."""
    settings = system.deployment.settings.redis
    # A change that was already under way would repair Redis, so the damage is done over and over.
    with (
        connect_redis(settings) as redis,
        Repeating(lambda: damage(redis, settings.key("policy")), pause_seconds=0.05),
    ):
        system.await_refusal()
        _end(system, [_victim(system, "screen")], SIGTERM)
        system.require_status_to_say("thresholds restore")
        system.wait(lambda: sum(not m.problems for m in system.heartbeats("screen")) == 2)
        system.catch_up("screen")
    newest = max(change["version"] for change in system.acknowledged())
    restored = system.deployment.json("thresholds", "restore")["version"]
    assert restored >= newest, f"restore gave version {restored}, after {newest} was acknowledged"
    system.await_change()


def wipe_redis(system):
    system.redis.stop()
    shutil.rmtree(system.redis_folder)
    system.redis.start()
    _restore_after(system, lambda redis, key: redis.delete(key))


def corrupt_policy(system):
    _restore_after(system, lambda redis, key: redis.set(key, b'{"format": 1, "vers\xff'))


def outlast_archive_failure(system):
    system.make_busy()
    system.wait(lambda: all("archive" in str(m.problems) for m in system.heartbeats("collect")))
    system.catch_up("screen")
    # What it could not write must still be in Kafka for its successor.
    _end(system, [_victim(system, "collect")], SIGKILL)


def block_archive(system):
    """File modes would not stop root, but a file where the folder should be does."""

    def point_at(target):
        draft = system.deployment.folder / "archive.new"
        draft.symlink_to(target)
        draft.replace(system.deployment.folder / "archive")

    point_at(system.deployment.config)
    outlast_archive_failure(system)
    point_at(system.archive)


def fill_archive(system):
    """A limit on the size of files cuts writes short, as a full disk does."""

    def limit_files(size):
        for role in ("collect", "recalibrate"):
            for process in system.supervisor.running(role):
                resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit_files(system.random.randrange(4000))
    outlast_archive_failure(system)
    limit_files(resource.RLIM_INFINITY)


def expire_input(system):
    deployment, usual = system.deployment, system.supervisor.wanted["screen"]
    _scale(system, "screen", 0)
    system.make_busy()
    system.traffic.flush()
    committed, _ = deployment.offsets("screen", "transactions")[0]
    system.expired = read_topic(deployment, "transactions", partition=0)
    lost = system.lost_to_retention = range(committed, system.expired["offset"].max())
    deployment.expire("transactions", 0, before=lost.stop)
    system.require_status_to_say(f"{len(lost):,} messages of ")
    _scale(system, "screen", usual)
    system.require_status_to_say(f"{len(lost):,} messages were lost to Kafka's retention")


def hold_up_payments(system):
    """Too few to make a backlog, behind an upstream transaction that nobody ends."""
    with system.traffic.paused():
        system.traffic.flush()
        system.catch_up("screen")
        with system.traffic.open_transaction():
            system.traffic.burst(100)
            time.sleep(UNREPORTED_SECONDS + 15)


# A screener that dies or hangs holds its partitions until its session ends. Nothing else may.
PROMPT, AFTER_SESSION = 5, 15


def _process_faults():
    for role, noun in NOUNS.items():
        limit = AFTER_SESSION if role == "screen" else PROMPT
        yield f"kill -9 a {noun}", Fault(partial(end_one, role, SIGKILL), limit)
        yield f"SIGTERM a {noun}", Fault(partial(end_one, role, SIGTERM), PROMPT)
        yield f"SIGSTOP a {noun}", Fault(partial(freeze, role), limit)
    for role in ("screen", "collect"):
        yield f"a {NOUNS[role]} joins, one leaves", Fault(partial(join_and_leave, role), PROMPT)


FAULTS = {
    **dict(_process_faults()),
    "kill -9 every process": Fault(kill_all),
    "broker killed, restarted": Fault(partial(restart_broker, SIGKILL)),
    "broker stopped, restarted": Fault(partial(restart_broker, SIGTERM)),
    "partitions added": Fault(add_partitions),
    "Redis stopped, screeners restarted": Fault(stop_redis),
    "Redis hung, screeners restarted": Fault(hang_redis),
    "Redis restarted empty": Fault(wipe_redis, PROMPT),
    "corrupt policy in Redis": Fault(corrupt_policy, PROMPT),
    "archive unwritable": Fault(block_archive, PROMPT),
    "archive full": Fault(fill_archive, PROMPT),
    "input lost to retention": Fault(expire_input),
}
LONG_FAULTS = {"a few payments held up for 75 s": Fault(hold_up_payments)}
