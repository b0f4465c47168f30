"""Quix Streams. Its way to batch is a sink, which it flushes before each commit."""

from time import monotonic

from job import BATCH, CONSUMER, job, new_producer, produce, relax_garbage_collection, screen
from quixstreams import Application
from quixstreams.sinks import BaseSink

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
            produce(self.producer, *screen(self.keys, self.events))
            self.producer.poll(0)
            self.keys, self.events, self.due = [], [], monotonic() + GATHER

    def flush(self):
        self.decide()
        self.producer.flush()


app = Application(
    job.brokers,
    consumer_group=job.group,
    auto_offset_reset="earliest",
    auto_create_topics=False,
    consumer_extra_config=CONSUMER,
    commit_interval=2,
    loglevel="WARNING",
)
app.dataframe(app.topic(job.transactions, value_deserializer="bytes")).sink(Screen())
relax_garbage_collection()
app.run()
