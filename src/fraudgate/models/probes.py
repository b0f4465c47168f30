"""Made-up rows on which a model is tried at load."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fraudgate.models.hints import Hints
from fraudgate.models.model import Input, Texts
from fraudgate.types import Floats, Ints

UNSEEN_WORD = "never seen before"
UNSEEN_NUMBER = 987_654.5
ODD: dict[str, list[Any]] = {
    "text": [UNSEEN_WORD, None],
    "number": [UNSEEN_NUMBER, -3, 0, math.inf, None],
}
ANY_SIZE = [0.0, 1.0, 2.0, *np.geomspace(0.01, 20_000, 17).round(2).tolist()]


def take(numbers: Floats, texts: Texts, rows: Sequence[int] | Ints) -> tuple[Floats, Texts]:
    return numbers[np.asarray(rows, np.int64)], [[column[row] for row in rows] for column in texts]


def as_batch(inputs: Sequence[Input], columns: Mapping[str, Sequence[Any]]) -> tuple[Floats, Texts]:
    numbers = [columns[each.name] for each in inputs if each.kind == "number"]
    rows = len(columns[inputs[0].name])
    return (
        np.array(numbers, np.float64).reshape(-1, rows).T.copy(),
        [list(columns[each.name]) for each in inputs if each.kind == "text"],
    )


@dataclass(frozen=True)
class Probes:
    hints: Hints
    example: Mapping[str, Any]  # a row that the model scores
    edges: Mapping[str, Floats] = field(default_factory=dict)

    def with_edges(self, edges: Mapping[str, Floats]) -> Self:
        """Also try each split point, and the nearest values on either side of it."""
        return replace(self, edges=edges)

    def rows(self, inputs: Sequence[Input], count: int) -> tuple[Floats, Texts]:
        """Values repeat from row to row, as a step that groups rows would need to show itself."""
        random = np.random.default_rng(0)
        columns = {}
        for each in inputs:
            pool = self._pool(each)
            columns[each.name] = pool[random.integers(len(pool), size=count)]
            if each.nullable:
                columns[each.name][random.random(count) < 0.1] = None
        # At most one odd value a row, since each may make the model refuse its row.
        oddities = [(each.name, value) for each in inputs for value in ODD[each.kind]]
        for row, at in enumerate(random.permutation(len(oddities))[: count // 3]):
            name, value = oddities[at]
            columns[name][row] = value
        return as_batch(inputs, {name: values.tolist() for name, values in columns.items()})

    def _pool(self, each: Input) -> Any:
        example, known = self.example[each.name], self.hints.values(each.name)
        if each.kind == "text":
            words = known or [example, *self.hints.custom_constants()]
            return np.array([word for word in words if isinstance(word, str)] or [example], object)
        known = [value for value in known if not isinstance(value, str)]
        if known and each.name in self.hints.categories:
            return np.array(known, np.float64)
        if isinstance(example, bool):
            return np.array([0.0, 1.0])
        edges = self.edges.get(each.name, np.empty(0))
        edges = edges[np.abs(edges) < 1e30]
        singles = edges.astype(np.float32)
        beside = [
            np.nextafter(x, x + side * math.inf) for x in (edges, singles) for side in (-1, 1)
        ]
        scaled = np.outer([example, *known], [0.5, 1, 1.5]).ravel()
        usual = np.concatenate([ANY_SIZE, scaled])
        if isinstance(example, int) and self.hints.custom_code:
            usual = usual.round()
        return np.concatenate([usual, edges, singles, *beside])
