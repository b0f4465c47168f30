import base64
import json
from datetime import UTC, datetime


def event(number, **changes):
    return {"id": number, "amount": 120, "score": 0.4, "category": "travel", **changes}


def test_decisions_flags_and_dead_letters(deployment):
    deployment.configure(fields={"segment": "category"})
    deployment.publish(default=0.5, thresholds={"travel/100-250": 0.4})
    at_the_brokers_limit = b'{"id": 9, "pad": "' + b"x" * 1_048_400 + b'"}'
    deployment.send(
        "transactions",
        [
            event("007", time="2026-03-01T12:00:00+01:00"),
            b"{not json",
            None,
            at_the_brokers_limit,
            event(2, amount="12.50"),
        ],
        {"message.max.bytes": 2_000_000},
        partition=1,
    )

    screener = deployment.start("screen")

    blocked, allowed = deployment.read("decisions", 2)
    assert datetime.fromisoformat(blocked.pop("decided_at")) <= datetime.now(UTC)
    assert blocked == {
        "id": "007",
        "time": "2026-03-01T11:00:00Z",
        "amount": 120,
        "segment": "travel/100-250",
        "fraud_probability": 0.4,
        "threshold": 0.4,
        "is_fraud": True,
        "action": "block",
        "enforced": True,
        "policy_version": 1,
        "model": None,
    }
    assert (allowed["amount"], allowed["threshold"], allowed["action"]) == (12.5, 0.5, "allow")
    assert [record.key() for record in deployment.records("decisions")] == [b"007", b"2"]
    assert [flag["id"] for flag in deployment.read("flags", 1)] == ["007"]
    garbled, tombstone, huge = deployment.read("dead_letters", 3)
    assert base64.b64decode(garbled["value"]) == b"{not json"
    assert (garbled["cause"], garbled["partition"], garbled["offset"]) == ("not_json", 1, 1)
    assert (tombstone["cause"], tombstone["truncated"]) == ("tombstone", False)
    assert (huge["cause"], huge["truncated"]) == ("too_large", True)
    assert at_the_brokers_limit.startswith(base64.b64decode(huge["value"]))

    assert screener.stop() == 0
    assert deployment.lag("screen", "transactions") == 0
    assert all(json.loads(line)["level"] == "info" for line in screener.log().splitlines())
