"""The one path from transactions to decisions. It does no I/O, and is handed the time."""

from collections.abc import Collection
from datetime import datetime

from fraudgate.errors import FraudgateError
from fraudgate.models.model import Model
from fraudgate.models.store import is_model_hash
from fraudgate.policy.decider import Decider
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import ANY, split_segment
from fraudgate.records import batch as kinds
from fraudgate.records.batch import Batch, FieldSpec, Rejection, Schema
from fraudgate.records.decisions import DecisionBatch
from fraudgate.records.fields import Fields
from fraudgate.records.values import REAL_WORDS


class Engine:
    """A policy with its model or, if that is None, with ready scores.

    Readers fill batches according to `schema`. A caller that writes no decision messages may
    `need` less: the id and the time are then not read, and the amount may be absent unless a
    threshold depends on it.
    """

    def __init__(
        self,
        policy: Policy,
        model: Model | None,
        fields: Fields,
        *,
        enforced: bool = True,
        needs: Collection[str] = ("id", "time", "amount"),
    ) -> None:
        self.policy = policy
        self.model = model
        self.enforced = enforced
        self.fields = fields = fields_for(policy, fields)
        _require_match(policy, model, fields)
        inputs = [each.spec(fields) for each in model.inputs] if model else []
        columns = _transaction_specs(policy, fields, needs, has_model=model is not None)
        self.schema = Schema(columns, inputs, fields.microseconds_per_time_unit)
        self._decider = Decider(policy)
        self._band_names = policy.segmentation.bands

    def score(self, batch: Batch) -> Batch:
        """The batch with its `score` column, and without the rows that the model refuses."""
        if self.model is None:
            return batch
        batch.columns["score"], failures = self.model.score(batch.numbers, batch.texts)
        return batch.without({at: Rejection("model_error", why) for at, why in failures.items()})

    def decide(self, batch: Batch, now: datetime) -> DecisionBatch:
        batch = self.score(batch)
        scores, amounts = batch.columns["score"], batch.columns["amount"]
        decided = self._decider.decide(scores, amounts, batch.columns.get("segment"), now)
        return DecisionBatch(
            batch,
            scores,
            decided.threshold,
            decided.action,
            decided.band,
            self._band_names,
            self.enforced,
            self.policy.version,
            self.policy.model,
            now,
        )


def fields_for(policy: Policy, configured: Fields) -> Fields:
    """Thresholds were tuned on particular fields, so the policy's names come first."""
    own = policy.segmentation
    names = {"segment": own.field or configured.segment, "amount": own.amount_field}
    return configured.model_copy(update=names)


def _require_match(policy: Policy, model: Model | None, fields: Fields) -> None:
    """Thresholds mean something only on the scores that they were tuned for."""
    if model and policy.model != model.hash:
        tuned = f"for {policy.model}" if policy.model else "on ready scores"
        raise FraudgateError(
            f"the thresholds were tuned {tuned}, not for model {model.hash}; "
            "tune with that model, or go without one"
        )
    if model is None and is_model_hash(policy.model) and not fields.model:
        raise FraudgateError(
            f"the policy was tuned for model {policy.model}; give that model's path or, if "
            "transactions carry its scores, set [fields] model"
        )
    if policy.segment_values and not fields.segment:
        raise FraudgateError(
            f"there are thresholds for {policy.segment_values[0]!r}; "
            "name the field with such values as [fields] segment"
        )


def _transaction_specs(
    policy: Policy, fields: Fields, needs: Collection[str], has_model: bool
) -> dict[str, FieldSpec]:
    bands = {split_segment(name)[1] for name in (*policy.thresholds, *policy.overrides)}
    is_spare = "amount" not in needs and bands <= {ANY}
    known = (*policy.known_values, *REAL_WORDS)
    specs = {
        "id": "id" in needs and FieldSpec(fields.id, kinds.ID),
        "time": "time" in needs and FieldSpec(fields.time, kinds.TIME, True, True),
        "amount": FieldSpec(fields.amount, kinds.AMOUNT, is_spare, is_spare),
        "segment": fields.segment and FieldSpec(fields.segment, kinds.NAME, True, True, known),
    }
    if not has_model:
        specs["score"] = FieldSpec(fields.score, kinds.SCORE)
        specs["model"] = fields.model and FieldSpec(fields.model, kinds.NAME, True, True)
    return {role: spec for role, spec in specs.items() if isinstance(spec, FieldSpec)}
