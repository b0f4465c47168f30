"""Kafka and Redis with encryption and passwords, against the real servers."""

import asyncio
import re
from pathlib import Path

import pytest

from fraudgate.errors import FraudgateError
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.demo.redis_server import RedisServer, free_port
from fraudgate_stream.kafka.topics import create_topics
from fraudgate_stream.operations.dead_letters import DeadLetterQueue
from fraudgate_stream.operations.status import system_status
from fraudgate_stream.operations.thresholds import Thresholds
from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.certificates import Authority
from testbed.compose import ROOT
from testbed.deployment import Deployment, wait_until
from testbed.kafka import KafkaBroker

PASSWORD, WRONG_PASSWORD = "right-s3cret", "wrong-s3cret"
CARD = "4000123412341234"
LISTENERS = {
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "MISNAMED": "SSL",
    "SASL": "SASL_SSL",
    "BARE": "SASL_PLAINTEXT",
}
SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
LOGIN = "org.apache.kafka.common.security.{}LoginModule required {};"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("trusted") / "authority")


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("untrusted") / "authority")


@pytest.fixture(scope="module")
def broker(kafka_installed, authority, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure-kafka")
    keystore, misnamed = folder / "keystore.pem", folder / "misnamed.pem"
    keystore.write_text("".join(map(Path.read_text, authority.issue("kafka"))))
    misnamed.write_text("".join(map(Path.read_text, authority.issue("other", "DNS:other.test"))))
    plain = LOGIN.format("plain.Plain", f'user_fraudgate="{PASSWORD}"')
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority.certificate,
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.misnamed.ssl.keystore.location": misnamed,
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM]),
    }
    for listener in ("sasl", "bare"):
        properties[f"listener.name.{listener}.plain.sasl.jaas.config"] = plain
        for mechanism in SCRAM:
            key = f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"
            properties[key] = LOGIN.format("scram.Scram", "")
    users = [f"--add-scram={name}=[name=fraudgate,password={PASSWORD}]" for name in SCRAM]
    with KafkaBroker(folder, properties, LISTENERS, users) as broker:
        yield broker


@pytest.fixture(scope="module")
def redis_port(authority, tmp_path_factory):
    """A server that speaks TLS, and knows only the user that the manual describes."""
    manual = (ROOT / "docs" / "deploy.md").read_text()
    rules = re.search(r"^user fraudgate on .*", manual, re.MULTILINE)[0]
    folder, port = tmp_path_factory.mktemp("secure-redis"), free_port()
    Path(folder, "users.acl").write_text(f"user default off\n{rules.replace('PASSWORD', PASSWORD)}")
    certificate, key = authority.issue("redis")
    options = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key]
    options += ["--tls-auth-clients", "no", "--aclfile", folder / "users.acl"]
    with RedisServer(folder, list(map(str, options))):
        yield port


@pytest.fixture
def secured(broker, authority, redis_port, tmp_path):
    def make(listener, mechanism=None, password=PASSWORD, client_of=None, **sections):
        kafka = {"brokers": f"127.0.0.1:{broker.ports[listener]}"}
        if listener != "BARE":
            kafka |= {"tls": True, "ca_file": authority.certificate}
        if mechanism:
            kafka |= {"sasl_mechanism": mechanism, "username": "fraudgate", "password": password}
        if client_of:
            kafka |= zip(("cert_file", "key_file"), client_of.issue("client"), strict=True)
        redis = {"ca_file": authority.certificate, "prefix": "fraudgate"}
        deployment = Deployment(
            tmp_path,
            broker.address,
            f"rediss://fraudgate:{PASSWORD}@127.0.0.1:{redis_port}/0",
            kafka=kafka,
            redis=redis,
            archive={"flush_seconds": 0.2},
            telemetry={"log_level": "debug"},
        )
        deployment.configure(**sections)
        return deployment

    return make


@pytest.mark.parametrize(
    ("listener", "mechanism"),
    [
        ("TLS", None),
        ("MUTUAL", None),
        ("SASL", "PLAIN"),
        ("SASL", "SCRAM-SHA-512"),
        ("BARE", "SCRAM-SHA-256"),
    ],
)
def test_screening_collecting_and_a_change_work_and_log_no_secret(
    secured, authority, listener, mechanism
):
    with secured(listener, mechanism, client_of=listener == "MUTUAL" and authority) as deployment:
        settings = deployment.settings
        store, archive = PolicyStore(settings), Archive(settings.archive)
        left_by_the_last_case = ["policy", "resent", "activity:1", "screened:1"]
        store.client.delete(*map(settings.redis.key, left_by_the_last_case))
        deployment.init()
        deployment.publish(default=0.5)
        processes = [deployment.start("screen"), deployment.start("collect")]
        payment = {"amount": 20, "score": 0.3, "card": CARD}
        deployment.send("transactions", [{"id": "before", **payment}, {"amount": CARD}])
        deployment.read("decisions", at_least=1)

        Thresholds(settings, "analyst").set("*/*", 0.2, "an attack")
        wait_until(lambda: [m.policy_version for m in deployment.heartbeats("screen")] == [2])
        deployment.send("transactions", [{"id": "after", **payment}])

        (after,) = wait_until(lambda: archive.lookup("after").decisions)
        (before,) = wait_until(lambda: archive.lookup("before").decisions)
        assert (before.action, after.action) == ("allow", "block")
        with store.staging(store.current(), seconds=5):
            assert store.staged() == store.current()
        deployment.read("dead_letters", at_least=1)
        assert DeadLetterQueue(settings).resend().sent == 1
        wait_until(lambda: system_status(store, archive).ok)
        for process in processes:
            assert process.stop() == 0
            assert PASSWORD not in process.log() and CARD not in process.log()


def refusal_of(action):
    with pytest.raises(FraudgateError) as refusal:
        action()
    assert "s3cret" not in str(refusal.value)
    return str(refusal.value).lower()


def kafka_refusal(deployment):
    return refusal_of(lambda: asyncio.run(create_topics(deployment.settings)))


@pytest.mark.parametrize("mechanism", ["PLAIN", *SCRAM])
def test_kafka_names_a_wrong_password(secured, mechanism):
    assert "password" in kafka_refusal(secured("SASL", mechanism, WRONG_PASSWORD))


def test_kafka_names_an_untrusted_server(secured, stranger):
    assert "certificate" in kafka_refusal(secured("TLS", kafka={"ca_file": stranger.certificate}))


def test_kafka_names_a_certificate_for_another_host(secured):
    assert "certificate" in kafka_refusal(secured("MISNAMED"))


@pytest.mark.parametrize("is_presented", [True, False])
def test_kafka_names_an_untrusted_or_absent_client_certificate(secured, stranger, is_presented):
    assert "certificate" in kafka_refusal(secured("MUTUAL", client_of=is_presented and stranger))


def test_kafka_suggests_tls_or_sasl_where_the_broker_wants_it(secured, broker):
    assert "sasl" in kafka_refusal(secured("BARE"))
    assert "tls" in kafka_refusal(
        secured("BARE", kafka={"brokers": f"127.0.0.1:{broker.ports['TLS']}"})
    )


def test_redis_names_a_wrong_password(secured, redis_port):
    url = f"rediss://fraudgate:{WRONG_PASSWORD}@127.0.0.1:{redis_port}/0"
    store = PolicyStore(secured("TLS", redis={"url": url}).settings)
    assert "password" in refusal_of(store.current)


def test_redis_names_an_untrusted_server(secured, stranger):
    store = PolicyStore(secured("TLS", redis={"ca_file": stranger.certificate}).settings)
    assert "certificate" in refusal_of(store.current)


@pytest.mark.parametrize("role", ["screen", "collect"])
def test_a_process_with_a_wrong_password_stops_and_says_why(secured, role):
    with secured("SASL", "PLAIN", WRONG_PASSWORD) as deployment:
        process = deployment.start(role)

        assert process.wait(60) == 1
        assert "password" in process.log().splitlines()[-1]
        assert "s3cret" not in process.log() and "Traceback" not in process.log()
