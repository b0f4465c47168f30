from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from confluent_kafka.admin import AdminClient

from fraudgate.errors import FraudgateError
from fraudgate_stream.kafka.records import DeadLetter
from fraudgate_stream.redis_client import connect_redis
from testbed.operator import CommandLine

SENT_AT = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)  # within retention


def letter(deployment, offset, **changes):
    fields = {
        "reason": "amount is missing",
        "cause": "missing",
        "topic": deployment.topic("transactions"),
        "partition": 0,
        "offset": offset,
        "time": SENT_AT,
        "key": b"card",
        "value": b'{"id": %d}' % offset,
    }
    return msgspec.json.encode(DeadLetter(**fields | changes))


def test_only_whole_letters_go_back_each_once_and_as_they_came(deployment):
    cli = CommandLine(deployment)
    letters = [
        letter(deployment, 1),
        letter(deployment, 1),
        letter(deployment, 2, truncated=True),
        letter(deployment, 3, value=None),
        letter(deployment, 4, topic=deployment.topic("policies")),
        letter(deployment, 5, topic=deployment.topic("labels")),
    ]
    deployment.send("dead_letters", letters)
    assert cli.json("dead-letters", "list")["pending"] == 6

    assert cli.json("dead-letters", "resend") == {
        "sent": 2,
        "skipped": {"repeated": 1, "truncated": 1, "empty": 1, "foreign": 1},
    }

    (record,) = deployment.records("transactions")
    assert (record.key(), record.value()) == (b"card", b'{"id": 1}')
    assert record.timestamp()[1] == SENT_AT.timestamp() * 1000
    assert deployment.read("labels") == [{"id": 5}]
    listing = cli.json("dead-letters", "list")
    states = {entry["offset"]: entry["state"] for entry in listing["letters"]}
    assert states == {1: "sent", 2: "truncated", 3: "empty", 4: "foreign", 5: "sent"}
    assert listing["pending"] == 0
    assert "amount is missing" in cli.text("dead-letters", "list")


@pytest.mark.parametrize("forgetful", ["redis", "kafka"])
def test_nothing_is_sent_twice_when_one_store_forgets(deployment, forgetful):
    cli = CommandLine(deployment)
    deployment.send("dead_letters", [letter(deployment, offset) for offset in range(1200)])
    assert cli.json("dead-letters", "resend")["sent"] == 1200

    if forgetful == "redis":
        connect_redis(deployment.settings.redis).flushall()
    else:
        admin = AdminClient({"bootstrap.servers": deployment.brokers})
        group = deployment.settings.kafka.group("resend")
        admin.delete_consumer_groups([group])[group].result(30)
    deployment.send("dead_letters", [letter(deployment, 1200)])

    assert cli.json("dead-letters", "resend")["sent"] == 1
    assert sorted(event["id"] for event in deployment.read("transactions")) == list(range(1201))


def test_two_operators_cannot_resend_at_once(deployment):
    redis = deployment.settings.redis
    with (
        connect_redis(redis).lock(redis.key("resending")),
        pytest.raises(FraudgateError, match="being sent already"),
    ):
        CommandLine(deployment).run("dead-letters", "resend")
