"""A confluent-kafka loop with batched scikit-learn. Run with `copy`, it only copies messages."""

import sys
import time

from confluent_kafka import Consumer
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
from redis import Redis
from remembering import KEYS, as_bytes, from_bytes, remember

consumer = Consumer(
    {"bootstrap.servers": job.brokers, "group.id": job.group, "enable.auto.commit": False}
    | CONSUMER
)
consumer.subscribe([job.transactions])
producer = new_producer()
only_copy, committed_at = "copy" in sys.argv, time.monotonic()
redis = Redis.from_url(job.redis)
relax_garbage_collection()


def with_profiles(messages):
    """One read and one write for each batch, which is safe only while this loop runs alone."""
    events = [read_payment(message.value()) for message in messages]
    for key in KEYS:
        values = list({event[key] for event in events})
        names = [f"{job.group}:{key}:{value}" for value in values]
        states = dict(zip(values, map(from_bytes, redis.mget(names)), strict=True))
        for event in events:
            states[event[key]] = remember(states[event[key]], event, key)
        redis.mset(dict(zip(names, map(as_bytes, states.values()), strict=True)))
    return events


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
    elif job.profiles:
        produce(producer, *decide_payments(with_profiles(messages)))
    else:
        keys = [message.key() for message in messages]
        produce(producer, *screen(keys, [message.value() for message in messages]))
    producer.poll(0)
    if len(producer) > 50_000 or time.monotonic() - committed_at > 1:
        producer.flush()
        consumer.commit()
        committed_at = time.monotonic()
