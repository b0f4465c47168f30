"""What each outcome of a decision costs."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from fraudgate.errors import FraudgateError
from fraudgate.policy.segments import EVERYTHING, full_name, patterns_matching

Cost: TypeAlias = float | str
CELLS = ("cost_fn", "cost_fp", "cost_tn", "cost_tp")

_NUMBER = r"\d+(?:\.\d+)?"
_FORMULA = re.compile(rf"(?:(?P<rate>-?{_NUMBER})\*)?amount(?P<fee>[+-]{_NUMBER})?")


class LinearCost(NamedTuple):
    """A cost of `rate * amount + fee`."""

    rate: float
    fee: float


class OutcomeCosts(NamedTuple):
    fn: LinearCost
    fp: LinearCost
    tn: LinearCost
    tp: LinearCost


def parse_cost(name: str, cost: Cost) -> LinearCost:
    formula = _FORMULA.fullmatch(str(cost).lower().replace(" ", ""))
    if formula:
        return LinearCost(float(formula["rate"] or 1), float(formula["fee"] or 0))
    try:
        fee = float(cost)
    except (TypeError, ValueError):
        fee = math.nan
    if not math.isfinite(fee):
        raise FraudgateError(
            f'{name} must be a finite number or a formula such as "amount", "amount + 15" '
            f'or "0.02 * amount + 5", not {cost!r}'
        )
    return LinearCost(0.0, fee)


def _checked(cells: Mapping[str, Cost]) -> dict[str, Cost]:
    """Valid cells, with each flat cost as a float, so that equal costs compare equal."""
    checked: dict[str, Cost] = {}
    for name, cost in cells.items():
        if name not in CELLS:
            raise FraudgateError(f"there is no cost {name!r}; choose from {', '.join(CELLS)}")
        rate, fee = parse_cost(name, cost)
        checked[name] = cost if rate else fee
    return checked


@dataclass(frozen=True)
class CostMatrix:
    """The cost of a missed fraud, a false alarm, a good payment allowed and a fraud stopped.

    Each is a number or a formula in the amount, such as `"amount + 15"`. `segments` replaces
    costs for some segments: `{"travel": {"cost_fp": 20}}`. The most specific entry wins.
    """

    cost_fn: Cost = 120.0
    cost_fp: Cost = 5.0
    cost_tn: Cost = 0.0
    cost_tp: Cost = 0.0
    segments: Mapping[str, Mapping[str, Cost]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for cell, cost in _checked({cell: getattr(self, cell) for cell in CELLS}).items():
            object.__setattr__(self, cell, cost)
        named = {full_name(name): _checked(cells) for name, cells in self.segments.items()}
        object.__setattr__(self, "segments", named)

    def for_segment(self, segment: str = EVERYTHING) -> OutcomeCosts:
        """The four costs in force in a segment."""
        cells = {name: getattr(self, name) for name in CELLS}
        for pattern in reversed(patterns_matching(segment)):
            cells.update(self.segments.get(pattern, {}))
        return OutcomeCosts(*(parse_cost(name, cost) for name, cost in cells.items()))
