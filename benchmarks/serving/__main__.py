"""`python -m benchmarks.serving`: CPU time and latency at each rate, for each server and tuning."""

import argparse
import json
import os
import signal
import tempfile
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import psutil

from benchmarks.serving import contenders
from benchmarks.serving.contenders import TITLES, TUNINGS
from benchmarks.serving.load import apply_load
from benchmarks.streaming.draining import check_decisions
from benchmarks.streaming.workloads import simulated
from fraudgate_stream.demo.redis_server import RedisServer
from testbed.kafka import KafkaBroker

RATES = (1000, 4000, 16_000, 64_000)  # until a server falls behind
CHECKED = 5000  # replies of each measurement
BROKER_WARM_UP_SECONDS = 25  # for its JIT


class Figures(NamedTuple):
    name: str
    tuning: dict
    rate: int
    answered_per_second: float
    per_cpu_second: float
    with_broker: float  # the same, counting Kafka's CPU time too
    p50_ms: float
    p99_ms: float
    late_p99_ms: float  # of the generator, or for want of a free connection
    refused: int
    unrecorded: int

    @property
    def kept_up(self):
        return self.answered_per_second > 0.95 * self.rate and not self.refused


def measure(name, tuning, server, workload, events, rate, seconds, broker):
    requests = [server.request_for(event) for _, event in islice(events, int(rate * seconds))]
    before = server.cpu_seconds(), sum(broker.cpu_times()[:2])
    load = apply_load(server.port, requests, rate)
    cpu, brokers = server.cpu_seconds() - before[0], sum(broker.cpu_times()[:2]) - before[1]
    bodies = [body for status, body in load.replies if status == 200]
    sample = [server.decision_in(json.loads(x)) for x in bodies[:: len(bodies) // CHECKED + 1]]
    check_decisions(
        pl.DataFrame(sample, infer_schema_length=None).drop("recorded", strict=False), workload
    )
    return Figures(
        name,
        tuning,
        rate,
        len(bodies) / load.seconds,
        len(bodies) / cpu,
        len(bodies) / (cpu + brokers * bool(server.deployment)),
        *np.percentile(load.latencies_ms, [50, 99]),
        np.percentile(load.lateness_ms, 99),
        len(load.replies) - len(bodies),
        sum(b'"recorded":false' in body for body in bodies),
    )


def sweep(name, tuning, server, workload, arguments, broker):
    events = workload.events(10**9)
    is_default = name == "fraudgate" and not tuning
    warm_up = BROKER_WARM_UP_SECONDS if is_default else 1
    measure(name, tuning, server, workload, events, RATES[0], warm_up, broker)
    for rate in arguments.rates:
        seconds = arguments.seconds * (5 if rate == 1000 and is_default else 1)
        figures = measure(name, tuning, server, workload, events, rate, seconds, broker)
        print(row(figures), flush=True)
        yield figures
        if not figures.kept_up:
            break


def row(x):
    tuning = " ".join(f"{key}={value}" for key, value in x.tuning.items())
    return (
        f"{TITLES[x.name]:13}{tuning:25}{x.rate:7,}{x.answered_per_second:9,.0f}"
        f"{x.per_cpu_second:10,.0f}{x.with_broker:11,.0f}{x.p50_ms:9.1f}{x.p99_ms:9.1f}"
        f"{x.late_p99_ms:9.1f}{x.refused:8}{x.unrecorded:11}"
    )


def summarise(results):
    print(f"\n{'':13}{'Best per CPU-second':>20}{'At 1,000/s':>12}{'Best p99 at 1,000/s':>21}")
    for name in dict.fromkeys(x.name for x in results):
        own = [x for x in results if x.name == name]
        steady = [x for x in own if x.rate == 1000 and x.kept_up]
        thrift = f"{max(x.per_cpu_second for x in steady):,.0f}" if steady else "falls behind"
        p99 = f"{min(x.p99_ms for x in steady):.1f} ms" if steady else "falls behind"
        print(f"{TITLES[name]:13}{max(x.per_cpu_second for x in own):20,.0f}{thrift:>12}{p99:>21}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving")
    parser.add_argument("--only", action="append", choices=TITLES)
    parser.add_argument("--rates", type=int, nargs="+", default=RATES)
    parser.add_argument("--seconds", type=float, default=3, help="at each rate")
    arguments, results = parser.parse_args(), []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left behind
    names = arguments.only or list(TITLES)
    for name in set(names) - {"fraudgate"}:
        print(f"{name}: {' '.join(contenders.install(name))}")
    with (
        tempfile.TemporaryDirectory() as scratch,
        KafkaBroker((folder := Path(scratch)) / "kafka", quick_start=False) as kafka,
        RedisServer(folder / "redis") as redis,
    ):
        workload, broker = simulated("boosting", folder), psutil.Process(kafka.process.pid)
        print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}\n")
        print(
            f"{'':38}{'Offered':>7}{'Answered':>9}{'Per CPU-s':>10}{'With Kafka':>11}{'p50 ms':>9}"
            f"{'p99 ms':>9}{'Late p99':>9}{'Refused':>8}{'Unrecorded':>11}"
        )
        for name in names:
            for tuning in TUNINGS[name]:
                own = Path(tempfile.mkdtemp(dir=folder))
                if name == "fraudgate":
                    starting = contenders.fraudgate(workload, own, kafka.address, redis.url, tuning)
                else:
                    starting = contenders.peer(name, tuning, workload, own)
                with starting as server:
                    results += sweep(name, tuning, server, workload, arguments, broker)
    summarise(results)


main()
