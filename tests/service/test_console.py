"""The console in Chromium."""

import itertools
import json
import re
from datetime import UTC, datetime, timedelta

import httpx
from playwright.sync_api import expect

from fraudgate_stream.demo.redis_server import free_port, wait_for_port
from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.deployment import wait_until
from testbed.operator import CommandLine, fill_archive, served_api

MARKUP = "<img src=x onerror=alert(1)><b>bold"
PAGES = (
    "Overview",
    "Thresholds",
    "Rules",
    "Lists",
    "Decisions",
    "Review",
    "History",
    "Proposals",
    "Dead letters",
    "Access",
)


def go_to(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(page.locator(".loading:visible")).to_have_count(0)


def click(page, name):
    page.get_by_role("button", name=name).click()


def test_an_analyst_previews_publishes_explains_and_rolls_back(deployment, page):
    console = {"port": free_port(), "tokens_path": deployment.folder / "tokens"}
    deployment.configure(fields={"segment": "category"}, console=console)
    policy = deployment.publish(default=0.5, thresholds={"travel/*": 0.4})
    deployment.start("screen")
    server = deployment.start("console")
    fill_archive(deployment.settings, policy, ["travel", "grocery"])
    link = CommandLine(deployment).json("tokens", "create", "night-shift", "--role", "operator")[
        "link"
    ]
    wait_for_port(console["port"], server, server.log_path)

    def decision_shown_for(id):
        event = {"id": id, "amount": 120, "category": "travel", "score": 0.2}
        deployment.send("transactions", [event])
        go_to(page, "Decisions")
        return page.get_by_role("row", name=id)

    def publish(version):
        click(page, f"Publish as version {version}")
        expect(page.get_by_role("dialog")).to_contain_text("adopted in")
        click(page, "Done")

    page.goto(link)
    expect(decision_shown_for("before")).to_contain_text("allowed")
    assert "token" not in page.url
    wait_until(lambda: deployment.heartbeats("screen"))

    go_to(page, "Thresholds")
    page.get_by_title("travel/100-250").click()
    expect(page.get_by_text("In force 0.400")).to_be_visible()
    page.keyboard.type("0.1\n")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"Net cost\*[\d,]+−"))  # noqa: RUF001
    expect(page.get_by_role("row", name="travel/100-250 more 0.400 0.100")).to_be_visible()
    page.get_by_label("Reason").fill("Card testing")
    publish(2)

    expect(decision_shown_for("during")).to_contain_text("blocked")
    page.get_by_role("link", name="during").click()
    expect(page.get_by_text("version 2, by night-shift: Card testing")).to_be_visible()
    expect(page.get_by_text("the override of travel/100-250")).to_be_visible()

    go_to(page, "History")
    click(page, "Roll back to v1")
    publish(3)
    expect(decision_shown_for("after")).to_contain_text("allowed")
    go_to(page, "Thresholds")
    expect(page.get_by_text("The worker is paused")).to_be_visible()

    assert httpx.get(link.replace("#", "readyz#")).json() == {"ok": True}
    page.goto("about:blank")
    assert server.stop() == 0
    assert link.partition("=")[2] not in server.log()


def test_users_text_stays_text_and_nothing_loads_from_outside(deployment, page):
    deployment.configure(fields={"segment": "category"})
    override = {"threshold": 0.1, "author": MARKUP, "reason": MARKUP}
    rules = {"r": {"when": f"shop = '{MARKUP}'", **override}}
    policy = deployment.publish(
        default=0.5, overrides={f"{MARKUP}/*": override}, rules=rules, reason=MARKUP
    )
    fill_archive(deployment.settings, policy, [MARKUP, "__proto__"], rows=500)
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    with served_api(deployment) as api:
        page.goto(f"{api.base_url}/#token={api.token}")
        for name in PAGES:
            go_to(page, name)
            expect(page.locator("main img, main b, [role=alert]")).to_have_count(0)
            if name in ("Thresholds", "Rules", "History"):
                expect(page.locator("main")).to_contain_text(MARKUP)

    assert all(url.startswith(str(api.base_url)) for url in requested)


def test_an_explanation_lists_the_profile_inputs(deployment, page):
    console = {"port": free_port(), "tokens_path": deployment.folder / "tokens"}
    deployment.configure(profiles={"card": {"key": "card", "windows": ["1h"]}}, console=console)
    deployment.init()
    deployment.publish(default=0.5)
    deployment.start("screen")
    server = deployment.start("console")
    payment = {"card": "c", "amount": 1234.5, "score": 0.1, "time": "2026-03-02T10:00:00Z"}
    deployment.send("transactions", [payment | {"id": id} for id in "ab"], partition=0)
    link = CommandLine(deployment).json("tokens", "create", "analyst")["link"]
    wait_for_port(console["port"], server, server.log_path)

    page.goto(link)
    go_to(page, "Decisions")
    page.get_by_role("link", name="b", exact=True).click()

    expect(page.get_by_role("heading", name="profiles.card")).to_be_visible()
    for name, value in {
        "total_1h": "1,234.5",
        "days_since_last_fraud": "\N{EN DASH}",
        "hour": "10",
    }.items():
        expect(page.locator(f"dt:text-is('{name}') + dd")).to_have_text(value)


def test_a_slip_and_a_lost_race_are_explained_and_a_viewer_cannot_publish(deployment, page):
    deployment.configure(fields={"segment": "category"})
    deployment.publish(default=0.5, thresholds={"travel/*": 0.2})
    dialog = page.get_by_role("dialog")

    def preview(segment):
        page.get_by_label("Segment", exact=True).fill(segment)
        page.get_by_role("spinbutton").fill("0.3")
        click(page, "Preview")

    with served_api(deployment) as api:
        page.goto(f"{api.base_url}/#/thresholds")
        page.get_by_label("Access token").fill("fg_wrong")
        click(page, "Sign in")
        expect(page.get_by_role("alert")).to_have_text("That token is not valid")
        page.get_by_label("Access token").fill(api.token)
        click(page, "Sign in")

        preview("travle")
        expect(dialog).to_contain_text("did you mean 'travel/*'")
        click(page, "Cancel")
        preview("*/*")
        click(page, "Use as a ceiling")
        page.get_by_label("Reason").fill("attack")
        deployment.publish(default=0.6, author="risk-team")
        click(page, "Publish as version 2")
        expect(dialog).to_contain_text("*/0-10: 0.500 -> 0.600")
        click(page, "Preview again")
        click(page, "Publish as version 3")
        click(page, "Done")
        assert PolicyStore(deployment.settings).current().overrides["*/*"].at_most

        page.goto(f"{api.base_url}/#token={api.viewer_token}")
        expect(page.get_by_role("complementary")).to_contain_text("viewer")
        go_to(page, "Thresholds")
        preview("travel")
        expect(dialog.get_by_role("button", name="Publish")).to_be_disabled()


def test_the_console_says_when_the_worker_is_gone_or_payments_become_dead_letters(deployment, page):
    deployment.configure(console={"port": free_port(), "tokens_path": deployment.folder / "tokens"})
    deployment.publish(default=0.5)
    roles = ("screen", "collect", "recalibrate", "console")
    *_, worker, server = (deployment.start(role) for role in roles)
    cli, port = CommandLine(deployment), deployment.settings.console.port
    link = cli.json("tokens", "create", "wallboard")["link"]
    wait_for_port(port, server, server.log_path)
    healthy, good = page.get_by_text("● Healthy"), {"id": 1, "amount": 20, "score": 0.1}
    page.goto(link)
    expect(healthy).to_be_visible()

    deployment.send("transactions", [good] * 199 + [b"junk"])
    expect(page.locator(".notice.warn")).to_contain_text("1 of 200 payments became dead letters")
    expect(healthy).to_have_count(0)
    assert cli.run("status").exit_code == 0

    deployment.send("transactions", ([good] * 4 + [b"junk"]) * 20)
    expect(page.locator(".notice.bad")).to_contain_text("21 of 300 payments became dead letters")

    worker.stop()
    expect(page.locator(".notice.bad")).to_contain_text("No worker is running")
    expect(page.get_by_text("● 2 things to look at")).to_be_visible()
    status = cli.run("status", "--json")
    assert status.exit_code == 1 and len(json.loads(status.stdout)["problems"]) == 2


def test_an_operator_stops_card_testing_with_a_rule_and_spares_a_listed_customer(deployment, page):
    deployment.configure(archive={"flush_seconds": 0.2})
    deployment.publish(default=0.5, review_bands={"*/1000+": (0.2, 0.7)})
    for role in ("screen", "collect"):
        deployment.start(role)
    dialog, numbers = page.get_by_role("dialog"), itertools.count()

    def decide(*payments):
        """Each is a card's BIN and a customer. Returns each one's action and rule."""
        events = [
            {"id": next(numbers), "amount": 1, "score": 0.1, "card": {"bin": bin}, "customer": who}
            for bin, who in payments
        ]
        deployment.send("transactions", events, partition=0)
        decided = deployment.read("decisions", events[-1]["id"] + 1)[-len(events) :]
        return [(decision["action"], decision["rule"]) for decision in decided]

    def preview(name, when, **choices):
        click(page, "New rule")
        dialog.get_by_label("Name").fill(name)
        dialog.get_by_label("Condition").fill(when)
        for label, option in choices.items():
            dialog.get_by_label(label, exact=True).select_option(option)
        click(page, "Preview")

    def publish(version):
        dialog.get_by_label("Reason").fill("Card testing")
        click(page, f"Publish as version {version}")
        expect(dialog).to_contain_text("adopted in")
        click(page, "Done")

    attack, regular, shopper = ("499999", "bot"), ("499999", "007"), ("411111", "shopper")
    assert set(decide(*[attack] * 30, *[shopper] * 10)) == {("allow", None)}
    with served_api(deployment) as api:
        page.goto(f"{api.base_url}/#token={api.token}")
        go_to(page, "Rules")
        preview("card-testing", "card.bim = '499999'", Ends="4h")
        expect(dialog).to_contain_text("usable value for card.bim")
        click(page, "Back")
        dialog.get_by_label("Condition").fill("card.bin = '499999' AND amount < 5")
        click(page, "Preview")
        expect(dialog).to_contain_text("Decisions changed30")
        expect(dialog).to_contain_text("matches 75% of the latest 40 payments")
        expect(dialog.get_by_role("button", name="Publish")).to_have_count(0)
        click(page, "The rule is right")
        publish(2)
        assert decide(attack, regular, shopper) == [("block", "card-testing")] * 2 + [
            ("allow", None)
        ]
        rule = PolicyStore(deployment.settings).current().rules["card-testing"]
        assert timedelta(hours=3.9) < rule.expires_at - datetime.now(UTC) < timedelta(hours=4)

        go_to(page, "Lists")
        click(page, "New list")
        dialog.get_by_label("List").fill("vip")
        dialog.get_by_label("Values").fill(f"007\n{MARKUP}\n")
        dialog.get_by_role("button", name="Add").click()
        click(page, "Done")
        go_to(page, "Rules")
        preview("spare", "customer IN @vip", Action="allow", State="shadow")
        publish(3)
        assert decide(regular) == [("block", "card-testing")]
        page.get_by_role("row", name="in shadow").get_by_role("button", name="Edit").click()
        dialog.get_by_label("State").select_option("Live")
        click(page, "Preview")
        publish(4)
        assert decide(attack, regular) == [("block", "card-testing"), ("allow", "spare")]

        wait_until(lambda: api.read("rules")["rules"][0]["hits"] == 4, interval=0.3)
        go_to(page, "Lists")
        page.get_by_role("link", name="vip").click()
        expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()
        click(page, "Import a file")
        file = {"name": "vip.csv", "mimeType": "text/csv", "buffer": b"id,note\n0042,x\n"}
        dialog.get_by_label("File", exact=True).set_input_files(file)
        dialog.get_by_role("button", name="Import").click()
        expect(dialog.get_by_role("alert")).to_contain_text("as if it had columns")
        dialog.get_by_label("Column").fill("id")
        dialog.get_by_role("button", name="Import").click()
        click(page, "Done")
        wait_until(lambda: decide(("499999", "0042")) == [("allow", "spare")])

        go_to(page, "Rules")
        row = page.get_by_role("row", name="card-testing")
        expect(row).to_contain_text(re.compile(r"\d hits"))
        row.get_by_role("button", name="Remove").click()
        publish(5)
        assert decide(attack) == [("allow", None)]
        click(page, "Make advisory")
        publish(6)
        expect(page.get_by_role("link", name="Advisory")).to_be_visible()
        decide(shopper)
        assert deployment.read("decisions")[-1]["enforced"] is False

        go_to(page, "Thresholds")
        click(page, "Review band")
        expect(page.locator(".matrix td", has_text="0.200 to 0.700")).to_have_count(1)
