"""The review queue on real Kafka."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from fraudgate.errors import FraudgateError
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.collect.review_upkeep import ReviewUpkeep
from fraudgate_stream.errors import NotFound, Taken
from fraudgate_stream.kafka.topics import batch_limits
from fraudgate_stream.operations.reviews import ReviewQueue
from fraudgate_stream.operations.status import system_status
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.review_store import log
from fraudgate_stream.review_store.cases import DAY_MS, as_time
from fraudgate_stream.review_store.records import Answered, decode
from testbed.deployment import wait_until
from testbed.operator import CommandLine, served_api
from testbed.reviews import HOUR_MS, REVIEW_LARGE, append, opened


def status_of(deployment):
    return system_status(PolicyStore(deployment.settings), Archive(deployment.settings.archive))


def test_from_a_payment_to_its_verdict(deployment, redis_server):
    profiles = {"card": {"key": "card", "windows": ["1h"]}}
    deployment.configure(profiles=profiles, archive={"flush_seconds": 0.2})
    deployment.init()
    for topic in ("reviews", "verdicts"):
        deployment.delete_topic(topic)
    deployment.publish(default=0.5)
    screener, collector = deployment.start("screen"), deployment.start("collect")
    cli, archive = CommandLine(deployment), Archive(deployment.settings.archive)
    kafka, reviews = deployment.settings.kafka, deployment.topic("reviews")

    def pay(id, amount, card="c", score=0.1):
        payment = {"id": id, "amount": amount, "score": score, "card": card}
        deployment.send("transactions", [payment], key=f"key-{id}", partition=1)

    # Without review, neither topic is needed. A policy with review is refused until `init`.
    (file := deployment.folder / "history.csv").write_text(
        f"id,time,amount,card,is_fraud\nimported,{int(time.time()) - 600},3,c,1\n"
    )
    cli.text("profiles", "import", file)
    pay("earlier", 7, score=0.9)
    deployment.send("labels", [{"id": "earlier", "is_fraud": True, "source": "bank"}])
    wait_until(lambda: all(archive.lookup("earlier")[:2]))
    assert wait_until(lambda: (now := status_of(deployment)).ok and now).reviews is None
    with pytest.raises(FraudgateError, match="fraudgate init"):
        deployment.publish(rules=REVIEW_LARGE)
    with patch("fraudgate_stream.policy_store.policies.require_topics"):
        deployment.publish(rules=REVIEW_LARGE)
    wait_until(lambda: "run `fraudgate init`" in str(deployment.heartbeats("screen")[0].warnings))
    pay("refused", 500, card="other")
    assert deployment.read("decisions", 2)[-1]["policy_version"] == 1
    deployment.init()
    wait_until(lambda: deployment.heartbeats("screen")[0].policy_version == 2)

    for id, amount in (("small", 100), ("large", 900), ("small", 100)):
        pay(id, amount)
    deployment.read("decisions", 5)
    assert "Open cases: 2, with 1,000 at stake" in cli.run("status").stdout
    redis_server.stop()
    assert [case["id"] for case in cli.json("reviews", "list")["cases"]] == ["large", "small"]
    shown = cli.json("reviews", "next", "--author", "day-shift")
    assert (shown["case"]["id"], shown["rule"]["when"]) == ("large", "amount >= 100")
    assert "profiles.card.count_1h" in shown["profiles"]
    recent = [(x["amount"], x["action"], x["label"]) for x in shown["recent"]["card"]]
    assert recent[-2:] == [(7, "block", "fraud"), (3, None, "fraud")]
    assert {amount for amount, *_ in recent[:-2]} == {100}
    assert "earlier" in cli.text("reviews", "show", "large")
    with pytest.raises(Taken, match="held by day-shift"):
        cli.run("reviews", "approve", "large", "--author", "night-shift")
    cli.text("reviews", "decline", "large", "--note", "stolen", "--author", "day-shift")

    (verdict,) = deployment.records("verdicts")
    message = json.loads(verdict.value())
    assert (verdict.key(), verdict.partition()) == (b"key-large", 1)
    expected = {"id": "large", "action": "block", "reviewer": "day-shift", "timed_out": False}
    assert message.items() >= (expected | {"enforced": True}).items()
    (label,) = wait_until(lambda: archive.lookup("large").labels)
    assert (label.is_fraud, label.source) == (True, "review")
    assert "large was declined by day-shift" in cli.text("explain", "large")

    pay("large", 900)
    deployment.read("decisions", 6)
    assert [case["id"] for case in cli.json("reviews", "list")["cases"]] == ["small"]

    deployment.alter_topic("reviews", "max.message.bytes", 200)
    wait_until(lambda: asyncio.run(batch_limits(kafka, [reviews]))[reviews] == 200)
    pay("no case, so no decision", 900)
    assert (screener.wait(60), collector.stop()) == (1, 0)
    assert "max.message.bytes" in screener.log() and len(deployment.read("decisions")) == 6

    (file := deployment.folder / "not-a-folder").touch()
    deployment.configure(archive={"path": file})
    shown = cli.json("reviews", "show", "small")
    assert (shown["case"]["id"], shown["profiles"], shown["recent"]) == ("small", None, {})
    assert "cannot be shown" in shown["notes"][0]


def test_reviewers_who_race_get_a_case_each_and_one_verdict_wins(deployment):
    append(deployment, [opened(f"p{number}", number) for number in range(7)])
    queues = {f"r{number}": ReviewQueue(deployment.settings) for number in range(6)}

    def answer(name):
        try:
            return queues[name].answer("p0", name, "decline").verdict.reviewer
        except Taken as error:
            assert "was declined by" in str(error)

    with ThreadPoolExecutor(len(queues)) as pool:
        held = list(pool.map(lambda name: queues[name].claim_next(name).id, queues))
        winners = list(filter(None, pool.map(answer, queues)))

    assert sorted(held) == [f"p{number}" for number in range(1, 7)]
    assert [verdict["reviewer"] for verdict in deployment.read("verdicts")] == winners
    assert len(winners) == len(deployment.read("labels")) == 1
    queue = queues["r0"]
    assert (queue.claim_next("r0").id, queue.claim_next("late")) == (held[0], None)
    queue.release(held[0], "r0")
    assert queue.claim_next("late").id == held[0]

    deployment.delete_topic("reviews")
    with pytest.raises(FraudgateError, match="fraudgate init"):
        queue.listing()
    deployment.init()
    append(deployment, [opened(f"new{number}") for number in range(100)])
    assert queue.listing().open == 100


def test_a_collector_times_out_cases_and_finishes_deliveries(deployment):
    deployment.publish(default=0.5)
    deployment.alter_topic("reviews", "message.timestamp.type", "CreateTime")
    records = [opened("low"), opened("high", score=0.5), opened("answered")]
    records += [opened("in time", timeout_ms=9 * HOUR_MS), Answered(2, "died", "block", "")]
    append(deployment, records, timestamp=int(time.time() * 1000) - 2 * HOUR_MS)
    problems = " | ".join(status_of(deployment).problems)
    assert "overdue for review: 2" in problems and "have not been sent: 1" in problems

    deployment.delete_topic("verdicts")
    deployment.start("collect")
    wait_until(lambda: "init`" in str([each.warnings for each in deployment.heartbeats("collect")]))
    deployment.init()

    verdicts = {v["id"]: (v["action"], v["timed_out"]) for v in deployment.read("verdicts", 3)}
    assert verdicts == {
        "low": ("allow", True),
        "high": ("block", True),
        "answered": ("block", False),
    }
    assert [label["id"] for label in deployment.read("labels", 1)] == ["answered"]
    wait_until(lambda: status_of(deployment).reviews.undelivered == 0)
    with pytest.raises(Taken, match="timed out, and was blocked"):
        ReviewQueue(deployment.settings).answer("high", "late", "approve")


def test_a_flood_of_cases_is_cleared_and_later_costs_nothing_to_read(deployment, monkeypatch):
    settings, long_ago = deployment.settings, int(time.time() * 1000) - 60 * DAY_MS
    deployment.alter_topic("reviews", "message.timestamp.type", "CreateTime")
    flood = [opened(f"p{n}", n % 9973, time=as_time(long_ago)) for n in range(100_000)]
    append(deployment, flood, timestamp=long_ago)
    assert ReviewQueue(settings).claim_next("day-shift").id == "p9972"

    upkeep = ReviewUpkeep(settings, lambda: True)
    with monkeypatch.context() as patch:  # so that these records are as old as the flood
        patch.setattr("time.time", lambda: long_ago / 1000 + 7200)
        while upkeep.run_once():
            pass
    assert sum(end for _, end in deployment.offsets("resend", "verdicts")) == len(flood)
    append(deployment, [opened(f"new{number}") for number in range(log.CHECKPOINT_RECORDS)])
    upkeep.run_once()

    assert log.find_case(settings, flood[-1].decision).answer.action == "allow"
    read = []
    monkeypatch.setattr(log, "decode", lambda value: read.append(value) or decode(value))
    assert ReviewQueue(settings).listing().open == log.CHECKPOINT_RECORDS
    assert len(read) < 1000
    with pytest.raises(NotFound, match="explain"):
        ReviewQueue(settings).case("p0")


def test_a_reviewer_works_the_queue_and_changes_nothing_else(deployment):
    deployment.publish(default=0.5)
    append(
        deployment, [opened("a/b?", 5), opened("reused", 1, time=as_time(0)), opened("reused", 2)]
    )
    with served_api(deployment) as api:
        made = api.post("/api/tokens", json={"name": "day-shift", "role": "reviewer"}).json()
        reviewer = {"Authorization": f"Bearer {made['token']}"}

        def post(path, headers=reviewer, **body):
            content, headers = json.dumps(body), headers | {"Content-Type": "application/json"}
            return api.post(f"/api/reviews/{path}", content=content, headers=headers)

        for path, methods in api.get("/openapi.json").json()["paths"].items():
            is_closed = not path.startswith(("/api/reviews/", "/api/preview"))
            for method in methods.keys() - {"get"} if is_closed else ():
                assert api.request(method, path, headers=reviewer).status_code == 403, path
        assert api.get("/api/tokens", headers=reviewer).status_code == 403
        assert post("next", api.viewer).status_code == 403

        assert post("next").json()["id"] == "a/b?"
        assert post("approve", {}, id="a/b?").status_code == 409  # even for an operator
        assert post("approve", id="unknown").status_code == 404
        for note in ("x" * 1001, "\ud800", 5):
            assert post("approve", id="a/b?", note=note).status_code == 422
        assert post("approve", id="a/b?").json()["verdict"]["delivered"]
        assert post("next").json()["decision"]["amount"] == 2
        assert post("decline", id="reused").json()["number"] == 2
        assert post("decline", id="reused", number=2).status_code == 409
        assert post("next", skip=[1]).json() is None

        deployment.delete_topic("verdicts")
        assert not post("approve", {}, id="reused").json()["verdict"]["delivered"]
        assert api.read("reviews")["open"] == 0
