"""Bytewax, with its own Kafka source. Recovery is off, so it keeps no offsets at all."""

from functools import partial
from operator import itemgetter

import bytewax.operators as op
from bytewax.connectors.kafka import KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.run import cli_main
from job import (
    BATCH,
    CONSUMER,
    decide_payments,
    job,
    new_producer,
    produce,
    read_payment,
    relax_garbage_collection,
    screen,
)
from remembering import KEYS, remember


class Writer(StatelessSinkPartition):
    """Lighter than KafkaSink, which needs an object for each message and polls after each."""

    def __init__(self):
        self.producer = new_producer()

    def write_batch(self, items):
        for keys, decisions in items:
            produce(self.producer, keys, decisions)
        self.producer.flush()


class Decisions(DynamicSink):
    def build(self, step_id, worker_index, worker_count):
        return Writer()


def screen_batch(messages):
    if messages:
        yield screen([each.key for each in messages], [each.value for each in messages])


class Profile(op.StatefulBatchLogic):
    def __init__(self, key, _):
        self.key, self.state = key, None

    def on_batch(self, events):
        for event in events:
            self.state = remember(self.state, event, self.key)
        return events, False

    def snapshot(self):
        """Recovery is off."""


def with_profiles(messages):
    """Each stateful step groups its batch by key, so the events are put back in order."""
    events = op.flat_map_batch("parse", messages, lambda x: [read_payment(m.value) for m in x])
    for key in KEYS:
        keyed = op.flat_map_batch(f"by {key}", events, lambda x, key=key: [(e[key], e) for e in x])
        measured = op.stateful_batch(key, keyed, partial(Profile, key))
        events = op.flat_map_batch(
            f"after {key}", measured, lambda x: sorted([e for _, e in x], key=itemgetter("id"))
        )
    return events


flow = Dataflow("screen")
# The batch size is for each partition.
source = KafkaSource([job.brokers], [job.transactions], add_config=CONSUMER, batch_size=BATCH // 4)
messages = op.input("read", flow, source)
if job.profiles:
    decided = op.flat_map_batch("decide", with_profiles(messages), lambda x: [decide_payments(x)])
else:
    decided = op.flat_map_batch("decide", messages, screen_batch)
op.output("write", decided, Decisions())
relax_garbage_collection()
cli_main(flow)
