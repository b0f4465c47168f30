"""The difference between two policies: their settings, and each segment's threshold in force."""

from collections.abc import Sequence
from datetime import datetime
from itertools import product

from pydantic import BaseModel

from fraudgate.formatting import score
from fraudgate.policy.costs import CELLS
from fraudgate.policy.policy import Override, Policy, Threshold, infinity_as_none, none_as_infinity
from fraudgate.policy.segments import ANY, join_segment


class Move(BaseModel):
    """A segment's threshold in force, before and after. `*` stands for every other value."""

    segment: str
    before: Threshold
    after: Threshold

    @property
    def tightens(self) -> bool:
        return none_as_infinity(self.after) < none_as_infinity(self.before)

    def __str__(self) -> str:
        return f"{self.segment}: {score(self.before)} -> {score(self.after)}"


class Amendment(BaseModel):
    """A change to an override, a cost, the model or the like."""

    name: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        return f"{self.name}: {self.before or 'none'} -> {self.after or 'none'}"


class Difference(BaseModel):
    amendments: list[Amendment]
    moves: list[Move]
    review_bands: list[Amendment] = []

    def __str__(self) -> str:
        return listed([*self.amendments, *self.moves, *self.review_bands])


def listed(items: Sequence[object], limit: int = 12) -> str:
    """One indented line each, for an error message."""
    lines = [f"\n  {item}" for item in items[:limit]]
    return "".join(lines) + (f"\n  and {len(items) - limit} more" if len(items) > limit else "")


def difference(before: Policy | None, after: Policy, now: datetime) -> Difference:
    old, new = _settings(before) if before else {}, _settings(after)
    amendments = [
        Amendment(name=name, before=old.get(name), after=new.get(name))
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    before = before or Policy(default=None)
    named = sorted({*after.segment_values, *before.segment_values} - {ANY})
    moves, bands = [], []
    for value, band in product((ANY, *named), after.segmentation.bands):
        segment = join_segment(value, band)
        old_and_new = (policy.threshold_for(segment, now) for policy in (before, after))
        was, becomes = map(infinity_as_none, old_and_new)
        if was != becomes:
            moves.append(Move(segment=segment, before=was, after=becomes))
        was_band, band_now = (describe_band(policy, segment, now) for policy in (before, after))
        if was_band != band_now:
            bands.append(Amendment(name=segment, before=was_band, after=band_now))
    return Difference(amendments=amendments, moves=moves, review_bands=bands)


def describe_band(policy: Policy, segment: str, now: datetime) -> str | None:
    low, high = policy.review_band_for(segment, now) if policy.review_bands else (0, 0)
    return f"{score(low)} to {score(min(high, 1))}" if low < high else None


def describe_override(override: Override) -> str:
    until = f" until {override.expires_at:%Y-%m-%d %H:%M %Z}" if override.expires_at else ""
    return f"{'at most ' if override.at_most else ''}{score(override.threshold)}{until}"


def mode_name(enforced: bool) -> str:
    return "enforcing" if enforced else "advisory"


def _settings(policy: Policy) -> dict[str, str | None]:
    costs, field = policy.costs, policy.segmentation.field
    return {
        "model": policy.model,
        "segment field": ", ".join(field) if isinstance(field, tuple) else field,
        "amount bands": " ".join(policy.segmentation.bands),
        "worker": "paused" if policy.paused else "publishing",
        "mode": None if policy.enforced is None else mode_name(policy.enforced),
        "review": str(policy.review) if policy.uses_review else None,
        **{f"rule {name}": str(rule) for name, rule in policy.rules.items()},
        **{cell: str(getattr(costs, cell)) for cell in CELLS},
        **{
            f"{cell} of {segment}": str(cost)
            for segment, cells in costs.segments.items()
            for cell, cost in cells.items()
        },
        "base currency": policy.money.base,
        **{f"rate of {code}": f"{rate:g}" for code, rate in policy.money.rates.items()},
        **{f"override {s}": describe_override(o) for s, o in policy.overrides.items()},
    }
