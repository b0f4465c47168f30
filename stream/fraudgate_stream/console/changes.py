"""The changes that the API takes. Each can be previewed or published with the same body."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import Field, StrictBool

from fraudgate.policy.costs import Cost
from fraudgate.policy.file import policy_from
from fraudgate.policy.policy import Threshold
from fraudgate.policy.rules import RuleAction
from fraudgate.types import Document
from fraudgate_stream.operations.analysis import Analysis
from fraudgate_stream.operations.editor import Change
from fraudgate_stream.operations.overrides import Mode
from fraudgate_stream.operations.proposals import Proposals
from fraudgate_stream.operations.rates import set_rate
from fraudgate_stream.operations.rules import Draft, add_rule, preview_rule, remove_rule
from fraudgate_stream.operations.thresholds import OverrideChoice, Thresholds

Segment: TypeAlias = Annotated[str, Field(max_length=1000, examples=["travel/100-250"])]
CostCell: TypeAlias = Literal["cost_fn", "cost_fp", "cost_tn", "cost_tp"]


class _Request(Document):
    reason: str = Field("", description="Why, for the history. `set` and `rule` need one")
    based_on: int | None = Field(None, ge=0, description="Refuse unless this version is in force")


class SetOverride(_Request):
    kind: Literal["set"]
    segment: Segment
    threshold: Threshold = Field(description="null flags nothing")
    mode: Mode | None = Field(None, description="Needed when segments would move both ways")
    expires: str | None = Field(None, description="Such as 30m, 4h or 7d, or a time with its zone")
    new: bool = Field(False, description="The segment is new, not mistyped")


class ClearOverride(_Request):
    kind: Literal["clear"]
    segment: Segment


class PublishThresholds(_Request):
    kind: Literal["publish"]
    thresholds: dict[str, Any] = Field(description="The content of a threshold.json")


class SwapModel(_Request):
    kind: Literal["model"]
    thresholds: dict[str, Any] = Field(
        description="A threshold.json whose model is already in the configured folder"
    )
    overrides: OverrideChoice | None = Field(None, description="Needed while some are active")


class RollBack(_Request):
    kind: Literal["rollback"]
    version: int | None = Field(None, description="Default: the one before")


class Resume(_Request):
    kind: Literal["resume"]


class ChangeCosts(_Request):
    kind: Literal["costs"]
    costs: dict[CostCell, Cost] = Field(description="Empty drops the segment's own costs")
    segment: Segment | None = None


class SetRate(_Request):
    kind: Literal["rate"]
    currency: str = Field(max_length=5, examples=["USD"])
    rate: float = Field(description="What one unit of it is worth in the base currency")
    confirmed: bool = Field(False, description="The rate is right, though far from the present one")


class AcceptProposal(_Request):
    kind: Literal["accept"]
    proposal: str


class AddRule(_Request):
    kind: Literal["rule"]
    name: str = Field(max_length=1000, description="It takes the place of a rule of this name")
    when: str = Field(examples=["card.bin = '499999' AND amount < 5"])
    action: RuleAction | None = None
    threshold: Threshold = Field(None, description="In place of an action: block from this score")
    shadow: bool = Field(False, description="Count its matches, and change no decision")
    expires: str | None = Field(None, description="Such as 30m, 4h or 7d, or a time with its zone")
    confirmed: bool = Field(False, description="The rule is right, whatever its preview's doubts")

    @property
    def draft(self) -> Draft:
        return Draft(self.name, self.when, self.action, self.threshold, self.shadow, self.expires)


class RemoveRule(_Request):
    kind: Literal["remove_rule"]
    name: str = Field(max_length=1000)


class Enforce(_Request):
    kind: Literal["enforce"]
    enforced: StrictBool = Field(description="False makes blocks advisory")


ChangeRequest: TypeAlias = (
    SetOverride
    | ClearOverride
    | PublishThresholds
    | SwapModel
    | RollBack
    | Resume
    | ChangeCosts
    | SetRate
    | AcceptProposal
    | AddRule
    | RemoveRule
    | Enforce
)


def carry_out(request: ChangeRequest, editor: Thresholds, proposals: Proposals) -> Change:
    reason = request.reason
    match request:
        case SetOverride(segment=segment, threshold=threshold):
            return editor.set(
                segment, threshold, reason, request.mode, request.expires, request.new
            )
        case ClearOverride():
            return editor.clear(request.segment, reason)
        case PublishThresholds():
            return editor.publish(policy_from(request.thresholds, editor.unbound()), reason)
        case SwapModel():
            offered = policy_from(request.thresholds, editor.unbound())
            return editor.publish_model(offered, reason, request.overrides)
        case RollBack():
            return editor.rollback(request.version, reason)
        case Resume():
            return editor.resume(reason)
        case ChangeCosts():
            return editor.costs(dict(request.costs.items()), request.segment, reason)
        case SetRate():
            return set_rate(editor, request.currency, request.rate, reason, request.confirmed)
        case AcceptProposal():
            return proposals.accept(editor, request.proposal, reason)
        case AddRule():
            return add_rule(editor, request.draft, reason, request.confirmed)
        case RemoveRule():
            return remove_rule(editor, request.name, reason)
        case Enforce():
            return editor.enforce(request.enforced, reason)


def preview(
    request: ChangeRequest, editor: Thresholds, proposals: Proposals, analysis: Analysis
) -> Change:
    """For an editor that makes dry runs. `analysis` prices only what moves thresholds or costs."""
    if isinstance(request, AddRule):
        return preview_rule(editor, request.draft)
    change = carry_out(request, editor, proposals)
    return change if isinstance(request, RemoveRule | Enforce) else analysis.preview(change)
