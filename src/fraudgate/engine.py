"""The one path from transactions to decisions. It does no I/O, and is handed the time."""

import copy
import math
from collections.abc import Collection
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.io.normalise import Normaliser, PassThrough
from fraudgate.models.model import Model
from fraudgate.models.store import is_model_hash
from fraudgate.policy.decider import Decider
from fraudgate.policy.money import Money
from fraudgate.policy.policy import Policy
from fraudgate.policy.rules import SHADOW, Lists
from fraudgate.policy.segments import ANY, split_segment
from fraudgate.records import batch as kinds
from fraudgate.records.batch import Batch, FieldSpec, Rejection, Schema, parents_of
from fraudgate.records.decisions import DecisionBatch, RuleHits
from fraudgate.records.fields import Fields
from fraudgate.records.values import loosely

if TYPE_CHECKING:
    from fraudgate.profiles.profiles import Profiles
    from fraudgate.rules.matcher import Matcher


class Engine:
    """A policy with its model or, if that is None, with ready scores.

    `money` is the configured section, which completes the policy's own. `pass_through` takes the
    place of the policy's. Readers fill batches
    according to `schema`. A caller that writes no decision messages may
    `need` less: the id and the time are then not read, and the amount may be absent unless a
    threshold depends on it.

    With `profiles`, each payment is added to them, and their inputs never come from a record.
    `lists` are read afresh for each batch. `enforced` holds unless the policy says otherwise.
    """

    def __init__(
        self,
        policy: Policy,
        model: Model | None,
        fields: Fields,
        *,
        enforced: bool = True,
        money: Money | None = None,
        pass_through: PassThrough | None = None,
        needs: Collection[str] = ("id", "time", "amount"),
        profiles: "Profiles | None" = None,
        lists: Lists | None = None,
    ) -> None:
        self.policy = policy
        self.model = model
        self.profiles = profiles
        self.enforced = policy.is_enforced(enforced)
        self.fields = fields = fields_for(policy, fields)
        _require_match(policy, model, fields)
        self.money = money = policy.money.under(money) if money else policy.money
        for trained in {each.currency for each in (model.inputs if model else ())} - {
            None,
            money.base,
        }:
            raise FraudgateError(
                f"the model was trained on amounts in {trained}, but [money] base is "
                f"{money.base or 'not set'}; use the [money] that it was trained with"
            )
        bands = {split_segment(name)[1] for name in (*policy.thresholds, *policy.overrides)}
        self.normaliser = Normaliser(
            fields,
            money,
            policy.pass_through if pass_through is None else pass_through,
            policy.known_values,
            needs_amount="amount" in needs or not bands <= {ANY},
        )
        columns = _identity_specs(fields, needs) | self.normaliser.specs
        if model is None:
            columns["score"] = FieldSpec(fields.score, kinds.score_kind(fields.score_scale))
            if fields.model:
                columns["model"] = FieldSpec(fields.model, kinds.NAME, True, True)
        columns |= profiles.hasher.specs if profiles else {}
        made = profiles.names if profiles else []
        inputs = [x.spec(fields) for x in (model.inputs if model else ()) if x.name not in made]
        self._matcher, self._lists = _matcher_for(policy), {} if lists is None else lists
        wanted = self._matcher.specs if self._matcher else {}
        self._for_rules = {key: made.index(x.name) for key, x in wanted.items() if x.name in made}
        # To read an object as a value would hide its fields from the others.
        parents = parents_of([*columns.values(), *inputs, *wanted.values()])
        for key, spec in wanted.items():
            if key not in self._for_rules and loosely(spec.name) not in parents:
                columns[key] = spec
        self.schema = Schema(columns, inputs, fields.microseconds_per_time_unit, ("id", "time"))
        numbers = model.number_inputs if model else ()
        # Where each of the model's numbers is, among the profiles' inputs and then the record's.
        sources = [*made, *(spec.name for spec in self.schema.numbers)]
        self._number_sources = np.array([sources.index(each.name) for each in numbers], np.int64)
        self._takes_profiles = len(numbers) > len(self.schema.numbers) or bool(self._for_rules)
        self._amount_inputs = [
            at
            for at, each in enumerate(numbers)
            if each.in_base_currency and each.name == fields.amount
        ]
        self._decider = Decider(policy)
        self._band_names = (*policy.segmentation.bands, ANY)  # the last is for no amount

    def with_lists(self, lists: Lists) -> "Engine":
        other = copy.copy(self)
        other._lists = lists
        return other

    def decide(self, batch: Batch, now: datetime) -> DecisionBatch:
        return self.decide_scored(self.score(batch, now), now)

    def score(self, batch: Batch, now: datetime | None = None) -> Batch:
        """The settled batch with its `score` column, less the rows that cannot be scored.

        Refunds and events that pass through have a score of NaN. With rules, there is also a
        column of `matches`.
        """
        batch = self._with_scores(batch, now)
        if self._matcher:
            batch.columns["matches"] = self._matcher.match(batch.columns, self._lists, now)
        return batch

    def _with_scores(self, batch: Batch, now: datetime | None) -> Batch:
        batch = self.normaliser.settle(batch)
        columns, unscored = batch.columns, batch.columns["unscored"]
        if self.profiles:
            self._add_to(self.profiles, batch, now.timestamp() if now else math.inf)
        if self.model is None:
            columns["score"] = np.where(
                unscored, np.nan, columns["score"] / self.fields.score_scale
            )
            return batch
        for at in self._amount_inputs:
            batch.numbers[:, at] = columns["amount"]
        if unscored.any():
            payments, positions = batch.where(~unscored), np.flatnonzero(~unscored)
            columns["score"] = np.full(len(batch), np.nan)
            columns["score"][positions], failures = self.model.score(
                payments.numbers, payments.texts
            )
            failures = {int(positions[at]): why for at, why in failures.items()}
        else:
            columns["score"], failures = self.model.score(batch.numbers, batch.texts)
        return batch.without({at: Rejection("model_error", why) for at, why in failures.items()})

    def _add_to(self, profiles: "Profiles", batch: Batch, now: float) -> None:
        unscored = batch.columns["unscored"]
        payments = batch.where(~unscored) if unscored.any() else batch
        batch.profile_rows = rows = profiles.hasher.rows(payments)
        if not self._takes_profiles:
            profiles.add_payments(rows, now)
            return
        known = np.hstack([profiles.measure(rows, now), payments.numbers])
        if payments is not batch:
            known, of_payments = np.full((len(batch), known.shape[1]), np.nan), known
            known[~unscored] = of_payments
        batch.numbers = known.take(self._number_sources, axis=1)
        batch.columns |= {key: known[:, at] for key, at in self._for_rules.items()}

    def decide_scored(self, batch: Batch, now: datetime) -> DecisionBatch:
        """A row with no score is allowed."""
        scores, amounts = batch.columns["score"], batch.columns["amount"]
        matches, hits = batch.columns.get("matches") if self._matcher else None, None
        decided = self._decider.decide(scores, amounts, batch.columns.get("segment"), now, matches)
        if matches is not None and decided.rule is not None:
            hits = RuleHits(self._decider.rule_names, decided.rule, matches[:, SHADOW])
        return DecisionBatch(
            batch,
            scores,
            decided.threshold + 0 * scores,  # NaN with no score
            decided.action,
            np.where(np.isnan(amounts), len(self._band_names) - 1, decided.band),
            self._band_names,
            self.enforced,
            self.policy.version,
            self.policy.model,
            now,
            hits,
        )


def fields_for(policy: Policy, configured: Fields) -> Fields:
    """Thresholds were tuned on particular fields, so the policy's names come first."""
    own = policy.segmentation
    names = {"segment": own.field or configured.segment, "amount": own.amount_field}
    names["currency"] = configured.currency or policy.currency_field
    return configured.model_copy(update=names)


def _matcher_for(policy: Policy) -> "Matcher | None":
    if not policy.rules:
        return None
    from fraudgate.rules.matcher import Matcher  # slow to import

    return Matcher(policy.rules)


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


def _identity_specs(fields: Fields, needs: Collection[str]) -> dict[str, FieldSpec]:
    specs = {"id": FieldSpec(fields.id, kinds.ID)} if "id" in needs else {}
    if "time" in needs:
        first, *others = fields.time_fields
        specs["time"] = FieldSpec(first, kinds.TIME, True, True)
        specs |= {f"time {name}": FieldSpec(name, kinds.TIME_PART, True, True) for name in others}
    return specs
