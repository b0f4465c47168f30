"""What a reviewer needs to know about a case. Any part but the case itself may be missing."""

from typing import Any

from pydantic import BaseModel, Field

from fraudgate.errors import FraudgateError
from fraudgate.policy.rules import Rule
from fraudgate.records.decisions import Decision
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.operations.reviews import CaseView
from fraudgate_stream.policy_store.policies import PolicyStore


class CaseContext(BaseModel):
    case: CaseView
    rule: Rule | None = Field(None, description="The one that the decision names, as it then was")
    profiles: dict[str, float | None] | None = Field(None, description="The payment's inputs")
    recent: dict[str, list[dict[str, Any]]] = Field(
        {}, description="By profile, the latest other payments with this one's key, newest first"
    )
    notes: list[str] = []


def context_of(case: CaseView, store: PolicyStore, archive: Archive) -> CaseContext:
    context, decision = CaseContext(case=case), Decision(**case.decision)
    if decision.rule:
        try:
            context.rule = store.get(decision.policy_version).rules.get(decision.rule)
        except FraudgateError as error:
            context.notes.append(f"Its rule cannot be shown: {error}")
    if store.settings.profiles:
        from fraudgate_stream.operations.profiles import ProfileRecord  # brings numba
        from fraudgate_stream.operations.recent_payments import recent_payments

        try:
            record = ProfileRecord(store.settings, archive, decision.decided_at)
            context.profiles = record.inputs_of(decision)
            context.recent = recent_payments(store.settings, archive, record, decision)
        except FraudgateError as error:
            context.notes.append(f"Its profiles and recent payments cannot be shown: {error}")
    return context
