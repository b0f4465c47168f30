"""Scores that no threshold should be learned from."""

import numpy as np

from fraudgate.learning.traffic import Traffic, dot
from fraudgate.types import Floats

CLEAR_SIGNAL = 3.0


def are_constant(traffic: Traffic) -> bool:
    return bool(traffic.high.max() - traffic.low.min() < 1e-9)


def signal(traffic: Traffic, trials: Floats) -> float:
    """By how many standard errors fraud scores above the rest of its segment. Below 0: inverted."""
    totals = traffic.by_segment(trials) + 1e-12
    rate = np.minimum(traffic.by_segment(traffic.fraud) / totals, 1)[traffic.segment]
    mean = (traffic.by_segment(trials * traffic.logit) / totals)[traffic.segment]
    above = traffic.logit - mean
    variance = dot(trials * rate * (1 - rate), above**2)
    return float(dot(traffic.fraud, above) / np.sqrt(variance + 1e-9))
