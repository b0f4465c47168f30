"""Made-up rows on which a model is tried at load."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fraudgate.models.description import Description
from fraudgate.models.model import Texts
from fraudgate.policy.model_schema import ColumnSchema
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


def as_batch(
    columns: Sequence[ColumnSchema], values: Mapping[str, Sequence[Any]]
) -> tuple[Floats, Texts]:
    used = [each for each in columns if each.dtype]
    numbers = [values[each.name] for each in used if each.kind == "number"]
    return (
        np.array(numbers, np.float64).reshape(-1, len(values[used[0].name])).T.copy(),
        [list(values[each.name]) for each in used if each.kind == "text"],
    )


def probe_rows(
    columns: Sequence[ColumnSchema],
    description: Description,
    count: int,
    split_points: Mapping[str, Floats] | None = None,
) -> tuple[Floats, Texts]:
    """Values repeat from row to row, as a step that groups rows would need to show itself."""
    random, values = np.random.default_rng(0), {}
    for each in (used := [each for each in columns if each.dtype]):
        pool = _pool(each, description, (split_points or {}).get(each.name, np.empty(0)))
        values[each.name] = pool[random.integers(len(pool), size=count)]
        if each.nullable:
            values[each.name][random.random(count) < 0.1] = None
    # At most one odd value a row, since each may make the model refuse its row.
    oddities = [(each.name, value) for each in used for value in ODD[each.kind]]
    for row, at in enumerate(random.permutation(len(oddities))[: count // 3]):
        name, value = oddities[at]
        values[name][row] = value
    return as_batch(used, {name: column.tolist() for name, column in values.items()})


def _pool(column: ColumnSchema, description: Description, split_points: Floats) -> Any:
    is_text = column.kind == "text"
    known = [x for x in description.values(column.name) if isinstance(x, str) == is_text]
    if is_text or column.name in description.categories:
        return np.array(known, object if is_text else np.float64)
    if column.dtype in ("bool", "boolean"):
        return np.array([0.0, 1.0])
    usual = np.concatenate([ANY_SIZE, np.outer(known, [0.5, 1, 1.5]).ravel()])
    if column.dtype in ("int64", "Int64"):
        return usual.round()
    # Each split point, and the nearest values on either side of it.
    doubles = split_points[np.abs(split_points) < 1e30]
    exact = doubles, doubles.astype(np.float32)
    beside = [np.nextafter(x, x + side * math.inf) for x in exact for side in (-1, 1)]
    return np.concatenate([usual, *exact, *beside])
