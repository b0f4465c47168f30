"""Routes for watching the system, and for dead letters and tokens."""

from typing import Annotated, Any, TypeAlias

import msgspec
from fastapi import APIRouter, Body, Query

from fraudgate_stream.console.context import Caller, System
from fraudgate_stream.console.monitor import Pulse
from fraudgate_stream.operations.analysis import Activity, SegmentDetail, Trends
from fraudgate_stream.operations.dead_letters import DeadLetterQueue, Letters, Resent
from fraudgate_stream.operations.explain import Explanation, explain
from fraudgate_stream.operations.status import Status
from fraudgate_stream.operations.tokens import Holder, Role
from fraudgate_stream.operations.traffic import latest_decisions

router = APIRouter(tags=["system"])
Limit: TypeAlias = Annotated[int, Query(ge=1, le=500)]


@router.get("/status")
def show_status(system: System) -> Status:
    """The health of the whole system, with the version that each screener runs."""
    return system.status()


@router.get("/pulse")
def show_pulse(system: System) -> Pulse:
    """The status of a moment ago, and the last quarter hour of throughput, lag and latency."""
    return system.monitor.pulse()


@router.get("/trends")
def show_trends(system: System) -> Trends:
    """Flag rate and realised cost by day, and how late fraud reports come."""
    return system.analysis.trends(system.policy())


@router.get("/segments")
def list_segments(system: System) -> list[Activity]:
    """Each segment's volume, flag rate and score drift."""
    return system.analysis.activity(system.policy())


@router.get("/segments/detail")
def show_segment(system: System, segment: str) -> SegmentDetail:
    """The cost curve and daily figures of a segment, or of a pattern such as `travel/*`."""
    return system.analysis.detail(system.policy(), segment)


@router.get("/decisions")
def list_decisions(system: System, limit: Limit = 30) -> list[dict[str, Any]]:
    """The latest decisions, newest first."""
    return list(map(msgspec.structs.asdict, latest_decisions(system.settings, limit)))


@router.get("/explain")
def explain_decision(system: System, id: str) -> Explanation:
    """One transaction's decision, and why it was made."""
    return explain(system.settings, system.store, system.archive, id)


@router.get("/dead-letters")
def list_dead_letters(system: System, limit: Limit = 50) -> Letters:
    """The newest dead letters."""
    return DeadLetterQueue(system.settings).latest(limit)


@router.post("/dead-letters/resend")
def resend_dead_letters(system: System) -> Resent:
    """Send each dead letter that has not been sent yet back to its topic."""
    return DeadLetterQueue(system.settings).resend()


@router.get("/me")
def show_caller(caller: Caller) -> Holder:
    """Whose token this is."""
    return caller


@router.get("/tokens")
def list_tokens(system: System) -> list[Holder]:
    """Who has a token. For operators only."""
    return system.tokens.holders()


@router.post("/tokens", status_code=201)
def create_token(
    system: System,
    caller: Caller,
    name: Annotated[str, Body()],
    role: Annotated[Role, Body()] = "viewer",
) -> dict[str, str]:
    """Make a token. It is shown once, and only its hash is kept."""
    return {"name": name, "role": role, "token": system.tokens.create(name, role, caller.name)}


@router.delete("/tokens/{name}", status_code=204)
def revoke_token(system: System, name: str) -> None:
    """Delete a token, which stops working at once."""
    system.tokens.revoke(name)
