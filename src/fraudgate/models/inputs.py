"""Working out a model's inputs: which are numbers, which text, and which may hold gaps.

A model file does not record this. Its encoders and imputers say most of it, and the rest is found
by trying the model on made-up rows.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, islice
from typing import Any

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.models.hints import Hints
from fraudgate.models.model import Input
from fraudgate.models.plain import PlainScorer
from fraudgate.models.probes import ANY_SIZE, UNSEEN_NUMBER, UNSEEN_WORD, Probes, as_batch
from fraudgate.types import Floats

A_DATE = "2026-03-14T15:09:26Z"
EPOCH_TIMES = [1.7e9, 1.71234e9, 1.7e12, 1.71234e12]
MAX_GUESSES = 600
MAX_KEYS = 20
GIVE_AN_EXAMPLE = (
    'before saving it, set model.fraudgate_ = {"format": 1, "example": ROW}, where ROW is a dict '
    "of every column it was fitted with, in order, and an ordinary value for each"
)
PARSE_TIMES = (
    "Times reach a model as text, as they come in events, so have the step parse them: "
    'pandas.to_datetime(X["time"], format="ISO8601", utc=True).dt'
)


def find_inputs(
    estimator: Any, positive: int, hints: Hints, example: Mapping[str, Any] | None
) -> tuple[list[Input], Probes]:
    trial = _Trial(estimator, positive, hints)
    names = [name for name in hints.columns if name in hints.used]
    if example:
        row = trial.first_working(iter([{name: example[name] for name in names}]))
    else:
        row = trial.first_working(islice(_guesses(hints, names), MAX_GUESSES))
        if hints.custom_code or row != next(_guesses(hints, names)):
            for name in names:
                if name not in hints.categories:
                    row[name] = trial.settle_kind(row, name)
    # Row i has its gap in input i.
    gaps = {name: [None if name == other else row[name] for other in names] for name in names}
    inputs = _inputs(row)
    failures = trial.scorer(row)(*as_batch(inputs, gaps)).failures
    infinite = {name: [x if isinstance(x, str) else math.inf] for name, x in row.items()}
    takes_infinity = not trial.scorer(row)(*as_batch(inputs, infinite)).failures
    return [
        each._replace(nullable=at not in failures, takes_infinity=takes_infinity)
        for at, each in enumerate(inputs)
    ], Probes(hints, row)


def _inputs(row: Mapping[str, Any]) -> list[Input]:
    """Inputs of the row's kinds, which leave it to the model to refuse a value."""
    kinds = {name: isinstance(value, str) for name, value in row.items()}
    return [
        Input(name, "text" if is_text else "number", nullable=True, takes_infinity=True)
        for name, is_text in kinds.items()
    ]


def _guesses(hints: Hints, names: list[str]) -> Iterator[dict[str, Any]]:
    """Rows to try, likeliest first: what the hints say, then with more and more of it doubted."""
    hinted = {name: (hints.values(name) or [1.0])[0] for name in names}
    yield hinted
    unknown = [name for name in names if name not in hints.categories]
    yield hinted | dict.fromkeys(unknown, "1")
    words = [constant for constant in hints.custom_constants() if isinstance(constant, str)]
    doubted = sorted(names, key=lambda name: name not in words)  # first those the code names
    # A mapping may turn any word but its own keys into a gap that the model refuses.
    keys = [word for word in words if word not in names][:MAX_KEYS]
    guesses = (hinted | {name: key} for name in doubted if name in words for key in keys)
    yield from islice(guesses, MAX_GUESSES // 2)
    yield from (hinted | {name: True} for name in doubted[:MAX_KEYS])
    for count in range(1, len(names) + 1):
        for flipped in combinations(doubted, count):
            yield hinted | {
                name: 1.0 if isinstance(hinted[name], str) else A_DATE for name in flipped
            }


class _Trial:
    def __init__(self, estimator: Any, positive: int, hints: Hints) -> None:
        self._estimator, self._positive, self._hints = estimator, positive, hints

    def scorer(self, row: dict[str, Any]) -> PlainScorer:
        return PlainScorer(self._estimator, self._hints, _inputs(row), self._positive, row)

    def first_working(self, rows: Iterator[dict[str, Any]]) -> dict[str, Any]:
        errors = []
        for row in rows:
            try:
                self._predict(row, {name: [value] for name, value in row.items()})
            except Exception as error:
                errors.append(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
            else:
                return row
        if any(".dt accessor" in error for error in errors):
            raise FraudgateError(f"a step expects a column of datetimes. {PARSE_TIMES}")
        raise FraudgateError(
            f"it failed on each single row that was tried ({errors[0]}). A step that needs a whole "
            f"table, such as pandas.get_dummies, must be replaced; otherwise, {GIVE_AN_EXAMPLE}"
        )

    def settle_kind(self, row: dict[str, Any], name: str) -> Any:
        """A value of the right kind for a column that only custom code reads.

        Such code may take both kinds without complaint, as `.map` and `==` do. The column is then
        a number if changing the number changes the score.
        """
        held = [x for x in self._hints.custom_constants() if not isinstance(x, str)]
        word = next(
            (x for x in (UNSEEN_WORD, A_DATE) if self._vary(row, name, [x]) is not None), None
        )
        if word is None and not isinstance(row[name], str):
            return row[name]
        numbers = [*ANY_SIZE, *EPOCH_TIMES, *held] * 8
        varied = self._vary(row, name, numbers)
        fixed = self._vary(row, name, [UNSEEN_NUMBER] * len(numbers))
        if varied is None:
            return word or row[name]
        return word if word and fixed is not None and np.array_equal(varied, fixed) else 1.0

    def _vary(self, row: dict[str, Any], name: str, values: list[Any]) -> Floats | None:
        """The scores with these values in one column, among assorted others; None if it raises."""
        random = np.random.default_rng(0)
        columns = {}
        for other, value in row.items():
            pool = self._hints.categories.get(other) or [value]
            if not isinstance(value, str) and other not in self._hints.categories:
                pool = [value, *ANY_SIZE[1:]]
            pool = [x for x in pool if isinstance(x, str) == isinstance(value, str)] or [value]
            columns[other] = [pool[at] for at in random.integers(len(pool), size=len(values))]
        try:
            return self._predict(row | {name: values[0]}, columns | {name: values})
        except Exception:
            return None

    def _predict(self, row: dict[str, Any], columns: dict[str, list[Any]]) -> Floats:
        inputs = _inputs(row)
        return self.scorer(row).predict(*as_batch(inputs, columns))
