"""How figures are written for people, in the terminal and in reports."""

import math


def money(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 or value == round(value) else f"{value:,.2f}"


def percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return "n/a"
    return f"{share:.2%}" if 0 < abs(share) < 0.01 else f"{share:.1%}"


def score(threshold: float | None) -> str:
    """A threshold, with enough digits to tell it from 0 and from 1."""
    if threshold is None or threshold == math.inf:
        return "flag nothing"
    gap = min(threshold, 1 - threshold)
    places = 3 if gap <= 0 else min(9, max(3, 1 - math.floor(math.log10(gap))))
    return f"{threshold:.{places}f}"
