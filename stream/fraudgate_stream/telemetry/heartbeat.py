"""How a long-running process is monitored: a heartbeat, `/metrics`, `/healthz` and `/readyz`."""

import errno
import faulthandler
import json
import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from fraudgate.errors import FraudgateError
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.redis_client import connect_redis
from fraudgate_stream.settings import Settings, TelemetrySettings
from fraudgate_stream.telemetry.activity import ActivityLog, Findings
from fraudgate_stream.telemetry.logs import configure_logs
from fraudgate_stream.telemetry.registry import (
    HEARTBEAT_SECONDS,
    Process,
    ProcessRegistry,
    ProcessState,
    Role,
)

log = logging.getLogger(__name__)
READY = Gauge("fraudgate_ready", "1 while the process is doing its job", ["role"])
WARNINGS = Gauge("fraudgate_warnings", "Conditions that need attention", ["role"])
PORTS_TO_TRY = 100
STDERR = 2
STALLED_BEATS = 3  # a process that was only suspended has recovered by then
FROZEN_MARGIN_SECONDS = 15  # more than a heartbeat can wait for Redis


class Heartbeat:
    """Sets up logs, serves the endpoints and sends heartbeats. Other threads call `state`.

    It ends a process that has stalled, since few supervisors act on a failed health check.
    """

    def __init__(
        self,
        settings: Settings,
        role: Role,
        state: Callable[[], ProcessState],
        findings: Findings | None = None,
    ) -> None:
        configure_logs(role, settings.telemetry.log_level)
        self._role = role
        self._stall_seconds = settings.telemetry.stall_seconds
        self._state = state
        self._name = f"{role}@{socket.gethostname()}:{os.getpid()}"
        self._started_at = datetime.now(UTC)
        self._findings = findings or Findings()
        self._registry = ProcessRegistry(connect_redis(settings.redis), settings.redis)
        self._activity = ActivityLog(self._registry)
        self._server = _bind_endpoints(settings.telemetry, state)
        self._url = f"http://{settings.telemetry.host}:{self._server.server_port}"
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self._changed = self._findings.changed
        self._stopping = False
        READY.labels(role).set_function(self._is_ready)
        WARNINGS.labels(role).set_function(lambda: len(state().warnings))

    def __enter__(self) -> Self:
        threading.excepthook = _end_process
        threading.Thread(target=self._server.serve_forever, name="endpoints", daemon=True).start()
        self._thread.start()
        log.info("started", extra={"endpoints": self._url})
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        self.announce()
        self._thread.join(HEARTBEAT_SECONDS)
        faulthandler.cancel_dump_traceback_later()

    def announce(self) -> None:
        """Send the next heartbeat now."""
        self._changed.set()

    def _is_ready(self) -> bool:
        state = self._state()
        return not (state.stalled or state.problems)

    def _beat(self) -> None:
        stalled_beats = 0
        while not self._stopping:
            # This timer needs no GIL, so it also ends a process that hangs inside an extension.
            frozen_after = self._stall_seconds + FROZEN_MARGIN_SECONDS
            faulthandler.dump_traceback_later(frozen_after, exit=True, file=STDERR)
            self._changed.clear()
            process = Process(
                **dict(self._state()),
                name=self._name,
                role=self._role,
                metrics_url=f"{self._url}/metrics",
                started_at=self._started_at,
                seen_at=datetime.now(UTC),
            )
            with suppress(Unavailable):
                self._registry.announce(process)
                self._activity.record(self._role, process, self._findings)
            stalled_beats = stalled_beats + 1 if process.stalled else 0
            if stalled_beats > STALLED_BEATS:
                cause = "; ".join(process.problems) or "its work does not finish"
                log.error("stopping: the process has stalled", extra={"cause": cause})
                os._exit(1)
            self._changed.wait(HEARTBEAT_SECONDS)
        with suppress(Unavailable):
            self._activity.record(self._role, self._state(), self._findings)
            self._registry.withdraw(self._name)


def _bind_endpoints(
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
            """Do not log requests: health probes are too frequent."""

    for port in range(settings.port, settings.port + PORTS_TO_TRY):
        try:
            return ThreadingHTTPServer((settings.host, port), Handler)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise FraudgateError(f"cannot listen on {settings.host}:{port}: {error}") from None
    raise FraudgateError(f"[telemetry] port: {settings.port} to {port} are all in use")


def health(path: str, state: ProcessState) -> list[str] | None:
    """What fails `/healthz` or `/readyz`. None for any other path."""
    stall = ["stalled"] if state.stalled else []
    return {"/healthz": stall, "/readyz": stall + state.problems}.get(path)


def _answer(path: str, state: ProcessState) -> tuple[HTTPStatus, str, bytes]:
    if path == "/metrics":
        return HTTPStatus.OK, CONTENT_TYPE_LATEST, generate_latest()
    if (problems := health(path, state)) is None:
        return HTTPStatus.NOT_FOUND, "text/plain", b"try /metrics, /healthz or /readyz\n"
    status = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
    body = json.dumps({"ok": not problems, "problems": problems})
    return status, "application/json", body.encode()


def _end_process(failure: threading.ExceptHookArgs) -> None:
    """A process that has lost a thread would look healthy while part of its job goes undone."""
    thread = failure.thread.name if failure.thread else None
    log.error("stopping: a thread failed", extra={"cause": thread}, exc_info=failure.exc_value)
    os._exit(1)
