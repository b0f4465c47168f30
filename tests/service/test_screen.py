import base64
import json
from datetime import UTC, datetime

import joblib
import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fraudgate import synthetic
from fraudgate.models.store import hash_of
from fraudgate.policy.policy import Override
from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.deployment import wait_until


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
        "rule": None,
        "shadow_rules": None,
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


def decide(deployment, number, **changes):
    """Send one transaction and wait for its decision."""
    deployment.send("transactions", [event(number, **changes)])
    return wait_until(
        lambda: next((d for d in deployment.read("decisions") if d["id"] == str(number)), None)
    )


def wait_for_screener(deployment, condition):
    return wait_until(lambda: next(filter(condition, deployment.heartbeats("screen")), None))


def test_a_screener_waits_for_a_policy_follows_it_and_outlives_redis(deployment, redis_server):
    deployment.send("transactions", [event(0)])
    screener = deployment.start("screen")
    wait_for_screener(
        deployment, lambda heartbeat: "no policy is published" in str(heartbeat.problems)
    )
    assert deployment.read("decisions") == []

    deployment.publish(default=0.5)
    assert decide(deployment, 1)["action"] == "allow"
    deployment.publish(overrides={"*/100-250": Override(threshold=0.3)})
    wait_for_screener(deployment, lambda heartbeat: heartbeat.policy_version == 2)
    assert decide(deployment, 2)["action"] == "block"

    redis_server.stop()
    wait_until(lambda: "keeping the last good policy" in screener.log())
    assert decide(deployment, 3)["threshold"] == 0.3
    assert screener.stop() == 0
    deployment.start("screen")
    assert decide(deployment, 4)["policy_version"] == 2

    redis_server.start()  # empty
    wait_for_screener(deployment, lambda heartbeat: "restore" in str(heartbeat.warnings))
    PolicyStore(deployment.settings).restore()
    deployment.publish(overrides={})
    wait_for_screener(deployment, lambda m: m.policy_version == 3 and not m.warnings)
    assert decide(deployment, 5)["action"] == "allow"


def test_scores_equal_the_models_own(deployment):
    rows = synthetic.transactions(3000)
    inputs = rows.drop("id", "time", "is_fraud", "label_time")
    frame = inputs.to_pandas()
    encoder = make_column_transformer(
        (OneHotEncoder(), ["category", "channel", "device"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, HistGradientBoostingClassifier(max_iter=20))
    file = deployment.folder / "model.joblib"
    joblib.dump(model.fit(frame, rows["is_fraud"]), file)
    deployment.configure(model={"path": file})
    deployment.publish(default=0.1, model=hash_of(file))
    events = inputs.with_row_index("id").to_dicts()
    deployment.send("transactions", [{**events[0], "channel": "fax"}, *events])

    deployment.start("screen")

    decisions = sorted(deployment.read("decisions", 3000), key=lambda d: int(d["id"]))
    scores = [decision["fraud_probability"] for decision in decisions]
    np.testing.assert_allclose(scores, model.predict_proba(frame)[:, 1], rtol=1e-12)
    assert {decision["model"] for decision in decisions} == {hash_of(file)}
    (letter,) = deployment.read("dead_letters", 1)
    assert letter["cause"] == "model_error"
    assert "fax" not in letter["reason"]


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"model": {"path": "absent.joblib"}}, "there is no model at absent.joblib"),
        ({"topics": {"transactions": "never-created"}}, "run `fraudgate init`"),
    ],
)
def test_a_screener_that_cannot_work_says_why_and_exits(deployment, section, cause):
    deployment.configure(**section)

    result = deployment.run("screen", check=False)

    assert result.returncode == 1
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_status_names_an_input_that_events_have_stopped_carrying(deployment):
    rows = synthetic.transactions(4000)
    rows.write_parquet(deployment.folder / "rows.parquet")
    deployment.configure(model={"path": deployment.folder / "models"})
    deployment.run("train", "rows.parquet", "--out", "release")
    deployment.run("model", "publish", "release")
    deployment.start("screen")
    events = rows.drop("time", "label_time")

    def warnings_after(events):
        deployment.send("transactions", events.to_dicts())
        wait_until(lambda: deployment.lag("screen", "transactions") == 0)
        (before,) = deployment.heartbeats("screen")
        wait_until(lambda: deployment.heartbeats("screen") != [before])
        return [
            line for line in deployment.json("status", check=False)["problems"] if "input" in line
        ]

    assert warnings_after(events) == []
    (warning,) = warnings_after(events.rename({"distance_km": "distance"}))
    assert "'distance_km' is absent or null in 100%" in warning
    assert warnings_after(events) == []
