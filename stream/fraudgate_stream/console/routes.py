"""The routes under `/api`, and the installation that they work on."""

from datetime import UTC, datetime
from typing import Annotated, Any, TypeAlias, cast

from fastapi import APIRouter, Body, Depends, Query, Request
from fastapi.security import HTTPBearer

from fraudgate.policy.policy import Policy
from fraudgate_stream.console.changes import ChangeRequest, carry_out, preview
from fraudgate_stream.console.monitor import Monitor, Pulse
from fraudgate_stream.kafka.reading import latest_decisions
from fraudgate_stream.operations import history
from fraudgate_stream.operations.analysis import Activity, Analysis, Preview, SegmentDetail, Trends
from fraudgate_stream.operations.dead_letters import DeadLetterQueue, Letters, Resent
from fraudgate_stream.operations.difference import Difference
from fraudgate_stream.operations.editor import Change
from fraudgate_stream.operations.explain import Explanation, explain
from fraudgate_stream.operations.history import ThresholdsInForce, thresholds_in_force
from fraudgate_stream.operations.proposals import WITHOUT_POLICIES, Proposals
from fraudgate_stream.operations.reviews import ReviewQueue
from fraudgate_stream.operations.rules import RulePreview
from fraudgate_stream.operations.status import Status, system_status
from fraudgate_stream.operations.thresholds import Thresholds
from fraudgate_stream.operations.tokens import Holder, Role, Tokens
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.settings import Settings

# The guard checks tokens. This only puts the scheme into the OpenAPI document.
BEARER = Depends(HTTPBearer(auto_error=False))
policy_router = APIRouter(tags=["policy"])
ChangeBody: TypeAlias = Annotated[ChangeRequest, Body(discriminator="kind")]
system_router = APIRouter(tags=["system"])
Limit: TypeAlias = Annotated[int, Query(ge=1, le=500)]


class Installation:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = PolicyStore(settings)
        self.tokens = Tokens(settings)
        self.analysis = Analysis(settings)
        self.archive = self.analysis.archive
        self.proposals = Proposals(self.store, self.archive)
        self.reviews = ReviewQueue(settings)
        self.monitor = Monitor(self.status, settings.telemetry.stall_seconds)

    def status(self) -> Status:
        return system_status(self.store, self.archive, self.reviews)


async def _installation(request: Request) -> Installation:
    return cast(Installation, request.app.state.installation)


async def _caller(request: Request) -> Holder:
    return cast(Holder, request.user)


System: TypeAlias = Annotated[Installation, Depends(_installation)]
Caller: TypeAlias = Annotated[Holder, Depends(_caller)]


@policy_router.get("/policy")
def show_policy(system: System, version: int | None = None) -> Policy:
    """The policy in force, or an earlier version."""
    return system.store.require(version)


@policy_router.get("/thresholds")
def show_thresholds(system: System) -> ThresholdsInForce:
    """The threshold that each segment has now, with the overrides applied."""
    return thresholds_in_force(system.store.require(), datetime.now(UTC))


@policy_router.post("/preview", response_model=Preview | RulePreview | Change)
def preview_change(request: ChangeBody, system: System, caller: Caller) -> Change:
    """What a change would do to recent traffic. Publishes nothing, so a viewer may ask."""
    editor = Thresholds(system.settings, caller.name, request.based_on, dry_run=True)
    return preview(request, editor, system.proposals, system.analysis)


@policy_router.post("/changes")
def publish_change(request: ChangeBody, system: System, caller: Caller) -> Change:
    """Publish a change as a new version. An outdated `based_on` gets 409 and the difference."""
    editor = Thresholds(system.settings, caller.name, request.based_on)
    return carry_out(request, editor, system.proposals)


@policy_router.get("/history")
def list_versions(
    system: System, limit: Annotated[int, Query(ge=1, le=200)] = 20, before: int | None = None
) -> list[history.Version]:
    """The versions, newest first."""
    return history.history(system.store, limit, before)


@policy_router.get("/diff")
def compare_versions(system: System, old: int | None = None, new: int | None = None) -> Difference:
    """What changed between two versions; by default, in the last change."""
    return history.diff(system.store, old, new)


@policy_router.post("/restore")
def restore_policy(system: System) -> Policy:
    """Put the journal's newest policy back into a wiped, stale or corrupt Redis."""
    return system.store.restore()


@policy_router.get("/runs")
def list_runs(system: System, limit: Annotated[int, Query(ge=1, le=200)] = 20) -> list[Any]:
    """The worker's latest runs, with their evidence and without their thresholds."""
    return [run.model_dump(exclude=WITHOUT_POLICIES) for run in system.archive.runs(limit)]


@policy_router.get("/proposal")
def show_proposal(system: System) -> dict[str, Any] | None:
    """The run whose proposal waits for an answer, if any. Accept it through `/api/changes`."""
    run = system.proposals.waiting()
    return run.model_dump(exclude=WITHOUT_POLICIES) if run else None


@policy_router.post("/proposals/{id}/reject", status_code=204)
def reject_proposal(
    id: str,
    system: System,
    caller: Caller,
    reason: Annotated[str, Body(embed=True, max_length=1000)] = "",
) -> None:
    """Close a proposal without publishing it."""
    system.proposals.reject(id, caller.name, reason)


@system_router.get("/status")
def show_status(system: System) -> Status:
    """The health of the whole system, with the version that each screener runs."""
    return system.status()


@system_router.get("/pulse")
def show_pulse(system: System) -> Pulse:
    """The status of a moment ago, and the last quarter hour of throughput, lag and latency."""
    return system.monitor.pulse()


@system_router.get("/trends")
def show_trends(system: System) -> Trends:
    """Flag rate, known losses and estimates by day, and how late fraud reports come."""
    return system.analysis.trends(system.store.require())


@system_router.get("/segments")
def list_segments(system: System) -> list[Activity]:
    """Each segment's volume, flag rate and score drift."""
    return system.analysis.activity(system.store.require())


@system_router.get("/segments/detail")
def show_segment(system: System, segment: str) -> SegmentDetail:
    """The cost curve and daily figures of a segment, or of a pattern such as `travel/*`."""
    return system.analysis.detail(system.store.require(), segment)


@system_router.get("/decisions")
def list_decisions(system: System, limit: Limit = 30) -> list[dict[str, Any]]:
    """The latest decisions, newest first. A review has its `verdict`, or null while it waits."""
    return system.reviews.with_verdicts(latest_decisions(system.settings, limit))


@system_router.get("/explain")
def explain_decision(system: System, id: str) -> Explanation:
    """One transaction's decision, and why it was made."""
    return explain(system.store, system.archive, id)


@system_router.get("/dead-letters")
def list_dead_letters(system: System, limit: Limit = 50) -> Letters:
    """The newest dead letters."""
    return DeadLetterQueue(system.settings).latest(limit)


@system_router.post("/dead-letters/resend")
def resend_dead_letters(system: System) -> Resent:
    """Send each dead letter that has not been sent yet back to its topic."""
    return DeadLetterQueue(system.settings).resend()


@system_router.get("/me")
def show_caller(caller: Caller) -> Holder:
    """Whose token this is."""
    return caller


@system_router.get("/tokens")
def list_tokens(system: System) -> list[Holder]:
    """Who has a token. For operators only."""
    return system.tokens.holders()


@system_router.post("/tokens", status_code=201)
def create_token(
    system: System,
    caller: Caller,
    name: Annotated[str, Body()],
    role: Annotated[Role, Body()] = "viewer",
) -> dict[str, str]:
    """Make a token. It is shown once, and only its hash is kept."""
    return {"name": name, "role": role, "token": system.tokens.create(name, role, caller.name)}


@system_router.delete("/tokens/{name}", status_code=204)
def revoke_token(system: System, name: str) -> None:
    """Delete a token, which stops working at once."""
    system.tokens.revoke(name)
