"""The policy: the one versioned document that turns a score into a decision."""

import math
from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AwareDatetime, Field, ValidationError, field_validator, model_validator

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.policy.basis import Basis
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.model_schema import ModelSchema
from fraudgate.policy.money import Money
from fraudgate.policy.review import Review
from fraudgate.policy.rules import Rule, RuleName
from fraudgate.policy.segments import ANY, Segmentation, patterns_matching, split_segment
from fraudgate.types import Document

# None flags nothing. JSON has no infinity, which is what the arithmetic uses instead.
Threshold: TypeAlias = Annotated[float, Field(ge=0, le=1, strict=True)] | None
ReviewBands: TypeAlias = dict[str, tuple[Threshold, Threshold] | None]


def none_as_infinity(threshold: float | None) -> float:
    return math.inf if threshold is None else threshold


def infinity_as_none(threshold: float) -> float | None:
    return None if threshold > 1 else float(threshold)


class Override(Document):
    """An operator's threshold. With `at_most` it is a ceiling on the learned thresholds."""

    threshold: Threshold
    at_most: bool = False
    expires_at: AwareDatetime | None = None
    author: str = ""
    reason: str = ""

    def holds_at(self, now: datetime) -> bool:
        return self.expires_at is None or now < self.expires_at


class Policy(Document):
    format: Literal[2] = 2
    version: int = Field(0, ge=0, description="0 until published")
    model: str | None = Field(None, description="The model's hash, or a ready scorer's name")
    model_schema: ModelSchema | None = None
    segmentation: Segmentation = Segmentation()
    default: Threshold
    thresholds: dict[str, Threshold] = {}
    overrides: dict[str, Override] = {}
    rules: dict[RuleName, Rule] = {}
    review: Review = Review()
    review_bands: ReviewBands = Field(
        {}, description="The scores from which a segment's payments are reviewed, and blocked"
    )
    enforced: bool | None = Field(None, description="Default: as each screener is configured")
    costs: CostMatrix = CostMatrix(cost_fn="amount")
    # As they were configured, for callers that have no configuration.
    currency_field: str | None = None
    pass_through: dict[str, tuple[str | int | bool, ...]] = {}
    money: Money = Money()
    basis: Basis | None = None
    paused: bool = Field(False, description="The worker may propose but not publish")
    author: str = ""
    reason: str = ""
    created_at: AwareDatetime | None = None

    @field_validator("format", mode="before")
    @classmethod
    def _upgrade(cls, found: object) -> int:
        if found not in (1, 2):  # format 1 lacks only the model's schema
            raise ValueError(f"{found!r} needs a newer fraudgate")
        return 2

    @model_validator(mode="after")
    def _segments_have_full_names(self) -> Self:
        for segment in (*self._named_segments, *self.costs.segments):
            value, band = split_segment(segment)
            if not value or band not in (ANY, *self.segmentation.bands):
                raise ValueError(f"write {segment!r} as {self.segmentation.parse(segment)!r}")
        return self

    def replace(self, **changes: Any) -> "Policy":
        """A changed copy, checked like any other policy."""
        try:
            return Policy(**{**dict(self), **changes})
        except ValidationError as error:
            raise FraudgateError(describe_invalid(error)) from None

    def require_sound_costs(self, live: "Policy | None" = None) -> None:
        """Refuse costs that reward a wrong decision, unless they are in force already.

        This is no validator, since stored policies with such costs must open and be put right.
        """
        known = set(live.costs.faults(live.segmentation)) if live else set()
        for fault in self.costs.faults(self.segmentation):
            if fault not in known:
                raise FraudgateError(fault)

    @property
    def _named_segments(self) -> tuple[str, ...]:
        return (*self.thresholds, *self.overrides, *self.review_bands)

    @property
    def uses_review(self) -> bool:
        live_rules = (rule for rule in self.rules.values() if not rule.shadow)
        return bool(self.review_bands) or any(rule.action == "review" for rule in live_rules)

    def active_rules(self, now: datetime) -> dict[str, Rule]:
        return {name: rule for name, rule in self.rules.items() if rule.holds_at(now)}

    def is_enforced(self, as_configured: bool) -> bool:
        return as_configured if self.enforced is None else self.enforced

    @property
    def segment_values(self) -> list[str]:
        """The values of the segment field that some threshold or override names."""
        named = {split_segment(segment)[0] for segment in self._named_segments}
        return sorted(named - {ANY})

    @property
    def known_values(self) -> list[str]:
        """Those, and the ones with costs of their own. Transactions are matched to these."""
        costed = {split_segment(segment)[0] for segment in self.costs.segments}
        return sorted({*self.segment_values, *costed} - {ANY})

    def learned_threshold(self, segment: str) -> float:
        """The score from which a segment is flagged, leaving overrides aside."""
        for pattern in patterns_matching(segment):
            if pattern in self.thresholds:
                return none_as_infinity(self.thresholds[pattern])
        return none_as_infinity(self.default)

    def override_for(self, segment: str, now: datetime) -> Override | None:
        for pattern in patterns_matching(segment):
            override = self.overrides.get(pattern)
            if override and override.holds_at(now):
                return override
        return None

    def threshold_for(self, segment: str, now: datetime) -> float:
        """The score from which a segment is flagged; infinity flags nothing."""
        override = self.override_for(segment, now)
        if override is None:
            return self.learned_threshold(segment)
        threshold = none_as_infinity(override.threshold)
        return min(threshold, self.learned_threshold(segment)) if override.at_most else threshold

    def review_band_for(self, segment: str, now: datetime) -> tuple[float, float]:
        """The scores from which a segment is reviewed, and blocked. With no band they are equal.

        An override blocks from its own threshold. One that lies above the band ends the reviews.
        """
        threshold, override = self.threshold_for(segment, now), self.override_for(segment, now)
        named = (self.review_bands[x] for x in patterns_matching(segment) if x in self.review_bands)
        band = next(named, None)
        low, high = map(none_as_infinity, band or (threshold, threshold))
        if override and (override.at_most or threshold <= high):
            high = min(high, none_as_infinity(override.threshold))
        elif override:
            low = threshold
        return min(low, threshold), max(high, threshold)
