"""Bytes from Confluent's serialisers, through a running screener."""

import json
import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from fraudgate.errors import FraudgateError
from fraudgate.io.packed import Packed
from fraudgate.io.registered import RegisteredSchemas
from testbed.deployment import wait_until
from testbed.schema_registry import SchemaRegistry, apicurio, apicurio_jar

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
JSON_SCHEMA = '{"$schema": "http://json-schema.org/draft-07/schema#", "title": "P"}'


def record(name="Payment", **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": listed})


def serialised(url, schema, event, kind=AvroSerializer):
    naming = {"subject.name.strategy": lambda context, name: f"payments-{kind.__name__}"}
    serialiser = kind(
        schema_registry_client=SchemaRegistryClient({"url": url}),
        schema_str=schema,
        conf=naming,
    )
    return serialiser(event, SerializationContext("payments", MessageField.VALUE))


@pytest.fixture
def registry(deployment):
    with SchemaRegistry() as registry:
        deployment.configure(schema_registry={"url": registry.url})
        deployment.publish(default=0.5)
        yield registry


@pytest.fixture
def real_registry_url(deployment, tmp_path):
    try:
        jar = apicurio_jar()
    except FraudgateError as error:
        pytest.skip(f"cannot fetch Apicurio Registry: {error}")
    with apicurio(jar, tmp_path / "registry.log") as url:
        deployment.configure(schema_registry={"url": url})
        deployment.publish(default=0.5)
        yield url


def test_avro_and_json_are_read_through_schema_changes(deployment, real_registry_url):
    url = real_registry_url
    register = SchemaRegistryClient({"url": url}).register_schema
    first = record(id="long", amount=DECIMAL, score="float", time=MILLIS)
    second = record(note=["null", "string"], score="double", amount=["null", "double"], id="string")
    register("score", Schema(json.dumps({"type": "enum", "name": "Id", "symbols": ["e"]}), "AVRO"))
    references = [SchemaReference("Id", "score", 1)]
    referring = Schema(record(id="Id", amount="int", score="int"), "AVRO", references)
    protobuf = register("other", Schema('syntax = "proto3"; message P {}', "PROTOBUF"))
    messages = [
        serialised(url, first, {"id": 1, "amount": Decimal("12.50"), "score": 0.75, "time": NOON}),
        serialised(url, second, {"id": "b", "amount": 3.0, "score": 0.25, "note": None}),
        serialised(url, JSON_SCHEMA, {"id": "c", "amount": 4, "score": 1}, JSONSerializer),
        {"id": "d", "amount": 5, "score": 0},
        register("referring", referring).to_bytes(5) + b"\0\x0c\0",
        protobuf.to_bytes(5) + b"\0\x08\x01",
        (999).to_bytes(5) + b"\x02",
    ]
    deployment.send("transactions", [*messages, messages[0][:-3]], partition=0)

    deployment.start("screen")

    decisions = deployment.read("decisions", 5)
    assert [(each["id"], each["amount"], each["action"]) for each in decisions] == [
        ("1", 12.5, "block"),
        ("b", 3, "allow"),
        ("c", 4, "block"),
        ("d", 5, "allow"),
        ("e", 6, "allow"),
    ]
    assert decisions[0]["time"] == "2026-03-01T12:00:00Z"
    reasons = [each["reason"] for each in deployment.read("dead_letters", 3)]
    assert [reason.split(", ", 2)[2] for reason in reasons] == [
        "is Protobuf, and only Avro and JSON are read",
        "is not in the registry",
        "does not fit its Avro bytes",
    ]


def test_an_outage_delays_events(deployment, registry):
    schema = record(id="long", amount="double", score="double")
    message = serialised(registry.url, schema, {"id": 1, "amount": 2.0, "score": 0.9})
    deployment.configure(telemetry={"stall_seconds": 5})
    registry.failure = 503, {}
    deployment.send("transactions", [message])
    deployment.start("screen")

    def says(words):
        return any(words in str(each.problems) for each in deployment.heartbeats("screen"))

    wait_until(lambda: says("wait for the schema registry (it answers 503)"))
    registry.failure = 404, {"message": "no such route"}
    wait_until(lambda: says("it answers 404"))
    time.sleep(10)  # long enough to end a process that has stalled
    registry.failure = None

    assert deployment.read("decisions", 1)[0]["action"] == "block"
    assert deployment.read("dead_letters") == []
    wait_until(lambda: not says("registry"))


@pytest.mark.parametrize("kind", [["null", "Payment"], {"type": "array", "items": "null"}])
def test_a_schema_that_allows_an_endless_message_is_refused(kind):
    schemas = RegisteredSchemas()
    schemas.add(1, "AVRO", record(rest=kind))

    _, rejected = schemas.as_json(Packed.of([(1).to_bytes(5) + b"\x02" * 200_000]), 2**20)

    assert "could be endless" in rejected[0].reason
