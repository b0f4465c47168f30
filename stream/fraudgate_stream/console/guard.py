"""Checks each request's token and role before its body is read, and adds security headers."""

from collections.abc import MutableMapping
from http import HTTPStatus
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fraudgate_stream.operations.tokens import Tokens

# The page and its scripts hold no data, and are what asks for the token.
PUBLIC_PATHS = ("/", "/healthz", "/readyz", "/openapi.json")
PUBLIC_FOLDER = "/static/"
REVIEW_FOLDER = "/api/reviews/"
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def refusal(status: int, message: str, **details: object) -> JSONResponse:
    message = message.encode(errors="replace").decode()  # it may quote half a surrogate pair
    challenge = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
    return JSONResponse({"error": message, **details}, status, challenge)


class Guard:
    """Refuses by default, so a new route needs a token, and an operator's unless it is a GET.

    The exception is the review queue, which a reviewer may work.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        refused = self._refusal(scope) if scope["type"] == "http" else None
        await (refused or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        path, headers = scope["path"], Headers(scope=scope)
        only_reads = scope["method"] in ("GET", "HEAD")
        if only_reads and (path in PUBLIC_PATHS or path.startswith(PUBLIC_FOLDER)):
            return None
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        holder = self._tokens.holder_of(secret.strip()) if scheme.lower() == "bearer" else None
        if holder is None:
            return refusal(
                HTTPStatus.UNAUTHORIZED,
                "this needs a valid token; `fraudgate tokens create NAME` makes one",
            )
        if holder.role == "decider":
            return refusal(HTTPStatus.FORBIDDEN, "a decider's token is only for `fraudgate serve`")
        is_for_viewers = (only_reads and path != "/api/tokens") or path == "/api/preview"
        roles = ("reviewer", "operator") if path.startswith(REVIEW_FOLDER) else ("operator",)
        if not (is_for_viewers or holder.role in roles):
            whose = "a reviewer's or an operator's" if "reviewer" in roles else "an operator's"
            return refusal(HTTPStatus.FORBIDDEN, f"this needs {whose} token")
        scope["user"] = holder
        return None
