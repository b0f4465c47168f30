"""A FastAPI route that gathers requests for one call of the model, with no validation."""

import asyncio
import sys

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from job import decide, job, relax_garbage_collection

app = FastAPI(openapi_url=None)
waiting = []


def decide_waiting():
    events, futures = zip(*waiting, strict=True)
    waiting.clear()
    for future, decision in zip(futures, decide(events), strict=True):
        future.set_result(decision)


async def route(request: Request):
    event, loop = orjson.loads(await request.body()), asyncio.get_running_loop()
    if not waiting:
        loop.call_later(job.wait_ms / 1000, decide_waiting)
    waiting.append((event, future := loop.create_future()))
    return Response(orjson.dumps(await future), media_type="application/json")


app.add_route("/decide", route, ["POST"])  # which skips FastAPI's dependencies and models
relax_garbage_collection()
uvicorn.run(
    app,
    port=int(sys.argv[1]),
    loop="uvloop",
    http="httptools",
    log_level="warning",
    access_log=False,
    proxy_headers=False,
    server_header=False,
    date_header=False,
    timeout_keep_alive=75,
)
