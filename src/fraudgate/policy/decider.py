"""Scores and a policy become decisions here, and nowhere else."""

from collections.abc import Sequence
from datetime import datetime
from itertools import repeat
from typing import NamedTuple

import numpy as np

from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import ANY, join_segment
from fraudgate.types import Bools, Floats, Ints


class Decisions(NamedTuple):
    band: Ints
    threshold: Floats  # infinity where nothing is flagged
    is_fraud: Bools


class Decider:
    """A policy laid out for whole batches: one row per segment value, one column per band."""

    def __init__(self, policy: Policy, now: datetime) -> None:
        self.policy = policy
        self._values = [ANY, *policy.segment_values]
        self._row_of: dict[str | None, int] = {value: row for row, value in enumerate(self._values)}
        self._band_suffixes = [f"/{band}" for band in policy.segmentation.bands]
        self._lay_out(now)

    def _lay_out(self, now: datetime) -> None:
        bands = self.policy.segmentation.bands
        self._cuts = np.array(
            [
                [self.policy.threshold_for(join_segment(v, band), now) for band in bands]
                for v in self._values
            ]
        )
        expiries = (override.expires_at for override in self.policy.overrides.values())
        self._next_expiry = min((at for at in expiries if at and at > now), default=None)

    def decide(
        self,
        scores: Floats,
        amounts: Floats,
        segment_values: Sequence[str | None] | None,
        now: datetime,
    ) -> Decisions:
        """Flag each score at or above its segment's threshold. `now` must not go backwards."""
        if self._next_expiry and now >= self._next_expiry:
            self._lay_out(now)
        bands = self.policy.segmentation.band_of(amounts)
        if segment_values is None or len(self._values) == 1:
            thresholds = self._cuts[0, bands]
        else:
            rows = map(self._row_of.get, segment_values, repeat(0))
            thresholds = self._cuts[np.fromiter(rows, np.int64, len(bands)), bands]
        return Decisions(bands, thresholds, scores >= thresholds)

    def segment_names(self, bands: Ints, segment_values: Sequence[str | None] | None) -> list[str]:
        suffixes = self._band_suffixes
        return [
            (value or ANY) + suffixes[band]
            for value, band in zip(segment_values or repeat(None), bands.tolist(), strict=False)
        ]
