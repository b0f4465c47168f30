from confluent_kafka.admin import AdminClient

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
