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

from fraudgate.models.model import Model
from fraudgate.records.batch import Batch
from fraudgate.types import Ints
from fraudgate_stream.telemetry.recent import Recent

LATENCY_BOUNDS_MS = np.array([2, 5, 10, 25, 50, 100, 250, 1e3, 5e3, 3e4, 3e5, 3.6e6])
ROWS_TO_JUDGE = 100
REFUND_HALF_LIFE, ENOUGH_TO_TELL_THE_SIGN = 10_000, 20  # transactions
NEARLY_ALL, USUAL_PRESENCE = 0.98, 0.5


class InputGaps:
    """Notices an input that events have stopped carrying, which the model would score as a gap."""

    def __init__(self, model: Model | None) -> None:
        self._inputs = (*model.number_inputs, *model.text_inputs) if model else ()
        self._is_watching = any(x.nullable and x.presence for x in self._inputs)
        self._rows, self._gaps = 0, np.zeros(len(self._inputs))
        self.warnings: list[str] = []

    def add(self, batch: Batch) -> None:
        if self._is_watching and batch.columns["unscored"].any():
            batch = batch.where(~batch.columns["unscored"])
        if not (self._is_watching and batch.rows):
            return
        sample = slice(None, None, len(batch) // ROWS_TO_JUDGE or 1)
        numbers = np.isnan(batch.numbers[sample])
        self._gaps += [*numbers.sum(axis=0).tolist(), *(x[sample].count(None) for x in batch.texts)]
        self._rows += len(numbers)
        if self._rows >= ROWS_TO_JUDGE:
            self.warnings = [
                f"input {each.name!r} is absent or null in {share:.0%} of recent events, though "
                f"{each.presence:.0%} of the model's own rows had it; check the producer"
                for each, share in zip(self._inputs, self._gaps / self._rows, strict=True)
                if share >= NEARLY_ALL and (each.presence or 0) > USUAL_PRESENCE
            ]
            self._rows, self._gaps = 0, np.zeros(len(self._inputs))


class RefundShare:
    """Tells a producer that writes payments as negative amounts from a run of real refunds."""

    def __init__(self) -> None:
        self._refunds = self._transactions = 0.0

    def are_most(self, batch: Batch) -> bool:
        kept = 0.5 ** (len(batch) / REFUND_HALF_LIFE)
        self._refunds = kept * self._refunds + int(np.count_nonzero(batch.columns["refund"]))
        self._transactions = kept * self._transactions + len(batch)
        return bool(2 * self._refunds > self._transactions >= ENOUGH_TO_TELL_THE_SIGN)


class ScreenMetrics(Collector):
    def __init__(self) -> None:
        self.allowed = self.blocked = self.unscored = self.policy_version = 0
        self._latencies = np.zeros(len(LATENCY_BOUNDS_MS) + 1, np.int64)
        self._latency_sum_ms = 0.0
        self._recent = Recent(self._latencies.copy())

    def add(self, stamps_ms: Ints, decided: int, blocked: int, unscored: int) -> None:
        self.unscored += unscored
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
        yield CounterMetricFamily("fraudgate_unscored", "Allowed with no score", self.unscored)
        yield GaugeMetricFamily("fraudgate_policy_version", "Policy in use", self.policy_version)
        bounds = [*(str(bound / 1000) for bound in LATENCY_BOUNDS_MS.tolist()), "+Inf"]
        yield HistogramMetricFamily(
            "fraudgate_decision_latency_seconds",
            "From a transaction's Kafka timestamp to its decision",
            buckets=list(zip(bounds, self._latencies.cumsum().tolist(), strict=True)),
            sum_value=self._latency_sum_ms / 1000,
        )
