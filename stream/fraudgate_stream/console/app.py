"""The web application: the API under `/api`, and the console's files."""

from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import Counter
from starlette.exceptions import HTTPException

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate_stream.console.guard import Guard, refusal
from fraudgate_stream.console.routes import BEARER, Installation, policy_router, system_router
from fraudgate_stream.errors import Conflict, NeedsRestore, Unavailable
from fraudgate_stream.operations.explain import NotFound

MAX_BODY_BYTES = 4 * 2**20
STATIC = Path(__file__).with_name("static")
ERRORS = Counter("fraudgate_api_errors", "Operations that were refused or failed", ["status"])
_STATUS_OF = {
    Conflict: HTTPStatus.CONFLICT,
    NotFound: HTTPStatus.NOT_FOUND,
    NeedsRestore: HTTPStatus.SERVICE_UNAVAILABLE,
    Unavailable: HTTPStatus.SERVICE_UNAVAILABLE,
    OSError: HTTPStatus.SERVICE_UNAVAILABLE,
    FraudgateError: HTTPStatus.UNPROCESSABLE_ENTITY,
}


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
    for router in (policy_router, system_router):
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
