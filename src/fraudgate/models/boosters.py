"""LightGBM and XGBoost: their own file formats, and the columns that they take as categories."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.models.structure import library_name

# Whether the named column had these categories, given the values that the booster met in it.
IsCategorical: TypeAlias = Callable[[str, list[Any], Sequence[int]], bool]


class LGBMClassifier:
    """LightGBM's class of this name cannot be made from a saved booster, so this stands in."""

    classes_ = (0, 1)

    def __init__(self, booster: Any) -> None:
        _require_probabilities(booster.dump_model(1).get("objective", "custom").split()[0])
        self.booster_, self.feature_names_in_ = booster, booster.feature_name()

    def predict_proba(self, frame: Any) -> Any:
        scores = self.booster_.predict(frame, num_threads=1)
        return np.column_stack([1 - scores, scores])


def read_lightgbm(content: bytes) -> LGBMClassifier:
    import lightgbm

    if b"end of parameters" not in content:  # LightGBM would end the process
        raise EOFError
    return LGBMClassifier(lightgbm.Booster(model_str=content.decode().replace("\r\n", "\n")))


def read_xgboost(content: bytes) -> Any:
    import xgboost

    model = xgboost.XGBClassifier()
    try:
        model.load_model(bytearray(content))
    except TypeError:  # a regressor or a ranker saved it
        model.objective = "regression or ranking"
    _require_probabilities(str(model.objective))
    return model


def _require_probabilities(objective: str) -> None:
    if objective not in ("binary", "cross_entropy", "binary:logistic"):
        raise FraudgateError(f"its objective is {objective}, and must be binary classification")


def pandas_categories(
    model: Any, names: Sequence[str], is_categorical: IsCategorical, prefer_declared: bool
) -> dict[int, list[Any]] | None:
    """By position, the columns that must be pandas categories. None if it is unclear which."""
    if library_name(model) == "LGBMClassifier" and model.booster_.pandas_categorical:
        return _lightgbm_categories(model.booster_, names, is_categorical, prefer_declared)
    booster = model.get_booster() if library_name(model) == "XGBClassifier" else None
    if not (booster and booster.feature_names and "c" in (booster.feature_types or ())):
        return {}
    export = getattr(booster, "get_categories", None)
    if not (stored := export and export(export_to_arrow=True).to_arrow()):
        raise FraudgateError(
            "XGBoost stores a model's categories only from version 3.1; "
            "install xgboost>=3.1 here, and fit the model with it"
        )
    return {at: known.to_pylist() for at, (_, known) in enumerate(stored) if known}


def _is_word(category: object) -> bool:
    return isinstance(category, str) and any(map(str.isalpha, category))


def _lightgbm_categories(
    booster: Any, names: Sequence[str], is_categorical: IsCategorical, prefer_declared: bool
) -> dict[int, list[Any]] | None:
    """LightGBM lists each pandas category's values in column order, but not whose they are.

    By default they belong to its categorical features. But an ordered category is not one of
    those, and a column of small integers may be. So `prefer_declared` is safe only where real
    rows stand behind `is_categorical`, or where the categories are words: a column of words that
    is taken for numbers gets its transactions refused, not scored wrongly.
    """
    lists, ranges = booster.pandas_categorical, booster.dump_model(1)["feature_infos"]
    features, params = booster.feature_name(), booster.params

    def fits(at: int, categories: list[Any]) -> bool:
        seen = ranges.get(features[at], {})  # empty for a constant column
        low, high = seen.get("min_value", -1), seen.get("max_value", -1)
        codes = range(-1, len(categories))  # -1 is a gap
        if low not in codes or high not in codes:
            return False
        met = [code for code in seen.get("values") or range(int(low), int(high) + 1) if code >= 0]
        return is_categorical(names[at], categories, met)

    def earliest(positions: Iterable[int], wanted: list[list[Any]]) -> list[int]:
        remaining = iter(positions)
        return [next((at for at in remaining if fits(at, each)), -1) for each in wanted]

    declared = params.get("categorical_column") or params.get("categorical_feature") or []
    are_words = all(each and all(map(_is_word, each)) for each in lists)
    prefer_declared |= are_words and len(declared) == len(lists)
    for positions in (declared if prefer_declared else [], range(len(features))):
        if -1 not in (found := earliest(positions, lists)):
            is_only_match = found == earliest(reversed(positions), lists[::-1])[::-1]
            return dict(zip(found, lists, strict=True)) if is_only_match else None
    return None
