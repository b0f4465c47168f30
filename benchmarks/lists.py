"""A list of a million values: its import, small changes to it, and a screener that uses it.

python -m benchmarks.lists [--values 1000000]
"""

import argparse
import json
import statistics
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from fraudgate_stream.demo.redis_server import RedisServer
from fraudgate_stream.operations.lists import ListEditor
from fraudgate_stream.screen.shared_lists import SharedLists
from testbed.deployment import Deployment, wait_until
from testbed.kafka import KafkaBroker

RULES = {"stolen": {"when": "card IN @cards", "action": "block"}}
PAYMENTS_A_SECOND = 200


def seconds_of(call, *arguments):
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def start_screener(deployment, name):
    started, screener = time.perf_counter(), deployment.start("screen")
    wait_until(lambda: any(x.policy_version for x in deployment.heartbeats("screen")))
    seconds = time.perf_counter() - started
    pages = int(Path(f"/proc/{screener.pid}/statm").read_text().split()[1])
    print(f"A screener has its policy, {name}: {seconds:.1f} s, {pages * 4096 / 1e6:.0f} MB")
    return screener


def waits_during(deployment, name, job):
    """From each payment's Kafka timestamp to its decision."""
    producer = Producer({"bootstrap.servers": deployment.brokers, "linger.ms": 0})
    producer.list_topics(deployment.topic("transactions"))
    (thread := threading.Thread(target=job)).start()
    sent = 0
    while thread.is_alive():
        event = {"id": f"{name} {(sent := sent + 1)}", "amount": 1, "score": 0, "card": "c"}
        producer.produce(deployment.topic("transactions"), json.dumps(event))
        time.sleep(1 / PAYMENTS_A_SECOND)
    producer.flush()
    wait_until(lambda: not deployment.lag("screen", "transactions"))
    waits = [
        (
            datetime.fromisoformat(x["decided_at"]) - datetime.fromisoformat(x["time"])
        ).total_seconds()
        for x in deployment.read("decisions")
        if x["id"].startswith(name)
    ]
    median, p99, most = 1000 * np.percentile(waits, [50, 99, 100])
    print(f"Payments wait, {name}: median {median:.0f} ms, p99 {p99:.0f} ms, most {most:.0f} ms")


def time_to_go_live(deployment):
    editor, copy = ListEditor(deployment.settings, "bench"), SharedLists(deployment.settings, list)
    copy.want(["cards"])
    view, delays = wait_until(lambda: copy.loaded(["cards"])), []
    for value in map(str, range(9)):
        started = time.perf_counter()
        (adding := threading.Thread(target=editor.add, args=("cards", [value]))).start()
        wait_until(lambda value=value: value in view["cards"], interval=0.001)
        delays.append(time.perf_counter() - started)
        adding.join()
    copy.want(())
    print(f"From a call to add a value until a copy has it: {statistics.median(delays):.3f} s")


def run(deployment, count):
    def command(*words):
        print(f"lists {words[0]}: {seconds_of(deployment.run, 'lists', *words):.1f} s")

    def file_from(first):
        numbers = np.random.default_rng(first).permutation(count) + first
        (path := deployment.folder / "cards.txt").write_text("\n".join(map(str, numbers)))
        return path

    deployment.init()
    deployment.publish(default=0.5)
    deployment.run("lists", "add", "warm", "up")
    start_screener(deployment, "which compiles").stop()
    start_screener(deployment, "with no list").stop()
    command("import", "cards", file_from(first := 4 * 10**15))
    command("remove", "cards", *range(first, first + 20))
    command("add", "cards", "one")
    time_to_go_live(deployment)
    deployment.publish(rules=RULES)
    start_screener(deployment, "with the list")
    waits_during(deployment, "at first", lambda: time.sleep(5))
    waits_during(deployment, "at rest", lambda: time.sleep(5))
    path = file_from(5 * 10**15)
    waits_during(deployment, "replacing all", lambda: command("import", "cards", path, "--replace"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=1_000_000)
    count = parser.parse_args().values
    with (
        tempfile.TemporaryDirectory() as home,
        KafkaBroker(Path(home, "kafka")) as kafka,
        RedisServer(Path(home, "redis")) as redis,
        Deployment(home, kafka.address, redis.url) as deployment,
    ):
        run(deployment, count)


if __name__ == "__main__":
    main()
