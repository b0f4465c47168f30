"""What an operator waits for, from the command line and through the API, on a large archive.

python -m benchmarks.operations [--decisions 20000000] [--values 20]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.archive import fill, measure
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.demo.redis_server import RedisServer
from testbed.deployment import Deployment
from testbed.kafka import KafkaBroker
from testbed.operator import served_api

REPEATS = 5


def time_call(name, call):
    """The first call, and the median of those that follow and may find its work cached."""
    seconds, cpu = [], []
    for _ in range(REPEATS):
        started, cpu_before = time.perf_counter(), time.process_time()
        answer = call().raise_for_status().json()
        seconds.append(time.perf_counter() - started)
        cpu.append(time.process_time() - cpu_before)
    later = statistics.median(seconds[1:])
    print(f"  {name:44} {seconds[0]:6.2f} s {cpu[0]:6.2f} CPU-s, then {later:.2f} s")
    return answer


def run(deployment, options):
    deployment.init()
    bands = deployment.settings.blank_policy().segmentation.bands
    table = {f"shop{value}/{band}": 0.2 for value in range(options.values) for band in bands}
    for _ in range(options.versions):
        deployment.publish(default=0.2, thresholds=table, model="0123456789abcdef")
    archive = Archive(deployment.settings.archive)
    some_id, _ = fill(archive, options.decisions, options, "random")
    deployment.run("recalibrate", "--once")  # stores the summary that a collector keeps current
    print(f"{options.decisions:,} decisions, {len(table):,} segments, {options.versions} versions")

    print("Command line")
    measure(deployment, "thresholds set", "thresholds", "set", "shop2", "0", "--reason", "x")
    measure(deployment, "thresholds preview", "thresholds", "preview", "shop1", "0.1")
    measure(deployment, "thresholds history", "thresholds", "history")
    measure(deployment, "explain", "explain", some_id)

    print("API")
    change = {"segment": "shop1", "threshold": 0.1, "mode": "exact", "reason": "x"}
    with served_api(deployment) as api:
        preview = time_call("preview", lambda: api.preview("set", **change))
        assert preview["effect_after"]["cost_per_day"], preview["caveat"]
        time_call("explain", lambda: api.get("/api/explain", params={"id": some_id}))
        time_call("set", lambda: api.change("set", **change))
        for path in ("thresholds", "segments", "segments/detail?segment=*/*", "trends", "history"):
            time_call(path, lambda path=path: api.get(f"/api/{path}"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=20_000_000)
    parser.add_argument("--values", type=int, default=20, help="of the segment field")
    parser.add_argument("--versions", type=int, default=200, help="of the policy")
    parser.set_defaults(days=30, good_labels=0.02)
    with (
        tempfile.TemporaryDirectory() as home,
        KafkaBroker(Path(home, "kafka")) as kafka,
        RedisServer(Path(home, "redis")) as redis,
    ):
        deployment = Deployment(home, kafka.address, redis.url, fields={"segment": "shop"})
        run(deployment, parser.parse_args())


if __name__ == "__main__":
    main()
