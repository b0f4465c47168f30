"""`/metrics`, `/healthz` and `/readyz` for one process."""

import errno
import json
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fraudgate.errors import FraudgateError
from fraudgate_stream.settings import TelemetrySettings
from fraudgate_stream.telemetry.registry import ProcessState

PORTS_TO_TRY = 100


def bind_endpoints(
    settings: TelemetrySettings, state: Callable[[], ProcessState]
) -> ThreadingHTTPServer:
    """Take the first free port from the configured one up, so processes can share a host."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            status, content_type, body = _answer(self.path.partition("?")[0], state())
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes would drown the log."""

    for port in range(settings.port, settings.port + PORTS_TO_TRY):
        try:
            return ThreadingHTTPServer((settings.host, port), Handler)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise FraudgateError(f"cannot listen on {settings.host}:{port}: {error}") from None
    raise FraudgateError(f"[telemetry] port: {settings.port} to {port} are all in use")


def _answer(path: str, state: ProcessState) -> tuple[HTTPStatus, str, bytes]:
    if path == "/metrics":
        return HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest()
    stall = ["stalled"] if state.stalled else []
    problems = {"/healthz": stall, "/readyz": stall + state.problems}.get(path)
    if problems is None:
        return HTTPStatus.NOT_FOUND, "text/plain", b"try /metrics, /healthz or /readyz\n"
    status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
    body = json.dumps({"ok": not problems, "problems": problems})
    return status, "application/json", body.encode()
