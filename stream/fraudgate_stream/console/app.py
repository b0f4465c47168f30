"""The `console` process: the API under `/api`, and the web console's files."""

import logging
import signal
import socket
import sys
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import Counter
from starlette.exceptions import HTTPException

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate_stream.console.guard import Guard, refusal
from fraudgate_stream.console.list_routes import list_router
from fraudgate_stream.console.review_routes import review_router
from fraudgate_stream.console.routes import BEARER, Installation, policy_router, system_router
from fraudgate_stream.console.rule_routes import rule_router
from fraudgate_stream.errors import Conflict, NeedsRestore, NotFound, Taken, Unavailable
from fraudgate_stream.operations.tokens import console_url
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.heartbeat import Heartbeat

log = logging.getLogger(__name__)
MAX_BODY_BYTES = 4 * 2**20
STATIC = Path(__file__).with_name("static")
ERRORS = Counter("fraudgate_api_errors", "Operations that were refused or failed", ["status"])
_STATUS_OF = {
    Conflict: HTTPStatus.CONFLICT,
    Taken: HTTPStatus.CONFLICT,
    NotFound: HTTPStatus.NOT_FOUND,
    NeedsRestore: HTTPStatus.SERVICE_UNAVAILABLE,
    Unavailable: HTTPStatus.SERVICE_UNAVAILABLE,
    OSError: HTTPStatus.SERVICE_UNAVAILABLE,
    FraudgateError: HTTPStatus.UNPROCESSABLE_ENTITY,
}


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


def create_app(installation: Installation) -> FastAPI:
    app = FastAPI(
        title="fraudgate",
        version=version("fraudgate"),
        max_body_size=MAX_BODY_BYTES,
        docs_url=None,  # these two pages load their scripts from elsewhere
        redoc_url=None,
    )
    app.state.installation = installation
    app.add_middleware(Guard, tokens=installation.tokens)
    for router in (policy_router, rule_router, list_router, system_router, review_router):
        app.include_router(router, prefix="/api", dependencies=[BEARER])
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (FraudgateError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _as_refusal)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(STATIC / "index.html")

    @app.get("/healthz", tags=["health"])
    @app.get("/readyz", tags=["health"])
    async def health() -> JSONResponse:
        is_ok = not installation.monitor.state().stalled
        return JSONResponse({"ok": is_ok}, 200 if is_ok else HTTPStatus.SERVICE_UNAVAILABLE)

    return app


async def _as_refusal(_: Request, error: Any) -> JSONResponse:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        error = FraudgateError(describe_invalid(error))  # type: ignore[arg-type]
    status = next(status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
    ERRORS.labels(status.value).inc()
    details = {"version": error.newer.version} if isinstance(error, Conflict) else {}
    return refusal(status, str(error), kind=type(error).__name__, **details)
