"""What a screener has done, for Prometheus and for its heartbeat."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from fraudgate.schema import Floats, Ints

LATENCY_BOUNDS_MS = np.array([2, 5, 10, 25, 50, 100, 250, 1e3, 5e3, 3e4, 3e5, 3.6e6])
RECENT_SECONDS = 10
# Enough records that a stray bad one on a quiet night does not fail readiness.
SAMPLE_RECORDS = 50


class Totals(NamedTuple):
    at: float
    processed: int
    rejected: int
    latencies: Ints


class Tally(Collector):
    def __init__(self) -> None:
        self.processed = self.rejected = self.allowed = self.blocked = self.policy_version = 0
        self.is_mostly_rejecting = False
        self._sample_processed = self._sample_rejected = 0
        self._latencies = np.zeros(len(LATENCY_BOUNDS_MS) + 1, np.int64)
        self._latency_sum_ms = 0.0
        self._history = deque([self._totals()])

    def add(self, stamps_ms: Floats, decided: int, blocked: int, rejected: int) -> None:
        self.processed += len(stamps_ms)
        self.rejected += rejected
        self.allowed += decided - blocked
        self.blocked += blocked
        latencies = np.maximum(time.time() * 1000 - stamps_ms, 0)
        buckets = LATENCY_BOUNDS_MS.searchsorted(latencies)
        self._latencies += np.bincount(buckets, minlength=len(self._latencies))
        self._latency_sum_ms += latencies.sum()
        if (sampled := self.processed - self._sample_processed) >= SAMPLE_RECORDS:
            self.is_mostly_rejecting = self.rejected - self._sample_rejected > sampled / 2
            self._sample_processed, self._sample_rejected = self.processed, self.rejected

    def _totals(self) -> Totals:
        return Totals(time.monotonic(), self.processed, self.rejected, self._latencies.copy())

    def recent(self) -> tuple[float, float | None]:
        """Records a second, and a bound on the p99 latency in ms, over the last few seconds."""
        now = self._totals()
        if now.at - self._history[-1].at >= 1:
            self._history.append(now)
        while len(self._history) > 1 and now.at - self._history[1].at > RECENT_SECONDS:
            self._history.popleft()
        then = self._history[0]
        counts = (now.latencies - then.latencies).cumsum()
        bucket = min(int(counts.searchsorted(0.99 * counts[-1])), len(LATENCY_BOUNDS_MS) - 1)
        rate = (now.processed - then.processed) / max(now.at - then.at, 1)
        return rate, float(LATENCY_BOUNDS_MS[bucket]) if counts[-1] else None

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("fraudgate_transactions", "Transactions read", self.processed)
        decisions = CounterMetricFamily("fraudgate_decisions", "Decisions made", labels=["action"])
        decisions.add_metric(["allow"], self.allowed)
        decisions.add_metric(["block"], self.blocked)
        yield decisions
        yield GaugeMetricFamily("fraudgate_policy_version", "Policy in use", self.policy_version)
        bounds = [*(str(bound / 1000) for bound in LATENCY_BOUNDS_MS.tolist()), "+Inf"]
        yield HistogramMetricFamily(
            "fraudgate_decision_latency_seconds",
            "From a transaction's Kafka timestamp to its decision",
            buckets=list(zip(bounds, self._latencies.cumsum().tolist(), strict=True)),
            sum_value=self._latency_sum_ms / 1000,
        )
