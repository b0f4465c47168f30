"""The `console` process."""

import logging
import signal
import socket
import sys

import uvicorn

from fraudgate.errors import FraudgateError
from fraudgate_stream.console.app import create_app
from fraudgate_stream.console.routes import Installation
from fraudgate_stream.operations.tokens import console_url
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.heartbeat import Heartbeat

log = logging.getLogger(__name__)


def serve_console(settings: Settings, port: int | None = None) -> None:
    console = settings.console.model_copy(update={"port": port or settings.console.port})
    family = socket.AF_INET6 if ":" in console.host else socket.AF_INET
    try:
        listener = socket.create_server((console.host, console.port), family=family)
    except OSError as error:
        raise FraudgateError(f"cannot listen: {error.strerror}; choose another --port") from None
    installation = Installation(settings)
    # uvicorn raises the signal again once it has drained. A clean exit removes the heartbeat.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with listener, Heartbeat(settings, "console", installation.monitor.state):
        installation.monitor.start()
        log.info("serving", extra={"url": console_url(console)})
        if not installation.tokens.holders():
            log.warning("nobody can sign in; run `fraudgate tokens create NAME --role operator`")
        try:
            uvicorn.Server(server_config(installation)).run([listener])
        finally:
            installation.monitor.stop()


def server_config(installation: Installation) -> uvicorn.Config:
    return uvicorn.Config(
        create_app(installation),
        log_config=None,
        access_log=False,  # a query can hold a transaction's id
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=3,
    )
