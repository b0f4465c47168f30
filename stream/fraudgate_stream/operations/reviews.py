"""Working the review queue: claiming cases, and answering them."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

from msgspec.structs import asdict
from pydantic import BaseModel, Field

from fraudgate.errors import FraudgateError
from fraudgate.records.decisions import Decision
from fraudgate_stream.errors import Denied, NotFound, Taken, Unavailable
from fraudgate_stream.kafka.reading import partitions_of
from fraudgate_stream.kafka.topics import require_kept
from fraudgate_stream.review_store.cases import Case, Cases, as_time, case_for, most_at_stake
from fraudgate_stream.review_store.delivery import deliver
from fraudgate_stream.review_store.log import Log, NoQueue, Replica, with_log
from fraudgate_stream.review_store.records import Answered, Claimed, FinalAction, Released
from fraudgate_stream.settings import Settings

Choice: TypeAlias = Literal["approve", "decline"]
LEASE_MS = 10 * 60_000
GRACE_MS = 30_000  # in which a collector closes a case that is due, or finishes a delivery
LONGEST_NOTE, LONGEST_NAME = 1000, 200


class Verdict(BaseModel):
    action: FinalAction
    reviewer: str | None = Field(description="null if the case timed out")
    note: str
    at: datetime
    delivered: bool = Field(description="Whether it is known to be in the `verdicts` topic")

    def __str__(self) -> str:
        if self.reviewer is None:
            return f"timed out, and was {self.action}ed"
        return f"was {'approved' if self.action == 'allow' else 'declined'} by {self.reviewer}"


class CaseView(BaseModel):
    id: str
    number: int = Field(description="Tells apart the cases of an id that was reused")
    decision: dict[str, Any]
    opened_at: datetime
    due_at: datetime
    default_action: FinalAction = Field(description="What it gets if nobody answers by `due_at`")
    claimed_by: str | None
    claimed_until: datetime | None
    verdict: Verdict | None

    @classmethod
    def of(cls, case: Case) -> Self:
        holder, verdict = case.holder(now_ms()), None
        if answer := case.answer:
            verdict = Verdict(
                action=answer.action,
                reviewer=answer.reviewer,
                note=answer.note,
                at=as_time(answer.at_ms),
                delivered=case.is_delivered,
            )
        return cls(
            id=case.decision.id,
            number=case.number,
            decision=asdict(case.decision),
            opened_at=as_time(case.opened_ms),
            due_at=as_time(case.due_ms),
            default_action=case.default_action,
            claimed_by=holder,
            claimed_until=as_time(case.claimed_until_ms) if holder else None,
            verdict=verdict,
        )


class QueueSummary(BaseModel):
    open: int
    claimed: int = Field(description="Of the open cases")
    at_stake: float = Field(description="The open cases' amounts, added up")
    next_due_at: datetime | None
    overdue: int = Field(description="Open cases that should have timed out")
    undelivered: int = Field(description="Verdicts that should have been sent by now")

    @classmethod
    def of(cls, cases: Cases) -> Self:
        now, waiting = now_ms(), cases.open.values()
        answers = (case.answer for case in cases.undelivered.values())
        return cls(
            open=len(waiting),
            claimed=sum(case.claimed_until_ms > now for case in waiting),
            at_stake=sum(case.stake for case in waiting),
            next_due_at=as_time(min(case.due_ms for case in waiting)) if waiting else None,
            overdue=sum(case.due_ms + GRACE_MS < now for case in waiting),
            undelivered=sum(answer.at_ms + GRACE_MS < now for answer in answers if answer),
        )


class Listing(QueueSummary):
    cases: list[CaseView] = Field([], description="Open cases, the most money first")


class ReviewQueue:
    """Safe to share between threads. Every method blocks, and none needs Redis.

    A case is named by its transaction's id and, where that was reused, by its `number`.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._replica = Replica(settings)

    def listing(self, limit: int = 20) -> Listing:
        async def read(_: Log) -> Listing:
            cases = self._replica.cases
            listing = Listing.of(cases)
            listing.cases = list(map(CaseView.of, most_at_stake(cases.open.values(), limit)))
            return listing

        return self._replica.use(read)

    def checked_summary(self, is_needed: bool) -> QueueSummary | None:
        """None where review is not in use. Otherwise raises if a topic is missing or unfit."""

        async def check(log: Log) -> QueueSummary | None:
            if not (is_needed or log.end):
                return None
            await partitions_of(log.reader, self.settings.topics.verdicts)
            await require_kept(log.reader._client, self.settings.topics.reviews, "reviews")
            return QueueSummary.of(self._replica.cases)

        with suppress(*([] if is_needed else [NoQueue])):
            return self._replica.use(check)
        return None

    def case(self, id: str, number: int | None = None) -> CaseView:
        async def read(_: Log) -> CaseView:
            return CaseView.of(self._find(id, number))

        return self._replica.use(read)

    def with_verdicts(self, decisions: Sequence[Decision]) -> list[dict[str, Any]]:
        """Recent decisions. Each review gets a `verdict`, unless the queue cannot be read."""
        rows = list(map(asdict, decisions))
        ids = {decision.id for decision in decisions if decision.action == "review"}

        async def add(_: Log) -> None:
            cases = [case for case in self._replica.cases.known() if case.decision.id in ids]
            for decision, row in zip(decisions, rows, strict=True):
                if decision.action == "review" and (case := case_for(decision, cases)):
                    row["verdict"] = CaseView.of(case).verdict

        if ids:
            with suppress(FraudgateError):
                self._replica.use(add)
        return rows

    def claim_next(self, reviewer: str, skip: Collection[int] = ()) -> CaseView | None:
        """The case that this reviewer holds, or else the free one with the most money at stake."""
        _check_text(reviewer)

        async def claim(log: Log) -> CaseView | None:
            passed = set(skip)
            while True:
                now, waiting = now_ms(), self._replica.cases.open.values()
                free = [
                    c for c in waiting if c.number not in passed and c.is_free_for(reviewer, now)
                ]
                held = [case for case in free if case.holder(now)]
                if not (best := most_at_stake(held or free, 1)):
                    return None
                if await self._claim(log, best[0], reviewer):
                    return CaseView.of(best[0])
                passed.add(best[0].number)

        return self._replica.use(claim)

    def claim(self, id: str, reviewer: str, number: int | None = None) -> CaseView:
        async def claim(log: Log) -> CaseView:
            case = self._available(id, number, reviewer)
            if not await self._claim(log, case, reviewer):
                raise _taken(case)
            return CaseView.of(case)

        return self._replica.use(claim)

    def release(self, id: str, reviewer: str, number: int | None = None) -> CaseView:
        async def release(log: Log) -> CaseView:
            case = self._available(id, number, reviewer)
            await self._replica.append(log, Released(case.number, reviewer))
            return CaseView.of(case)

        return self._replica.use(release)

    def answer(
        self, id: str, reviewer: str, choice: Choice, note: str = "", number: int | None = None
    ) -> CaseView:
        """Raises `Taken` if another verdict came first, or another reviewer holds the case."""
        _check_text(reviewer, note)
        action: FinalAction = "allow" if choice == "approve" else "block"
        in_doubt = False

        async def write(log: Log) -> Case:
            nonlocal in_doubt
            case = self._available(id, number, reviewer)
            in_doubt = True
            offset = await self._replica.append(log, Answered(case.number, reviewer, action, note))
            if not (case.answer and case.answer.offset == offset):
                raise _taken(case)
            return case

        try:
            case = self._replica.use(write)
        except Unavailable as error:
            if not in_doubt or isinstance(error, Denied):
                raise
            raise Unavailable(f"{error}; the case will show if the verdict was recorded") from error
        with suppress(FraudgateError):  # the verdict stands, and a collector will send it
            with_log(self.settings, lambda log: deliver(log, [case]))
            case.is_delivered = True
        return CaseView.of(case)

    async def _claim(self, log: Log, case: Case, reviewer: str) -> bool:
        await self._replica.append(log, Claimed(case.number, reviewer, LEASE_MS))
        return case.claimed_by == reviewer and not case.answer

    def _find(self, id: str, number: int | None, reviewer: str | None = None) -> Case:
        known = self._replica.cases.known()
        cases = [case for case in known if case.decision.id == id and number in (None, case.number)]
        if not cases:
            raise NotFound(
                f"{id!r} has no open or recent case; `fraudgate explain` shows an older verdict"
            )
        held = (case for case in cases if reviewer and case.holder(now_ms()) == reviewer)
        return next(held, cases[0])

    def _available(self, id: str, number: int | None, reviewer: str) -> Case:
        _check_text(reviewer)
        case = self._find(id, number, reviewer)
        if case.answer or not case.is_free_for(reviewer, now_ms()):
            raise _taken(case)
        return case


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def _taken(case: Case) -> Taken:
    id = case.decision.id
    if verdict := CaseView.of(case).verdict:
        return Taken(f"the case of {id!r} is closed: it {verdict}")
    until = f"{as_time(case.claimed_until_ms):%H:%M:%S} UTC"
    return Taken(f"the case of {id!r} is held by {case.claimed_by}, until {until}")


def _check_text(reviewer: str, note: str = "") -> None:
    if not 0 < len(reviewer) <= LONGEST_NAME:
        raise FraudgateError(f"a reviewer's name has 1 to {LONGEST_NAME} characters")
    if len(note) > LONGEST_NOTE:
        raise FraudgateError(f"a note has up to {LONGEST_NOTE:,} characters")
    try:
        (reviewer + note).encode()
    except UnicodeEncodeError:
        raise FraudgateError("the name or the note is not valid Unicode") from None
