"""`fraudgate report`, and the same figures in the API."""

from datetime import timedelta

import pytest

from fraudgate.errors import FraudgateError
from fraudgate.policy.costs import CostMatrix
from fraudgate_stream.archive.archive import Archive
from testbed.operator import CommandLine, fill_archive, served_api
from testbed.outcomes import add, decision, label

MARKUP = "<img src=x>"
COSTS = CostMatrix("amount + 15", 5, 0.25, 2, segments={MARKUP: {"cost_fn": "amount + 40"}})


@pytest.fixture
def page(deployment):
    deployment.configure(fields={"segment": "category"})
    return deployment.folder / "money.html"


@pytest.fixture
def report(deployment, page):
    cli = CommandLine(deployment)
    return lambda first, last: cli.json("report", "--from", first, "--to", last, "--out", page)


def test_known_losses_are_at_the_costs_then_in_force(deployment, report, page):
    deployment.publish(default=0.5, costs=COSTS)
    large = {"segment": f"{MARKUP}/100-250", "amount": 200.0}
    unscored = {"fraud_probability": None, "amount": None, "segment": None, "action": "block"}
    decisions = [
        decision("missed", **large),
        decision("stopped", **large, action="block", fraud_probability=0.9),
        decision("advisory", action="block", enforced=False),
        decision("good"),
        decision("unscored", **unscored),
    ]
    archive = Archive(deployment.settings.archive)
    add(archive, decisions, [label(id, on=3) for id in ("missed", "advisory", "later")])
    before = report("2025-01-01", "2025-01-01")

    deployment.publish(costs=CostMatrix(1000, 50))

    assert report("2025-01-01", "2025-01-01")["total"] == before["total"]
    estimates = before["total"].pop("estimates")
    assert before["total"] == {
        **dict.fromkeys(("stopped_by_rules", "amount_stopped_by_rules"), 0),
        **dict.fromkeys(("reviews", "reviews_answered", "cost_of_reviews"), 0),
        "decisions": 4,
        "amount": 440,
        "flagged": 2,
        "flag_rate": 0.5,
        "stopped": 1,
        "amount_stopped": 200,
        "frauds_missed": 2,
        "fraud_amount_missed": 220,
        "cost_of_misses": 240 + 35,
        "realised_cost": 275.25,
        "surge_stopped": 0,
        "surge_amount_stopped": 0,
    }
    assert estimates["fraud_stopped"] == {"value": None, "low": 0, "high": 200}
    assert estimates["cost_of_flags"] == {"value": None, "low": 2, "high": 5}
    assert "no calibration" in before["notes"][0]
    assert MARKUP not in page.read_text() and "&lt;img src=x&gt;" in page.read_text()

    add(archive, [decision("later", policy_version=2)])
    after = report("2025-01-01", "2025-01-02")
    assert after["total"]["cost_of_misses"] == 1275
    assert [each["costs"]["cost_fn"] for each in after["costs"]] == ["amount + 15", 1000]
    with served_api(deployment) as api:
        (day,) = api.read("trends")["daily"]
    assert day == after["total"] | {"day": "2025-01-01", "cost_of_flags": None}


def test_any_period_within_retention_can_be_reported(deployment, report):
    policy = deployment.publish(default=0.2)
    past = fill_archive(deployment.settings, policy, ["travel"], rows=90_000, days=90)
    first = past["time"][0].date() + timedelta(20)
    last = first + timedelta(13)

    result = report(first, last)

    rows = past.filter(past["time"].dt.date().is_between(first, last))
    total, blocked = result["total"], rows.filter("is_fraud")
    assert (len(result["days"]), total["decisions"], result["notes"]) == (14, len(rows), [])
    assert total["cost_of_misses"] == pytest.approx(rows.filter("reported")["amount"].sum())
    stopped = total["estimates"]["fraud_stopped"]
    assert stopped["low"] < blocked["amount"].dot(blocked["fraud_probability"]) < stopped["high"]
    days = (day["estimates"]["fraud_stopped"]["value"] for day in result["days"].values())
    assert sum(days) == pytest.approx(stopped["value"])


def test_decisions_of_a_lost_policy_version_are_still_priced(deployment, report):
    deployment.publish(default=0.5)
    add(Archive(deployment.settings.archive), [decision(1, policy_version=9)], [label(1)])

    result = report("2025-01-01", "2025-01-01")

    assert result["total"]["cost_of_misses"] == 20 and "journal lacks" in result["notes"][-1]


def test_a_period_with_nothing_in_it_is_refused_with_the_cause(deployment, report, page):
    deployment.publish(default=0.5)
    with pytest.raises(FraudgateError, match=r"no scored decisions from 2025-01-01 to 2025-01-02$"):
        report("2025-01-01", "2025-01-02")
    add(Archive(deployment.settings.archive), [decision(1), decision(2, on=4)])

    with pytest.raises(FraudgateError, match="has them from 2025-01-01 to 2025-01-05"):
        report("2024-01-01", "2024-01-31")
    with pytest.raises(FraudgateError, match="after it ends"):
        report("2025-01-02", "2025-01-01")
    assert not page.exists()
    assert report("0001-01-01", "9999-12-31")["total"]["decisions"] == 2
