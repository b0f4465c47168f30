"""Quix Streams. Its way to batch is a sink, which it flushes before each commit."""

from time import monotonic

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
from quixstreams import Application
from quixstreams.sinks import BaseSink
from remembering import KEYS, as_bytes, from_bytes, remember

# For latency: the seconds spent gathering events between model calls, and none at a low rate.
# Ending batches by frequent commits instead would add a round trip to the broker to each.
GATHER = 0.0005 if job.rate and job.rate > 200 else 0


class Screen(BaseSink):
    """Lighter than BatchingSink, and makes one model call for all partitions."""

    def __init__(self):
        super().__init__()
        self.producer = new_producer()
        self.keys, self.events, self.due = [], [], 0

    def add(self, value, key, timestamp, headers, topic, partition, offset):
        self.keys.append(key)
        self.events.append(value)
        if len(self.events) >= BATCH or (job.rate and monotonic() > self.due):
            self.decide()

    def decide(self):
        if self.events:
            produce(
                self.producer,
                *(decide_payments(self.events) if job.profiles else screen(self.keys, self.events)),
            )
            self.producer.poll(0)
            self.keys, self.events, self.due = [], [], monotonic() + GATHER

    def flush(self):
        self.decide()
        self.producer.flush()


def with_profiles(value, state):
    """Both keys share the partition's store, which spares Quix a topic for each `group_by`."""
    event, store = read_payment(value), state._transaction
    for key in KEYS:
        prefix = event[key].encode()
        known = remember(from_bytes(store.get_bytes(key, prefix)), event, key)
        store.set_bytes(key, as_bytes(known), prefix)
    return event


app = Application(
    job.brokers,
    consumer_group=job.group,
    auto_offset_reset="earliest",
    auto_create_topics=False,
    consumer_extra_config=CONSUMER,
    commit_interval=2,
    use_changelog_topics=False,
    loglevel="WARNING",
)
events = app.dataframe(app.topic(job.transactions, value_deserializer="bytes"))
(events.apply(with_profiles, stateful=True) if job.profiles else events).sink(Screen())
relax_garbage_collection()
app.run()
