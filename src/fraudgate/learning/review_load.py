"""The worker's part in review: bands that fill the capacity, on the traffic of the last days."""

import numpy as np

from fraudgate.learning.calibration import Curve
from fraudgate.learning.outcomes import BY_RULE, REVIEWED
from fraudgate.learning.thresholds import ThresholdSolver
from fraudgate.learning.traffic import dot
from fraudgate.learning.window import Window
from fraudgate.policy.policy import Policy

_TOLERANCE = 0.03  # of the capacity


class ReviewLoad:
    """Measured on calm days, so that an attack does not narrow the bands for a week."""

    def __init__(self, window: Window, curve: Curve) -> None:
        (traffic, self._days), policy = window.calm, window.policy
        self._traffic, self._review = traffic, policy.review
        self._solver = ThresholdSolver(
            traffic, traffic.fraud, self._days, curve, window.shifts, policy.costs
        )
        by_rules = dot(traffic.count, traffic.route & (BY_RULE | REVIEWED) == BY_RULE | REVIEWED)
        has_rules = any(rule.action == "review" for rule in policy.rules.values())
        self._capacity = max(policy.review.max_per_day - has_rules * by_rules / self._days, 0)

    def with_bands(self, policy: Policy) -> Policy:
        grid = self._traffic.grid
        thresholds = grid.read_thresholds(policy.thresholds, policy.default)
        bands = self._solver.review_bands(thresholds, self._review, self._capacity)
        return policy.replace(review_bands=grid.write_bands(*bands))

    def per_day(self, policy: Policy) -> float:
        traffic, grid = self._traffic, self._traffic.grid
        thresholds = grid.read_thresholds(policy.thresholds, policy.default)
        low, high = grid.read_bands(policy.review_bands, thresholds)
        return dot(traffic.between(low, high), traffic.count) / self._days

    def why_change(self, current: Policy, best: Policy) -> str | None:
        now, wanted = self.per_day(current), self.per_day(best)
        if np.isclose(now, wanted, rtol=0, atol=_TOLERANCE * self._review.max_per_day):
            return None
        return f"the review bands held {now:,.0f} payments a day, and now hold {wanted:,.0f}"
