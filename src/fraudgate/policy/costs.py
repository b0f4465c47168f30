"""What each outcome of a decision costs."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from fraudgate.errors import FraudgateError
from fraudgate.policy.segments import (
    ANY,
    EVERYTHING,
    Segmentation,
    full_name,
    join_segment,
    patterns_matching,
    split_segment,
)

Cost: TypeAlias = float | str
CELLS = ("cost_fn", "cost_fp", "cost_tn", "cost_tp")

_NUMBER = r"\d+(?:\.\d+)?"
_FORMULA = re.compile(rf"(?:(?P<rate>-?{_NUMBER})\*)?amount(?P<fee>[+-]{_NUMBER})?")


class LinearCost(NamedTuple):
    """A cost of `rate * amount + fee`."""

    rate: float
    fee: float

    def less(self, other: "LinearCost") -> "LinearCost":
        return LinearCost(self.rate - other.rate, self.fee - other.fee)

    def at(self, amount: float) -> float:
        return self.fee + (self.rate * amount if self.rate else 0)  # the amount may be infinite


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

    def __str__(self) -> str:
        fn, fp, tn, tp = (_written(getattr(self, cell)) for cell in CELLS)
        text = f"a missed fraud costs {fn} and a false alarm {fp}"
        if self.cost_tp or self.cost_tn:
            text += f"; a fraud stopped costs {tp} and a good payment allowed {tn}"
        for segment, cells in self.segments.items():
            own = ", ".join(f"{cell} is {_written(cost)}" for cell, cost in cells.items())
            text += f"; in {segment}, {own}"
        return text

    def for_segment(self, segment: str = EVERYTHING) -> OutcomeCosts:
        """The four costs in force in a segment."""
        return OutcomeCosts(*(parse_cost(*cell) for cell in self._cells(segment).items()))

    def faults(self, segmentation: Segmentation) -> Iterator[str]:
        """Where a wrong decision costs no more than the right one, so that no score matters."""
        values = dict.fromkeys((ANY, *(split_segment(name)[0] for name in self.segments)))
        edges = pairwise((0, *segmentation.band_edges, math.inf))
        for band, (low, high) in zip(segmentation.bands, edges, strict=True):
            for segment in (join_segment(value, band) for value in values):
                costs = self.for_segment(segment)
                harm, gain = costs.fp.less(costs.tn), costs.fn.less(costs.tp)
                fn, fp, tn, tp = map(_written, self._cells(segment).values())
                if harm.at(low) < 0 or harm.at(high) <= 0:
                    yield (
                        f"a false alarm ({fp}) must cost more than a good payment allowed ({tn}), "
                        f"or good payments in {segment} would be blocked whatever their score"
                    )
                # A fee for each fraud stopped may well exceed the smallest amounts.
                if gain.rate <= 0 and gain.at(high) <= 0:
                    yield (
                        f"a missed fraud ({fn}) must cost more than a fraud stopped ({tp}), "
                        f"or fraud in {segment} would be allowed whatever its score"
                    )

    def _cells(self, segment: str) -> dict[str, Cost]:
        cells = {name: getattr(self, name) for name in CELLS}
        for pattern in reversed(patterns_matching(segment)):
            cells.update(self.segments.get(pattern, {}))
        return cells


def _written(cost: Cost) -> str:
    return str(cost).removesuffix(".0")
