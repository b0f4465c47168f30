"""The record of one recalibration, and the operator's changes that the next one starts from."""

from typing import Literal, TypeAlias

from pydantic import AwareDatetime, Field

from fraudgate.policy.basis import Basis
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.policy import Policy
from fraudgate.types import Document

Status: TypeAlias = Literal["published", "unchanged", "waiting", "warming_up", "held"]
AlertKind: TypeAlias = Literal[
    "collector_lag",
    "reports_missing",
    "source_silent",
    "constant_scores",
    "inverted_scores",
    "score_jump",
    "degenerate_fit",
    "limits_unmet",
    "surge",
    "not_learning",
]


class Alert(Document):
    kind: AlertKind
    message: str


class Saving(Document):
    """Expected money saved per day against the current policy, with a 90% interval."""

    per_day: float
    low: float
    high: float


class Evidence(Document):
    """What a run saw in its window, on the current model's scores."""

    transactions: int = 0
    observed: int = Field(0, description="Transactions that went through, so can have an outcome")
    fraud_labels: int = 0
    report_delay_days: float | None = Field(None, description="The estimated median")
    reports: int | None = Field(None, description="Fraud reports on payments with no final label")
    expected_reports: float | None = None
    score_shifts: dict[str, float] = Field({}, description="Logits since approval, by segment")


class Proposal(Document):
    """A policy, and its estimated effect on recent traffic."""

    policy: Policy
    saving: Saving
    flag_rate: float


class Run(Document):
    format: Literal[1] = 1
    at: AwareDatetime
    transaction_time: AwareDatetime | None
    policy_version: int = Field(description="The version that the run started from")
    model: str | None
    status: Status
    reason: str
    alerts: tuple[Alert, ...] = ()
    evidence: Evidence = Evidence()
    move: Proposal | None = Field(None, description="What the guardrails let the worker publish")
    proposal: Proposal | None = Field(
        None, description="The best thresholds, for an operator to accept"
    )
    needs_operator: bool = Field(False, description="The proposal exceeds the guardrails")

    @property
    def policy_to_publish(self) -> Policy | None:
        return self.move.policy if self.move else None


def accept_proposal(current: Policy, proposal: Policy) -> Policy:
    """The current policy with the proposed thresholds, which become the anchor for later moves."""
    learned = ("default", "thresholds", "review", "review_bands", "basis")
    return current.replace(**{name: getattr(proposal, name) for name in learned})


def with_costs(policy: Policy, costs: CostMatrix) -> Policy:
    """New costs. The basis keeps the old ones, so the next run can move by the difference."""
    return policy.replace(costs=costs, basis=policy.basis or Basis(costs=policy.costs))
