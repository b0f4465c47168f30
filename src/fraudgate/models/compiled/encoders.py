"""Category encoders as lookup tables, filled in by asking the encoder about every category.

So rare, dropped and unknown categories come out as the encoder has them, whatever its options.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder

from fraudgate.models.compiled.columns import REFUSED, Column, Feature, Text, numeric
from fraudgate.models.compiled.kernels import Op
from fraudgate.models.probes import UNSEEN_NUMBER, UNSEEN_WORD


def encode(encoder: Any, features: list[Feature]) -> list[Column]:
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
        table = dict(zip(known, _ask(encoder, at, known), strict=True))
        encoded = look_up(feature, table, *_ask(encoder, at, unseen), *_ask(encoder, at, [gap]))
        if one_hot:
            columns += [encoded.then(Op.EQUALS, hot) for hot in range(encoder._n_features_outs[at])]
        else:
            columns.append(encoded)
    return columns


def look_up(feature: Feature, table: dict[Any, float], unseen: float, gap: float) -> Column:
    if isinstance(feature, Text):
        table = table | {None: gap if feature.origin.nullable else REFUSED}
        origin, position = feature.origin, feature.position
        return Column(origin, Op.TEXT, position, unseen, table=table, refuses_infinity=True)
    return numeric([feature])[0].then(Op.LOOK_UP, unseen, gap, table=table, refuses_infinity=True)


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
