"""A load generator that keeps its schedule, whatever the server does.

Requests fall due at random (Poisson) times. Each takes a free connection, or waits for one, and its
latency runs from when it was due. So a server that pauses is charged for all that it held up.
"""

import gc
import select
import socket
import time
from contextlib import ExitStack
from typing import NamedTuple

import httptools
import numpy as np

CONNECTIONS = 256
PATIENCE_SECONDS = 30


class Load(NamedTuple):
    due: int
    replies: list[tuple[int, bytes]]  # each with its status. What could not be sent has none
    latencies_ms: np.ndarray
    lateness_ms: np.ndarray  # from when a request was due until it was sent
    seconds: float


class _Connection:
    def __init__(self, port, replies):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(None)
        self.parser, self._replies, self._body = httptools.HttpResponseParser(self), replies, b""
        self.due_at = None

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        self._replies.append((self.parser.get_status_code(), self._body))
        self._body, self.due_at = b"", None


def as_request(path, body, token=None):
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    head += f"Authorization: Bearer {token}\r\n" if token else ""
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def apply_load(port, requests, rate, seed=0):
    """Sending stops a second after the schedule has ended, even if the server is far behind."""
    gaps = np.random.default_rng(seed).exponential(1 / rate, len(requests))
    replies, latencies, lateness, busy, sent = [], [], [], {}, 0
    with ExitStack() as cleanup:
        free = [_Connection(port, replies) for _ in range(CONNECTIONS)]
        for connection in free:
            cleanup.enter_context(connection.socket)
        gc.disable()
        cleanup.callback(gc.enable)
        clock, started = time.perf_counter, time.perf_counter() + 0.2
        due = (started + gaps.cumsum()).tolist()
        while busy or (sent < len(due) and clock() < due[-1] + 1):
            wait = PATIENCE_SECONDS
            while free and sent < len(due) and (now := clock()) < due[-1] + 1:
                if due[sent] > now:
                    wait = due[sent] - now
                    break
                connection = free.pop(0)
                connection.socket.sendall(requests[sent])
                connection.due_at, busy[connection.socket.fileno()] = due[sent], connection
                lateness.append(now - due[sent])
                sent += 1
            # Unlike epoll, this can wait for less than a millisecond.
            ready = select.select(busy, (), (), wait)[0]
            assert ready or wait < PATIENCE_SECONDS, "the server does not answer"
            for number in ready:
                connection = busy[number]
                due_at, data = connection.due_at, connection.socket.recv(65536)
                assert data, "the server hung up"
                connection.parser.feed_data(data)
                if connection.due_at is None:
                    latencies.append(clock() - due_at)
                    free.append(busy.pop(number))
        seconds = clock() - started
    return Load(len(due), replies, 1000 * np.array(latencies), 1000 * np.array(lateness), seconds)
