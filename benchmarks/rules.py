"""What 50 rules and a list of a million cost a screener: python -m benchmarks.rules

Both sides get the same events, whose seven extra fields only the rules read.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from benchmarks.streaming import draining, pacing, workloads
from benchmarks.streaming.contenders import Arena
from fraudgate.policy.rules import Rule
from fraudgate_stream.demo.redis_server import RedisServer
from testbed.kafka import KafkaBroker

LISTED, CUSTOMERS = 1_000_000, 20_000_000
COUNTRIES = ["US", "GB", "DE", "FR", "BR", "IN", "NG", "JP", "CA", "MX"]


def with_and_without_rules(folder):
    plain, random = workloads.simulated("boosting", folder), np.random.default_rng(3)

    def numbers(low, high):
        return pl.Series(random.integers(low, high, len(plain.rows)))

    rows = plain.rows.with_columns(
        customer="cus_" + numbers(0, CUSTOMERS).cast(pl.String),
        email="user" + numbers(0, CUSTOMERS).cast(pl.String) + "@mail.example",
        bin=numbers(400_000, 402_000).cast(pl.String),
        country=pl.Series(COUNTRIES).gather(numbers(0, len(COUNTRIES))),
        ip_country=pl.Series(COUNTRIES).gather(numbers(0, len(COUNTRIES))),
        mcc=numbers(5000, 5300),
        attempts=numbers(0, 20),
    )
    rules = {
        "trusted": Rule(when="customer IN @trusted", action="allow"),
        "abroad": Rule(when="country <> ip_country AND amount > 900", threshold=0.05),
    }
    for n in range(12):
        country = COUNTRIES[n % len(COUNTRIES)]
        rules |= {
            f"bin-{n}": Rule(
                when=f"bin IN ('4000{n:02}', '4001{n:02}') AND amount < 5", action="block"
            ),
            f"mail-{n}": Rule(when=f"email LIKE 'user77{n:02}%'", action="block", shadow=n < 4),
            f"mcc-{n}": Rule(when=f"mcc = {5000 + n} AND country = '{country}'", threshold=0.02),
            f"new-{n}": Rule(
                when=f"attempts > {7 + n} AND (account_age_days < 2 OR distance_km > 4000) "
                f"AND NOT country IN ('US', '{country}') AND score > 0.01",
                action="block",
            ),
        }
    listed = folder / "trusted.txt"
    listed.write_text("\n".join(f"cus_{n}" for n in range(0, CUSTOMERS, CUSTOMERS // LISTED)))
    plain = replace(plain, rows=rows)
    ruled = replace(plain, policy=plain.policy.replace(rules=rules), lists={"trusted": listed})
    return {"No rules": plain, f"{len(rules)} rules": ruled}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_500_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rate", type=int, default=5000, help="events/s, for latency")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        KafkaBroker((folder := Path(name)) / "kafka", quick_start=False) as kafka,
        RedisServer(folder / "redis") as redis,
    ):
        arena, sides = Arena(folder, kafka.address, redis.url), with_and_without_rules(folder)
        speeds, delays = ({title: [] for title in sides} for _ in range(2))
        with arena.input_topic(
            draining.PARTITIONS, sides["No rules"].events(options.events)
        ) as topic:
            for title, workload in [*sides.items()] * options.repeats:
                with arena.run("fraudgate", workload, topic, draining.PARTITIONS) as run:
                    speeds[title].append(draining.throughput(run, options.events, 2.5))
        pacing.warm_up_broker(arena, sides["No rules"])
        for title, workload in [*sides.items()] * options.repeats:
            delays[title].append(pacing.paced(arena, "fraudgate", workload, options.rate, 2.5))
    for title in sides:
        rates = [round(each["per_cpu_second"]) for each in speeds[title]]
        megabytes = speeds[title][0]["peak_mb"]
        print(f"{title}: {median(rates):,} per CPU-second {rates}, {megabytes:.0f} MB")
        print(f"  latency at {options.rate:,} events/s: {pacing.latency(delays[title])}")


if __name__ == "__main__":
    main()
