"""A BentoML service with adaptive batching, and no metrics or access log."""

import bentoml
from job import decide, job, relax_garbage_collection


@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Service:
    def __init__(self):
        relax_garbage_collection()

    @bentoml.api(batchable=True, max_batch_size=job.batch, max_latency_ms=job.wait_ms)
    async def decide(self, events: list[dict]) -> list[dict]:
        return decide(events)
