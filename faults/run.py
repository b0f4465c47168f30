"""One run: faults in a seeded order under traffic, and then the check."""

import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from faults import checker, cluster_injections, injections
from faults.evidence import Evidence, gather
from faults.supervisor import USUAL
from faults.system import System
from testbed.deployment import FRAUDGATE


@dataclass(frozen=True)
class Plan:
    faults: list
    transactions: int  # at least
    per_second: int
    burst: int  # sent just before a fault
    roles: dict = field(default_factory=USUAL.copy)
    on_cluster: bool = False  # three brokers, Sentinel and S3


FAULTS = injections.FAULTS | injections.LONG_FAULTS | cluster_injections.FAULTS
SABOTAGED = [sys.executable, str(Path(__file__).with_name("sabotage.py"))]
FULL = Plan(list(injections.FAULTS), transactions=1_000_000, per_second=2000, burst=12_000)
CLUSTER = Plan(
    [*cluster_injections.FAULTS, *injections.LONG_FAULTS, "kill -9 a screener"],
    transactions=200_000,
    per_second=300,
    burst=5000,
    on_cluster=True,
)
SHORT = Plan(
    [
        "kill -9 every process",
        "SIGTERM a screener",
        "broker killed, restarted",
        "Redis restarted empty",
        "archive unwritable",
    ],
    transactions=50_000,
    per_second=500,
    burst=5000,
)


class Recovery(NamedTuple):
    fault: str
    longest_wait: float  # of any transaction for its decision
    seconds: float  # from the fault until every process was ready and had caught up

    @property
    def limit(self):
        return FAULTS[self.fault].longest_wait

    @property
    def is_late(self):
        return self.limit is not None and self.longest_wait > self.limit


class Outcome(NamedTuple):
    system: System
    evidence: Evidence
    recoveries: list[Recovery]
    broken_promises: dict[str, int]


def run_faults(folder, kafka, seed, plan, program=FRAUDGATE, on_fault=lambda name: None):
    system = System(folder, kafka, seed, plan, program)
    with ExitStack() as running:
        for part in (*system.servers, system.deployment):
            running.enter_context(part)
        with system.in_use():
            spans = inject_faults(system, on_fault)
            while system.traffic.total < plan.transactions:
                system.traffic.burst(min(100_000, plan.transactions - system.traffic.total))
        evidence = gather(system)
    recoveries = recoveries_in(spans, checker.waits(evidence))
    return Outcome(system, evidence, recoveries, checker.broken_promises(evidence))


def inject_faults(system, on_fault):
    """Returns each fault's name, its start, and when all was normal again."""
    spans = []
    for name in system.random.sample(system.plan.faults, len(system.plan.faults)):
        on_fault(name)
        started = time.time()
        FAULTS[name].inject(system)
        system.settle()
        spans.append((name, started, time.time()))
    return spans


def recoveries_in(spans, waits):
    return [
        Recovery(
            name,
            waits.filter(pl.col("at").is_between(start, end))["seconds"].max() or 0,
            end - start,
        )
        for name, start, end in spans
    ]
