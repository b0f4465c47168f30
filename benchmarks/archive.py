"""Explain, preview and recalibration on a large archive, each from a new process.

python -m benchmarks.archive [--decisions 20000000 50000000] [--ids random sequential]
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from fraudgate.io.frames import UTC_TIME
from fraudgate.policy.segments import Segmentation
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.demo.redis_server import RedisServer
from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.deployment import FRAUDGATE, Deployment
from testbed.kafka import KafkaBroker

START = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp() * 1e6)
DAY = 86_400_000_000
FLUSH_ROWS = 250_000


def make_ids(rng, first, rows, kind):
    if kind == "sequential":
        return pl.int_range(first, first + rows, eager=True).cast(pl.String)
    return pl.Series(np.frombuffer(rng.bytes(18 * rows).hex().encode(), "S36")).cast(pl.String)


def make_batch(first, rows, total, options, ids):
    rng = np.random.default_rng(first)
    times = START + (np.arange(first, first + rows) * (options.days * DAY / total)).astype(int)
    scores = 1 / (1 + np.exp(-rng.normal(-5, 1.8, rows)))
    amounts = rng.lognormal(4, 1.1, rows).round(2)
    bands = Segmentation().bands
    names = pl.Series([f"shop{v}/{band}" for v in range(options.values) for band in bands])
    segments = rng.integers(0, options.values, rows) * len(bands) + Segmentation().band_of(amounts)
    decisions = pl.DataFrame(
        {
            "id": make_ids(rng, first, rows, ids),
            "time": pl.Series(times).cast(UTC_TIME),
            "amount": amounts,
            "segment": names.gather(segments),
            "fraud_probability": scores,
            "is_fraud": scores >= 0.2,
        }
    ).with_columns(
        threshold=0.2,
        action=pl.when("is_fraud").then(pl.lit("block")).otherwise(pl.lit("allow")),
        enforced=True,
        policy_version=pl.lit(1, pl.Int64),
        model=pl.lit("0123456789abcdef"),
        decided_at="time",
    )
    is_fraud = rng.random(rows) < scores
    labels = decisions.select(
        "id",
        is_fraud=pl.Series(is_fraud),
        label_time=pl.Series(times + rng.exponential(14 * DAY, rows).astype(int)).cast(UTC_TIME),
        source=pl.lit("chargeback"),
        final=False,
    ).filter(
        pl.Series((is_fraud | (rng.random(rows) < options.good_labels)) & (scores < 0.2)),
        pl.col("label_time") < pl.lit(START + options.days * DAY).cast(UTC_TIME),
    )
    return decisions, labels


def fill(archive, total, options, ids):
    """Write as a busy collector does, with one decision in a thousand delivered twice."""
    late_labels = []
    for first in range(0, total, FLUSH_ROWS):
        decisions, labels = make_batch(first, min(FLUSH_ROWS, total - first), total, options, ids)
        archive.add_decisions(pl.concat([decisions, decisions.gather_every(1000)]))
        archive.add_labels(labels.slice(labels.height // 100))
        late_labels.append(labels.head(labels.height // 100))
    return decisions["id"][0], pl.concat(late_labels)


def measure(deployment, name, *arguments):
    """Run a command as a user does. Its peak memory is its own, not inherited from this process."""
    command = [*FRAUDGATE, *arguments, "--json", "--config", deployment.config]
    started = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    seconds, (_, status, usage) = time.perf_counter() - started, ended
    assert status == 0, f"{name} failed"
    cpu = usage.ru_utime + usage.ru_stime
    print(f"  {name:44} {seconds:6.2f} s {cpu:6.2f} CPU-s {peak / 1e6:6.0f} MB", flush=True)


def run(deployment, total, ids, options):
    deployment.init()
    policy = deployment.settings.blank_policy().replace(default=0.2, model="0123456789abcdef")
    PolicyStore(deployment.settings).commit(policy, 0)
    archive = Archive(deployment.settings.archive)
    some_id, late_labels = fill(archive, total, options, ids)
    size = sum(path.stat().st_size for path in deployment.folder.rglob("*.parquet"))
    print(f"{total:,} decisions, {ids} ids, {size / total:.0f} bytes each")

    measure(deployment, "recalibrate, with no stored summary", "recalibrate", "--once")
    assert archive.runs(1)[0].counts.decisions == total
    measure(deployment, "recalibrate", "recalibrate", "--once")
    preview = ("thresholds", "preview", "shop1", "0.1", "--exact")
    measure(deployment, "explain", "explain", some_id)
    measure(deployment, "preview", *preview)
    # Just short of what makes a collector store a new summary, with labels all over the archive.
    archive.add_decisions(make_batch(total, 40_000, total, options, ids)[0])
    archive.add_labels(late_labels.head(9_000))
    measure(deployment, "preview, with the most rows not summarised", *preview)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, nargs="+", default=[20_000_000, 50_000_000])
    kinds = ["random", "sequential"]
    parser.add_argument("--ids", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--values", type=int, default=20, help="of the segment field")
    parser.add_argument("--good-labels", type=float, default=0.02, help="share of good payments")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as home,
        KafkaBroker(Path(home, "kafka")) as kafka,
        RedisServer(Path(home, "redis")) as redis,
    ):
        for total, ids in itertools.product(options.decisions, options.ids):
            with tempfile.TemporaryDirectory(dir=home) as folder:
                fields = {"segment": "shop"}
                run(
                    Deployment(folder, kafka.address, redis.url, fields=fields), total, ids, options
                )


if __name__ == "__main__":
    main()
