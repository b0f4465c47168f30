"""Preview, explain, proposals and status."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest

from fraudgate.errors import FraudgateError
from fraudgate.learning.run import Alert, Proposal, Saving
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.archive.runs import RecordedRun
from fraudgate_stream.redis_client import connect_redis
from fraudgate_stream.telemetry.registry import Process, ProcessRegistry
from testbed.operator import CommandLine, fill_archive, served_api
from testbed.outcomes import add, decision, label


@pytest.fixture
def policy(deployment):
    deployment.configure(fields={"segment": "category"})
    return deployment.publish(
        default=0.5, thresholds={"travel/*": 0.3}, author="risk-team", reason="start"
    )


@pytest.fixture
def cli(deployment):
    return CommandLine(deployment)


def record_run(deployment, policy, **facts):
    proposal = Proposal(
        policy=policy.replace(default=0.7),
        saving=Saving(per_day=90, low=10, high=170),
        flag_rate=0.1,
    )
    run = RecordedRun(
        at=datetime.now(UTC),
        transaction_time=None,
        policy_version=policy.version,
        model=None,
        status="waiting",
        reason="loosening needs approval",
        **{"proposal": proposal, "needs_operator": True, **facts},
    )
    archive = Archive(deployment.settings.archive)
    archive.create()
    archive.add_run(run)
    return run


def status_with_screener(deployment, cli, **report):
    now = datetime.now(UTC)
    heartbeat = Process(
        name="screen@host:1", role="screen", metrics_url="", started_at=now, seen_at=now, **report
    )
    client = connect_redis(deployment.settings.redis)
    ProcessRegistry(client, deployment.settings.redis).announce(heartbeat)
    client.persist(deployment.settings.redis.key(f"member:{heartbeat.name}"))
    result = cli.run("status", "--json")
    status = json.loads(result.stdout)
    assert result.exit_code == (not status["ok"]) == bool(status["problems"])
    return " | ".join(status["problems"])


def test_a_preview_matches_the_traffic_and_publishes_nothing(deployment, policy, cli):
    past = fill_archive(deployment.settings, policy, ["travel", "grocery"])

    preview = cli.json("thresholds", "preview", "*/*", "0.1")

    before, after = preview["effect_before"], preview["effect_after"]
    assert after["flag_rate"] == pytest.approx((past["fraud_probability"] >= 0.1).mean(), rel=0.1)
    for figure in ("flags_per_day", "fraud_stopped_per_day", "false_positives_per_day"):
        assert after[figure] > before[figure] > 0
    assert after["cost_per_day"] < before["cost_per_day"]
    assert "Net cost (estimate)" in cli.text("thresholds", "preview", "*/*", "0.1")
    assert cli.json("thresholds", "show")["version"] == 1


def test_a_preview_does_not_pass_other_costs_off_as_a_saving(deployment, policy, cli):
    fill_archive(deployment.settings, policy, ["travel"])
    cli.text("thresholds", "costs", "--cost-fp", 50)

    preview = cli.json("thresholds", "preview", "--rollback", 1)

    assert preview["effect_after"]["cost_per_day"] == preview["effect_before"]["cost_per_day"] > 0


def test_a_change_of_costs_is_previewed_by_the_thresholds_that_it_leads_to(deployment, policy, cli):
    fill_archive(deployment.settings, policy, ["travel"])
    dearer = ["--cost-fp", "0.5 * amount + 50"]

    cheap, dear = (cli.json("thresholds", "preview", *c) for c in (["--cost-fp", 1], dearer))

    assert cheap["effect_after"]["flag_rate"] > 5 * dear["effect_after"]["flag_rate"]
    text = cli.text("thresholds", "preview", *dearer)
    assert "Good money declined" in text and "a false alarm 0.5 * amount + 50. Limits: none" in text
    with pytest.raises(FraudgateError, match="must cost more"):
        cli.run("thresholds", "preview", "--cost-fp=-1")
    with served_api(deployment) as api:
        answer = api.post("/api/preview", json={"kind": "costs", "costs": {"cost_fp": 1}}).json()
    assert answer["difference"]["moves"] == cheap["difference"]["moves"] != []

    cli.text("thresholds", "costs", "--cost-fp", 1)
    run = cli.json("recalibrate", "--once")
    assert "more than double the flags" in run["reason"]
    cli.text("proposals", "accept", run["id"])
    assert cli.json("thresholds", "diff")["moves"] == cheap["difference"]["moves"]


def test_a_preview_without_an_archive_still_shows_the_difference(policy, cli):
    preview = cli.json("thresholds", "preview", "travel/0-10", "0.1")

    assert len(preview["difference"]["moves"]) == 1
    assert preview["effect_after"] is None
    assert "cannot be estimated" in preview["caveat"]


def test_explain_gives_the_policy_of_the_time_and_the_label(deployment, policy, cli):
    past = fill_archive(deployment.settings, policy, ["travel"], rows=2000)
    fraud = past.filter(pl.col("reported")).row(0, named=True)
    deployment.publish(default=0.9, thresholds={}, author="day-shift", reason="later")

    explanation = cli.json("explain", fraud["id"])

    (decided,) = explanation["decisions"]
    assert decided["fraud_probability"] == fraud["fraud_probability"]
    assert (decided["threshold"], decided["segment"]) == (0.3, fraud["segment"])
    assert decided["policy"]["rule"] == "the learned threshold of travel/*"
    assert explanation["labels"][0]["is_fraud"]
    assert "version 1, risk-team: start" in cli.text("explain", fraud["id"])
    with pytest.raises(FraudgateError, match="no decision"):
        cli.run("explain", "unknown")


def test_explain_keeps_the_payments_of_a_reused_id_apart(deployment, policy, cli):
    decisions = [decision(1), decision(1, decided=1), decision(1, on=30)]
    labels = [label(1, on=5), label(1), *(label(1, False, on=31 + n) for n in range(30))]
    add(Archive(deployment.settings.archive), decisions, labels)

    explanation, text = cli.json("explain", "1"), cli.text("explain", "1")

    assert [each["payment"] for each in explanation["decisions"]] == [2, 1, 1]
    assert [each["payment"] for each in explanation["labels"]] == [2] * 20 + [1, None]
    assert text.count("redelivered") == 1 and "used for 2 payments" in text
    assert "10 more decisions and labels" in text


def test_an_accepted_proposal_keeps_later_overrides_and_closes(deployment, policy, cli):
    run = record_run(deployment, policy)
    cli.text("thresholds", "set", "travel", "0.1", "--reason", "attack")
    fill_archive(deployment.settings, policy, ["grocery"])
    shown = cli.text("proposals", "show")
    assert "90 (90% interval 10 to 170)" in shown
    assert "Good money declined" in shown and "Costs: a missed fraud costs amount" in shown
    assert cli.json("proposals", "show")["preview"]["effect_after"]["fraud_stopped_per_day"] > 0

    cli.text("proposals", "accept", run.id[:8])

    live = cli.json("thresholds", "show")
    assert (live["default"], list(live["overrides"])) == (0.7, ["travel/*"])
    assert cli.json("proposals", "show") is None


def test_a_rejected_or_outdated_proposal_cannot_be_accepted(deployment, policy, cli):
    rejected = record_run(deployment, policy)
    cli.text("proposals", "reject", rejected.id, "--author", "risk-team", "--reason", "sale week")
    with pytest.raises(FraudgateError, match=r"risk-team rejected it \(sale week\)"):
        cli.run("proposals", "accept", rejected.id)

    outdated = record_run(deployment, policy)
    deployment.publish(default=0.4)
    with pytest.raises(FraudgateError, match="changed since version 1"):
        cli.run("proposals", "accept", outdated.id)


def test_status_fails_for_each_thing_that_needs_attention(deployment, policy, cli, monkeypatch):
    def problems(**report):
        return status_with_screener(deployment, cli, **{"policy_version": 1, **report})

    assert "no screener is running" in cli.run("status").stdout
    assert problems() == ""
    assert "stalled" in problems(stalled=True)
    assert "lost to Kafka's retention" in problems(lost_to_retention=3)
    deployment.send("transactions", [{}] * 2000)
    assert "screen is behind, with 2,000" in problems()
    assert problems(per_second=1000) == ""

    run = record_run(deployment, policy, alerts=[Alert(kind="source_silent", message="bank")])
    assert f"the worker warns: bank | proposal {run.id[:8]} waits" in problems()
    monkeypatch.setattr("fraudgate_stream.operations.status.ADOPTION_GRACE", datetime.resolution)
    deployment.publish(default=0.4)
    assert "runs version 1, not 2" in problems()
    connect_redis(deployment.settings.redis).flushall()
    assert "thresholds restore" in problems()
