"""HTTP/1.1 connections, with limits on what a client may send and how slowly. llhttp parses.

There is no task or future for a request, which is most of what a framework would cost.
"""

import asyncio
import socket
import ssl
import time
from collections import defaultdict, deque
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple, Protocol, cast

import httptools
import msgspec

from fraudgate.errors import FraudgateError

MAX_HEAD_BYTES = 16 * 1024
MAX_CONNECTIONS = 900  # leaves room under the usual limit of 1,024 open files
MAX_PIPELINED = 64
REQUEST_SECONDS = 10  # to send one, from its first byte
IDLE_SECONDS = 75  # longer than load balancers keep a connection
LINGER_SECONDS = 2  # for a refused client to read why
SWEEP_SECONDS = 0.5
STOP_GRACE_SECONDS = 1  # for a request that was on its way

_READ_HEADER_LENGTHS = frozenset(
    map(len, ("authorization", "content-length", "transfer-encoding", "expect"))
)
_EXTRA_HEADERS = {401: "www-authenticate: Bearer\r\n", 503: "retry-after: 1\r\n"}
_HEADS = {
    status.value: (
        f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
        f"{_EXTRA_HEADERS.get(status, '')}content-length: %d\r\n%b\r\n%b"
    ).encode()
    for status in HTTPStatus
}


class Reply(NamedTuple):
    status: int
    body: bytes


def refusal(status: int, message: str, cause: str, **details: object) -> Reply:
    return Reply(status, msgspec.json.encode({"error": message, "cause": cause, **details}))


_LONG_HEAD = refusal(431, f"the headers have more than {MAX_HEAD_BYTES} bytes", "too_large")
_NOT_HTTP = refusal(400, "this is not a plain HTTP/1.1 request", "not_http")
_TOO_SLOW = refusal(408, f"the request did not arrive within {REQUEST_SECONDS} s", "too_slow")
_CROWDED = refusal(503, f"there are already {MAX_CONNECTIONS} connections", "overloaded")


class Request(msgspec.Struct):
    connection: "Connection"
    is_last: bool
    method: bytes = b"POST"
    reply: tuple[int, bytes] | None = None

    def answer(self, status: int, body: bytes) -> None:
        self.reply = status, body
        self.connection.flush()


class Application(Protocol):
    max_body_bytes: int

    def admit(self, method: bytes, target: bytes, authorization: bytes) -> Reply | None:
        """A reply, unless the body is wanted."""

    def submit(self, request: Request, body: bytes) -> None:
        """Must answer the request, now or later."""


class _Refused(Exception):
    """Stops the parser."""


class Connection(asyncio.Protocol):
    def __init__(self, server: "Server") -> None:
        self._server, self._application = server, server.application
        self._parser = httptools.HttpRequestParser(self)
        self._unanswered: deque[Request] = deque()
        self._is_reading = self._is_in_head = self._is_done = self._is_clogged = False
        self._is_paused = False
        self._body: bytes | bytearray = b""
        self._received = 0  # since the request began, besides the read in which it did
        self.expires_at = server.now + REQUEST_SECONDS

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        if len(self._server.connections) >= MAX_CONNECTIONS:
            self._refuse(_CROWDED)
        self._server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        self._is_done = True
        del self._parser  # which refers to this

    def eof_received(self) -> bool:
        """A client may close its side, and still wait for the answers."""
        self._is_done, self._is_reading = True, False
        if self._unanswered:
            self._unanswered[-1].is_last = True
        return bool(self._unanswered) and not self._server.tls

    def pause_writing(self) -> None:
        self._is_clogged = True
        self._pace()

    def resume_writing(self) -> None:
        self._is_clogged = False
        self._pace()

    def _pace(self) -> None:
        should_pause = self._is_clogged or len(self._unanswered) >= MAX_PIPELINED
        if should_pause != self._is_paused and not self.transport.is_closing():
            self._is_paused = should_pause
            (self.transport.pause_reading if should_pause else self.transport.resume_reading)()

    def data_received(self, data: bytes) -> None:
        if self._is_done:
            return
        self._received += len(data)
        try:
            while data:
                data = self._feed(data)
        except httptools.HttpParserCallbackError as error:
            if not isinstance(error.__context__, _Refused):
                raise
            self._refuse(*error.__context__.args)
        except httptools.HttpParserError:
            self._refuse(_NOT_HTTP)
        # The parser holds an unfinished header or trailer, and reports nothing until its end.
        if self._is_reading and self._is_in_head and self._received > MAX_HEAD_BYTES:
            self._refuse(_LONG_HEAD)
        elif self._is_reading and self._received > 2 * self._application.max_body_bytes:
            self._refuse(self._server.long_body)

    def _feed(self, data: bytes) -> bytes:
        """Returns what is still to be parsed.

        Java's client offers to upgrade to HTTP/2, and the parser then stops short of the body. So
        the request is parsed again without that offer.
        """
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            is_last = not self._parser.should_keep_alive()
            self._parser = httptools.HttpRequestParser(self)
            head = [
                b"%b %b HTTP/1.1" % (self._method, self._target),
                b"authorization: " + self._authorization,
                self._framing,
                *[b"expect: 100-continue"] * self._expects,
                *[b"connection: close"] * is_last,
            ]
            return b"\r\n".join([*head, b"", data[upgrade.args[0] :]])
        return b""

    def on_message_begin(self) -> None:
        self._is_reading = self._is_in_head = True
        self._target = self._authorization = self._body = b""
        self._received = self._size = self._length = 0
        self._expects, self._framing = False, b"content-length: 0"
        self.expires_at = self._server.now + REQUEST_SECONDS

    def on_url(self, url: bytes) -> None:
        self._target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._size += (length := len(name)) + len(value) + 4
        if length not in _READ_HEADER_LENGTHS:
            return
        name = name.lower()
        if name == b"authorization":
            self._authorization = value
        elif name == b"content-length":
            self._length = int(value) if len(value) < 100 else 2**63
            self._framing = b"content-length: " + value
        elif name == b"transfer-encoding":
            self._framing = b"transfer-encoding: " + value
        elif name == b"expect":
            self._expects = True

    def on_headers_complete(self) -> None:
        self._is_in_head, self._method = False, self._parser.get_method()
        if self._size + len(self._target) > MAX_HEAD_BYTES:
            raise _Refused(_LONG_HEAD)
        if self._method == b"CONNECT":
            raise _Refused(_NOT_HTTP)
        if self._parser.should_upgrade():
            return
        self._early = early = self._application.admit(
            self._method, self._target, self._authorization
        )
        if self._length > self._application.max_body_bytes or (early and self._expects):
            raise _Refused(early or self._server.long_body)
        if self._expects and not self._unanswered:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        if self._early is None:
            if not self._body:
                self._body = body
            elif isinstance(self._body, bytearray):
                self._body += body
            else:  # most come in one piece, and need no copy
                self._body = bytearray(self._body + body)
            if len(self._body) > self._application.max_body_bytes:
                raise _Refused(self._server.long_body)

    def on_message_complete(self) -> None:
        if self._parser.should_upgrade():
            return
        self._is_reading = False
        request = Request(self, not self._parser.should_keep_alive(), self._method)
        self._unanswered.append(request)
        if len(self._unanswered) >= MAX_PIPELINED:
            self._pace()
        if self._early:
            request.answer(*self._early)
        else:
            self._application.submit(request, bytes(self._body))
        self._body = b""

    def _refuse(self, reply: Reply) -> None:
        """Answer, and then drop whatever else comes. To close now could lose the answer."""
        if not self._is_done:
            self._is_done, self._is_reading = True, False
            self._unanswered.append(request := Request(self, is_last=True))
            request.answer(*reply)

    def flush(self) -> None:
        """Write the answers that are next in order."""
        unanswered, server, transport = self._unanswered, self._server, self.transport
        while unanswered and (reply := unanswered[0].reply):
            request, (status, body) = unanswered.popleft(), reply
            if request.method == b"POST":  # probes would blur the shares
                server.statuses[status] += 1
            is_last = request.is_last or (server.is_stopping and not self.is_busy)
            if transport.is_closing():
                continue
            is_head = request.method == b"HEAD"
            closing = b"connection: close\r\n" if is_last else b""
            transport.write(_HEADS[status] % (len(body), closing, b"" if is_head else body))
            if is_last:
                self._finish()
            elif not self._is_reading:
                self.expires_at = server.now + IDLE_SECONDS
        if self._is_paused:
            self._pace()

    def _finish(self) -> None:
        self.expires_at = self._server.now + LINGER_SECONDS
        if not self._is_done:
            self._is_done = True
            self.transport.close()
        elif self.transport.can_write_eof():
            self.transport.write_eof()

    @property
    def is_busy(self) -> bool:
        return self._is_reading or bool(self._unanswered)

    def expire(self) -> None:
        if self._unanswered:  # the wait is not the client's doing
            self.expires_at = self._server.now + REQUEST_SECONDS
        elif self._is_reading:
            self._refuse(_TOO_SLOW)
        elif self._is_done:
            self.transport.abort()
        else:
            self._finish()


class Server:
    def __init__(
        self, application: Application, host: str, port: int, tls: ssl.SSLContext | None
    ) -> None:
        self.application, self.tls = application, tls
        self.connections: set[Connection] = set()
        self.statuses: defaultdict[int, int] = defaultdict(int)
        self.is_stopping = False
        self.now = time.monotonic()  # as of the last sweep
        most = application.max_body_bytes
        self.long_body = refusal(413, f"the body has more than {most} bytes", "too_large")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            cause = f"cannot listen on {host}:{port}: {error.strerror}"
            raise FraudgateError(f"{cause}; see [serve] host, and --port") from None
        self._socket.setblocking(False)

    async def run(self) -> None:
        """Serve until cancelled, and then until every request that has begun is answered."""
        loop, handshake = asyncio.get_running_loop(), self.tls and REQUEST_SECONDS
        listener = await loop.create_server(
            lambda: Connection(self),
            sock=self._socket.dup(),
            backlog=2048,
            ssl=self.tls,
            ssl_handshake_timeout=cast(float | None, handshake),
        )
        try:
            while True:
                self._sweep()
                await asyncio.sleep(SWEEP_SECONDS)
        except asyncio.CancelledError:
            listener.close()
            await self._stop()
            raise

    def _sweep(self) -> None:
        self.now = now = time.monotonic()
        for connection in [each for each in self.connections if each.expires_at < now]:
            connection.expire()

    async def _stop(self) -> None:
        loop, waiting = asyncio.get_running_loop(), []
        with self._socket, suppress(OSError):  # closing would reset those not yet accepted
            while True:
                waiting.append(self._socket.accept()[0])
        self.is_stopping, stopped_at = True, time.monotonic()
        accepting = asyncio.gather(
            *(
                loop.connect_accepted_socket(lambda: Connection(self), each, ssl=self.tls)
                for each in waiting
            ),
            return_exceptions=True,
        )
        while (waited := time.monotonic() - stopped_at) < REQUEST_SECONDS + LINGER_SECONDS:
            await asyncio.sleep(0.02)
            self._sweep()
            may_begin = waited < STOP_GRACE_SECONDS and (self.connections or self.tls or waiting)
            if not (may_begin or any(each.is_busy for each in self.connections)):
                break
        accepting.cancel()
        for connection in list(self.connections):
            connection.transport.close()
