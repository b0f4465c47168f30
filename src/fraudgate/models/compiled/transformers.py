"""scikit-learn's transformers and encoders, restated as column recipes."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import check_array

from fraudgate.models.admission import UNSEEN_NUMBER, UNSEEN_WORD
from fraudgate.models.compiled.columns import REFUSED, Column, Feature, Text, Unsupported, numeric
from fraudgate.models.compiled.kernels import Op
from fraudgate.models.structure import branches, is_skipped, library_name


def transform(step: Any, features: list[Feature]) -> list[Feature]:
    if is_skipped(step):
        return features
    rule = RULES.get(library_name(step))
    if rule is None:
        raise Unsupported(f"{type(step).__name__} has no compiled form")
    return list(rule(step, features))


def _chain(pipeline: Any, features: list[Feature]) -> list[Feature]:
    for _, step in pipeline.steps:
        features = transform(step, features)
    return features


def _side_by_side(union: Any, features: list[Feature]) -> list[Feature]:
    if union.transformer_weights:
        raise Unsupported("transformer_weights has no compiled form")
    return [
        output
        for step, positions in branches(union, len(features))
        for output in transform(step, [features[at] for at in positions])
    ]


def _select(selector: Any, features: list[Feature]) -> list[Feature]:
    return [features[at] for at in selector.get_support(indices=True)]


def _apply(step: Any, features: list[Feature]) -> list[Feature] | list[Column]:
    # HistGradientBoosting passes its numeric columns through check_array.
    if step.func is None or getattr(step.func, "func", None) is check_array:
        return features
    if step.func is np.log1p and not step.kw_args:
        return [column.then(Op.LOG1P) for column in numeric(features)]
    raise Unsupported("a FunctionTransformer has no compiled form")


def _impute(imputer: Any, features: list[Feature]) -> list[Feature]:
    if not pd.isna(imputer.missing_values):
        raise Unsupported("an imputer of values other than gaps has no compiled form")
    filled: list[Feature] = []
    for feature, filler in zip(features, imputer.statistics_, strict=True):
        if pd.isna(filler):  # empty in training, so the imputer drops it
            continue
        if isinstance(feature, Text):
            filled.append(replace(feature, filler=filler) if pd.isna(feature.filler) else feature)
        elif isinstance(filler, str):
            raise Unsupported("numbers imputed with text have no compiled form")
        else:
            filled.append(numeric([feature])[0].then(Op.FILL, filler))
    return filled + (transform(imputer.indicator_, features) if imputer.add_indicator else [])


def _mark_gaps(indicator: Any, features: list[Feature]) -> list[Column]:
    if indicator.error_on_new and indicator.features != "all":
        raise Unsupported("a MissingIndicator with error_on_new has no compiled form")
    if not pd.isna(indicator.missing_values):
        raise Unsupported("an indicator of values other than gaps has no compiled form")
    return [x.then(Op.IS_GAP) for x in numeric(features[at] for at in indicator.features_)]


def _each(op: Op, features: Any, a: Any, b: Any) -> list[Column]:
    constants = np.broadcast_arrays(a, b, np.empty(len(features)))[:2]
    return [x.then(op, *pair) for x, *pair in zip(numeric(features), *constants, strict=True)]


def _standard(scaler: Any, features: list[Feature]) -> list[Column]:
    centre = scaler.mean_ if scaler.with_mean else 0
    return _each(Op.STANDARDISE, features, centre, scaler.scale_ if scaler.with_std else 1)


def _robust(scaler: Any, features: list[Feature]) -> list[Column]:
    centre = scaler.center_ if scaler.with_centering else 0
    return _each(Op.STANDARDISE, features, centre, scaler.scale_ if scaler.with_scaling else 1)


def _min_max(scaler: Any, features: list[Feature]) -> list[Column]:
    scaled = _each(Op.RESCALE, features, scaler.scale_, scaler.min_)
    return _each(Op.CLIP, scaled, *scaler.feature_range) if scaler.clip else scaled


def _max_abs(scaler: Any, features: list[Feature]) -> list[Column]:
    limit = 1 if getattr(scaler, "clip", False) else math.inf
    return _each(Op.CLIP, _each(Op.STANDARDISE, features, 0, scaler.scale_), -limit, limit)


def encode(encoder: Any, features: list[Feature]) -> list[Column]:
    """A category encoder as lookups, filled in by asking it about every category.

    So rare, dropped and unknown categories come out as the encoder has them, whatever its options.
    """
    encoder = copy.deepcopy(encoder).set_output(transform="default")
    vars(encoder).pop("feature_names_in_", None)
    if one_hot := isinstance(encoder, OneHotEncoder):
        encoder.sparse_output = True
    columns = []
    for at, feature in enumerate(features):
        known = [value for value in encoder.categories_[at].tolist() if not pd.isna(value)]
        unseen: Sequence[object]
        if isinstance(feature, Text):
            gap, unseen = feature.filler, [UNSEEN_WORD]
        else:
            gap = None if None in encoder.categories_[at].tolist() else math.nan
            unseen = [UNSEEN_NUMBER]
        pairs = dict(zip(known, _ask(encoder, at, known), strict=True))
        encoded = look_up(feature, pairs, *_ask(encoder, at, unseen), *_ask(encoder, at, [gap]))
        if one_hot:
            columns += [encoded.then(Op.EQUALS, hot) for hot in range(encoder._n_features_outs[at])]
        else:
            columns.append(encoded)
    return columns


def look_up(feature: Feature, pairs: dict[Any, float], unseen: float, gap: float) -> Column:
    if isinstance(feature, Text):
        pairs = pairs | {None: gap if feature.origin.nullable else REFUSED}
        origin, position = feature.origin, feature.position
        return Column(origin, Op.TEXT, position, unseen, pairs=pairs, refuses_infinity=True)
    return numeric([feature])[0].then(Op.LOOK_UP, unseen, gap, pairs=pairs, refuses_infinity=True)


def _ask(encoder: Any, at: int, values: Sequence[object]) -> list[float]:
    """What each value becomes in one column: its code or, if one-hot, which output it sets."""
    frame = pd.DataFrame(
        {
            other: pd.Series(np.repeat(known[:1], len(values)), dtype=known.dtype)
            for other, known in enumerate(encoder.categories_)
        }
    )
    is_numeric = encoder.categories_[at].dtype.kind in "biuf"
    frame[at] = pd.Series(values, dtype=np.float64 if is_numeric else object)
    try:
        outputs = encoder.transform(frame)
    except (ValueError, TypeError):
        return [REFUSED] * len(values)
    if sparse.issparse(outputs):
        start, width = sum(encoder._n_features_outs[:at]), encoder._n_features_outs[at]
        return list(outputs[:, start : start + width] @ np.arange(1.0, width + 1) - 1)
    return [float(code) for code in outputs[:, at]]


RULES: dict[str | None, Callable[[Any, list[Feature]], list[Feature] | list[Column]]] = {
    "Pipeline": _chain,
    "FrozenEstimator": lambda frozen, features: transform(frozen.estimator, features),
    "ColumnTransformer": _side_by_side,
    "FeatureUnion": _side_by_side,
    "SimpleImputer": _impute,
    "MissingIndicator": _mark_gaps,
    "FunctionTransformer": _apply,
    "StandardScaler": _standard,
    "RobustScaler": _robust,
    "MinMaxScaler": _min_max,
    "MaxAbsScaler": _max_abs,
    "OneHotEncoder": encode,
    "OrdinalEncoder": encode,
    "TargetEncoder": encode,
    "SelectFromModel": _select,
    "SelectKBest": _select,
    "SelectPercentile": _select,
    "VarianceThreshold": _select,
}
