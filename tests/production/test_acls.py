"""The least ACLs, as the manual lists them, and what is said when one is missing."""

import json
import re

import pytest

from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.errors import Denied
from fraudgate_stream.kafka.members import count_members
from fraudgate_stream.kafka.reading import latest_decisions
from fraudgate_stream.operations.dead_letters import DeadLetterQueue
from fraudgate_stream.operations.status import system_status
from fraudgate_stream.operations.thresholds import Thresholds
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Topics
from testbed.checkout import Checkout
from testbed.compose import ROOT
from testbed.deployment import Deployment, wait_until
from testbed.operator import CommandLine
from testbed.raw_payments import PROFILES, raw_payments
from testbed.reviews import REVIEW_LARGE, append, opened

TOPIC_KEYS = {name: key for key, name in Topics()}


def documented_cells(user, features):
    """A table whose introduction begins "With [FEATURE]" counts only for that feature."""
    section = (ROOT / "docs" / "deploy.md").read_text().partition("## Kafka ACLs")[2]
    tables = r"(?:^With \[(\w+)\].*\n\n)?((?:^\|.*\n)+)"
    for feature, table in re.findall(tables, section.partition("\n## ")[0], re.MULTILINE):
        if feature and feature not in features:
            continue
        header, _, *rows = table.splitlines()
        for row in (row for row in rows if row.startswith(f"| `{user}`")):
            yield from zip(header.split("|")[2:-1], row.split("|")[2:-1], strict=True)


def documented_rights(deployment, user, features):
    features = [*features, *(["profiles"] if deployment.settings.profiles else [])]
    rights, usual = set(), [name for name in TOPIC_KEYS if not name.startswith("profile")]
    for column, cell in documented_cells(user, features):
        operation, kind = column.split()
        for name in usual if "all but" in cell else re.findall("`(.*?)`", cell):
            if kind == "topic":
                rights.add((operation, kind, deployment.topic(TOPIC_KEYS[name])))
            else:
                group = deployment.settings.kafka.group(name.removeprefix("fraudgate-"))
                rights.add((operation, kind, group))
    return rights


@pytest.fixture
def deployment(authorizing_kafka, redis_server, tmp_path):
    address, archive = authorizing_kafka.address, {"flush_seconds": 0.2}
    with Deployment(tmp_path, address, redis_server.url, archive=archive) as deployment:
        yield deployment
        for process in deployment.processes:
            print(f"--- {process.log_path.name}\n{process.log()[-4000:]}")


@pytest.fixture
def become(authorizing_kafka, deployment):
    """Go on as a user with the manual's rights, less those that `without` picks."""

    def become(user, without=lambda operation, name: False, features=()):
        rights = documented_rights(deployment, user, features)
        authorizing_kafka.grant([r for r in rights if not without(r[0], r[2])], user)
        deployment.config = deployment.config.with_name(f"{user}.toml")
        deployment.configure(kafka=authorizing_kafka.login(user))

    return become


def status_of(deployment):
    return system_status(PolicyStore(deployment.settings), Archive(deployment.settings.archive))


def test_everything_works_with_exactly_the_documented_rights(deployment, become):
    become("init")
    deployment.init()
    deployment.init()
    for role in ("screen", "collect", "recalibrate"):
        become(role)
        deployment.start(role)
    worker_settings = deployment.settings
    become("console")
    settings, cli = deployment.settings, CommandLine(deployment)
    deployment.publish(default=0.5)
    (file := deployment.folder / "rows.csv").write_text("id,amount,score,is_fraud\np,20,0.9,1\n")

    cli.text("replay", file)
    cli.text("labels", "import", file)
    deployment.send("transactions", [b"junk"])
    deployment.send("labels", [b"junk"])

    wait_until(lambda: Archive(settings.archive).lookup("p").labels)
    assert [flag["id"] for flag in deployment.read("flags", at_least=1)] == ["p"]
    assert [decision.id for decision in latest_decisions(settings, 5)] == ["p"]
    deployment.read("dead_letters", at_least=2)
    assert DeadLetterQueue(settings).resend().sent == 2
    assert Thresholds(worker_settings, "worker").set("*/*", 0.2, "it may publish").version == 2
    assert count_members(settings.kafka, "screen") == 1
    wait_until(lambda: (now := status_of(deployment)).ok and len(now.members) == 3, interval=0.5)
    for process in deployment.processes:
        assert process.stop() == 0
        assert "denies" not in process.log()


def test_lists_work_with_exactly_the_documented_rights(deployment, become):
    deployment.init()
    become("console", features=["lists"])
    CommandLine(deployment).text("lists", "add", "cards", "c")
    deployment.publish(default=0.5, rules={"stolen": {"when": "card IN @cards", "action": "block"}})
    deployment.send("transactions", [{"id": "p", "amount": 1, "score": 0, "card": "c"}])
    become("screen")
    screener = deployment.start("screen")
    wait_until(lambda: f"on topic {deployment.topic('lists')}; add that ACL" in screener.log())

    become("screen", features=["lists"])

    assert deployment.read("decisions", 1)[0]["rule"] == "stolen"


def test_profiles_work_with_exactly_the_documented_rights(deployment, become):
    deployment.configure(profiles=PROFILES)
    become("init")
    deployment.init()
    deployment.init()
    for role in ("screen", "collect"):
        become(role)
        deployment.start(role)
    become("console")
    cli, payments = CommandLine(deployment), raw_payments(20, days=1).drop("is_fraud", "label_time")
    deployment.publish(default=0.5)
    payments.write_csv(file := deployment.folder / "history.csv")
    live = {"id": "p", "time": "2026-01-02T01:00:00Z", "amount": 1, "score": 0, "card": "c"}
    deployment.send("transactions", [live])
    deployment.send("labels", [{"id": "p", "is_fraud": True, "label_time": "2026-01-02T02:00:00Z"}])

    def frauds():
        shown = cli.json("profiles", "show", "card", "c", "--at", "2026-01-03")
        return shown["inputs"]["profiles.card.frauds_7d"]

    deployment.read("decisions", 1)  # so the screener made the secret
    cli.text("profiles", "import", file)

    assert wait_until(frauds, interval=0.5) == 1
    wait_until(lambda: (now := status_of(deployment)).ok and len(now.members) == 2, interval=0.5)
    for process in deployment.processes:
        assert process.stop() == 0
        assert "denies" not in process.log()


def test_review_works_with_exactly_the_documented_rights(authorizing_kafka, deployment, become):
    deployment.init()
    deployment.publish(default=0.5, rules=REVIEW_LARGE)
    deployment.send("transactions", [{"id": "p", "amount": 100, "score": 0}])
    append(deployment, [opened("due", timeout_ms=0)])
    become("collect", features=["review"])
    deployment.start("collect")
    become("screen")
    authorizing_kafka.grant([("Describe", "topic", deployment.topic("reviews"))], "screen")
    screener = deployment.start("screen")
    wait_until(lambda: f"Write on topic {deployment.topic('reviews')}" in screener.log())
    become("screen", features=["review"])
    become("console", features=["review"])

    deployment.read("decisions", 1)
    assert CommandLine(deployment).json("reviews", "approve", "p")["verdict"]["delivered"]

    assert {verdict["id"] for verdict in deployment.read("verdicts", 2)} == {"p", "due"}
    wait_until(lambda: (now := status_of(deployment)).ok and len(now.members) == 2, interval=0.5)
    assert [process.stop() for process in deployment.processes] == [0, 0]


def test_serve_works_with_exactly_the_documented_rights(deployment, become):
    deployment.init()
    deployment.publish(default=0.5)
    become("serve", features=["HTTP"])
    deployment.configure(serve={"deadline_ms": 10_000})
    shop = Checkout(deployment).ready()
    become("console", features=["HTTP"])

    assert shop.decide({"id": "p", "amount": 1, "score": 1})["recorded"]

    rule = "--when", "amount > 0", "--action", "allow"
    assert CommandLine(deployment).json("rules", "preview", *rule)["trial"]["payments"] == 1
    assert shop.process.stop() == 0 and "denies" not in shop.process.log()


@pytest.mark.parametrize("missing", ["Read", "Write"])
def test_a_screener_names_a_missing_right_on_the_profiles(deployment, become, missing):
    deployment.configure(profiles=PROFILES)
    deployment.init()
    deployment.publish(default=0.5)
    deployment.send("transactions", [{"id": "p", "amount": 1, "score": 0, "card": "c"}])
    become("screen", without=lambda *right: right == (missing, deployment.topic("profiles")))

    screener = deployment.start("screen")

    assert screener.wait(60) == 1
    assert f"{missing} on topic {deployment.topic('profiles')}" in screener.log()


@pytest.mark.parametrize(
    ("missing", "topic", "named"),
    [
        ("Read", "decisions", "Describe"),  # any right on a topic brings Describe with it
        ("Read", "policies", "Read"),
        ("DescribeConfigs", "policies", "DescribeConfigs"),
    ],
)
def test_status_names_a_missing_right(deployment, become, missing, topic, named):
    deployment.init()
    deployment.publish(default=0.5)
    become("console", without=lambda *right: right == (missing, deployment.topic(topic)))

    problems = " | ".join(status_of(deployment).problems)

    assert f"denies this user {named} on topic {deployment.topic(topic)}" in problems
    assert "no topic" not in problems


def test_init_and_a_writer_name_a_missing_right(deployment, become):
    unrestricted = deployment.settings
    become("console", without=lambda operation, _: operation in ("Write", "DescribeConfigs"))
    with pytest.raises(Denied, match="Create and Describe on topic"):
        deployment.init()
    restricted, deployment.settings = deployment.settings, unrestricted
    deployment.init()
    deployment.settings = restricted

    with pytest.raises(Denied, match=f"Write on topic {deployment.topic('policies')}"):
        deployment.publish(default=0.5)


def test_a_screener_that_may_not_see_a_topic_exits_and_names_the_right(deployment, become):
    deployment.init()
    become("screen", without=lambda _, name: name == deployment.topic("transactions"))

    screener = deployment.start("screen")

    assert screener.wait(60) == 1
    assert f"Describe on topic {deployment.topic('transactions')}" in screener.log()


def test_a_hidden_limit_on_size_splits_batches_and_keeps_their_order(deployment, become):
    deployment.init()
    deployment.publish(default=0.5)
    for topic in ("decisions", "flags", "dead_letters"):
        deployment.alter_topic(topic, "max.message.bytes", 256 * 1024)
    ids = [f"{number:0100}" for number in range(10_000)]
    deployment.send(
        "transactions", [{"id": id, "amount": 1, "score": 1} for id in ids], partition=0
    )
    deployment.send("transactions", [b"x" * 250_000, b"small"], partition=0)
    become("screen", without=lambda operation, _: operation == "DescribeConfigs")

    screener = deployment.start("screen")

    for topic in ("decisions", "flags"):
        assert [message["id"] for message in deployment.read(topic, len(ids))] == ids
    assert [letter["truncated"] for letter in deployment.read("dead_letters", 2)] == [True, False]
    assert screener.stop() == 0
    causes = [json.loads(line).get("cause", "") for line in screener.log().splitlines()]
    assert any(f"DescribeConfigs on topic {deployment.topic('flags')}" in c for c in causes)
