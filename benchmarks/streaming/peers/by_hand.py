"""A confluent-kafka loop with batched scikit-learn. Run with `copy`, it only copies messages."""

import sys
import time

from confluent_kafka import Consumer
from job import BATCH, CONSUMER, job, new_producer, produce, relax_garbage_collection, screen

consumer = Consumer(
    {"bootstrap.servers": job.brokers, "group.id": job.group, "enable.auto.commit": False}
    | CONSUMER
)
consumer.subscribe([job.transactions])
producer = new_producer()
only_copy, committed_at = "copy" in sys.argv, time.monotonic()
relax_garbage_collection()

while True:
    if job.rate:  # wait for one message, and take whatever else has come
        messages = consumer.consume(1, 1)
        messages += consumer.consume(BATCH, 0)
    else:
        messages = consumer.consume(BATCH, 0.05)
    if not messages:
        continue
    if only_copy:
        for message in messages:
            producer.produce(job.decisions, message.value(), message.key())
    else:
        keys = [message.key() for message in messages]
        produce(producer, *screen(keys, [message.value() for message in messages]))
    producer.poll(0)
    if len(producer) > 50_000 or time.monotonic() - committed_at > 1:
        producer.flush()
        consumer.commit()
        committed_at = time.monotonic()
