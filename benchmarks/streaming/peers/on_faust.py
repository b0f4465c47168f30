"""Faust as its tutorials use it: a model call and a Redis read for each event."""

import faust
import orjson
import redis
from job import decide, job

app = faust.App(
    job.group,
    broker=f"kafka://{job.brokers}",
    producer_acks=-1,
    topic_disable_leader=True,
    topic_allow_declare=False,
    web_enabled=False,
    key_serializer="raw",
)
decisions, flags = app.topic(job.decisions), app.topic(job.flags)
store, table = redis.from_url(job.redis), f"{job.group}-thresholds"
store.hset(table, mapping={name: orjson.dumps(value) for name, value in job.thresholds.items()})


@app.agent(app.topic(job.transactions))
async def screen(stream):
    async for key, event in stream.items():
        (decision,) = decide([event], lambda segment: orjson.loads(store.hget(table, segment)))
        if decision["is_fraud"]:
            await flags.send(key=key, value=decision)
        await decisions.send(key=key, value=decision)


# `faust worker` would open a web port even with the web server switched off.
faust.Worker(app, loglevel="warning", loop=app.loop).execute_from_commandline()
