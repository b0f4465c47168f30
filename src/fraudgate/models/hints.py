"""What a fitted model's parts reveal about its columns: names, categories and usual values."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import pandas as pd

from fraudgate.models.structure import (
    branches,
    is_skipped,
    library_name,
    pandas_categories,
    wrapped,
)


class Hints:
    def __init__(self, estimator: Any, columns: Sequence[str]) -> None:
        self.columns = list(columns)
        self.used: set[str] = set()
        self.categories: dict[str, list[Any]] = {}
        self.usual: dict[str, list[Any]] = defaultdict(list)
        self.categoricals: dict[str, list[Any]] = {}  # these need a pandas categorical
        self.objects: set[str] = set()  # and these the object dtype, even if they are numbers
        self.custom_code: list[object] = []
        self._gap_is_none: set[str] = set()
        self._visit(estimator, self.columns)

    def gap_in(self, name: str) -> float | None:
        """A gap in a column as the model met it. scikit-learn tells None from NaN."""
        return None if name in self._gap_is_none else math.nan

    def values(self, name: str) -> list[Any]:
        return self.categories.get(name) or self.usual[name]

    def words(self, name: str) -> frozenset[str]:
        """The text that the model is known to expect in a column."""
        if name in self.categories:
            return frozenset(x for x in self.categories[name] if isinstance(x, str))
        words = {x for x in self.custom_constants() if isinstance(x, str)}
        # Custom code may join a boolean to other text, as in "travel_True".
        learned = " ".join(str(x) for known in self.categories.values() for x in known)
        return frozenset(words | {x for x in ("True", "False") if x in learned})

    def custom_constants(self) -> list[Any]:
        """Words and numbers that the user's own steps hold, such as the keys of a mapping."""
        return list(dict.fromkeys(x for code in self.custom_code for x in _constants(code, 5)))

    def _visit(self, step: Any, names: list[str]) -> list[str]:
        """Note what a step knows about the columns it is given, and name those it gives."""
        if is_skipped(step):
            return names
        if hasattr(step, "steps"):
            for _, part in step.steps:
                names = self._visit(part, names)
            return names
        if len(names) != getattr(step, "n_features_in_", len(names)) or self.custom_code:
            names = list(getattr(step, "feature_names_in_", names))
        if len(names) != getattr(step, "n_features_in_", len(names)):
            names = [""] * step.n_features_in_
        if library_name(step) in ("ColumnTransformer", "FeatureUnion"):
            return [
                name
                for part, positions in branches(step, len(names))
                for name in self._visit(part, [names[at] for at in positions])
            ]
        if library_name(step) is None or getattr(step, "func", None) not in (None, np.log1p):
            self.custom_code.append(getattr(step, "func", step))
        if inner := wrapped(step):
            return [self._visit(part, names) for part in inner].pop()
        self.used.update(names)
        self._note(step, names)
        with suppress(Exception):  # a custom step may not say, or may say it wrongly
            return list(step.get_feature_names_out(names))
        return names

    def _note(self, step: Any, names: list[str]) -> None:
        held, known = vars(step), dict[int, Any]()
        if library_name(step) is None:
            return
        if held.get("_preprocessor") is not None:
            encoder = step._preprocessor.named_transformers_["encoder"]
            known = dict(
                zip(np.flatnonzero(step.is_categorical_), encoder.categories_, strict=True)
            )
        for at, categories in (known or dict(enumerate(held.get("categories_", ())))).items():
            present = [x for x in categories.tolist() if not pd.isna(x)]
            self.categories.setdefault(names[at], present)
            if categories.dtype == object:
                self.objects.add(names[at])
            if None in categories.tolist():
                self._gap_is_none.add(names[at])
        for at, categories in pandas_categories(step).items():
            self.categoricals[names[at]] = self.categories.setdefault(names[at], categories)
        if held.get("missing_values", math.nan) is None:
            self._gap_is_none.update(names)
        for attribute in ("statistics_", "mean_", "center_", "data_min_", "data_max_"):
            if np.shape(values := held.get(attribute, ())) == (len(names),):
                for name, value in zip(names, np.asarray(values).tolist(), strict=True):
                    self.usual[name] += [] if pd.isna(value) else [value]


def _constants(holder: object, depth: int) -> Iterator[Any]:
    parts: Iterable[object] = ()
    if isinstance(holder, str | int | float | np.integer):
        yield holder
    elif isinstance(holder, FunctionType):
        named = [holder.__globals__.get(name) for name in holder.__code__.co_names]
        parts = [holder.__code__, holder.__defaults__, *named]
    elif isinstance(holder, CodeType):
        parts = holder.co_consts
    elif isinstance(holder, pd.Series | pd.DataFrame):
        parts = holder.index[:200]
    elif isinstance(holder, Mapping):
        parts = [*list(holder)[:200], *list(holder.values())[:200]]
    elif isinstance(holder, list | tuple | set | frozenset | pd.Index | np.ndarray):
        parts = np.ravel(holder)[:200] if isinstance(holder, np.ndarray) else list(holder)[:200]
    elif hasattr(holder, "fit") and not isinstance(holder, type):
        parts = [vars(holder), *vars(type(holder)).values()]
    for part in parts if depth else ():
        yield from _constants(part, depth - 1)
