"""`python -m benchmarks.serving.layers`: what each HTTP layer costs, with no decision to make."""

import asyncio
import multiprocessing

import psutil
import uvicorn
import uvloop
from aiohttp import web

from benchmarks.serving.load import apply_load, as_request
from fraudgate_stream.demo.redis_server import free_port
from fraudgate_stream.serve.http import Server
from testbed.deployment import wait_until

BODY, REQUESTS, RATE = b"x" * 320, 200_000, 64_000


def own(port):
    class Echo:
        max_body_bytes = 1000

        def admit(self, method, target, authorization):
            return None

        def submit(self, request, body):
            request.answer(200, body)

    uvloop.run(Server(Echo(), "127.0.0.1", port, None).run())


def bare_uvicorn(port):
    async def echo(scope, receive, send):
        body, length = (await receive())["body"], b"%d" % len(BODY)
        headers = [(b"content-length", length)]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    off = dict.fromkeys(("access_log", "proxy_headers", "server_header", "date_header"), False)
    uvicorn.run(echo, port=port, http="httptools", lifespan="off", log_level="error", **off)


def bare_aiohttp(port):
    async def echo(request):
        return web.Response(body=await request.read())

    async def serve():
        await (runner := web.ServerRunner(web.Server(echo, access_log=None))).setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        await asyncio.Future()

    uvloop.run(serve())


def microseconds_for(layer):
    (process := multiprocessing.Process(target=layer, args=[port := free_port()])).start()
    try:
        usage = psutil.Process(process.pid)
        wait_until(lambda: any(each.status == "LISTEN" for each in usage.net_connections()))
        before = usage.cpu_times()
        load = apply_load(port, [as_request("/", BODY, "x" * 46)] * REQUESTS, RATE)
        after = usage.cpu_times()
        return [1e6 * (after[at] - before[at]) / len(load.replies) for at in (0, 1)]
    finally:
        process.kill()


if __name__ == "__main__":
    for layer in (own, bare_uvicorn, bare_aiohttp):
        user, system = microseconds_for(layer)
        print(f"{layer.__name__:13}{user + system:6.1f} µs a request, {system:.1f} in the kernel")
