"""The faults that need three brokers, Sentinel or S3."""

import time
from functools import partial
from signal import SIGKILL, SIGTERM

from faults.injections import PROMPT, Fault, frozen, outlast_archive_failure
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.redis_client import ASK_SENTINELS_SECONDS


def _leader(system):
    topic = system.random.choice(["transactions", "decisions", "flags"])
    return system.kafka.leader(system.deployment.topic(topic))


def _coordinator(system):
    return system.kafka.coordinator(system.deployment.settings.kafka.group("screen"))


def _work_without_it(system):
    """The broker comes back only once the other two have been seen to be enough."""
    system.make_busy()
    system.traffic.flush()
    system.catch_up("screen")
    system.catch_up("collect")


def kill_broker(choose, system):
    broker = system.kafka.brokers[choose(system)]
    system.make_busy()
    broker.stop(SIGKILL)
    _work_without_it(system)
    system.kafka.bring_back(broker)


def freeze_broker(choose, system):
    broker = system.kafka.brokers[choose(system)]
    system.make_busy()
    with frozen(broker.process):
        _work_without_it(system)
    system.kafka.await_in_sync()


def cut_off_broker(from_clients, system):
    """One that clients still reach goes on taking their writes, though it cannot confirm them."""
    node = _leader(system)
    system.make_busy()
    with system.kafka.network.cut_off(node, from_clients):
        _work_without_it(system)
    system.kafka.await_in_sync()


def restart_in_turn(system):
    for broker in system.kafka.brokers.values():
        system.make_busy()
        broker.stop(SIGTERM)
        system.kafka.bring_back(broker)


def stop_s3(system):
    system.s3.stop()
    outlast_archive_failure(system)
    system.s3.start()


def _follow_failover(system):
    """Every process finds the new primary, and a change reaches the screeners through it."""
    time.sleep(2 * ASK_SENTINELS_SECONDS)  # until then, the old primary may still take changes
    changes = len(system.acknowledged())

    def takes_changes():
        # A failover can lose the newest versions. The operator then does as `status` says.
        if "thresholds restore" in system.deployment.run("status", "--json", check=False).stdout:
            system.deployment.run("thresholds", "restore")
            return False
        return len(system.acknowledged()) > changes

    system.wait(takes_changes)
    system.settle()
    version = PolicyStore(system.deployment.settings).current().version
    system.wait(lambda: all(m.policy_version >= version for m in system.heartbeats("screen")))


def kill_redis_primary(system):
    system.redis.await_replica()
    old = system.redis.primary()
    old.stop()
    system.wait(lambda: system.redis.primary() is not old)
    _follow_failover(system)
    old.start()


def demote_redis_primary(system):
    system.redis.await_replica()
    system.redis.fail_over()
    _follow_failover(system)


FAULTS = {
    "kill -9 a leader": Fault(partial(kill_broker, _leader)),
    "SIGSTOP a leader": Fault(partial(freeze_broker, _leader)),
    "kill -9 the coordinator": Fault(partial(kill_broker, _coordinator)),
    "SIGSTOP the coordinator": Fault(partial(freeze_broker, _coordinator)),
    "brokers restarted in turn": Fault(restart_in_turn),
    "a leader cut off from everyone": Fault(partial(cut_off_broker, True)),
    "a leader cut off from its peers": Fault(partial(cut_off_broker, False)),
    "S3 stopped": Fault(stop_s3, PROMPT),
    "kill -9 the Redis primary": Fault(kill_redis_primary, PROMPT),
    "the Redis primary demoted": Fault(demote_redis_primary, PROMPT),
}
