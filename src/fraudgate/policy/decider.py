"""Scores and a policy become actions here, and nowhere else."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import repeat
from typing import NamedTuple

import numpy as np

from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import ANY, join_segment
from fraudgate.records.decisions import Action
from fraudgate.types import Bools, Bytes, Floats, Ints

_NEVER = datetime.max.replace(tzinfo=UTC)


class Decisions(NamedTuple):
    band: Ints
    threshold: Floats  # infinity where nothing is flagged
    action: Bytes  # codes of `Action`

    @property
    def blocked(self) -> Bools:
        is_blocked: Bools = self.action == int(Action.BLOCK)
        return is_blocked


class Decider:
    """A policy laid out for whole batches: one row per segment value, one column per band."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._values = [ANY, *policy.segment_values]
        self._row_of: dict[str | None, int] = {value: row for row, value in enumerate(self._values)}
        self._lay_out(datetime.min.replace(tzinfo=UTC))

    def _lay_out(self, now: datetime) -> None:
        policy = self.policy
        bands = policy.segmentation.bands
        self._thresholds = np.array(
            [[policy.threshold_for(join_segment(v, b), now) for b in bands] for v in self._values]
        )
        expiries = (override.expires_at for override in policy.overrides.values())
        self._next_expiry = min((at for at in expiries if at and at > now), default=_NEVER)

    def decide(
        self,
        scores: Floats,
        amounts: Floats,
        segment_values: Sequence[str | None] | None,
        now: datetime,
    ) -> Decisions:
        """Block each score at or above its segment's threshold. `now` must not go backwards."""
        if now >= self._next_expiry:
            self._lay_out(now)
        bands = self.policy.segmentation.band_of(amounts)
        if segment_values is None or len(self._values) == 1:
            thresholds = self._thresholds[0, bands]
        else:
            rows = map(self._row_of.get, segment_values, repeat(0))
            thresholds = self._thresholds[np.fromiter(rows, np.int64, len(bands)), bands]
        return Decisions(bands, thresholds, (scores >= thresholds).view(np.uint8))
