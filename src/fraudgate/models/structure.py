"""How fitted scikit-learn estimators hold their parts."""

from collections.abc import Iterator, Sequence
from typing import Any

LIBRARIES = ("sklearn", "imblearn", "xgboost", "lightgbm", "fraudgate")


def is_skipped(step: Any) -> bool:
    """Whether a pipeline's step leaves rows alone when predicting, as imbalanced-learn's do."""
    return step is None or step == "passthrough" or hasattr(step, "fit_resample")


def library_name(estimator: Any) -> str | None:
    """The name of a class that a known library defines. A subclass may do anything, so has none."""
    kind = type(estimator)
    return kind.__name__ if kind.__module__.partition(".")[0] in LIBRARIES else None


def branches(union: Any, width: int) -> Iterator[tuple[Any, Sequence[int]]]:
    """The parts of a ColumnTransformer, union or bagging, and the columns that each takes."""
    if hasattr(union, "transformer_list"):
        parts = [(step, range(width)) for _, step in union.transformer_list]
    elif hasattr(union, "estimators_features_"):
        parts = list(zip(union.estimators_, union.estimators_features_, strict=True))
    else:
        taken = union._transformer_to_input_indices
        parts = [(step, taken[name]) for name, step, _ in union.transformers_]
    return ((step, positions) for step, positions in parts if step != "drop" and len(positions))


def wrapped(estimator: Any) -> list[Any]:
    """The fitted estimators to which a search, calibration or vote hands its own input."""
    held = getattr(estimator, "__dict__", {})
    if "calibrated_classifiers_" in held:
        return [fold.estimator for fold in held["calibrated_classifiers_"]]
    if "named_estimators_" in held or library_name(estimator) == "OneVsRestClassifier":
        return list(held["estimators_"])
    if type(estimator).__name__ in ("FrozenEstimator", "FixedThresholdClassifier"):
        return [held.get("estimator_", held["estimator"])]
    # A forest's `estimator_` is only a template, and a selector's only chose the columns.
    if "estimators_" in held or hasattr(estimator, "get_support"):
        return []
    return [held[name] for name in ("best_estimator_", "estimator_") if name in held][:1]


def use_one_job(estimator: Any) -> None:
    """Workers started for each batch cost more than they save; screeners scale out instead."""
    held = getattr(estimator, "__dict__", {})
    if "n_jobs" in held:
        estimator.n_jobs = 1
    listed = [
        *held.get("steps", ()),
        *held.get("transformers_", ()),
        *held.get("transformer_list", ()),
    ]
    for part in [entry[1] for entry in listed] + wrapped(estimator):
        use_one_job(part)
