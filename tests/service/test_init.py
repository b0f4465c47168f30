import socket

from confluent_kafka.admin import AdminClient

from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.deployment import Deployment


def test_init_creates_missing_topics_and_alters_none(deployment):
    deployment.configure(kafka={"partitions": 5}, topics={"flags": deployment.topic("flags") + "2"})

    outcomes = deployment.json("init")

    assert outcomes.pop(deployment.topic("flags")) == "created"
    assert set(outcomes.values()) == {"exists"}
    topics = AdminClient({"bootstrap.servers": deployment.brokers}).list_topics(timeout=30).topics
    assert len(topics[deployment.topic("transactions")].partitions) == 2
    assert len(topics[deployment.topic("policies")].partitions) == 1


def test_an_unreachable_broker_is_one_plain_error(tmp_path, redis_server):
    redis_server.stop()
    closed_address = f"127.0.0.1:{redis_server.port}"

    result = Deployment(tmp_path, closed_address, redis_server.url).run("init", check=False)

    assert result.returncode == 1
    assert result.stderr.startswith("error: cannot use Kafka")
    assert "Traceback" not in result.stderr


def test_a_silent_broker_in_the_list_does_not_stop_a_change(deployment, monkeypatch):
    monkeypatch.setattr("fraudgate_stream.kafka.clients.REQUEST_TIMEOUT_MS", 60_000)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent_address = f"127.0.0.1:{silent.getsockname()[1]}"
        deployment.configure(kafka={"brokers": f"{silent_address},{deployment.brokers}"})

        published = deployment.publish(default=0.5)

        assert PolicyStore(deployment.settings).verified() == published
