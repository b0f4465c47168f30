"""All the requests that are waiting go through the engine and into Kafka as one batch.

One batch is under way at a time, and the next gathers meanwhile. So batches follow the load,
and a retry never overtakes its first attempt.
"""

import asyncio
import math
import time
from collections import deque

import msgspec
import numpy as np

from fraudgate.io.dialects import strict_json
from fraudgate.io.limits import MAX_DEPTH
from fraudgate_stream.screen.live_engine import LiveEngine
from fraudgate_stream.serve.answering import Outcome, answer
from fraudgate_stream.serve.http import Reply, Request, refusal
from fraudgate_stream.serve.memory import AnswerMemory, Fate
from fraudgate_stream.serve.recorder import Recorder

MAX_LIST_LENGTH = 1000
BATCH_PAYMENTS = 1024  # after which no further request joins
MAX_WAITING_PAYMENTS, MAX_WAITING_BYTES = 4096, 32 * 2**20
MAX_WAIT_SECONDS = 0.5  # past the deadline
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_RECORDED, _WITHDRAWN = Fate.RECORDED, Fate.WITHDRAWN  # an enum is slow to look into
_IS_RECORDED, _IS_NOT_RECORDED = b',"recorded":true}', b',"recorded":false}'
_OVERLOADED = refusal(503, "too many payments are waiting; try again", "overloaded")
_NOT_KEPT = refusal(503, "neither Kafka nor the disk can take the answer", "cannot_record")
_NOT_A_LIST = refusal(422, "the body is not valid JSON", "not_json", field=None)
_TOO_DEEP = refusal(422, f"the body nests deeper than {MAX_DEPTH}", "too_deep", field=None)
_TOO_LONG = refusal(413, f"a list may have up to {MAX_LIST_LENGTH} transactions", "too_large")


class _Waiting(msgspec.Struct, gc=False):
    request: Request
    events: list[bytes]
    is_list: bool
    size: int
    since: float  # by the monotonic clock


class Batcher:
    def __init__(self, live: LiveEngine, memory: AnswerMemory, recorder: Recorder) -> None:
        self._live, self._memory, self._recorder = live, memory, recorder
        self._deadline = live.settings.serve.deadline_ms / 1000
        self._gather = live.settings.serve.gather_ms / 1000
        self._waiting: deque[_Waiting] = deque()
        self._payments = self._bytes = 0
        self._has_work = asyncio.Event()
        self.processed = self.retries = 0
        self.busy_since = math.inf

    def submit(self, request: Request, body: bytes) -> None:
        now, waiting = time.monotonic(), self._waiting
        if waiting and (
            self._payments >= MAX_WAITING_PAYMENTS
            or self._bytes >= MAX_WAITING_BYTES
            or now - waiting[0].since > self._deadline + MAX_WAIT_SECONDS
        ):
            return request.answer(*_OVERLOADED)
        is_list = body[:1] != b"{" and (body := strict_json(body)).lstrip()[:1] == b"["
        events = events_in(body) if is_list else [body]
        if isinstance(events, Reply):
            return request.answer(*events)
        if not waiting:
            self._has_work.set()
        self._payments += len(events)
        self._bytes += len(body)
        return waiting.append(_Waiting(request, events, is_list, len(body), now))

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            if (rest := self._waiting[0].since + self._gather - time.monotonic()) > 0:
                await asyncio.sleep(rest)
            taken = self._take()
            if cause := self._recorder.refusal:
                for each in taken:
                    each.request.answer(*refusal(503, cause, "cannot_record"))
            else:
                self.busy_since = time.monotonic()
                await self._process(taken)
                self.busy_since = math.inf

    def _take(self) -> list[_Waiting]:
        if self._payments <= BATCH_PAYMENTS:
            taken, self._payments, self._bytes = list(self._waiting), 0, 0
            self._waiting.clear()
        else:
            taken, leave = [], self._payments - BATCH_PAYMENTS
            while self._payments > leave:
                taken.append(each := self._waiting.popleft())
                self._payments -= len(each.events)
                self._bytes -= each.size
        if not self._waiting:
            self._has_work.clear()
        return taken

    async def _process(self, taken: list[_Waiting]) -> None:
        to_epoch = time.time() - time.monotonic()
        events = [event for each in taken for event in each.events]
        since = np.array([each.since for each in taken])
        if len(events) > len(taken):
            since = since.repeat([len(each.events) for each in taken])
        stamps_ms = ((since + to_epoch) * 1000).astype(np.int64)
        answered = await answer(self._live, self._memory, events, stamps_ms)
        batch = answered.batch
        if batch.answers or batch.profile_rows:
            # From the write, since Kafka is not to blame for a wait in the queue.
            await self._recorder.record(batch, answered.receipt, time.monotonic() + self._deadline)
        replies = map(_reply, answered.outcomes)
        for each in taken:
            if each.is_list:
                each.request.answer(*_joined([next(replies) for _ in each.events]))
            else:
                status, body = next(replies)
                each.request.answer(status, body)
        self.processed += len(events)
        self.retries += answered.retries
        counts = answered.new, len(batch.blocked), answered.unscored
        is_kept = answered.receipt.fate is not Fate.WITHDRAWN
        self._live.metrics.add(stamps_ms, *(counts if is_kept else (0, 0, 0)))


def events_in(body: bytes) -> list[bytes] | Reply:
    try:
        events = _split(body)
    except msgspec.DecodeError:
        return _NOT_A_LIST
    except RecursionError:
        return _TOO_DEEP
    if len(events) > MAX_LIST_LENGTH:
        return _TOO_LONG
    return list(map(bytes, events)) or Reply(200, b"[]")


def _reply(outcome: Outcome) -> tuple[int, bytes]:
    if isinstance(outcome, Reply):
        return outcome
    given, receipt = outcome
    if (fate := receipt.fate) is _WITHDRAWN:
        return _NOT_KEPT
    return 200, given.decision[:-1] + (_IS_RECORDED if fate is _RECORDED else _IS_NOT_RECORDED)


def _joined(replies: list[tuple[int, bytes]]) -> tuple[int, bytes]:
    """A list has its worst status, so that no failure goes unseen."""
    statuses, bodies = zip(*replies, strict=True)
    return _NOT_KEPT if 503 in statuses else (max(statuses), b"[%b]" % b",".join(bodies))
