"""Rules as the policy holds them. `fraudgate.rules` parses and evaluates their conditions."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AwareDatetime, Field, model_validator

from fraudgate.formatting import score
from fraudgate.records.batch import MAX_KEY_LENGTH
from fraudgate.records.values import REAL_WORDS, text_rule
from fraudgate.types import Document

MAX_RULES, MAX_SHADOW_RULES = 200, 32
MAX_CONDITION_LENGTH = 2000
RULE_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,59}$"
LIST_NAME = r"^[A-Za-z][A-Za-z0-9_]{0,59}$"  # so that a condition can write it bare
RuleName: TypeAlias = Annotated[str, Field(pattern=RULE_NAME)]
RuleAction: TypeAlias = Literal["allow", "block", "review"]
Lists: TypeAlias = Mapping[str, Mapping[str, float]]  # each value's expiry, in epoch seconds
# A payment's row of matches: two positions among the `ranked` rules, and a bit for each in shadow.
DECIDING, TIGHTENING, SHADOW = range(3)
NO_RULE = -1

as_text = text_rule(REAL_WORDS, MAX_KEY_LENGTH)  # how conditions, lists and events spell a value


class Rule(Document):
    when: str = Field(min_length=1, max_length=MAX_CONDITION_LENGTH)
    action: RuleAction | None = None
    threshold: float | None = Field(None, ge=0, le=1, description="Block matches from this score")
    shadow: bool = Field(False, description="It is named in decisions, and changes none")
    expires_at: AwareDatetime | None = None
    author: str = ""
    reason: str = ""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if (self.action is None) == (self.threshold is None):
            raise ValueError("a rule needs an action or a threshold, and not both")
        return self

    def holds_at(self, now: datetime) -> bool:
        return self.expires_at is None or now < self.expires_at

    @property
    def effect(self) -> str:
        return self.action or f"block from {score(self.threshold)}"

    def __str__(self) -> str:
        until = f", until {self.expires_at:%Y-%m-%d %H:%M %Z}" if self.expires_at else ""
        return f"{self.effect} when {self.when}{', in shadow' if self.shadow else ''}{until}"


def ranked(rules: Mapping[str, Rule]) -> list[str]:
    """Those in shadow, and then each before any that it overrules. Equals go by name."""

    def rank(name: str) -> tuple[bool, int, float, str]:
        rule = rules[name]
        action = ("allow", "block", "review", None).index(rule.action)
        return not rule.shadow, action, rule.threshold or 0, name

    return sorted(rules, key=rank)
