"""Decisions over HTTP, on real Kafka and Redis."""

import json
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from fraudgate_stream.operations.tokens import Tokens
from testbed.certificates import Authority
from testbed.checkout import Checkout, as_message
from testbed.deployment import wait_until
from testbed.operator import CommandLine
from testbed.reviews import REVIEW_LARGE

PATIENT = {"deadline_ms": 10_000}
THIRD_TRY = {"third": {"when": "profiles.card.count_1h >= 2", "action": "block", "reason": "x"}}


def payment(id, score=0.1, amount=10, **fields):
    return {"id": id, "amount": amount, "score": score, **fields}


@contextmanager
def frozen(kafka):
    kafka.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        kafka.process.send_signal(signal.SIGCONT)


def test_answers_are_recorded_and_a_retry_counts_once_anywhere(deployment):
    deployment.configure(serve=PATIENT, profiles={"card": {"key": "card", "windows": ["1h"]}})
    deployment.init()
    deployment.publish(default=0.5, rules=REVIEW_LARGE | THIRD_TRY)
    one, other, cli = Checkout(deployment), Checkout(deployment), CommandLine(deployment)
    first = payment("a", card="4111-secret")

    with ThreadPoolExecutor(8) as pool:
        answer, *at_once = pool.map(one.ready().decide, [first] * 8)
    listed = one.decide([payment("b", 0.9), payment("c", amount=500), payment("b", 0.9), first])

    assert (answer["action"], answer["recorded"], at_once) == ("allow", True, [answer] * 7)
    assert [each["action"] for each in listed] == ["block", "review", "block", "allow"]
    assert listed[2:] == [listed[0], answer]
    assert deployment.read("flags") == [as_message(listed[0])]
    assert deployment.read("reviews")[-1]["decision"] == as_message(listed[1])

    # Under another policy, written another way, at another process and after a restart
    version = deployment.publish(default=0.05).version
    other.ready()
    wait_until(lambda: [x.policy_version for x in deployment.heartbeats()] == [version] * 2)
    rewritten = {"attempt": 2, "time": 1_700_000_000, **first, "amount": "10.0"}
    assert one.decide(rewritten) == other.decide(first) == answer
    assert one.process.stop() == 0
    assert one.start().ready().decide(first) == answer
    for field, value in {"amount": 9000, "card": "another"}.items():
        reused = other.post(first | {field: value})
        assert (reused.status_code, reused.json()["field"]) == (409, field)
    assert sorted(each["id"] for each in deployment.read("decisions")) == ["a", "b", "c"]

    # The card has had one payment, for all the retries, and both processes know it.
    later = other.decide([payment(id, 0.01, card="4111-secret") for id in "de"])
    assert [each["rule"] for each in later] == [None, "third"]

    preview = cli.json("rules", "preview", "--when", "card = '4111-secret'", "--action", "block")
    assert (preview["trial"]["payments"], preview["trial"]["effect"]["matches"]) == (5, 3)
    assert cli.json("status")["problems"] == []
    logs = "".join(process.log() for process in deployment.processes)
    assert "4111-secret" not in logs and one.token not in logs


def test_bad_requests_are_refused_over_tls_while_redis_is_down(deployment, redis_server, tmp_path):
    authority = Authority(tmp_path / "authority")
    certificate, key = authority.issue("serve")
    tls = {"cert_file": certificate, "key_file": key}
    deployment.configure(serve=PATIENT | tls, screen={"on_invalid": "block"})
    deployment.publish(default=0.5)
    redis_server.stop()
    shop = Checkout(deployment, ssl.create_default_context(cafile=authority.certificate))
    tokens = Tokens(deployment.settings)
    operator = tokens.create("olga", "operator")
    shop.ready()

    deep = b'{"id":1,"x":' + b"[" * 200 + b"]" * 200 + b"}"
    for body, expected in [
        (payment("a", amount="much"), (422, "invalid_field", "amount")),
        ({"id": "a", "amount": 1}, (422, "missing_field", "score")),
        (b"", (422, "not_json", None)),
        (b"[{]", (422, "not_json", None)),
        (deep, (422, "too_deep", None)),
        (b"[" * 100_000, (422, "too_deep", None)),
        (payment("a", note="x" * 300_000), (422, "too_large", None)),
        ([payment("a")] * 1001, (413, "too_large", None)),
        (b" " * 5 * 2**20, (413, "too_large", None)),
    ]:
        reply = shop.post(body)
        assert (reply.status_code, reply.json()["cause"], reply.json().get("field")) == expected
    mixed = shop.post([payment("a"), 7, payment("a", amount=11)])
    assert mixed.status_code == 422
    assert [each.get("cause") for each in mixed.json()] == [None, "not_json", "id_reused"]
    assert deployment.read("decisions") == [as_message(mixed.json()[0])]
    assert shop.decide([]) == []

    described = shop.http.get("/openapi.json").json()["components"]["schemas"]
    assert set(described["Decision"]["properties"]) == set(mixed.json()[0])
    assert {"id", "amount", "score"} <= set(described["Transaction"]["properties"])
    for header, status in {"": 401, "Bearer fg_guess": 401, f"Bearer {operator}": 403}.items():
        assert shop.post(payment("z"), headers={"Authorization": header}).status_code == status
    tokens.revoke(shop.name)
    wait_until(lambda: shop.post(payment("a")).status_code == 401, timeout=10)


def test_no_answer_is_lost_to_an_outage_and_a_kill(deployment, kafka):
    deployment.configure(serve={"deadline_ms": 1000, "buffer_mb": 1})
    deployment.publish(default=0.5, rules=REVIEW_LARGE)
    doomed, sibling = Checkout(deployment), Checkout(deployment)
    doomed.ready(), sibling.ready()
    wait_until(lambda: doomed.decide(payment("warm"))["recorded"])

    with frozen(kafka):
        payments = [payment("late"), payment("fraud", 0.9), payment("large", amount=500)]
        answers = [doomed.decide(each) for each in [*payments, *map(payment, range(300))]]
        assert not any(each["recorded"] for each in answers)
        assert doomed.decide(payments[1]) == answers[1]
        wait_until(lambda: sorted(x.unrecorded for x in deployment.heartbeats()) == [0, 303])
        answers += doomed.decide([payment(f"long-{n}", note="x" * 2000) for n in range(600)])
        full = doomed.post(payment("one too many"))
        assert (full.status_code, full.json()["cause"]) == (503, "cannot_record")
        assert (doomed.status_of("/readyz"), doomed.status_of("/healthz")) == (503, 200)
        doomed.process.stop(signal.SIGKILL)

    def has_all():
        recorded = set(map(json.dumps, deployment.read("decisions")))
        return recorded >= {json.dumps(as_message(each)) for each in answers}

    wait_until(has_all)
    assert deployment.read("flags") == [as_message(answers[1])]
    assert deployment.read("reviews")[-1]["decision"] == as_message(answers[2])
    wait_until(lambda: sibling.decide(payments[1]) == answers[1] | {"recorded": True})

    # A write that was only late is not sent again.
    with frozen(kafka):
        slow = sibling.decide(payment("slow"))
    wait_until(lambda: sibling.decide(payment("slow"))["recorded"])
    assert not slow["recorded"] and deployment.read("decisions").count(as_message(slow)) == 1

    def pay_until_refused(caller):
        given = []
        with pytest.raises(httpx.ConnectError, match="refused"):
            while True:
                given.append(sibling.decide(payment(f"{caller}-{len(given)}")))
        return given

    with ThreadPoolExecutor(4) as pool:
        callers = pool.map(pay_until_refused, "wxyz")
        deployment.read("decisions", len(answers) + 50)
        assert sibling.process.stop() == 0
        answers = [each for given in callers for each in given]
    assert answers and has_all()
