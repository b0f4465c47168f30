"""Redis failing over, behind one address or under Sentinel."""

import signal
import socket
from contextlib import suppress

import pytest
import redis
from confluent_kafka import Consumer

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate_stream.demo.redis_server import RedisServer
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.operations.swap import ModelRefused, loaded_everywhere
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.telemetry.registry import Process
from testbed.deployment import Deployment, wait_until
from testbed.sentinel import SentinelGroup

PASSWORD = "sentinel-s3cret"


@pytest.mark.parametrize("call", ["announce", "processes", "wait_for_change"])
def test_a_client_leaves_a_demoted_primary(deployment, redis_server, tmp_path, monkeypatch, call):
    store, look_up = PolicyStore(deployment.settings), socket.getaddrinfo
    beat = Process(name="a", role="screen", metrics_url="", started_at=0, seen_at=0)
    use = {
        "announce": lambda: store.registry.announce(beat),
        "processes": store.registry.processes,
        "wait_for_change": store.wait_for_change,
    }[call]
    use()

    with RedisServer(tmp_path / "promoted") as promoted:
        redis.Redis.from_url(redis_server.url).replicaof("127.0.0.1", promoted.port)
        # As when a managed service points its name at the new primary.
        monkeypatch.setattr(
            socket, "getaddrinfo", lambda host, _, *rest: look_up(host, promoted.port, *rest)
        )

        with pytest.raises(Unavailable, match="a replica, not the primary"):
            use()
        use()

        assert store.client.info()["tcp_port"] == promoted.port


def test_a_screener_follows_sentinel_and_outlasts_its_silence(kafka, tmp_path):
    with (
        SentinelGroup(tmp_path / "redis", PASSWORD) as group,
        Deployment(tmp_path, kafka.address, group.url, redis=group.redis_settings()) as deployment,
    ):
        deployment.init()
        deployment.publish(default=0.5)
        screener, store = deployment.start("screen"), PolicyStore(deployment.settings)

        def runs(version):
            with suppress(Unavailable):
                return [each.policy_version for each in store.registry.processes()] == [version]

        wait_until(lambda: runs(1))
        group.await_replica()
        old = group.primary()

        group.fail_over()

        wait_until(lambda: store.client.info()["tcp_port"] != old.port)
        # Sentinel has yet to demote it, so nothing but asking could have moved the client.
        assert redis.Redis("127.0.0.1", old.port, password=PASSWORD).role()[0] == b"master"
        store.commit(Policy(default=0.4), based_on=1)
        wait_until(lambda: runs(2))

        for sentinel in group.sentinels:
            sentinel.process.send_signal(signal.SIGSTOP)
        store.commit(Policy(default=0.3), based_on=2)
        wait_until(lambda: runs(3))
        for sentinel in group.sentinels:
            sentinel.process.send_signal(signal.SIGCONT)

        assert screener.stop() == 0 and PASSWORD not in screener.log()
        for wrong in ("sentinel_service", "sentinel_password"):
            deployment.configure(redis={wrong: "wrong-s3cret"})
            with pytest.raises(FraudgateError, match=wrong) as refusal:
                PolicyStore(deployment.settings).current()
            assert "s3cret" not in str(refusal.value)


def test_a_swap_refuses_while_a_screener_sends_no_heartbeat(deployment, monkeypatch):
    monkeypatch.setattr("fraudgate_stream.operations.swap.ABSENT_AFTER_SECONDS", 0)
    deployment.configure(kafka={"session_timeout_seconds": 1})
    group = deployment.settings.kafka.group("screen")
    member = Consumer({"bootstrap.servers": deployment.brokers, "group.id": group})
    member.subscribe([deployment.topic("transactions")])
    wait_until(lambda: member.poll(0.1) or member.assignment())

    with (
        pytest.raises(ModelRefused, match=r"1 of the 1 screeners .* no heartbeat"),
        loaded_everywhere(PolicyStore(deployment.settings), Policy(default=0.5)),
    ):
        pass
    member.close()
