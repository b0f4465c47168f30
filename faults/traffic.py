"""Producers of every kind that users have: compressed, and transactional with aborts."""

import random
import threading
from collections import Counter
from contextlib import contextmanager

from confluent_kafka import Producer

from faults.payments import Payments
from faults.repeating import Repeating

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
KINDS = [*CODECS, "committed", "aborted"]
TICK_SECONDS = 0.1
PATIENCE_SECONDS = 240


class Traffic(Repeating):
    def __init__(self, deployment, seed, planned, per_second):
        super().__init__(self._tick, TICK_SECONDS)
        self._deployment = deployment
        self._random = random.Random(seed)
        self._payments = Payments(seed, planned)
        self._per_tick = round(per_second * TICK_SECONDS)
        self._lock = threading.Lock()
        self._ticking = threading.Lock()
        self._producers = {
            codec: new_producer(deployment, {"compression.type": codec}) for codec in CODECS
        }
        self._transactional = new_producer(
            deployment,
            {
                "transactional.id": deployment.topic("transactions"),
                "transaction.timeout.ms": PATIENCE_SECONDS * 1000,
            },
        )
        self._transactional.init_transactions(PATIENCE_SECONDS)
        self.sent = Counter()  # transactions, by kind of producer

    @property
    def total(self):
        """Transactions that need a decision or a dead letter."""
        return self.sent.total() - self.sent["aborted"]

    def burst(self, count):
        """Give the screeners a backlog, so that a fault finds them with work in hand."""
        self._send(self._random.choice(CODECS), count)

    def flush(self):
        for producer in self._producers.values():
            producer.flush(PATIENCE_SECONDS)

    @contextmanager
    def paused(self):
        """Meanwhile only bursts are sent."""
        with self._ticking:
            yield

    @contextmanager
    def open_transaction(self):
        """Hold up all that follows in the input's partitions. Use it while paused."""
        self._transactional.begin_transaction()
        self._produce(self._transactional, *self._payments.next(100, "aborted"))
        self._transactional.flush(PATIENCE_SECONDS)
        self.sent["aborted"] += 100
        yield
        self._transactional.abort_transaction(PATIENCE_SECONDS)

    def _tick(self):
        with self._ticking:
            self._send(self._random.choice(KINDS), self._per_tick)

    def _send(self, kind, count):
        with self._lock:
            prefix = "aborted" if kind == "aborted" else "ok"
            transactions, labels = self._payments.next(count, prefix)
            self.sent[kind] += count
        if kind in CODECS:
            self._produce(self._producers[kind], transactions, labels)
            return
        producer = self._transactional
        producer.begin_transaction()
        self._produce(producer, transactions, labels)
        producer.flush(PATIENCE_SECONDS)  # an abort would otherwise drop them unsent
        finish = producer.abort_transaction if kind == "aborted" else producer.commit_transaction
        finish(PATIENCE_SECONDS)

    def _produce(self, producer, transactions, labels):
        for name, messages in (("transactions", transactions), ("labels", labels)):
            topic = self._deployment.topic(name)
            for key, value in messages:
                producer.produce(topic, value, key)
        producer.poll(0)


def new_producer(deployment, options=None):
    return Producer(
        {
            "bootstrap.servers": deployment.brokers,
            "enable.idempotence": True,
            "delivery.report.only.error": True,
            "queue.buffering.max.messages": 2_000_000,
            "reconnect.backoff.max.ms": 500,
            "topic.metadata.refresh.interval.ms": 2000,
            "log_level": 0,
            **(options or {}),
        }
    )
