"""The work that every peer does, written once and for speed. The file `$JOB` describes the job.

Peers do less than fraudgate: they validate nothing, keep no metrics and never reread thresholds.
"""

import gc
import io
import os
import warnings
from bisect import bisect_right
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

import fastavro
import joblib
import msgspec
import numpy as np
import orjson
import pandas as pd
import sklearn
from remembering import inputs_of, prepare

job = SimpleNamespace(**orjson.loads(Path(os.environ["JOB"]).read_bytes()))
model = joblib.load(job.model_path) if job.model_path else None

# Nested events are made flat as they are read, so only the last part of a name is used.
paths = [name.split(".") for name in (job.amount, job.segment, *job.numbers)]
job.amount, job.segment, *job.numbers = (path[-1] for path in paths)
numbers_of = inputs_of if job.profiles else itemgetter(*job.numbers) if model else None
BATCH = 10_000

# `job.rate` is the arrival rate when latency is measured, and None when a backlog is drained.
CONSUMER = {
    "auto.offset.reset": "earliest",
    "fetch.queue.backoff.ms": 10,
    "queued.min.messages": 30_000,
}
# With few requests in flight, batches grow under load instead of queueing at the broker.
PRODUCER = {
    "acks": "all",
    "linger.ms": 0 if job.rate else 20,
    "max.in.flight": 5,
    "socket.nagle.disable": True,
}

sklearn.set_config(assume_finite=True)
warnings.filterwarnings("ignore", "X does not have valid feature names")


def relax_garbage_collection():
    gc.freeze()
    gc.set_threshold(50_000)


def _avro_reader():
    schema = fastavro.parse_schema(job.avro_schema)
    return lambda value: fastavro.schemaless_reader(io.BytesIO(value[5:]), schema)


def _nested_reader():
    """msgspec passes over the unused fields, which orjson would have to build."""
    parts = {
        part: TypedDict(part, {name: object for own, name in paths if own == part})
        for part in ("payment", "signals")
    }
    decode = msgspec.json.Decoder(TypedDict("Event", {"id": str, "time": str, **parts})).decode

    def read(value):
        event = decode(value)
        return {**event, **event["payment"], **event["signals"]}

    return read


read = _avro_reader() if job.avro_schema else _nested_reader() if paths[0][1:] else orjson.loads


def read_payment(value):
    return prepare(orjson.loads(value))


def decide_payments(events):
    """For events that have their profile inputs."""
    return [event["id"] for event in events], decide(events)


def screen(keys, values):
    """The keys and decisions of the messages that can be read. The others are dropped."""
    events, remaining = [], map(read, values)
    while len(events) < len(keys):
        try:
            events.extend(remaining)
        except ValueError:
            del keys[len(events)]
    return keys, decide(events) if events else []


def score(events):
    if model is None:
        return [event["score"] for event in events]
    inputs = np.array([numbers_of(event) for event in events], np.float64)
    if job.texts:  # otherwise the model can do without a data frame
        words = pd.DataFrame({name: [event[name] for event in events] for name in job.texts})
        inputs = pd.concat([pd.DataFrame(inputs, columns=job.numbers, copy=False), words], axis=1)
    return model.predict_proba(inputs)[:, 1].tolist()


def decide(events, threshold_of=job.thresholds.__getitem__):
    """A decision for each event."""
    now = datetime.now(UTC).isoformat()
    amount_field, segment_field, bands, edges = job.amount, job.segment, job.bands, job.band_edges
    version, model_name = job.policy_version, job.model
    decisions = []
    for event, probability in zip(events, score(events), strict=True):
        amount = event[amount_field]
        segment = f"{event[segment_field]}/{bands[bisect_right(edges, amount)]}"
        threshold = threshold_of(segment)
        is_fraud = threshold is not None and probability >= threshold
        decisions.append(
            {
                "id": event["id"],
                "time": event["time"],
                "amount": amount,
                "segment": segment,
                "fraud_probability": probability,
                "threshold": threshold,
                "is_fraud": is_fraud,
                "action": "block" if is_fraud else "allow",
                "enforced": True,
                "policy_version": version,
                "model": model_name,
                "decided_at": now,
                "rule": None,
                "shadow_rules": None,
            }
        )
    return decisions


def produce(producer, keys, decisions):
    send, decisions_topic, flags_topic = producer.produce, job.decisions, job.flags
    for key, decision in zip(keys, decisions, strict=True):
        value = orjson.dumps(decision)
        if decision["is_fraud"]:
            send(flags_topic, value, key)
        send(decisions_topic, value, key)


def new_producer():
    from confluent_kafka import Producer

    def fail(error, _):
        raise RuntimeError(error)

    only_failures = {"delivery.report.only.error": True, "on_delivery": fail}
    return Producer({"bootstrap.servers": job.brokers, **PRODUCER, **only_failures})
