"""Why one transaction was decided as it was."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict
from pydantic import BaseModel, Field

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import patterns_matching
from fraudgate.records.decisions import Decision
from fraudgate_stream.archive.archive import ROWS_SHOWN, Archive, TransactionRecord
from fraudgate_stream.errors import NotFound, Unavailable
from fraudgate_stream.kafka.reading import latest_decisions
from fraudgate_stream.operations.difference import describe_band, describe_override
from fraudgate_stream.operations.history import PolicyHeader
from fraudgate_stream.operations.reviews import CaseView
from fraudgate_stream.policy_store.policies import PolicyStore
from fraudgate_stream.review_store.log import find_case

UNARCHIVED_DECISIONS = 5000


class PolicyApplied(PolicyHeader):
    rule: str = Field(description="The part of the policy that decided")


class Explanation(BaseModel):
    id: str
    decisions: list[dict[str, Any]] = Field(
        description="Earliest first, which is the one that counts; each with its `policy`. If the "
        "id was reused, its newest `payment` comes first, and each payment's first decision counts"
    )
    labels: list[dict[str, Any]] = Field(
        description="Latest first, which is the one that counts; by `payment` in the same way"
    )
    profiles: dict[str, float | None] | None = Field(
        None, description="The profile inputs of the first of these decisions"
    )
    case: CaseView | None = Field(None, description="That of the first review among them")
    notes: list[str]


def explain(store: PolicyStore, archive: Archive, id: str) -> Explanation:
    notes, outage = [], None
    try:
        record = archive.lookup(id)
    except Unavailable as error:
        record, outage = TransactionRecord([], [], [], []), error
    decisions, labels, payments = record.decisions, record.labels, record.decision_payments
    if not decisions:
        latest = latest_decisions(store.settings, UNARCHIVED_DECISIONS)
        decisions = [decision for decision in reversed(latest) if decision.id == id][:ROWS_SHOWN]
        payments = [1] * len(decisions)
        notes.append(f"This comes from Kafka: {outage or 'the archive does not have it yet'}.")
    if not decisions:
        raise outage or NotFound(
            f"{id!r} has {'a label but ' if labels else ''}no decision in the archive or among the "
            "latest ones; it may be a dead letter, or the collector may be behind"
        )
    policies: dict[int, Policy] = {}
    for version in {decision.policy_version for decision in decisions}:
        try:
            policies[version] = store.get(version)
        except FraudgateError as error:
            notes.append(f"Policy version {version} cannot be shown: {error}")
    explained = []
    for decision, payment in zip(decisions, payments, strict=True):
        policy = policies.get(decision.policy_version)
        applied = PolicyApplied.of(policy, rule=_rule(decision, policy)) if policy else None
        explained.append(asdict(decision) | {"policy": applied, "payment": payment})
    profiles = None
    if store.settings.profiles and not outage:
        from fraudgate_stream.operations.profiles import ProfileRecord  # brings numba

        try:
            known = ProfileRecord(store.settings, archive, decisions[0].decided_at)
            profiles = known.inputs_of(decisions[0])
        except FraudgateError as error:
            notes.append(f"Its profiles cannot be shown: {error}")
    case = None
    if review := next((each for each in decisions if each.action == "review"), None):
        try:
            case = find_case(store.settings, review)
        except FraudgateError as error:
            notes.append(f"Its case cannot be shown: {error}")
    joined = zip(labels, record.label_payments, strict=True)
    return Explanation(
        id=id,
        decisions=explained,
        labels=[asdict(label) | {"payment": payment} for label, payment in joined],
        profiles=profiles,
        case=CaseView.of(case) if case else None,
        notes=[*notes, *_notes_on(record)],
    )


def _notes_on(record: TransactionRecord) -> Iterator[str]:
    if (payments := max(record.decision_payments, default=1)) > 1:
        yield f"This id was used for {payments:,} payments, and each of them counts."
    if None in record.label_payments:
        yield "A label with no time could be for any of them, so it counts for none."
    if record.left_out:
        yield f"{record.left_out:,} more decisions and labels with this id are not shown."


def _rule(decision: Decision, policy: Policy) -> str:
    segment = decision.segment
    if segment is None:
        return "the transaction was invalid, and such transactions are blocked"
    if decision.fraud_probability is None:
        return "it is a refund, or of a kind that passes through, and so was not scored"
    if rule := policy.rules.get(decision.rule or ""):
        return f"the rule {decision.rule} ({rule}) by {rule.author}: {rule.reason}"
    if decision.action == "review":
        return (
            f"the review band of {segment}, {describe_band(policy, segment, decision.decided_at)}"
        )
    patterns = patterns_matching(segment)
    override = policy.override_for(segment, decision.decided_at)
    if override and (
        not override.at_most
        or policy.threshold_for(segment, decision.decided_at) < policy.learned_threshold(segment)
    ):
        name = next(name for name in patterns if policy.overrides.get(name) is override)
        return (
            f"the override of {name} ({describe_override(override)}) "
            f"by {override.author}: {override.reason}"
        )
    learned = next((name for name in patterns if name in policy.thresholds), None)
    return f"the learned threshold of {learned}" if learned else "the default threshold"
