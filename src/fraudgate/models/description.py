"""What a fitted model states about its columns: names, types, categories and usual values."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from fraudgate.models.boosters import IsCategorical, pandas_categories
from fraudgate.models.structure import branches, is_skipped, library_name, wrapped
from fraudgate.policy.model_schema import ColumnSchema, Dtype

DTYPES: dict[type, Dtype] = {str: "object", bool: "bool", int: "int64", float: "float64"}


def recorded_names(estimator: Any) -> list[str]:
    names = getattr(estimator, "feature_names_in_", getattr(estimator, "feature_names_", ()))
    # LightGBM and CatBoost number the columns of an array.
    if not all(re.fullmatch(r"(Column_)?\d+", str(name)) for name in names):
        return [str(name) for name in names]
    steps = [step for _, step in getattr(estimator, "steps", ()) if not is_skipped(step)]
    return recorded_names(inner[0]) if (inner := steps or wrapped(estimator)) else []


class Description:
    def __init__(
        self,
        estimator: Any,
        names: Sequence[str],
        example: Mapping[str, Any],
        is_categorical: IsCategorical | None,
    ) -> None:
        self.names, self.example, self._is_categorical = list(names), example, is_categorical
        self.categories: dict[str, list[Any]] = {}
        self.usual: dict[str, list[Any]] = defaultdict(list)
        self.objects: set[str] = set()  # these need the object dtype, even if they are numbers
        self.why_unclear: str | None = None  # why its parts do not state the columns' types
        self.categoricals: set[str] = set()
        self.booster_categories: dict[int, dict[int, list[Any]]] = {}  # by its id, then by position
        self._used: set[str] = set()
        self._gap_is_none: set[str] = set()
        self._visit(estimator, self.names)

    def values(self, name: str) -> list[Any]:
        """Values that the model takes in a column, an ordinary one first."""
        known = self.categories.get(name) or self.usual[name]
        return [self.example[name], *known] if self.example else known or [1.0]

    def columns(self) -> list[ColumnSchema]:
        return [
            ColumnSchema(
                name=name,
                dtype=self._dtype(self.values(name)[0]) if name in self._used else None,
                categorical=name in self.categoricals and not self.why_unclear,
                gap_is_none=name in self._gap_is_none,
            )
            for name in self.names
        ]

    def _dtype(self, value: object) -> Dtype:
        # Only custom code can tell 1.0 from 1 and True.
        is_exact = isinstance(value, str) or self.why_unclear
        return DTYPES.get(type(value), "float64") if is_exact else "float64"

    def _suits_example(self, name: str, categories: list[Any], _: object) -> bool:
        return name not in self.example or self.example[name] in categories

    def _visit(self, step: Any, names: list[str]) -> list[str]:
        """Note what a step knows about the columns it is given, and name those it gives."""
        if is_skipped(step):
            return names
        if hasattr(step, "steps"):
            for _, part in step.steps:
                names = self._visit(part, names)
            return names
        if len(names) != getattr(step, "n_features_in_", len(names)) or self.why_unclear:
            names = list(getattr(step, "feature_names_in_", names))
        if len(names) != (getattr(step, "n_features_in_", 0) or len(names)):
            names = [""] * step.n_features_in_
        if library_name(step) in ("ColumnTransformer", "FeatureUnion", "BaggingClassifier"):
            return [
                name
                for part, positions in branches(step, len(names))
                for name in self._visit(part, [names[at] for at in positions])
            ]
        if not library_name(step) or not isinstance(getattr(step, "func", None), np.ufunc | None):
            self.why_unclear = self.why_unclear or f"its {type(step).__name__} runs its own code"
        if inner := wrapped(step):
            return [self._visit(part, names) for part in inner].pop()
        self._used.update(names)
        if library_name(step):
            self._note(step, names)
        with suppress(Exception):  # a custom step may not say, or may say it wrongly
            return list(step.get_feature_names_out(names))
        return names

    def _note(self, step: Any, names: list[str]) -> None:
        held = vars(step)
        encoded = dict(enumerate(held.get("categories_", ())))
        if held.get("_preprocessor") is not None:
            found = step._preprocessor.named_transformers_["encoder"].categories_
            encoded = dict(zip(np.flatnonzero(step.is_categorical_), found, strict=True))
        for at, categories in encoded.items():
            present = [x for x in categories.tolist() if not pd.isna(x)]
            self.categories.setdefault(names[at], present)
            if categories.dtype == object:
                self.objects.add(names[at])
            if any(x is None for x in categories.tolist()):  # scikit-learn tells None from NaN
                self._gap_is_none.add(names[at])
        test, has_rows = self._is_categorical or self._suits_example, bool(self._is_categorical)
        if (categoricals := pandas_categories(step, names, test, prefer_declared=has_rows)) is None:
            self.why_unclear = self.why_unclear or "it does not say which were pandas categories"
        self.booster_categories[id(step)] = categoricals = categoricals or {}
        for at, categories in categoricals.items():
            self.categories.setdefault(names[at], categories)
            self.categoricals.add(names[at])
        if held.get("missing_values", math.nan) is None:
            self._gap_is_none.update(names)
        if "analyzer" in held:  # a text vectoriser
            self.usual[names[0]] += list(held.get("vocabulary_", ["text"]))[:20]
        for attribute in ("statistics_", "mean_", "center_", "data_min_", "data_max_"):
            if np.shape(values := held.get(attribute, ())) == (len(names),):
                for name, value in zip(names, np.asarray(values).tolist(), strict=True):
                    self.usual[name] += [] if pd.isna(value) else [value]
