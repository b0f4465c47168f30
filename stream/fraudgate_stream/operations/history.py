"""The policy as operators read it: the thresholds in force, and what each version changed."""

from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel, Field

from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.policy import Override, Policy, Threshold, infinity_as_none
from fraudgate.policy.segments import ANY, join_segment
from fraudgate_stream.operations.difference import Amendment, Difference, describe_band, difference
from fraudgate_stream.operations.overrides import active_overrides
from fraudgate_stream.policy_store.policies import PolicyStore


class PolicyHeader(BaseModel):
    """A policy without its thresholds, overrides and costs."""

    version: int
    created_at: datetime | None
    author: str
    reason: str
    model: str | None
    paused: bool
    enforced: bool | None = Field(description="Null while `[screen] enforced` decides")

    @classmethod
    def of(cls, policy: Policy, **details: object) -> Self:
        header = {name: getattr(policy, name) for name in PolicyHeader.model_fields}
        return cls(**header, **details)


class Version(PolicyHeader):
    amendments: list[Amendment]
    tightened: int = Field(description="Segments whose threshold fell")
    loosened: int


def history(store: PolicyStore, limit: int = 20, before: int | None = None) -> list[Version]:
    """Newest first. This needs only the journal."""
    policies = store.history(limit + 1, before)
    earlier: list[Policy | None] = [*policies[1:], None]
    versions = []
    for policy, previous in zip(policies[:limit], earlier, strict=False):
        changed = difference(previous, policy, policy.created_at or datetime.now(UTC))
        tightened = sum(move.tightens for move in changed.moves)
        moves = {"tightened": tightened, "loosened": len(changed.moves) - tightened}
        amendments = changed.amendments if previous else []
        versions.append(Version.of(policy, amendments=amendments, **moves))
    return versions


def diff(store: PolicyStore, old: int | None = None, new: int | None = None) -> Difference:
    """From `old` to `new`, when `new` was made. They default to the last change."""
    after = store.require(new)
    before = store.get(old) if old else next(iter(store.history(1, after.version)), None)
    return difference(before, after, after.created_at or datetime.now(UTC))


class Cell(BaseModel):
    segment: str
    threshold: Threshold
    overridden: bool
    review_band: str | None = Field(description="The scores that go to review")


class ThresholdsInForce(PolicyHeader):
    costs: CostMatrix
    bands: tuple[str, ...]
    rows: dict[str, list[Cell]] = Field(description="By value; `*` is every value not named")
    overrides: dict[str, Override] = Field(description="Those that have not expired")


def thresholds_in_force(policy: Policy, now: datetime) -> ThresholdsInForce:
    def cell(segment: str) -> Cell:
        return Cell(
            segment=segment,
            threshold=infinity_as_none(policy.threshold_for(segment, now)),
            overridden=policy.override_for(segment, now) is not None,
            review_band=describe_band(policy, segment, now),
        )

    bands = policy.segmentation.bands
    return ThresholdsInForce.of(
        policy,
        costs=policy.costs,
        bands=bands,
        rows={v: [cell(join_segment(v, b)) for b in bands] for v in (ANY, *policy.segment_values)},
        overrides=active_overrides(policy, now),
    )
