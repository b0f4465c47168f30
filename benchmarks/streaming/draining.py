"""Throughput and memory while a contender drains a backlog, and the check of what it wrote."""

import io
import itertools
import signal
import time
from typing import NamedTuple

import numpy as np
import polars as pl

from fraudgate.records.decisions import Decision
from testbed.deployment import wait_until

PARTITIONS = 6  # what `fraudgate init` creates
WARM_UP_SECONDS = 0.4
SAMPLE_SECONDS = 0.04
LEAST_SAMPLES = 10
CHECKED_DECISIONS = 100_000


class Sample(NamedTuple):
    decided: int
    seconds: float
    cpu_seconds: float
    megabytes: float


def watch(run, events):
    """Yield a sample each time more decisions have appeared, until all have."""
    wait_until(run.decided, timeout=120)
    last = 0
    while last < events:
        time.sleep(SAMPLE_SECONDS)
        last = wait_until(lambda last=last: (now := run.decided()) > last and now, 60, 0.02)
        yield Sample(last, time.monotonic(), run.cpu_seconds(), run.megabytes())


def throughput(run, events, seconds):
    """The steady state only: from soon after the first decision, and never into the last batch."""
    samples, steady = [], []
    for sample in watch(run, events):
        samples.append(sample)
        is_warm = sample.seconds - samples[0].seconds >= WARM_UP_SECONDS and len(samples) > 3
        if is_warm and sample.decided < events:
            steady.append(sample)
            if sample.seconds - steady[0].seconds >= seconds and len(steady) >= 2 * LEAST_SAMPLES:
                break
    if len(steady) < LEAST_SAMPLES:
        raise SystemExit("The backlog was gone too soon to measure; raise --events.")
    # Decisions appear in bursts, so a fitted slope is steadier than the two ends.
    decided, wall, cpu, _ = np.array(steady).T
    return {
        "per_cpu_second": np.polyfit(cpu, decided, 1)[0],
        "per_wall_second": np.polyfit(wall - wall[0], decided, 1)[0],
        "peak_mb": max(sample.megabytes for sample in samples),
    }


def memory_profile(run, events):
    """The peak of resident memory in each tenth of the backlog."""
    peaks = {}
    for sample in watch(run, events):
        tenth = min(sample.decided * 10 // events, 9)
        peaks[tenth] = max(peaks.get(tenth, 0), sample.megabytes)
    return {"events": events, "mb_by_tenth": list(peaks.values())}


def check_output(run, workload):
    """Hold a contender's decisions and flags to the same reference as every other's."""
    run.process.stop(signal.SIGKILL)
    decisions = _read(itertools.islice(run.deployment.records("decisions"), CHECKED_DECISIONS))
    flags = _read(run.deployment.records("flags"))
    for written in (decisions, flags):
        check_decisions(written, workload)
    # The contender was stopped in mid-flight, so its very last flags may not have arrived.
    blocked = decisions.filter("is_fraud")["id"]
    assert flags["is_fraud"].all() and blocked.is_in(flags["id"].implode()).mean() > 0.9
    return len(decisions)


def check_decisions(written, workload):
    assert written.columns == list(Decision.__struct_fields__), written.columns
    assert written["id"].is_unique().all(), "a transaction was decided twice"
    expected = workload.expected[written["id"].cast(pl.Int64) % len(workload.rows)]
    written = written.with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))
    for column in expected:
        actual = written[column.name]
        if column.name == "fraud_probability":
            assert (actual - column).abs().max() <= 1e-12, "scores differ from predict_proba"
        else:
            assert actual.cast(column.dtype).equals(column), f"{column.name} differs"


def _read(records):
    lines = b"\n".join(record.value() for record in records)
    return pl.read_ndjson(io.BytesIO(lines), infer_schema_length=None)
