"""How fast `fraudgate collect` drains a backlog of decisions from Apache Kafka.

    python -m benchmarks.collect [--decisions 5000000] [--ids random]

The figures include the collector's maintenance of the archive, and leave out its start-up.
"""

import argparse
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec
import psutil

from benchmarks.archive import make_batch
from fraudgate.records.decisions import Decision
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.collect.writer import FLUSH_ROWS
from fraudgate_stream.demo.redis_server import RedisServer
from testbed.deployment import Deployment, wait_until
from testbed.kafka import KafkaBroker

SHAPE = SimpleNamespace(days=30, values=20, good_labels=0.02)
STEP = 100_000


def send_backlog(deployment, total, ids):
    for first in range(0, total, STEP):
        decisions, labels = make_batch(first, min(STEP, total - first), total, SHAPE, ids)
        messages = (Decision(**row) for row in decisions.iter_rows(named=True))
        deployment.send("decisions", map(msgspec.json.encode, messages))
        deployment.send("labels", map(msgspec.json.encode, labels.iter_rows(named=True)))


def drain(deployment, total):
    process = deployment.start("collect")
    wait_until(lambda: "partitions assigned" in process.log(), interval=0.01)
    watched = psutil.Process(process.pid)
    started, cpu_before, peak = time.perf_counter(), sum(watched.cpu_times()[:2]), 0
    archive = Archive(deployment.settings.archive)

    def archived():
        assert process.poll() is None, process.log()
        return sum(file.rows for file in archive.decisions.files())

    # The last rows do not fill a write, so they wait idly for `flush_seconds`.
    while (rows := archived()) < total - FLUSH_ROWS:
        peak = max(peak, watched.memory_info().rss)
        time.sleep(0.2)
    seconds, cpu = time.perf_counter() - started, sum(watched.cpu_times()[:2]) - cpu_before
    wait_until(lambda: archived() == total)
    process.stop()
    assert archive.summary().counts.decisions == total
    print(f"{rows / cpu:12,.0f} decisions per CPU-second")
    print(f"{rows / seconds:12,.0f} decisions per second")
    print(f"{peak / 1e6:12,.0f} MB at the peak")
    print(f"{len(archive.decisions.files()):12,} files of decisions")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=5_000_000)
    parser.add_argument("--ids", choices=["random", "sequential"], default="random")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        KafkaBroker(Path(home, "kafka"), quick_start=False) as kafka,
        RedisServer(Path(home, "redis")) as redis,
        Deployment(home, kafka.address, redis.url, kafka={"partitions": 6}) as deployment,
    ):
        deployment.init()
        send_backlog(deployment, options.decisions, options.ids)
        drain(deployment, options.decisions)


if __name__ == "__main__":
    main()
