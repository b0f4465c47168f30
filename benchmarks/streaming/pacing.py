"""Latency at a fixed arrival rate, and how soon a published threshold takes effect."""

import itertools
import threading
import time
from contextlib import contextmanager

import msgspec
import numpy as np
from confluent_kafka import Producer

from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.deployment import wait_until

# One partition is the best case for Bytewax, which polls its partitions in turn.
PARTITIONS = 1
WARM_UP_SECONDS = 1
SEND_EVERY_SECONDS = 0.0005
PATIENCE_SECONDS = 5
BROKER_WARM_UP_SECONDS = 30


class Versioned(msgspec.Struct):
    policy_version: int


class Load:
    """Events sent on a fixed schedule, whether or not the contender keeps up."""

    def __init__(self, run, workload):
        self._run, self._topic = run, run.deployment.topic("transactions")
        self._events = workload.events(10**9)
        options = {"linger.ms": 0, "max.in.flight": 5, "socket.nagle.disable": True}
        self._producer = Producer({"bootstrap.servers": run.deployment.brokers, **options})
        self._send(1)
        wait_until(run.decided, timeout=120)
        run.consumer.assign(run.partitions)
        assert run.consumer.poll(30), "the first decision could not be read"

    def _send(self, count):
        for key, value in itertools.islice(self._events, count):
            self._producer.produce(self._topic, value, key)
        self._producer.poll(0)

    @contextmanager
    def at(self, rate, count):
        """Send in the background. Event n, from 1, is due n / rate after the time yielded."""
        start, stopped = time.monotonic(), threading.Event()

        def send():
            sent = 0
            while sent < count and not stopped.is_set():
                time.sleep(max(start + (sent + 1) / rate - time.monotonic(), SEND_EVERY_SECONDS))
                due = min(int((time.monotonic() - start) * rate), count)
                self._send(due - sent)
                sent = due

        sender = threading.Thread(target=send)
        sender.start()
        try:
            yield start
        finally:
            stopped.set()
            sender.join()
            self._producer.flush(30)

    def arrivals(self):
        """Yield each decision with the time at which it was read, until none comes."""
        while message := self._run.consumer.poll(PATIENCE_SECONDS):
            yield message, time.monotonic()
        self._run.require_alive()


def delays(run, workload, rate, seconds):
    """Milliseconds from when each event was due to be sent, so a stall counts for all it delays."""
    load, skipped = Load(run, workload), WARM_UP_SECONDS * rate
    count = skipped + round(rate * seconds)
    waited = np.full(count, np.inf)
    with load.at(rate, count) as start:
        for message, now in itertools.islice(load.arrivals(), count):
            number = int(message.key())
            waited[number - 1] = now - start - number / rate
            if waited[number - 1] > PATIENCE_SECONDS:
                break
    return 1000 * waited[skipped:]


def paced(arena, contender, workload, rate, seconds):
    with (
        arena.input_topic(PARTITIONS) as topic,
        arena.run(contender, workload, topic, PARTITIONS, rate) as run,
    ):
        return delays(run, workload, rate, seconds)


def warm_up_broker(arena, workload):
    """Until Java has compiled the broker's path for small requests, that is everyone's tail."""
    paced(arena, "copy", workload, 5000, BROKER_WARM_UP_SECONDS)


def latency(repeats):
    if np.isinf(repeats).any():
        return None  # it cannot keep up
    by_repeat = np.percentile(repeats, 99, axis=1)
    return _percentiles(np.ravel(repeats)) | {"p99_ms_by_repeat": by_repeat.tolist()}


def adoption(run, workload, rate, publications):
    """From calling for a new threshold, journalling included, to reading a decision under it."""
    load, store = Load(run, workload), PolicyStore(run.deployment.settings)
    decode, calls, first_seen = msgspec.json.Decoder(Versioned).decode, {}, {}

    def publish():
        time.sleep(WARM_UP_SECONDS)
        policy = store.current()
        for number in range(publications):
            changed, now = policy.replace(default=0.1 + number % 2 / 10), time.monotonic()
            policy = store.commit(changed, policy.version)
            calls[policy.version] = now, time.monotonic()
            time.sleep(0.05)

    publisher = threading.Thread(target=publish)
    with load.at(rate, count=rate * (10 + publications)):
        publisher.start()
        for message, now in load.arrivals():
            first_seen.setdefault(version := decode(message.value()).policy_version, now)
            if version > publications:
                break
        publisher.join()
    # A version can be overtaken by the next before any event meets it.
    seen = [min(at for newer, at in first_seen.items() if newer >= version) for version in calls]
    from_call, from_answer = 1000 * (seen - np.array(list(calls.values())).T)
    figures = {"rate": rate, "publications": publications, **_percentiles(from_call)}
    return figures | {"after_acknowledgement": _percentiles(from_answer)}


def _percentiles(milliseconds):
    return dict(
        zip(("p50_ms", "p99_ms"), np.percentile(milliseconds, [50, 99]).tolist(), strict=True)
    )
