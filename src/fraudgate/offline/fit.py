"""The baseline model: gradient boosting, made only of scikit-learn's own parts."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from threadpoolctl import threadpool_limits

from fraudgate.types import Bools

MAX_CATEGORIES = 250  # the boosting takes 255 at most
LEAST_CATEGORY_ROWS = 10
GAP = "(missing)"
ROWS_WORTH_THREADS = 100_000


def fit(
    features: pl.DataFrame, is_fraud: Bools, codes: Collection[str] = (), versions: int = 1
) -> Any:
    """A Pipeline that takes these Float64 and String columns raw, gaps and new categories too.

    The numbers in `codes` are learned as categories. Where each payment is there in several
    `versions`, rows held out at random have twins, and cannot tell when to stop. So it learns in
    smaller steps instead.
    """
    words = features.select(pl.selectors.string())
    # Rare values share a code with those never seen, so the model learns what a new one means.
    encode = make_pipeline(
        SimpleImputer(
            missing_values=pd.NA, strategy="constant", fill_value=GAP, keep_empty_features=True
        ),
        OrdinalEncoder(
            categories=[_common_values(column) for column in words],
            handle_unknown="use_encoded_value",
            unknown_value=MAX_CATEGORIES,
        ),
    )
    number = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    encoders = [("text", encode, words.columns), ("codes", number, list(codes))]
    columns = ColumnTransformer(encoders, remainder="passthrough")
    boosting = HistGradientBoostingClassifier(
        max_iter=200,
        learning_rate=0.1 / versions,
        early_stopping="auto" if versions == 1 else False,
        l2_regularization=10,
        min_samples_leaf=int(np.clip(len(is_fraud) // 100, 2, 50)),
        max_features=0.5,
        categorical_features=list(range(words.width + len(codes))) or None,
        random_state=0,
    )
    pipeline = Pipeline([("columns", columns), ("boosting", boosting)])
    with threadpool_limits(1 if len(is_fraud) < ROWS_WORTH_THREADS else None):
        pipeline.fit(features.to_pandas(), is_fraud.astype(np.int8))
    presence = {x.name: round(1 - x.null_count() / len(x), 4) for x in features}
    optional = [x.name for x in features if x.has_nulls()]
    pipeline.fraudgate_ = {"format": 2, "optional": optional, "presence": presence}
    return pipeline


def _common_values(column: pl.Series) -> list[str]:
    counts = column.fill_null(GAP).alias("value").value_counts()
    ranked = counts.sort("count", "value", descending=[True, False])
    common = int((ranked["count"] >= LEAST_CATEGORY_ROWS).sum())
    return ranked["value"][: min(max(common, 1), MAX_CATEGORIES)].to_list()
