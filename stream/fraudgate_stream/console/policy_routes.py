"""Routes that read and change the policy."""

from datetime import UTC, datetime
from typing import Annotated, Any, TypeAlias

from fastapi import APIRouter, Body, Query

from fraudgate.policy.policy import Policy
from fraudgate_stream.console.changes import ChangeRequest, carry_out
from fraudgate_stream.console.context import Caller, System
from fraudgate_stream.operations import history
from fraudgate_stream.operations.analysis import Preview
from fraudgate_stream.operations.difference import Difference
from fraudgate_stream.operations.editor import Change
from fraudgate_stream.operations.proposals import WITHOUT_TABLES
from fraudgate_stream.operations.table_in_force import TableInForce, table_in_force
from fraudgate_stream.operations.thresholds import Thresholds

router = APIRouter(tags=["policy"])
ChangeBody: TypeAlias = Annotated[ChangeRequest, Body(discriminator="kind")]


@router.get("/policy")
def show_policy(system: System, version: int | None = None) -> Policy:
    """The policy in force, or an earlier version."""
    return system.policy() if version is None else system.store.get(version)


@router.get("/thresholds")
def show_thresholds(system: System) -> TableInForce:
    """The threshold that each segment has now, with the overrides applied."""
    return table_in_force(system.policy(), datetime.now(UTC))


@router.post("/preview")
def preview_change(request: ChangeBody, system: System, caller: Caller) -> Preview:
    """What a change would do to recent traffic. Publishes nothing, so a viewer may ask."""
    editor = Thresholds(system.settings, caller.name, request.based_on, dry_run=True)
    return system.analysis.preview(carry_out(request, editor, system.proposals))


@router.post("/changes")
def publish_change(request: ChangeBody, system: System, caller: Caller) -> Change:
    """Publish a change as a new version. An outdated `based_on` gets 409 and the difference."""
    editor = Thresholds(system.settings, caller.name, request.based_on)
    return carry_out(request, editor, system.proposals)


@router.get("/history")
def list_versions(
    system: System, limit: Annotated[int, Query(ge=1, le=200)] = 20, before: int | None = None
) -> list[history.Version]:
    """The versions, newest first."""
    return history.history(system.store, limit, before)


@router.get("/diff")
def compare_versions(system: System, old: int | None = None, new: int | None = None) -> Difference:
    """What changed between two versions; by default, in the last change."""
    return history.diff(system.store, old, new)


@router.post("/restore")
def restore_policy(system: System) -> Policy:
    """Put the journal's newest policy back into a wiped, stale or corrupt Redis."""
    return system.store.restore()


@router.get("/runs")
def list_runs(system: System, limit: Annotated[int, Query(ge=1, le=200)] = 20) -> list[Any]:
    """The worker's latest runs, with their evidence and without their tables."""
    return [run.model_dump(exclude=WITHOUT_TABLES) for run in system.archive.runs(limit)]


@router.get("/proposal")
def show_proposal(system: System) -> dict[str, Any] | None:
    """The run whose proposal waits for an answer, if any. Accept it through `/api/changes`."""
    run = system.proposals.waiting()
    return run.model_dump(exclude=WITHOUT_TABLES) if run else None


@router.post("/proposals/{id}/reject", status_code=204)
def reject_proposal(
    id: str,
    system: System,
    caller: Caller,
    reason: Annotated[str, Body(embed=True, max_length=1000)] = "",
) -> None:
    """Close a proposal without publishing it."""
    system.proposals.reject(id, caller.name, reason)
