"""Profiles at scale.

    python -m benchmarks.profiles money --data FOLDER
    python -m benchmarks.profiles features [--rows 2000000]
    python -m benchmarks.profiles start [--rows 30000000] [--keys 5000000]

`money` trains and backtests with and without profiles, on FOLDER's handbook.parquet and ieee.csv.
`features` times the inputs about payments, against polars' rolling windows. `start` times a
screener that starts on a month of payments, and needs about 4 GB of temporary disk.
"""

import argparse
import asyncio
import json
import subprocess
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import tomli_w

from benchmarks.streaming import workloads
from fraudgate import profile_features
from fraudgate.policy.profiles import DAY, Profile, seconds_in
from fraudgate.profiles.rows import KeyHasher, ProfileRows
from fraudgate_stream.demo.redis_server import RedisServer
from fraudgate_stream.kafka.profile_topic import FRAUDS, LOG, PACKS, profile_secret, send_rows
from fraudgate_stream.kafka.sender import open_sender
from testbed.deployment import FRAUDGATE, Deployment, wait_until
from testbed.kafka import KafkaBroker
from testbed.raw_payments import raw_payments

WINDOWS = Profile(key="any").windows
SHOPS = 50_000
TRAINING_SHARE = 0.45  # of days


def public_data(folder):
    """Each set's rows, its `[fields]`, and the keys of its profiles."""
    names = {"id": "TRANSACTION_ID", "time": "TX_DATETIME", "amount": "TX_AMOUNT"}
    names["label"], keys = "TX_FRAUD", {"customer": "CUSTOMER_ID", "terminal": "TERMINAL_ID"}
    rows = pl.read_parquet(folder / "handbook.parquet", columns=[*names.values(), *keys.values()])
    yield "Handbook", rows, names, keys
    names = {"id": "TransactionID", "time": "TransactionDT", "amount": "TransactionAmt"}
    names["label"], keys = "isFraud", {"card": "card1", "card_address": ["card1", "addr1"]}
    yield "IEEE-CIS", pl.read_csv(folder / "ieee.csv", infer_schema_length=100_000), names, keys


def money(options):
    def run(*arguments):
        command = [*FRAUDGATE, *arguments, "--config", "fraudgate.toml", "--json"]
        return json.loads(subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL))

    for title, rows, fields, keys in public_data(options.data):
        times = rows[fields["time"]]
        start = times.min() + (times.max() - times.min()) * TRAINING_SHARE
        for profiles in ({name: {"key": key} for name, key in keys.items()}, {}):
            with tempfile.TemporaryDirectory() as name:
                config = {"fields": fields, "costs": {"cost_fp": 5}, "profiles": profiles}
                ((folder := Path(name)) / "fraudgate.toml").write_text(tomli_w.dumps(config))
                rows.write_parquet(folder / "all.parquet")
                rows.filter(times < start).write_parquet(folder / "first.parquet")
                run("train", "first.parquet")
                trained = ["--model", "model", "--thresholds", "model/threshold.json"]
                totals = run("backtest", "all.parquet", "--start", str(start), *trained)["totals"]
            cost = totals["Feedback loop"]["cost"]
            print(f"{title}, {'with' if profiles else 'without'} profiles: {cost:,.0f}", flush=True)


def with_polars(payments):
    """All but the inputs about frauds, for which polars has no window: each is known late."""
    columns, amount = {}, pl.col("amount")
    for key in workloads.PROFILES:
        own = {}
        for window in WINDOWS:
            size = timedelta(seconds=seconds_in(window))
            count = pl.col("one").rolling_sum_by("moment", size) - 1
            total = amount.rolling_sum_by("moment", size) - amount
            own |= {f"count_{window}": count, f"total_{window}": total}
        own["seconds_since_last"] = pl.col("seconds").diff()
        own["seconds_since_first"] = pl.col("seconds") - pl.col("seconds").rolling_min_by(
            "moment", size
        )
        columns |= {f"profiles.{key}.{name}": each.over(key) for name, each in own.items()}
    # Polars would let payments of one second see each other, so each gets a moment of its own.
    moment = pl.col("time") + pl.duration(microseconds=pl.int_range(pl.len()).over("time"))
    ratios = {
        f"profiles.{key}.amount_ratio_{window}": amount
        / pl.col(f"profiles.{key}.total_{window}")
        * pl.col(f"profiles.{key}.count_{window}")
        for key in workloads.PROFILES
        for window in WINDOWS
    }
    rows = payments.lazy().with_columns(
        one=1.0, moment=moment, seconds=pl.col("time").dt.epoch("s")
    )
    return rows.with_columns(**columns).with_columns(**ratios).collect()


def features(options):
    for count in (options.rows // 100, options.rows):
        payments = raw_payments(count, days=90).rename({"shop.id": "shop"})
        contenders = {
            "fraudgate": lambda rows: profile_features(rows, workloads.PROFILES),
            "polars": with_polars,
        }
        results = {}
        for name, job in contenders.items():
            job(payments[:1000])
            times = []
            for _ in range(3):
                wall, cpu = time.perf_counter(), time.process_time()
                results[name] = job(payments)
                times.append((time.process_time() - cpu, time.perf_counter() - wall))
            print(
                f"{count:,} rows, {name}: {'{:.2f} CPU-s, {:.2f} s'.format(*np.median(times, 0))}"
            )
        # They differ only on a payment that is exactly a window old, to the second.
        ours, theirs = (each.select(pl.selectors.matches("count_")) for each in results.values())
        assert (ours.to_numpy() == theirs[ours.columns].to_numpy()).mean() > 0.99


async def fill(deployment, options):
    """The topic as a collector leaves it: all but the last 100,000 payments are packed."""
    settings, random = deployment.settings, np.random.default_rng(0)
    hasher = KeyHasher(settings.profiles, await asyncio.to_thread(profile_secret, settings))
    fields = tuple(hasher.field(each.key) for each in settings.profiles.values())
    cards, shops = (random.integers(-(2**63), 2**63, n) for n in (options.keys - SHOPS, SHOPS))
    topic, first, step = settings.topics.profiles, int(time.time()) - 30 * DAY, 100_000
    async with open_sender(settings.kafka, [topic]) as sender:
        for start in range(0, options.rows, step):
            turns = np.arange(start, start + step)
            columns = [
                random.integers(-(2**63), 2**63, step),
                first + turns * 30 * DAY // options.rows,
                random.integers(1, 10**7, step),
                # Every card pays, and some far more often than others.
                np.where(
                    turns % 4,
                    cards[(random.random(step) ** 2 * len(cards)).astype(int)],
                    cards[turns // 4 % len(cards)],
                ),
                shops[(random.random(step) ** 3 * SHOPS).astype(int)],
            ]
            rows = ProfileRows(fields, np.column_stack(columns))
            if start + step < options.rows:
                await send_rows(sender, topic, PACKS, rows, bytes(8))
            else:
                for row in range(step):
                    await send_rows(sender, topic, LOG, rows.pick(slice(row, row + 1)))
            frauds = rows.pick(slice(None, None, 100))
            await send_rows(sender, topic, FRAUDS, frauds.as_frauds(columns[1][::100] + DAY))
            await sender.confirmation()


def start(options):
    with (
        tempfile.TemporaryDirectory() as name,
        KafkaBroker((folder := Path(name)) / "kafka", quick_start=False) as kafka,
        RedisServer(folder / "redis") as redis,
    ):
        workload = workloads.with_profiles(1000, folder)
        sections = {"profiles": workload.profiles, "model": {"path": workload.model_path}}
        with Deployment(folder, kafka.address, redis.url, **sections) as deployment:
            deployment.init()
            deployment.publish(**dict(workload.policy))
            asyncio.run(fill(deployment, options))
            deployment.send("transactions", [value for _, value in workload.events(1)])
            started, screener = time.monotonic(), deployment.start("screen")
            wait_until(lambda: "partitions assigned" in screener.log(), 600)
            deployment.read("decisions", 1)
            seconds, process = time.monotonic() - started, psutil.Process(screener.pid)
            print(
                f"{options.rows:,} payments and {options.keys:,} keys: the first decision after "
                f"{seconds:.1f} s ({sum(process.cpu_times()[:2]):.1f} CPU-s), in "
                f"{process.memory_info().rss / 1e6:,.0f} MB"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["money", "features", "start"])
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--rows", type=int)
    parser.add_argument("--keys", type=int, default=5_000_000)
    options = parser.parse_args()
    options.rows = options.rows or (2_000_000 if options.measure == "features" else 30_000_000)
    {"money": money, "features": features, "start": start}[options.measure](options)


if __name__ == "__main__":
    main()
