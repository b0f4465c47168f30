"""Starting each server, and speaking its dialect."""

import json
import os
import signal
from collections.abc import Callable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from benchmarks.serving.load import as_request
from benchmarks.streaming import contenders as streaming
from fraudgate_stream.demo.redis_server import free_port
from testbed.checkout import Checkout
from testbed.deployment import Deployment, Process, wait_until

PEERS = Path(__file__).parent / "peers"
TITLES = {
    "fraudgate": "fraudgate",
    "fastapi": "FastAPI loop",
    "mlserver": "MLServer",
    "bentoml": "BentoML",
}
# Each is judged by whichever of these is best for the measure.
TUNINGS = {
    "fraudgate": [{}, {"gather_ms": 5}, {"gather_ms": 20}],
    "fastapi": [{"wait_ms": ms} for ms in (0, 5, 20)],
    "mlserver": [{"batch": n, "wait_ms": ms} for n, ms in ((32, 1), (128, 10), (256, 50))],
    "bentoml": [{"batch": n, "wait_ms": ms} for n, ms in ((64, 1000), (256, 10_000))],
}


class Server(NamedTuple):
    port: int
    process: Process
    request_for: Callable  # from an event
    decision_in: Callable  # from a reply's JSON
    deployment: Deployment | None = None

    def cpu_seconds(self):
        main = psutil.Process(self.process.pid)
        return sum(sum(each.cpu_times()[:2]) for each in (main, *main.children(recursive=True)))


def environment(peer):
    return streaming.ENVIRONMENT.with_name(f".venv-{peer}")


def install(peer):
    return streaming.install_peers(PEERS / f"{peer}.txt", environment(peer))


@contextmanager
def fraudgate(workload, folder, brokers, redis_url, tuning):
    by = workload.policy.segmentation
    sections = {"fields": {"segment": by.field}, "model": {"path": workload.model_path}}
    with Deployment(folder, brokers, redis_url, kafka={"partitions": 6}, **sections) as deployment:
        deployment.configure(serve=tuning)
        deployment.init()
        deployment.publish(**dict(workload.policy))
        shop = Checkout(deployment).ready()

        def request_for(event):
            return as_request("/v1/decide", event, shop.token)

        yield Server(shop.port, shop.process, request_for, dict, deployment)


@contextmanager
def peer(name, tuning, workload, folder):
    port, programs = free_port(), environment(name) / "bin"
    variables = streaming.peer_variables(workload, folder, **tuning) | {
        "PYTHONPATH": os.pathsep.join(map(str, (PEERS, streaming.PEERS))),
        "BENTOML_HOME": str(folder),
        "BENTOML_DO_NOT_TRACK": "True",
    }
    command, path, wrap, decision_in = _SETUPS[name](programs, folder, port, tuning)
    process = Process(command, folder / "peer.log", cwd=folder, env=variables, process_group=0)
    (_, event), url = next(workload.events(1)), f"http://127.0.0.1:{port}{path}"

    def answers():
        assert process.poll() is None, process.log()
        with suppress(httpx.TransportError):
            return httpx.post(url, json=json.loads(wrap(event)), trust_env=False).is_success

    try:
        wait_until(answers, interval=0.3)
        yield Server(port, process, lambda event: as_request(path, wrap(event)), decision_in)
    finally:
        with suppress(ProcessLookupError):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.stop(signal.SIGKILL)


def _fastapi(programs, folder, port, tuning):
    return [programs / "python", PEERS / "on_fastapi.py", str(port)], "/decide", bytes, dict


def _mlserver(programs, folder, port, tuning):
    settings = {
        "host": "127.0.0.1",
        "http_port": port,
        "grpc_port": free_port(),
        "parallel_workers": 0,  # handing requests to another process costs CPU time
        "debug": False,
        "metrics_endpoint": None,
        "gzip_enabled": False,
    }
    model = {"name": "m", "implementation": "on_mlserver.Runtime"}
    model |= {"max_batch_size": tuning["batch"], "max_batch_time": tuning["wait_ms"] / 1000}
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps(model))

    def wrap(event):
        tensor = {"name": "event", "shape": [1], "datatype": "BYTES", "data": [event.decode()]}
        return json.dumps({"inputs": [tensor]}).encode()

    def decision_in(reply):
        return json.loads(reply["outputs"][0]["data"][0])

    return [programs / "mlserver", "start", folder], "/v2/models/m/infer", wrap, decision_in


def _bentoml(programs, folder, port, tuning):
    command = [programs / "bentoml", "serve", "on_bentoml:Service", "--working-dir", PEERS]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    return command, "/decide", lambda event: b'{"events":[%b]}' % event, lambda reply: reply[0]


_SETUPS = {"fastapi": _fastapi, "mlserver": _mlserver, "bentoml": _bentoml}
