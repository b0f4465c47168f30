"""The queue that the log's records add up to. No I/O happens here.

The first valid record wins, so all readers agree on who holds a case and on its verdict. What
happens to a case depends only on its own records, and on the cases opened in the `REMEMBERED_MS`
before it. So a reader need not start at the beginning of the log.
"""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain, takewhile
from typing import NamedTuple

from fraudgate.records.decisions import Decision
from fraudgate.records.values import EPOCH
from fraudgate_stream.review_store.records import (
    Answered,
    Checkpoint,
    Claimed,
    Delivered,
    FinalAction,
    Opened,
    Record,
    Released,
    TimedOut,
)

DAY_MS = 86_400_000
REMEMBERED_MS = 7 * DAY_MS  # Kafka's default retention, past which nothing is redelivered
CLOCK_ERROR_MS = DAY_MS  # allowed for between brokers and writers
CLOSED_KEPT = 10_000


class Answer(NamedTuple):
    offset: int  # of the record that won
    at_ms: int
    action: FinalAction
    reviewer: str | None  # None if the case timed out
    note: str


@dataclass(slots=True)
class Case:
    number: int
    key: bytes | None
    partition: int
    decision: Decision
    opened_ms: int
    due_ms: int
    claimed_by: str | None = None
    claimed_until_ms: int = 0
    answer: Answer | None = None
    is_delivered: bool = False

    @property
    def stake(self) -> float:
        return abs(self.decision.amount or 0)

    @property
    def default_action(self) -> FinalAction:
        """What the payment would have got without review."""
        score, threshold = self.decision.fraud_probability, self.decision.threshold
        is_over = score is not None and threshold is not None and score >= threshold
        return "block" if is_over else "allow"

    def holder(self, now_ms: int) -> str | None:
        return self.claimed_by if now_ms < self.claimed_until_ms and not self.answer else None

    def is_free_for(self, reviewer: str, now_ms: int) -> bool:
        return self.holder(now_ms) in (None, reviewer)


class Cases:
    def __init__(self) -> None:
        self.open: dict[int, Case] = {}
        self.undelivered: dict[int, Case] = {}
        self._delivered: deque[Case] = deque(maxlen=CLOSED_KEPT)
        self._seen_ms: dict[tuple[str, object], int] = {}
        self._forgotten_ms = self._latest_ms = self._next_offset = 0
        self.records_since_checkpoint = 0

    def apply(self, record: Record, offset: int, at_ms: int, key: bytes | None = None) -> None:
        self._latest_ms, self._next_offset = at_ms, offset + 1
        self.records_since_checkpoint += 1
        match record:
            case Opened():
                if not self._is_repeat(record.decision, at_ms):
                    due_ms = at_ms + record.timeout_ms
                    case = Case(offset, key, record.partition, record.decision, at_ms, due_ms)
                    self.open[offset] = case
            case Claimed() | Released() | Answered():
                found = self.open.get(record.case)
                if found and found.is_free_for(record.reviewer, at_ms):
                    self._act(found, record, offset, at_ms)
            case TimedOut():
                for case in filter(None, map(self.open.get, record.cases)):
                    self._close(case, Answer(offset, at_ms, case.default_action, None, ""))
            case Delivered():
                for case in filter(None, map(self.undelivered.get, record.cases)):
                    case.is_delivered = True
                    self._delivered.append(self.undelivered.pop(case.number))
            case Checkpoint():
                self._forget(record)

    def _is_repeat(self, decision: Decision, at_ms: int) -> bool:
        """A repeat may have a later time, or an amount at a newer rate. With both, it is new."""
        is_repeat = False
        for mark in ((decision.id, decision.time), (decision.id, decision.amount)):
            is_repeat |= mark in self._seen_ms and at_ms - self._seen_ms[mark] < REMEMBERED_MS
            self._seen_ms[mark] = at_ms
        return is_repeat

    def _act(
        self, case: Case, record: Claimed | Released | Answered, offset: int, at_ms: int
    ) -> None:
        if isinstance(record, Claimed):
            case.claimed_by, case.claimed_until_ms = record.reviewer, at_ms + record.lease_ms
        elif isinstance(record, Released):
            case.claimed_by, case.claimed_until_ms = None, 0
        else:
            self._close(case, Answer(offset, at_ms, record.action, record.reviewer, record.note))

    def _close(self, case: Case, answer: Answer) -> None:
        case.answer = answer
        self.undelivered[case.number] = self.open.pop(case.number)

    def _forget(self, checkpoint: Checkpoint) -> None:
        self.records_since_checkpoint = 0
        # A reader that began in mid-log has taken some repeats for new cases.
        for number in list(takewhile(lambda number: number < checkpoint.before, self.open)):
            del self.open[number]
        if (needed_ms := needed_from(checkpoint.since_ms)) > self._forgotten_ms + DAY_MS:
            self._seen_ms = {mark: at for mark, at in self._seen_ms.items() if at >= needed_ms}
            self._forgotten_ms = needed_ms

    def checkpoint(self) -> Checkpoint:
        unfinished = [*self.open.values(), *self.undelivered.values()]
        return Checkpoint(
            before=min((case.number for case in unfinished), default=self._next_offset),
            since_ms=min((case.opened_ms for case in unfinished), default=self._latest_ms),
        )

    def known(self) -> Iterator[Case]:
        """The open cases, oldest first, and then those that were closed lately, newest first."""
        closed = chain(reversed(self.undelivered.values()), reversed(self._delivered))
        return chain(self.open.values(), closed)


def needed_from(since_ms: int) -> int:
    """The time from which to read the log, to be right about the cases since this one."""
    return max(0, since_ms - REMEMBERED_MS - CLOCK_ERROR_MS)


def most_at_stake(cases: Iterable[Case], count: int) -> list[Case]:
    """In a tie, the older comes first."""
    return heapq.nlargest(count, cases, key=lambda case: case.stake)


def case_for(decision: Decision, cases: Iterable[Case]) -> Case | None:
    """The case that this decision opened, or else the one that it repeated."""
    same_id = [case for case in cases if case.decision.id == decision.id]
    by_time = (case for case in same_id if case.decision.time == decision.time)
    by_amount = (case for case in same_id if case.decision.amount == decision.amount)
    return next(chain(by_time, by_amount), None)


def as_time(ms: int) -> datetime:
    return EPOCH + timedelta(milliseconds=ms)
