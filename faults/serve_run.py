"""The run over HTTP: every answer that a checkout was given must reach the archive."""

import json
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import httpx
from deltalake import DeltaTable

from faults.repeating import Repeating
from fraudgate_stream.demo.redis_server import RedisServer
from testbed.checkout import Checkout, as_message
from testbed.deployment import Deployment, wait_until

CALLERS = 6
CALM_SECONDS, OUTAGE_SECONDS = 2, 7
CARD = "4000123412341234"
ARCHIVED = ("id", "amount", "fraud_probability", "action", "policy_version")


class Caller(Repeating):
    """Sends a payment to either process, and again to the other until it has an answer."""

    def __init__(self, name, shops, seed):
        super().__init__(self._pay, pause_seconds=0.005)
        self._shops, self._random = shops, random.Random(f"{seed} {name}")
        self._ids = (f"{name}-{number}" for number in count())
        self._payment = None
        self.answers, self.failures = [], Counter()

    def _pay(self):
        self._payment = self._payment or {
            "id": next(self._ids),
            "time": time.time(),
            "amount": self._random.randint(1, 500),
            "score": self._random.random() ** 8,
            "card": CARD,
        }
        try:
            reply = self._random.choice(self._shops).post(self._payment)
        except httpx.TransportError as error:
            self.failures[type(error).__name__] += 1
            return
        if reply.status_code == 200:
            self.answers.append(reply.json())
            self._payment = None
        else:
            self.failures[reply.json()["cause"]] += 1


def run_serve_faults(folder, kafka, seed, on_fault=lambda name: None):
    with ExitStack() as running:
        redis = running.enter_context(RedisServer(folder / "redis"))
        deployment = Deployment(folder, kafka.address, redis.url, archive={"flush_seconds": 1})
        running.enter_context(deployment).init()
        deployment.publish(default=0.5)
        deployment.start("collect")
        shops = [Checkout(deployment), Checkout(deployment)]
        callers = [Caller(number, [x.ready() for x in shops], seed) for number in range(CALLERS)]
        with ExitStack() as traffic:
            for caller in callers:
                traffic.enter_context(caller)
            unreported = _inject(deployment, kafka, redis, shops, random.Random(seed), on_fault)
        wait_until(lambda: _has_drained(deployment))
        unclean = sum(shop.process.stop() != 0 for shop in shops)
        wait_until(lambda: deployment.lag("collect", "decisions") == 0, timeout=150)
        return _judge(deployment, callers, shops, unreported, unclean)


def _inject(deployment, kafka, redis, shops, order, on_fault):
    """Returns whether `status` kept quiet about the unrecorded answers."""

    def begin(name):
        time.sleep(CALM_SECONDS)
        on_fault(name)
        return order.choice(shops)

    for how in (signal.SIGKILL, signal.SIGTERM):
        (shop := begin(f"{how.name} to serve")).process.stop(how)
        shop.start().ready()

    begin("a new policy, and Redis killed")
    deployment.publish(default=0.3)
    redis.stop()
    time.sleep(CALM_SECONDS)
    redis.start()

    for victims in (1, 2):  # a sibling drains the first buffer, and restarts the others
        begin(f"broker killed, then kill -9 of {victims} serve")
        kafka.stop()
        time.sleep(OUTAGE_SECONDS)
        said = deployment.run("status", check=False).stdout
        for shop in (killed := order.sample(shops, victims)):
            shop.process.stop(signal.SIGKILL)
        kafka.start()
        if victims == 1:
            time.sleep(CALM_SECONDS)
            wait_until(lambda: _has_drained(deployment), timeout=150)
        for shop in killed:
            shop.start()
        for shop in killed:
            shop.ready()
    time.sleep(CALM_SECONDS)
    return "not yet recorded" not in said


def _has_drained(deployment):
    heartbeats = deployment.heartbeats("serve")
    return heartbeats and not any(each.unrecorded or each.problems for each in heartbeats)


def _judge(deployment, callers, shops, unreported, unclean):
    answers = [answer for caller in callers for answer in caller.answers]
    decisions, flags = (
        Counter(map(json.dumps, deployment.read(x))) for x in ("decisions", "flags")
    )
    table = DeltaTable(deployment.folder / "archive" / "decisions").to_pyarrow_table()
    archived = {tuple(row.values()) for row in table.select(list(ARCHIVED)).to_pylist()}
    given = [json.dumps(as_message(answer)) for answer in answers]
    logs = "".join(process.log() for process in deployment.processes)
    failures = sum((caller.failures for caller in callers), Counter())
    ids = Counter(json.loads(decision)["id"] for decision in decisions)
    broken = {
        "answers missing from decisions": sum(each not in decisions for each in given),
        "answers missing from the archive": sum(
            tuple(answer[name] for name in ARCHIVED) not in archived for answer in answers
        ),
        "blocks with no flag": sum('"block"' in x and x not in flags for x in decisions),
        "outages that status did not report": int(unreported),
        "failures after SIGTERM": unclean,
        "secrets in logs": sum(x in logs for x in (CARD, *(shop.token for shop in shops))),
    }
    figures = {
        "answers": len(answers),
        "of which not yet recorded": sum(not answer["recorded"] for answer in answers),
        "repeated decisions": decisions.total() - len(decisions),
        "ids decided twice": sum(times > 1 for times in ids.values()),
        **{f"tries that ended in {cause}": times for cause, times in failures.items()},
    }
    broken = {name: times for name, times in broken.items() if times}
    return SimpleNamespace(figures=figures, recoveries=[], broken_promises=broken)
