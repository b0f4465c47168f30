"""A `serve` process, and a checkout that calls it."""

import uuid
from contextlib import suppress

import httpx

from fraudgate_stream.demo.redis_server import free_port
from fraudgate_stream.operations.tokens import Tokens
from testbed.deployment import wait_until


class Checkout:
    def __init__(self, deployment, verify=None):
        """`verify` is an SSL context, for a process that serves TLS."""
        self.deployment, self.port, self.name = deployment, free_port(), uuid.uuid4().hex
        deployment.configure(console={"tokens_path": deployment.folder / "tokens"})
        self.token = Tokens(deployment.settings).create(self.name, "decider")
        self.http = httpx.Client(
            base_url=f"{'https' if verify else 'http'}://127.0.0.1:{self.port}",
            headers={"Authorization": f"Bearer {self.token}"},
            verify=verify or False,
            trust_env=False,
            timeout=30,
        )
        self.start()

    def start(self):
        self.process = self.deployment.start("serve", "--port", self.port)
        return self

    def status_of(self, path):
        assert self.process.poll() is None, self.process.log()
        with suppress(httpx.TransportError):
            return self.http.get(path).status_code
        return None

    def ready(self):
        wait_until(lambda: self.status_of("/readyz") == 200, timeout=120)
        return self

    def post(self, body, **options):
        given = {"content" if isinstance(body, bytes) else "json": body}
        return self.http.post("/v1/decide", **given, **options)

    def decide(self, body):
        reply = self.post(body)
        assert reply.status_code == 200, reply.text
        return reply.json()


def as_message(answer):
    """As the `decisions` topic holds it."""
    return {key: value for key, value in answer.items() if key != "recorded"}
