"""Quix Streams. Its way to batch is a sink, which it flushes before each commit."""

from job import BATCH, CONSUMER, decide, job, new_producer, produce, relax_garbage_collection
from quixstreams import Application
from quixstreams.sinks import BaseSink

# The events in a batch, and the seconds between commits, which also end a batch.
if job.rate is None:
    batch, interval = BATCH, 0.5
elif job.rate <= 200:  # slow enough to decide each event as it comes
    batch, interval = 1, 5
else:
    batch, interval = BATCH, 0.001


class Screen(BaseSink):
    """Lighter than BatchingSink, and makes one model call for all partitions."""

    def __init__(self):
        super().__init__()
        self.producer = new_producer()
        self.keys, self.events = [], []

    def add(self, value, key, timestamp, headers, topic, partition, offset):
        self.keys.append(key)
        self.events.append(value)
        if len(self.events) >= batch:
            self.decide()

    def decide(self):
        if self.events:
            produce(self.producer, self.keys, decide(self.events))
            self.producer.poll(0)
            self.keys, self.events = [], []

    def flush(self):
        self.decide()
        self.producer.flush()


app = Application(
    job.brokers,
    consumer_group=job.group,
    auto_offset_reset="earliest",
    auto_create_topics=False,
    consumer_extra_config=CONSUMER,
    commit_interval=interval,
    consumer_poll_timeout=interval,
    loglevel="WARNING",
)
app.dataframe(app.topic(job.transactions, value_deserializer="json")).sink(Screen())
relax_garbage_collection()
app.run()
