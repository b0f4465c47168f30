"""The probability of fraud, given a score and a segment."""

from dataclasses import dataclass

import numpy as np

from fraudgate.learning.grid import Grid, expit
from fraudgate.policy.basis import Calibration
from fraudgate.types import Floats, Ints


@dataclass(frozen=True)
class Curve:
    """A `Calibration` laid out on a grid. The line goes on straight beyond its outer knots."""

    knots: Floats
    heights: Floats
    offsets: Floats

    @classmethod
    def read(cls, calibration: Calibration, grid: Grid) -> "Curve":
        offsets = grid.read(calibration.offsets, 0.0)
        return cls(np.array(calibration.knots), np.array(calibration.heights), np.array(offsets))

    def write(self, grid: Grid) -> Calibration:
        return Calibration(
            knots=self.knots.tolist(),
            heights=self.heights.round(6).tolist(),
            offsets=grid.write(self.offsets.round(4).tolist()),
        )

    def probability(self, segment: Ints, logits: Floats) -> Floats:
        return expit(_follow(self.knots, self.heights, logits) + self.offsets[segment])

    def cuts(self, log_odds: Floats) -> Floats:
        """The logit at which each segment reaches the given log odds of fraud."""
        return _follow(self.heights, self.knots, log_odds - self.offsets)


def locate(knots: Floats, points: Floats) -> tuple[Ints, Floats]:
    """The interval that each point belongs to, and how far along it the point lies."""
    interval = np.clip(knots.searchsorted(points) - 1, 0, len(knots) - 2)
    return interval, (points - knots[interval]) / np.diff(knots)[interval]


def _follow(knots: Floats, heights: Floats, points: Floats) -> Floats:
    interval, along = locate(knots, points)
    return heights[interval] + along * np.diff(heights)[interval]
