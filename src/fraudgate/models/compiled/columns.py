"""Features as recipes over a model's inputs, and the program that computes them for a batch."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, TypeAlias

import numpy as np

from fraudgate.models.compiled.kernels import STEP, Op, prepare
from fraudgate.models.model import GAP, UNSEEN, UNUSABLE, Input, Scores, Texts
from fraudgate.types import Floats

REFUSED = math.inf  # what a category becomes when the model's encoder raises on it
CHUNK = 768  # rows prepared at once: few enough to stay in the cache


class Unsupported(Exception):
    """The model has a part that the fast path lacks, so it runs as it is."""


@dataclass(eq=False)
class Column:
    """One step applied to another column, or to the input at position `source`."""

    origin: Input
    op: Op
    source: "Column | int"
    a: float = 0
    b: float = 0
    pairs: Mapping[Any, float] = field(default_factory=dict)
    refuses_gap: bool = False
    refuses_infinity: bool = False

    def then(self, op: Op, a: float = 0, b: float = 0, **details: Any) -> "Column":
        return Column(self.origin, op, self, float(a), float(b), **details)

    def lineage(self) -> list["Column"]:
        """The columns from the input to this one."""
        return [*self.source.lineage(), self] if isinstance(self.source, Column) else [self]

    def inputs_giving(self, values: Floats) -> Floats:
        """Roughly the input values at which this column takes these values."""
        if self.op == Op.STANDARDISE:
            values = values * self.b + self.a
        elif self.op == Op.RESCALE:
            values = (values - self.b) / self.a
        elif self.op == Op.LOG1P:
            values = np.expm1(np.minimum(values, 50))
        return self.source.inputs_giving(values) if isinstance(self.source, Column) else values


@dataclass(frozen=True)
class Text:
    """A text input that no encoder has met yet. `filler` is what an imputer puts in its gaps."""

    origin: Input
    position: int
    filler: object


# None stands for a column that the model was fitted with but drops.
Feature: TypeAlias = Column | Text | None


def numeric(features: Iterable[Feature]) -> list[Column]:
    columns = list(features)
    if not all(isinstance(column, Column) for column in columns):
        raise Unsupported("text reaches a step that is not an encoder")
    return [column for column in columns if isinstance(column, Column)]


class Program:
    """Computes the wanted columns, and those they come from, with no data frame."""

    def __init__(self, wanted: Iterable[Column]) -> None:
        self._columns = list(dict.fromkeys(step for column in wanted for step in column.lineage()))
        self.position = {column: at for at, column in enumerate(self._columns)}
        self._lookups: list[tuple[Callable[..., float], int, Iterable[float]]] = []
        steps, pairs = [], list[tuple[float, float]]()
        for column in self._columns:
            source, start = column.source, len(pairs)
            if isinstance(source, Column):
                source = self.position[source]
                pairs += sorted(column.pairs.items())
                if column.op == Op.LOOK_UP and not column.pairs:
                    pairs.append((math.nan, math.nan))
            elif column.op == Op.TEXT:
                self._lookups.append((column.pairs.get, source, repeat(column.a)))
                source = len(self._lookups) - 1
            checks = column.refuses_gap, column.refuses_infinity
            steps.append((column.a, column.b, column.op, source, start, len(pairs), *checks))
        self._steps = np.array(steps, STEP)
        self._pairs = np.array(pairs, np.float64).reshape(-1, 2)
        self._no_texts = np.empty(0)

    def run(
        self, add_up: Callable[[Floats, Floats], None], numbers: Floats, texts: Texts
    ) -> Scores:
        """Have `add_up` turn the columns into one total for each row."""
        rows, encoded = len(numbers), self._no_texts
        totals = np.empty(rows)
        failures: dict[int, str] = {}
        if rows > CHUNK:
            for start in range(0, rows, CHUNK):
                part = slice(start, start + CHUNK)
                totals[part], failed = self.run(add_up, numbers[part], [x[part] for x in texts])
                failures |= {start + row: reason for row, reason in failed.items()}
            return Scores(totals, failures)
        if self._lookups:
            looked_up = [map(get, texts[at], unseen) for get, at, unseen in self._lookups]
            encoded = np.fromiter(chain(*looked_up), np.float64, rows * len(looked_up))
        columns, faults = np.empty((len(self._steps), rows)), np.zeros(rows, np.int64)
        any_fault = prepare(numbers, encoded, self._steps, self._pairs, columns, faults)
        add_up(columns, totals)
        for row in np.flatnonzero(faults).tolist() if any_fault else ():
            totals[row] = math.nan
            failures[row] = self._reason(int(faults[row]) - 1, columns[:, row], texts, row)
        return Scores(totals, failures)

    def _reason(self, step: int, values: Floats, texts: Texts, row: int) -> str:
        column = self._columns[step]
        if column.op == Op.TEXT and isinstance(column.source, int):
            reason = GAP if texts[column.source][row] is None else UNSEEN
        elif column.op == Op.NUMBER and math.isnan(values[step]):
            reason = GAP
        else:
            reason = UNSEEN if column.op == Op.LOOK_UP else UNUSABLE
        return reason.format(column.origin.name)
