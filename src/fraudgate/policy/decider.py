"""Scores and a policy become actions here, and nowhere else."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import repeat
from typing import NamedTuple

import numpy as np

from fraudgate.policy.policy import Policy, none_as_infinity
from fraudgate.policy.rules import DECIDING, NO_RULE, TIGHTENING, ranked
from fraudgate.policy.segments import ANY, join_segment
from fraudgate.records.decisions import ACTIONS, Action
from fraudgate.types import Bools, Bytes, Floats, Ints

_NEVER = datetime.max.replace(tzinfo=UTC)
_NO_ACTION = len(Action)
_BLOCK, _REVIEW = np.uint8(Action.BLOCK), np.uint8(Action.REVIEW)


class Decisions(NamedTuple):
    band: Ints
    threshold: Floats  # infinity where nothing is flagged
    action: Bytes  # codes of `Action`
    rule: Ints | None = None  # positions among the decider's `rule_names`, or `NO_RULE`

    @property
    def blocked(self) -> Bools:
        is_blocked: Bools = self.action == _BLOCK
        return is_blocked


class Decider:
    """A policy laid out for whole batches: one row per segment value, one column per band."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._values = [ANY, *policy.segment_values]
        self._row_of: dict[str | None, int] = {value: row for row, value in enumerate(self._values)}
        self._lay_out(datetime.min.replace(tzinfo=UTC))
        self.rule_names = tuple(ranked(policy.rules))
        rules = [policy.rules[name] for name in self.rule_names]
        # Each has one more entry, which `NO_RULE` finds.
        actions = [ACTIONS.index(rule.action) if rule.action else _NO_ACTION for rule in rules]
        self._rule_actions = np.array([*actions, _NO_ACTION], np.uint8)
        self._rule_thresholds = np.array(
            [*(none_as_infinity(x.threshold) for x in rules), math.inf]
        )

    def _lay_out(self, now: datetime) -> None:
        policy = self.policy
        segments = [[join_segment(v, b) for b in policy.segmentation.bands] for v in self._values]
        self._thresholds = np.array([[policy.threshold_for(s, now) for s in x] for x in segments])
        if policy.review_bands:
            bands = np.array([[policy.review_band_for(s, now) for s in x] for x in segments])
            self._review_from, self._review_until = bands[..., 0], bands[..., 1]
        expiries = (override.expires_at for override in policy.overrides.values())
        self._next_expiry = min((at for at in expiries if at and at > now), default=_NEVER)

    def decide(
        self,
        scores: Floats,
        amounts: Floats,
        segment_values: Sequence[str | None] | None,
        now: datetime,
        matches: Ints | None = None,
    ) -> Decisions:
        """Block each score at or above its segment's threshold. `now` must not go backwards.

        A review band comes before that, and the rules that a payment `matches` come before both.
        """
        if now >= self._next_expiry:
            self._lay_out(now)
        bands = self.policy.segmentation.band_of(amounts)
        rows: Ints | int = 0
        if segment_values is not None and len(self._values) > 1:
            rows = np.fromiter(map(self._row_of.get, segment_values, repeat(0)), int, len(bands))
        thresholds = self._thresholds[rows, bands]
        actions = (scores >= thresholds).view(np.uint8)
        if self.policy.review_bands:
            low, high = self._review_from[rows, bands], self._review_until[rows, bands]
            actions[(scores >= low) & (scores < high)] = _REVIEW
        decided = Decisions(bands, thresholds, actions)
        return decided if matches is None else self._under_rules(decided, scores, matches)

    def _under_rules(self, decided: Decisions, scores: Floats, matches: Ints) -> Decisions:
        """A review rule turns no block into a review."""
        bands, thresholds, unruled, _ = decided
        own = self._rule_thresholds[matches[:, TIGHTENING]]
        actions = np.where(scores >= own, _BLOCK, unruled)
        is_tightened = ((own < thresholds) | (actions != unruled)) & (actions != _REVIEW)
        rules = np.where(is_tightened, matches[:, TIGHTENING], NO_RULE)
        wanted = self._rule_actions[matches[:, DECIDING]]
        applies = (wanted != _NO_ACTION) & ((wanted != _REVIEW) | (actions != _BLOCK))
        return Decisions(
            bands,
            np.minimum(thresholds, own),
            np.where(applies, wanted, actions),
            np.where(applies, matches[:, DECIDING], rules),
        )
