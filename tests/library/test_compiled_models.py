"""Models as users make them: each must take the fast path and score as `predict_proba` does."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from fraudgate.models.compiled import kernels, tree_formats
from fraudgate.models.compiled.ensemble import Ensemble
from fraudgate.models.load import admit
from fraudgate.synthetic import transactions
from testbed.scoring import score_frame

WORDS = ["category", "channel", "device"]
NUMBERS = ["amount", "distance_km", "spend_ratio", "merchant_risk"]
ALL = [*NUMBERS, *WORDS, "code"]


def payments(rows, seed):
    random = np.random.default_rng(seed)
    frame = transactions(rows, seed=seed)
    code = pl.Series("code", random.choice([5411, 5812, 7995], rows))
    noisy = frame["is_fraud"] | (code == 7995) & (frame["channel"] == "web")
    return frame.with_columns(code, is_fraud=noisy ^ pl.Series(random.random(rows) < 0.1))


HISTORY, LIVE = payments(1500, 1), payments(1000, 2)


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def boosting(**options):
    return ensemble.HistGradientBoostingClassifier(max_iter=8, **options)


def encoded(encoder, *number_steps, **options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), *number_steps)
    return make_column_transformer((encoder, [*WORDS, "code"]), (numbers, NUMBERS), **options)


def one_hot(**options):
    return OneHotEncoder(handle_unknown="ignore", **options)


def logistic():
    return make_pipeline(encoded(one_hot(), StandardScaler()), LogisticRegression())


def ordinal():
    return OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
    )


def fit(estimator, columns, categorical=False):
    return estimator.fit(as_pandas(HISTORY, columns, categorical), HISTORY["is_fraud"].to_numpy())


def as_pandas(frame, columns, categorical):
    table = frame[columns].to_pandas()
    return table.astype(dict.fromkeys([*WORDS, "code"], "category")) if categorical else table


ON_NUMBERS = {
    "boosting": boosting(),
    "forest": ensemble.RandomForestClassifier(5, n_jobs=2),
    "deep trees": ensemble.ExtraTreesClassifier(3),
    "many thresholds": ensemble.ExtraTreesClassifier(20, max_leaf_nodes=100),
    "one leaf": DecisionTreeClassifier(min_samples_split=10_000),
    "xgboost": XGBClassifier(n_estimators=8, n_jobs=1),
    "lightgbm": LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1),
    "calibrated lightgbm": CalibratedClassifierCV(
        LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1), cv=2
    ),
    "isotonic forest": CalibratedClassifierCV(
        ensemble.RandomForestClassifier(3), method="isotonic", cv=2
    ),
    "vote": ensemble.VotingClassifier(
        [("a", boosting()), ("b", DecisionTreeClassifier())], voting="soft"
    ),
}
ON_EVERYTHING = {
    "logistic": logistic(),
    "searched": GridSearchCV(logistic(), {"logisticregression__C": [0.1, 1]}, cv=2),
    "calibrated": CalibratedClassifierCV(logistic(), cv=2),
    "pandas output": make_pipeline(
        encoded(one_hot(sparse_output=False, drop="first"), preprocessing.RobustScaler()),
        preprocessing.MinMaxScaler(clip=True),
        SelectKBest(k=9),
        SGDClassifier(loss="log_loss"),
    ).set_output(transform="pandas"),
    "rare categories": make_pipeline(
        encoded(
            OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=3),
            preprocessing.FunctionTransformer(np.log1p),
            preprocessing.MaxAbsScaler(),
        ),
        LogisticRegression(),
    ),
    "imputed words": make_pipeline(
        make_column_transformer(
            (make_pipeline(SimpleImputer(strategy="most_frequent"), one_hot()), WORDS),
            (SimpleImputer(strategy="median"), NUMBERS),
            remainder="passthrough",
        ),
        ensemble.GradientBoostingClassifier(n_estimators=8),
    ),
    "ordinal": make_pipeline(
        encoded(ordinal(), StandardScaler()), ensemble.RandomForestClassifier(5)
    ),
    "target": make_pipeline(encoded(TargetEncoder()), boosting()),
    "named categories": boosting(categorical_features=[*WORDS, "code"]),
    "sparse xgboost": make_pipeline(
        encoded(one_hot(), sparse_threshold=1), XGBClassifier(n_estimators=8, n_jobs=1)
    ),
}
ON_CATEGORICALS = {
    "boosting categoricals": boosting(),
    "xgboost categoricals": XGBClassifier(n_estimators=8, n_jobs=1, enable_categorical=True),
    "lightgbm categoricals": LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1),
}
MODELS = ON_NUMBERS | ON_EVERYTHING | ON_CATEGORICALS


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", MODELS)
def test_scores_equal_predict_proba_in_batches_of_any_size(name):
    columns, categorical = NUMBERS if name in ON_NUMBERS else ALL, name in ON_CATEGORICALS
    estimator = fit(MODELS[name], columns, categorical)
    live = LIVE
    if name != "xgboost categoricals":  # XGBoost itself raises on a category it has not met
        live = LIVE.with_columns(
            pl.col("channel").replace("app", "kiosk"), pl.col("code").replace(5812, 1)
        )
    expected = estimator.predict_proba(as_pandas(live, columns, categorical))[:, 1]

    model = admit(estimator, "hash")

    assert model.why_not_compiled is None
    assert [each.name for each in model.text_inputs] == [x for x in columns if x in WORDS]
    scores = score_frame(model, live)
    assert scores.failures == {}
    np.testing.assert_allclose(
        scores.values, expected, rtol=0, atol=1e-6 if "xgb" in name else 1e-12
    )
    for rows in (0, 1, 5, 129):
        assert score_frame(model, live.head(rows)).values.tolist() == scores.values[:rows].tolist()


def test_lightgbm_with_more_categories_than_fit_a_byte():
    random = np.random.default_rng(0)
    shop = random.integers(400, size=8000)
    frame = pd.DataFrame({"shop": pd.Categorical(shop.astype(str)), "amount": random.random(8000)})
    estimator = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1, min_data_per_group=5)
    model = admit(estimator.fit(frame, shop % 3 == 0), "hash")
    assert model.compiled
    scores = score_frame(model, pl.from_pandas(frame)).values
    np.testing.assert_allclose(scores, estimator.predict_proba(frame)[:, 1], rtol=0, atol=1e-12)


def test_rows_that_the_model_would_refuse_fail_alone_and_name_their_input():
    steps = make_column_transformer(
        (OneHotEncoder(), ["channel", "code"]), (StandardScaler(), ["amount"])
    )
    model = admit(fit(make_pipeline(steps, LogisticRegression()), ALL), "hash")
    assert model.compiled
    assert [each.name for each in model.inputs] == ["amount", "channel", "code"]
    numbers = np.tile([20.0, 5411], (2000, 1))
    channels = ["web"] * 2000
    numbers[1, 0], numbers[2, 0], numbers[3, 1] = np.nan, np.inf, 4242
    channels[4], channels[1999] = None, "secret"

    values, failures = model.score(numbers, [channels])

    assert failures == {
        1: "amount is null, and the model cannot handle a gap there",
        2: "amount is outside the range that the model accepts",
        3: "code holds a category that the model refuses",
        4: "channel is null, and the model cannot handle a gap there",
        1999: "channel holds a category that the model refuses",
    }
    assert np.flatnonzero(values != values[0]).tolist() == sorted(failures)
    assert np.isnan(values[list(failures)]).all()


def test_a_compiled_form_that_errs_only_on_ties_is_not_used(monkeypatch):
    read = tree_formats.from_histogram_boosting

    def ties_go_right(predictor):
        tree = read(predictor)
        return type(tree)(**vars(tree) | {"threshold": np.nextafter(tree.threshold, -np.inf)})

    monkeypatch.setattr(tree_formats, "from_histogram_boosting", ties_go_right)
    model = admit(fit(boosting(), NUMBERS), "hash")
    assert model.why_not_compiled == "its compiled form did not give the same scores"


def test_kernels_compile_where_no_cache_can_be_written():
    nowhere = {}
    exec(compile("def double(x): return 2 * x", "/no/such/file.py", "exec"), nowhere)
    assert kernels.kernel(nowhere["double"])(21) == 42


@settings(max_examples=40)
@given(st.integers(0, 2**31), st.integers(2, 400), st.integers(1, 300))
def test_both_kernels_agree_with_any_tree(seed, leaves, rows):
    random = np.random.default_rng(seed)

    def features(count):
        values = random.integers(600, size=(count, 2)).astype(float)
        return np.where(random.random(values.shape) < 0.1, np.nan, values)

    tree = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0)
    tree.fit(features(1200), random.integers(2, size=1200))
    imported = tree_formats.from_sklearn(tree.tree_, np.arange(tree.tree_.node_count, dtype=float))
    live, totals = features(rows) + 0.5 * random.integers(2, size=(rows, 2)), np.empty(rows)
    Ensemble([imported] * 3, np.arange(2), 0.0)(live.T.copy(), totals)
    assert totals.tolist() == (3 * tree.apply(live)).tolist()
