"""The routes under `/api/reviews`. A reviewer's token may use them all."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import Field

from fraudgate.types import Document
from fraudgate_stream.console.routes import Caller, Limit, System
from fraudgate_stream.operations.review_context import CaseContext, context_of
from fraudgate_stream.operations.reviews import CaseView, Listing

review_router = APIRouter(prefix="/reviews", tags=["review"])


class WhichCase(Document):
    id: str = Field(max_length=2048, description="The transaction's")
    number: int | None = Field(None, description="The case's, if the id may have been reused")


class Answer(WhichCase):
    note: str = ""


@review_router.get("")
def list_cases(system: System, limit: Limit = 20) -> Listing:
    """The size of the queue, and the open cases with the most money at stake."""
    return system.reviews.listing(limit)


@review_router.get("/case")
def show_case(system: System, id: str, number: int | None = None) -> CaseContext:
    """A case with its rule, its profile inputs and its keys' recent payments."""
    return context_of(system.reviews.case(id, number), system.store, system.archive)


@review_router.post("/next")
def claim_next_case(
    system: System,
    caller: Caller,
    skip: Annotated[tuple[int, ...], Body(embed=True, description="Cases' numbers")] = (),
) -> CaseView | None:
    """Claim the free case with the most money at stake, or the one that you hold. null if none."""
    return system.reviews.claim_next(caller.name, skip)


@review_router.post("/claim")
def claim_case(case: WhichCase, system: System, caller: Caller) -> CaseView:
    """Claim this case, or renew your claim. 409 if it is closed, or another reviewer holds it."""
    return system.reviews.claim(case.id, caller.name, case.number)


@review_router.post("/release")
def release_case(case: WhichCase, system: System, caller: Caller) -> CaseView:
    """Give a case back to the queue."""
    return system.reviews.release(case.id, caller.name, case.number)


@review_router.post("/approve")
def approve_case(answer: Answer, system: System, caller: Caller) -> CaseView:
    """Allow the payment. 409 if the case is closed, or another reviewer holds it."""
    return system.reviews.answer(answer.id, caller.name, "approve", answer.note, answer.number)


@review_router.post("/decline")
def decline_case(answer: Answer, system: System, caller: Caller) -> CaseView:
    """Block the payment. 409 if the case is closed, or another reviewer holds it."""
    return system.reviews.answer(answer.id, caller.name, "decline", answer.note, answer.number)
