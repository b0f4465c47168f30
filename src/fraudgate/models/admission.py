"""The checks, on made-up rows, that a model must pass before its scores may decide payments."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.models.description import Description
from fraudgate.models.model import Texts
from fraudgate.models.plain import PlainScorer, WrongRowCount, take
from fraudgate.policy.model_schema import ColumnSchema
from fraudgate.records.values import LARGEST_EXACT_FLOAT, YES
from fraudgate.types import Floats

ROWS = 96
ROWS_ALONE = 12
OUTLIER_ROWS = 24
OUTLIER_BATCH = 200
TOLERANCE = 1e-6  # single precision, whose rounding may vary with a batch's size
UNSEEN_WORD = "never seen before"
UNSEEN_NUMBER = 987_654.5
ODD: dict[str, list[Any]] = {
    "text": [UNSEEN_WORD, None],
    "number": [UNSEEN_NUMBER, -3, 0, math.inf, None],
}
ANY_SIZE = [0.0, 1.0, 2.0, *np.geomspace(0.01, 20_000, 17).round(2).tolist()]


def positive_class(estimator: Any) -> int:
    """Which column of `predict_proba` is the probability of fraud."""
    if not hasattr(estimator, "predict_proba"):
        raise FraudgateError(
            f"it holds a {type(estimator).__name__}, which has no predict_proba; "
            "save a fitted scikit-learn classifier or Pipeline that has"
        )
    if not hasattr(estimator, "classes_"):
        raise FraudgateError("it has not been fitted")
    classes = np.asarray(estimator.classes_).tolist()
    is_fraud = [str(name).strip().lower().removesuffix(".0") in YES for name in classes]
    if sorted(is_fraud) != [False, True] or 2 in classes:
        raise FraudgateError(
            f"its classes are {classes[:5]}, so it is unclear which means fraud; "
            "fit it on two classes, with 1, True or 'fraud' for fraud"
        )
    return is_fraud.index(True)


def checked(plain: PlainScorer) -> PlainScorer:
    """Find which inputs take gaps and infinity, and refuse a model that is unsafe in batches."""
    _check_categories_are_exact(plain.description)
    row = {name: value for name, (value,) in plain.ordinary_row.items()}
    # Row i has its gap in column i.
    gaps = {name: [None if name == other else row[name] for other in row] for name in row}
    refused = plain(*plain.batch(gaps)).failures
    infinite = {name: [x if isinstance(x, str) else math.inf] for name, x in row.items()}
    takes_infinity = not plain(*plain.batch(infinite)).failures
    columns = [
        each.model_copy(update={"nullable": at not in refused, "takes_infinity": takes_infinity})
        for at, each in enumerate(plain.columns)
    ]
    _check_rows_are_independent(plain := replace(plain, columns=columns))
    return plain


def check_score(plain: PlainScorer) -> float | None:
    """The score of a made-up row, by which to notice that the model's code has changed."""
    row = {each.name: ["1" if each.kind == "text" else 1] for each in plain.columns}
    values, failures = plain(*plain.batch(row))
    return None if failures else float(values[0])


def _check_categories_are_exact(description: Description) -> None:
    """Number inputs are floats, in which long codes would run into one another."""
    for name, known in description.categories.items():
        if any(isinstance(x, int) and abs(x) > LARGEST_EXACT_FLOAT for x in known):
            raise FraudgateError(
                f"the categories of {name!r} are integers too long to be matched exactly; "
                "fit it with that column as text"
            )


def _check_rows_are_independent(plain: PlainScorer) -> None:
    """Batches form by chance, so a score must depend on nothing but its own row."""
    numbers, texts = probe_rows(plain, ROWS)
    has_own_code = plain.description.why_unclear
    rows = np.flatnonzero(~np.isnan(plain(numbers, texts).values))
    if not len(rows):
        raise FraudgateError("it gave no score between 0 and 1 for any of the rows tried")
    rows = np.append(rows, rows[0])  # a duplicate, for steps that drop them

    def scores(chosen: Any, other_numbers: Floats | None = None) -> Any:
        own, words = take(numbers, texts, chosen)
        try:
            return plain.predict(own if other_numbers is None else other_numbers, words)
        except WrongRowCount:
            raise FraudgateError(
                "it gives fewer or more scores than rows; remove the step that drops or adds rows"
            ) from None
        except Exception:
            return np.full(len(chosen), np.nan)

    def require(same: Any, expected: Any, otherwise: str) -> None:
        if not np.allclose(same, expected, rtol=TOLERANCE * 10, atol=TOLERANCE**2):
            raise FraudgateError(f"{otherwise}, which would put flags on the wrong payments")

    batch, order = scores(rows), np.random.default_rng(0).permutation(len(rows))
    if not np.isnan(batch).any():
        require(scores(rows), batch, "it scores the same rows differently from call to call")
        require(
            scores(rows[order]),
            batch[order],
            "its scores change when a batch is shuffled: a step sorts rows or reads their order",
        )
    alone = order if has_own_code else order[:ROWS_ALONE]
    aggregates = "it scores a row differently alone and in a batch: a step aggregates over rows"
    require([scores([row])[0] for row in rows[alone]], batch[alone], aggregates)
    # A step that clips at a batch's quantile shows itself only on a row that stands out.
    for usual in _low_and_high(numbers[rows]) if has_own_code else ():
        for at in order[:OUTLIER_ROWS]:
            others = np.vstack([numbers[rows[at]], np.tile(usual, (OUTLIER_BATCH - 1, 1))])
            if not np.isnan(score := scores([rows[at]] * OUTLIER_BATCH, others)[0]):
                require(score, batch[at], aggregates)


def _low_and_high(numbers: Floats) -> Floats:
    """A row of each column's small values, and one of its large values."""
    ranked = np.sort(np.nan_to_num(numbers), axis=0)
    return ranked[[len(ranked) // 10, len(ranked) * 9 // 10]]


def probe_rows(
    plain: PlainScorer, count: int, split_points: Mapping[str, Floats] | None = None
) -> tuple[Floats, Texts]:
    """Values repeat from row to row, as a step that groups rows would need to show itself."""
    random, values = np.random.default_rng(0), {}
    for each in (used := [each for each in plain.columns if each.dtype]):
        pool = _pool(each, plain.description, (split_points or {}).get(each.name, np.empty(0)))
        values[each.name] = pool[random.integers(len(pool), size=count)]
        if each.nullable:
            values[each.name][random.random(count) < 0.1] = None
    # At most one odd value a row, since each may make the model refuse its row.
    oddities = [(each.name, value) for each in used for value in ODD[each.kind]]
    for row, at in enumerate(random.permutation(len(oddities))[: count // 3]):
        name, value = oddities[at]
        values[name][row] = value
    return plain.batch({name: column.tolist() for name, column in values.items()})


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
