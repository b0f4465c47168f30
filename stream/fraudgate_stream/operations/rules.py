"""Adding, trying and removing rules."""

import difflib
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import Field, ValidationError

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.policy.policy import Policy
from fraudgate.policy.profiles import input_names
from fraudgate.policy.rules import MAX_RULES, MAX_SHADOW_RULES, RULE_NAME, Rule, RuleAction
from fraudgate.rules.conditions import lists_named, profile_inputs_named
from fraudgate_stream.errors import Denied
from fraudgate_stream.operations.editor import Change, Editor
from fraudgate_stream.operations.lists import read_lists
from fraudgate_stream.operations.overrides import parse_expiry
from fraudgate_stream.operations.rule_effects import Trial, try_rule
from fraudgate_stream.settings import Settings

PAYMENTS_TO_PREVIEW, PAYMENTS_TO_CHECK = 200_000, 20_000
ENOUGH_TO_CALL_MOST = 10  # payments
NO_TRAFFIC = "Kafka holds no recent scored payments, so the rule could not be tried."


class NeedsConfirmation(FraudgateError):
    """The rule looks like a mistake."""


@dataclass(frozen=True)
class Draft:
    """A rule as an operator writes it."""

    name: str
    when: str
    action: RuleAction | None = None
    threshold: float | None = None
    shadow: bool = False
    expires: str | None = None


class RulePreview(Change):
    trial: Trial | None
    doubts: list[str] = Field(description="If there are any, publishing must be confirmed")
    costs: str


def preview_rule(editor: Editor, draft: Draft) -> RulePreview:
    change = _publish(replace(editor, dry_run=True), draft, "")
    trial = _try(editor.settings, change, draft, PAYMENTS_TO_PREVIEW)
    change.notes += trial.notes if trial else [NO_TRAFFIC]
    doubts = _doubts(trial, draft)
    return RulePreview(**dict(change), trial=trial, doubts=doubts, costs=str(change.after.costs))


def add_rule(editor: Editor, draft: Draft, reason: str, confirmed: bool = False) -> Change:
    """It takes the place of a rule of the same name. Unless `confirmed`, it is tried first."""
    notes = []
    if not confirmed:
        unpublished = _publish(replace(editor, dry_run=True), draft, reason)
        try:
            trial = _try(editor.settings, unpublished, draft, PAYMENTS_TO_CHECK)
        except Denied as error:
            raise NeedsConfirmation(
                f"the rule cannot be tried: {error}, or add --confirm"
            ) from None
        if doubts := _doubts(trial, draft):
            raise NeedsConfirmation(f"{'; '.join(doubts)}. If the rule is right, add --confirm")
        notes.append(_summary(trial) if trial else NO_TRAFFIC)
    change = _publish(editor, draft, reason)
    change.notes += notes
    return change


def remove_rule(editor: Editor, name: str, reason: str = "") -> Change:
    def edit(live: Policy, now: datetime) -> Policy:
        if name not in live.rules:
            closest = difflib.get_close_matches(name, live.rules, n=1)
            hint = f"did you mean {closest[0]!r}?" if closest else "see `fraudgate rules list`"
            raise FraudgateError(f"there is no rule {name!r}; {hint}")
        return live.replace(rules={k: v for k, v in live.active_rules(now).items() if k != name})

    return editor.amend(edit, reason or f"Remove the rule {name}")


def _publish(editor: Editor, draft: Draft, reason: str) -> Change:
    if not re.fullmatch(RULE_NAME, draft.name):
        raise FraudgateError("a rule's name is up to 60 letters, digits and . - _")
    try:
        rule = Rule(
            when=draft.when.strip(),
            action=draft.action,
            threshold=draft.threshold,
            shadow=draft.shadow,
            expires_at=parse_expiry(draft.expires, datetime.now(UTC)) if draft.expires else None,
            author=editor.author,
            reason=reason.strip(),
        )
    except ValidationError as error:
        raise FraudgateError(describe_invalid(error)) from None
    _require_what_it_names(rule, editor.settings)

    def edit(live: Policy, now: datetime) -> Policy:
        rules = live.active_rules(now) | {draft.name: rule}
        if len(rules) > MAX_RULES or sum(each.shadow for each in rules.values()) > MAX_SHADOW_RULES:
            raise FraudgateError(
                f"a policy holds up to {MAX_RULES} rules, {MAX_SHADOW_RULES} of them in shadow; "
                "remove some, or put their values in a list"
            )
        return live.replace(rules=rules, review=editor.settings.review_for(live))

    change = editor.amend(edit, reason)
    if change.before and (old := change.before.active_rules(datetime.now(UTC)).get(draft.name)):
        change.notes.append(f"This takes the place of {old.author}'s rule of the same name.")
    return change


def _require_what_it_names(rule: Rule, settings: Settings) -> None:
    alone, known = Policy(default=None, rules={"it": rule}), input_names(settings.profiles)
    for name in sorted(profile_inputs_named(alone) - {*known}):
        settings.require_profiles()
        (closest,) = difflib.get_close_matches(name, known, n=1, cutoff=0)
        raise FraudgateError(f"there is no profile input {name}; did you mean {closest}?")
    read_lists(settings, lists_named(alone))


def _try(settings: Settings, change: Change, draft: Draft, limit: int) -> Trial | None:
    return try_rule(settings, change.after, draft.name, change.after.rules[draft.name], limit)


def _doubts(trial: Trial | None, draft: Draft) -> list[str]:
    if trial is None:
        return []
    doubts = [
        f"none of the latest {trial.payments:,} payments has a usable value for {field}"
        for field in trial.absent_fields
    ]
    share = trial.effect.matches / trial.payments
    if share > 0.5 and trial.payments >= ENOUGH_TO_CALL_MOST and not draft.shadow:
        doubts.append(f"the rule matches {share:.0%} of the latest {trial.payments:,} payments")
    return doubts


def _summary(trial: Trial) -> str:
    return (
        f"It matches {trial.effect.matches:,} of the latest {trial.payments:,} payments, and would "
        f"have changed {trial.effect.changed:,} decisions."
    )
