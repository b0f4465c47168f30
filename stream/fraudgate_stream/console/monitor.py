"""Polls the system's status every few seconds, so that all open consoles share the samples."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime

from pydantic import BaseModel

from fraudgate_stream.operations.status import Status
from fraudgate_stream.telemetry.registry import DECIDING, ProcessState

log = logging.getLogger(__name__)
INTERVAL_SECONDS = 2
SAMPLES = 450


class Sample(BaseModel):
    at: datetime
    per_second: float
    lag: int | None
    latency_p99_ms: float | None
    flag_rate: float | None


class Pulse(BaseModel):
    status: Status
    age_seconds: float
    samples: list[Sample]


class Monitor:
    def __init__(self, poll: Callable[[], Status], stall_seconds: float) -> None:
        self._poll = poll
        self._stall_seconds = stall_seconds
        self._status: Status | None = None
        self._samples: deque[Sample] = deque(maxlen=SAMPLES)
        self._polled_at = time.monotonic()
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="monitor", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def pulse(self) -> Pulse:
        status = self._status or self._poll()
        age = datetime.now(UTC) - status.at
        return Pulse(status=status, age_seconds=age.total_seconds(), samples=list(self._samples))

    def state(self) -> ProcessState:
        # An outage elsewhere leaves the console ready, since that is when it is needed.
        return ProcessState(stalled=time.monotonic() - self._polled_at > self._stall_seconds)

    def _watch(self) -> None:
        while not self._stopping.is_set():
            try:
                status = self._poll()
            except Exception:
                log.exception("cannot read the system's status")
            else:
                self._samples.append(_sample(status, self._status))
                self._status, self._polled_at = status, time.monotonic()
            self._stopping.wait(INTERVAL_SECONDS)


def _sample(status: Status, previous: Status | None) -> Sample:
    screeners = status.running(*DECIDING)
    earlier = {process.name: process for process in previous.members} if previous else {}
    pairs = [(process, earlier[process.name]) for process in screeners if process.name in earlier]
    processed = sum(now.processed - then.processed for now, then in pairs)
    blocked = sum(now.blocked - then.blocked for now, then in pairs)
    latencies = (process.latency_p99_ms for process in screeners)
    return Sample(
        at=status.at,
        per_second=sum(process.per_second for process in screeners),
        lag=status.lag.get("screen"),
        latency_p99_ms=max((latency for latency in latencies if latency is not None), default=None),
        flag_rate=blocked / processed if processed > 0 else None,
    )
