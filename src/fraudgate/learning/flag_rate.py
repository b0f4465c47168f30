"""The one limit that needs no labels, and so can be kept while they are in doubt."""

from bisect import bisect_left

import numpy as np

from fraudgate.learning.outcomes import MAX_LOGIT
from fraudgate.learning.traffic import dot
from fraudgate.learning.window import Window
from fraudgate.policy.policy import Policy

_RAISES = np.arange(0, 2 * MAX_LOGIT + 1, 0.01)


def within_flag_rate(window: Window, policy: Policy, rate: float) -> Policy | None:
    """The policy with every threshold raised alike, just enough. None if there is no need."""
    grid, recent = window.grid, window.recent
    cuts = grid.read_cuts(policy.thresholds, policy.default)

    def is_enough(logits: float) -> bool:
        return bool(dot(recent.flagged(cuts + logits), recent.count) <= rate * recent.count.sum())

    if is_enough(0):
        return None
    least = _RAISES[bisect_left(_RAISES.tolist(), True, key=is_enough)]
    anchor = window.basis.anchor or grid.write_cuts(cuts)
    basis = window.basis.model_copy(update={"anchor": anchor})
    return policy.replace(thresholds=grid.write_cuts(cuts + least), basis=basis)
