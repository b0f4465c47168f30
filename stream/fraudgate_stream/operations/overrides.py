"""Setting and clearing overrides, with checks for likely mistakes."""

import difflib
import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Literal, TypeAlias

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Override, Policy
from fraudgate.policy.segments import join_segment, split_segment
from fraudgate_stream.operations.difference import difference, listed

Mode: TypeAlias = Literal["exact", "at_most"]
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_DURATION = re.compile(r"(\d{1,5}(?:\.\d+)?) ?([smhd])")


class UnknownSegment(FraudgateError):
    """No traffic has the segment."""


def active_overrides(policy: Policy, now: datetime) -> dict[str, Override]:
    return {name: override for name, override in policy.overrides.items() if override.holds_at(now)}


def with_override(
    policy: Policy, segment: str, override: Override, now: datetime, one_way: bool
) -> Policy:
    changed = policy.replace(overrides={**active_overrides(policy, now), segment: override})
    moves = difference(policy, changed, now).moves
    tighter = [move for move in moves if move.tightens]
    looser = [move for move in moves if not move.tightens]
    if override.at_most:
        own = policy.overrides.get(segment)
        if undone := [move for move in looser if policy.override_for(move.segment, now) is not own]:
            raise FraudgateError(
                "this ceiling would take the place of a broader, tighter override; choose a lower "
                f"value, or --exact\nIt would block less in:{listed(undone, 8)}"
            )
    if one_way and tighter and looser:
        raise FraudgateError(
            "this moves segments both ways; choose --at-most, a ceiling on the learned "
            f"thresholds, or --exact\nIt would block less in:{listed(looser, 8)}"
            f"\nIt would block more in:{listed(tighter, 8)}"
        )
    return changed


def without_override(policy: Policy, segment: str, now: datetime) -> Policy:
    if segment not in policy.overrides:
        near = closest(segment, policy.overrides)
        hint = f"did you mean {near!r}?" if near else "`fraudgate thresholds show` lists them"
        raise FraudgateError(f"{segment!r} has no override; {hint}")
    kept = active_overrides(policy, now)
    return policy.replace(overrides={name: kept[name] for name in kept if name != segment})


def unknown_segment(segment: str, known_values: Collection[str]) -> UnknownSegment:
    value, band = split_segment(segment)
    near = closest(value, known_values)
    hint = (
        f"did you mean {join_segment(near, band)!r}?"
        if near
        else "for any other field, use a rule."
    )
    return UnknownSegment(
        f"no payment so far has the segment value {value!r}, so this would match nothing; {hint} "
        "If it is right as it stands, add --new"
    )


def closest(text: str, choices: Collection[str]) -> str | None:
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(text.casefold(), folded, n=1, cutoff=0.7)
    return folded[matches[0]] if matches else None


def parse_expiry(text: str, now: datetime) -> datetime:
    """A duration such as `90m`, or a time with its zone."""
    if duration := _DURATION.fullmatch(text.strip().lower()):
        expiry = now + timedelta(**{_UNITS[duration[2]]: float(duration[1])})
    else:
        try:
            expiry = datetime.fromisoformat(text.strip())
            if expiry.tzinfo is None:
                raise ValueError
            expiry = expiry.astimezone(UTC)
        except (ValueError, OverflowError):
            raise FraudgateError(
                f"the expiry {text!r} is neither a duration such as 30m, 4h or 7d, "
                "nor a time with its zone, such as 2030-01-31T18:00Z"
            ) from None
    if expiry <= now:
        raise FraudgateError(f"the expiry {text!r} has already passed")
    return expiry
