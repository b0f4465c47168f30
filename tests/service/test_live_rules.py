"""Rules, review bands and the mode, changed live and judged on real traffic."""

from datetime import UTC, datetime, timedelta

import pytest

from fraudgate import FraudgateError
from fraudgate.learning.outcomes import ANSWERED, BY_RULE, REVIEWED
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.operations.overrides import UnknownSegment
from fraudgate_stream.operations.rules import NeedsConfirmation
from testbed.deployment import wait_until
from testbed.operator import CommandLine

ATTACK = ["--when", "card.bin = '499999' AND profiles.shop.count_1h >= 5"]
START = datetime.now(UTC) - timedelta(minutes=30)


class Shop:
    def __init__(self, deployment):
        self.deployment, self.cli, self.sent = deployment, CommandLine(deployment), 0

    def pay(self, count=1, bin="411111", score=0.01, **fields):
        """The decisions on so many payments, under the newest policy."""
        version = self.cli.json("thresholds", "show")["version"]
        wait_until(
            lambda: [x.policy_version for x in self.deployment.heartbeats("screen")] == [version]
        )
        numbers = range(self.sent, self.sent + count)
        payment = {"amount": 10, "score": score, "card": {"bin": bin}, "shop": "a", "kind": "web"}
        events = [
            payment | fields | {"id": n, "time": (START + timedelta(seconds=n / 10)).isoformat()}
            for n in numbers
        ]
        self.deployment.send("transactions", events, partition=0)
        self.sent += count
        return self.deployment.read("decisions", self.sent)[-count:]

    def add(self, name, *options):
        return self.cli.json("rules", "add", name, "--reason", "a test", *options)

    def archived(self):
        archive = Archive(self.deployment.settings.archive)
        wait_until(lambda: archive.summary().counts.decisions == self.sent)
        return archive


@pytest.fixture
def shop(deployment):
    sections = {"fields": {"segment": "kind"}, "archive": {"flush_seconds": 0.2}}
    deployment.configure(profiles={"shop": {"key": "shop", "windows": ["1h"]}}, **sections)
    deployment.init()
    deployment.publish(default=0.5)
    deployment.start("screen")
    deployment.start("collect")
    return Shop(deployment)


def outcomes(decisions):
    return {(each["action"], each["rule"], each["shadow_rules"]) for each in decisions}


def test_a_rule_from_its_preview_to_its_removal(shop):
    cli, deployment = shop.cli, shop.deployment
    shop.pay(1, kind="rare")
    shop.pay(1200, shop="b")
    tests = shop.pay(104, bin=499999)
    deployment.send("labels", [{"id": x["id"], "is_fraud": True} for x in tests[-10:]])
    wait_until(lambda: shop.archived().summary().counts.frauds == 10)

    trial = cli.json("rules", "preview", *ATTACK, "--action", "block")["trial"]
    effect = trial["effect"]
    assert (trial["payments"], effect["matches"], effect["changed"]) == (1305, 100, 100)
    assert effect["known_frauds"] == 10 and effect["fraud_stopped"]["value"] >= 100
    assert effect["fraud_stopped"]["value"] + effect["good_declined"]["value"] == pytest.approx(
        1000
    )
    assert "Decisions changed" in cli.text("rules", "preview", *ATTACK, "--threshold", "0.001")

    for when, doubt in {"card.bim = '1'": "value for card.bim", "amount > 1": "100%"}.items():
        with pytest.raises(NeedsConfirmation, match=doubt):
            shop.add("slip", "--when", when, "--action", "block")
    for when, cause in {"profiles.shop.count_2h > 1": "count_1h", "a IN @vip": "vip"}.items():
        with pytest.raises(FraudgateError, match=cause):
            shop.add("slip", "--when", when, "--action", "block", "--confirm")
    with pytest.raises(UnknownSegment):
        cli.run("thresholds", "set", "cus_3774", "none", "--reason", "a customer")
    assert cli.json("thresholds", "set", "rare", "0.4", "--reason", "real")["notes"] == []

    shop.add("bin", *ATTACK, "--action", "block", "--shadow")
    assert outcomes(shop.pay(3, bin="499999")) == {("allow", None, "bin")}
    live = shop.add("bin", *ATTACK, "--action", "block", "--expires", "4h")
    assert "in shadow" in live["difference"]["amendments"][0]["before"]
    blocked = shop.pay(7, bin="499999")
    assert outcomes(blocked) == {("block", "bin", None)}
    assert outcomes(shop.pay(1, card="a string")) == {("allow", None, None)}
    assert len(deployment.read("flags", 7)) == 7

    archive = shop.archived()
    (record,) = cli.json("rules", "list")["rules"]
    assert (record["hits"], record["effect"]["changed"]) == (10, 10)
    assert (record["effect"]["gain"]["low"], record["effect"]["gain"]["high"]) == (-60, 100)
    assert "bin" in cli.text("rules", "list")
    assert "the rule bin" in cli.text("explain", blocked[0]["id"])
    assert archive.summary().outcomes.cells.filter(route=BY_RULE)["count"].sum() == 7
    days = ["--from", f"{START:%F}", "--to", f"{START + timedelta(1):%F}"]
    total = cli.json("report", *days, "--out", deployment.folder / "money.html")["total"]
    assert (total["stopped_by_rules"], total["estimates"]["fraud_stopped"]["high"]) == (7, 70)

    (deployment.folder / "plain.json").write_text('{"threshold": 0.6}')
    cli.text("thresholds", "publish", deployment.folder / "plain.json")
    cli.text("mode", "advisory")
    (advised,) = shop.pay(bin="499999")
    assert (advised["rule"], advised["enforced"]) == ("bin", False)
    assert "Mode: advisory" in cli.run("status").stdout
    assert "advisory" in cli.text("thresholds", "history")
    cli.text("rules", "remove", "bin")
    assert outcomes(shop.pay(bin="499999")) == {("allow", None, None)}
    cli.text("thresholds", "rollback")
    assert outcomes(shop.pay(bin="499999")) == {("block", "bin", None)}


def test_a_verdict_is_evidence_and_a_chargeback_comes_before_it(shop):
    deployment = shop.deployment
    deployment.publish(review_bands={"*/*": (0.3, 0.7)})
    declined, approved, missed, _ = (each["id"] for each in shop.pay(4, score=0.6))
    now = datetime.now(UTC).isoformat()
    verdicts = {declined: True, approved: False, missed: False}
    labels = [
        {"id": k, "is_fraud": v, "source": "review", "label_time": now} for k, v in verdicts.items()
    ]
    deployment.send("labels", [*labels, {"id": missed, "is_fraud": True}], partition=0)

    archive = shop.archived()
    wait_until(lambda: archive.summary().counts.frauds == 2)

    cells = archive.summary().outcomes.cells.select("route", "blocked", "count", "fraud")
    answered = REVIEWED | ANSWERED
    assert set(cells.rows()) == {
        (answered, True, 1, 1),
        (answered, False, 2, 1),
        (REVIEWED, True, 1, 0),
    }
    days = ["--from", f"{START:%F}", "--to", f"{START + timedelta(1):%F}"]
    total = shop.cli.json("report", *days, "--out", deployment.folder / "money.html")["total"]
    assert [total[x] for x in ("reviews", "reviews_answered", "cost_of_reviews")] == [4, 3, 9]
    assert "review band" in shop.cli.text("explain", approved)

    deployment.publish(rules={"old": {"when": "profiles.gone.count_1h > 1", "action": "block"}})
    wait_until(lambda: "no configured profile" in str(deployment.heartbeats("screen")[0].warnings))
