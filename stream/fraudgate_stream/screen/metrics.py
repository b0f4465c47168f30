"""What a screener has done, for Prometheus and for its heartbeat."""

import time
from collections.abc import Iterator

import numpy as np
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from fraudgate.types import Floats
from fraudgate_stream.telemetry.recent import Recent

LATENCY_BOUNDS_MS = np.array([2, 5, 10, 25, 50, 100, 250, 1e3, 5e3, 3e4, 3e5, 3.6e6])


class ScreenMetrics(Collector):
    def __init__(self) -> None:
        self.allowed = self.blocked = self.policy_version = 0
        self._latencies = np.zeros(len(LATENCY_BOUNDS_MS) + 1, np.int64)
        self._latency_sum_ms = 0.0
        self._recent = Recent(self._latencies.copy())

    def add(self, stamps_ms: Floats, decided: int, blocked: int) -> None:
        self.allowed += decided - blocked
        self.blocked += blocked
        latencies = np.maximum(time.time() * 1000 - stamps_ms, 0)
        buckets = LATENCY_BOUNDS_MS.searchsorted(latencies)
        self._latencies += np.bincount(buckets, minlength=len(self._latencies))
        self._latency_sum_ms += latencies.sum()

    def latency_p99_ms(self) -> float | None:
        """The bound of the bucket in which it lies, over the last few seconds."""
        counts = self._recent.growth(self._latencies.copy())[0].cumsum()
        bucket = min(int(counts.searchsorted(0.99 * counts[-1])), len(LATENCY_BOUNDS_MS) - 1)
        return float(LATENCY_BOUNDS_MS[bucket]) if counts[-1] else None

    def collect(self) -> Iterator[Metric]:
        read = int(self._latencies.sum())
        yield CounterMetricFamily("fraudgate_transactions", "Transactions read", read)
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
