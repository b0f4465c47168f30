"""Admission, the inputs of models with custom steps, bad rows, and the model store."""

import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.base
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from fraudgate import predict_fraud
from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import read_file
from fraudgate.models.load import admit, load_model
from fraudgate.models.model import Input
from fraudgate.models.store import find_model, hash_of, store_model
from fraudgate.offline.model_for_file import model_for_file
from fraudgate.policy.file import write_policy
from fraudgate.policy.policy import Policy
from fraudgate.synthetic import transactions
from testbed.scoring import score_frame, scores_of

PAYMENTS = transactions(1500).with_columns(
    mcc=pl.Series(np.resize([5411, 5812, 7995], 1500)),
    time=pl.col("time").dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
)
TABLE, LABELS = PAYMENTS.to_pandas(), PAYMENTS["is_fraud"].to_numpy()
CHANNEL_RISK = {"store": 1, "app": 2, "web": 3}
TWO = ["amount", "spend_ratio"]


def custom(function, columns, *steps):
    pipeline = make_pipeline(FunctionTransformer(function), *steps, LogisticRegression())
    return pipeline.fit(TABLE[columns], LABELS)


def saved(estimator, path):
    path.write_bytes(cloudpickle.dumps(estimator))  # unlike joblib.dump, it takes lambdas
    return path


def settled(estimator, folder, table=TABLE):
    """The model as a screener loads it, once `tune` has seen these rows as CSV."""
    table.to_csv(folder / "tuning.csv", index=False)
    path = saved(estimator, folder / "model.joblib")
    return load_model(path, schema=model_for_file(path, read_file(folder / "tuning.csv")).schema)


def kinds(model):
    return {each.name: each.kind for each in model.inputs}


class AddHour(TransformerMixin, BaseEstimator):
    def fit(self, frame, labels=None):
        return self

    def transform(self, frame):
        hour = pd.to_datetime(frame.time, format="ISO8601").dt.hour
        return frame.assign(hour=hour, amount=np.sqrt(frame["amount"])).drop(columns="time")


class Fussy(ClassifierMixin, BaseEstimator):
    """Raises on one amount and gives nonsense on another."""

    calls = 0

    def fit(self, frame, labels):
        self.classes_, self.feature_names_in_ = np.array([0, 1]), np.array(frame.columns)
        return self

    def predict_proba(self, frame):
        Fussy.calls += 1
        amount = frame["amount"].to_numpy()
        if (amount == 666).any():
            raise ValueError("cannot score 666")
        score = np.where(amount == 777, 1.5, amount / (np.abs(amount) + 1))
        return np.column_stack([1 - score, score])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.sort_values("amount"), "sorts rows"),
        (lambda x: x.assign(amount=x.amount.cumsum() / 1e3), "reads their order"),
        (lambda x: x.assign(amount=x.amount - x.amount.mean()), "aggregates"),
        (lambda x: x.assign(n=x.groupby("amount").amount.transform("size")), "aggregates"),
        (lambda x: x.assign(amount=x.amount.clip(upper=x.amount.quantile(0.99))), "aggregates"),
        (lambda x: x.assign(amount=x.amount.clip(lower=x.amount.quantile(0.01))), "aggregates"),
        (lambda x: x.fillna(x.median()), "aggregates"),
        (lambda x: x.drop_duplicates(), "drops or adds rows"),
        (lambda x: x + np.random.default_rng().random(x.shape), "from call to call"),
    ],
)
def test_models_whose_scores_depend_on_the_batch_are_refused(function, reason, tmp_path):
    estimator = custom(function, TWO, StandardScaler())
    with pytest.raises(FraudgateError, match=reason):
        settled(estimator, tmp_path)
    estimator.fraudgate_ = {"format": 1, "example": {"amount": 12.5, "spend_ratio": 1.0}}
    with pytest.raises(FraudgateError, match=reason):
        admit(estimator, "hash")


@pytest.mark.parametrize(
    ("estimator", "reason"),
    [
        (LogisticRegression(), "not been fitted"),
        ({"model": None}, "holds a dict"),
        (LinearSVC().fit(TABLE[TWO], LABELS), "no predict_proba"),
        (LogisticRegression().fit(TABLE[TWO].to_numpy(), LABELS), "inputs' names"),
        (GaussianNB().fit(TABLE[TWO], TABLE["channel"]), "unclear which means fraud"),
        (GaussianNB().fit(TABLE[TWO], LABELS + 1), "unclear which means fraud"),
        (custom(pd.get_dummies, ["amount", "channel"]), "fraudgate tune"),
    ],
)
def test_unusable_models_are_refused_with_the_reason(estimator, reason, tmp_path):
    with pytest.raises(FraudgateError, match=f"model.joblib.*{reason}"):
        load_model(saved(estimator, tmp_path / "model.joblib"))


def test_get_dummies_is_refused_on_real_rows_too(tmp_path):
    with pytest.raises(FraudgateError, match="get_dummies"):
        settled(custom(pd.get_dummies, ["amount", "channel"]), tmp_path)


def test_files_that_cannot_be_loaded_say_why(tmp_path, monkeypatch):
    path = tmp_path / "model.joblib"
    with pytest.raises(FraudgateError, match="No such file"):
        load_model(path)
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.2.0")
        content = saved(GaussianNB().fit(TABLE[TWO], LABELS), path).read_bytes()
    with pytest.raises(FraudgateError, match=r"saved by scikit-learn 1\.2\.0"):
        load_model(path)
    path.write_bytes(content[:50])
    with pytest.raises(FraudgateError, match="damaged"):
        load_model(path)
    path.write_bytes(content.replace(b"sklearn.naive_bayes", b"unknown.naive_bayes"))
    with pytest.raises(FraudgateError, match="cannot be imported"):
        load_model(path)


@pytest.mark.parametrize("kind", [LogisticRegression, GaussianNB])
def test_the_score_is_the_probability_of_fraud_wherever_that_class_sorts(kind):
    estimator = kind().fit(TABLE[TWO], np.where(LABELS, "fraud", "legit"))
    scores = score_frame(admit(estimator, "hash"), PAYMENTS).values
    np.testing.assert_allclose(scores, estimator.predict_proba(TABLE[TWO])[:, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.assign(channel=x.channel.str.len()), {"channel": "text"}),
        (lambda x: x.assign(channel=x.channel == "web"), {"channel": "text"}),
        (lambda x: x.assign(channel=x.channel.map({"web": 1}).fillna(0)), {"channel": "text"}),
        (lambda x: x.assign(channel=x.channel.map(CHANNEL_RISK)), {"channel": "text"}),
        (lambda x: x.assign(mcc=x.mcc.isin([7995])), {"mcc": "number"}),
        (lambda x: x.assign(mcc=x.mcc.astype(str) == "7995"), {"mcc": "number"}),
        (lambda x: x.apply(pd.to_numeric, errors="coerce").fillna(0), {"spend_ratio": "number"}),
        (lambda x: x.assign(time=pd.to_datetime(x.time).dt.hour), {"time": "text"}),
        (
            lambda x: x.assign(channel=x.channel.str.len(), id=x.id.str.len(), amount=x.amount / 9),
            {"channel": "text", "id": "text"},
        ),
    ],
)
def test_the_kinds_of_columns_that_only_custom_code_reads(function, expected, tmp_path):
    columns = ["amount", *expected]
    estimator = custom(function, columns)
    model = settled(estimator, tmp_path)
    assert kinds(model) == {"amount": "number", **expected}
    assert not model.compiled
    scores = score_frame(model, PAYMENTS).values
    np.testing.assert_allclose(scores, estimator.predict_proba(TABLE[columns])[:, 1], atol=1e-12)


def test_a_custom_first_step_that_records_no_names(tmp_path):
    encode = make_column_transformer((OneHotEncoder(), ["channel"]), remainder=StandardScaler())
    table = TABLE[["time", "amount", "channel"]]
    estimator = make_pipeline(AddHour(), encode, LogisticRegression()).fit(table, LABELS)
    model = settled(estimator, tmp_path)
    assert kinds(model) == {"time": "text", "amount": "number", "channel": "text"}
    scores = score_frame(model, PAYMENTS).values
    np.testing.assert_allclose(scores, estimator.predict_proba(table)[:, 1], atol=1e-12)


def test_an_example_row_supplies_what_a_model_does_not_know():
    estimator = LogisticRegression().fit(TABLE[TWO].to_numpy(), LABELS)
    estimator.fraudgate_ = {"format": 1, "example": {"amount": 12.5, "spend_ratio": 1}}
    scores = score_frame(admit(estimator, "hash"), PAYMENTS).values
    np.testing.assert_allclose(scores, estimator.predict_proba(TABLE[TWO].to_numpy())[:, 1])


def test_only_an_input_that_takes_gaps_can_be_optional():
    steps = make_column_transformer((SimpleImputer(), ["distance_km"]), ("passthrough", ["amount"]))
    estimator = make_pipeline(steps, GaussianNB()).fit(TABLE, LABELS)
    model = admit(estimator, "hash", optional=["amount", "distance_km"])
    assert model.inputs == (Input("amount", "number"), Input("distance_km", "number", True, True))
    assert model.score(np.array([[np.nan, 1], [1, np.nan]])).failures == {
        0: "amount is null, and the model cannot handle a gap there"
    }
    assert score_frame(model, PAYMENTS[["amount"]]).failures == {}


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("column", [pl.col("device"), pl.col("device") == "ios"])
def test_gaps_among_words_and_booleans_reach_the_model_as_it_was_trained(column, gap):
    live = PAYMENTS.select(column)
    table = pd.DataFrame(
        {"device": [gap if x is None else x for x in live["device"]]}, dtype=object
    )
    estimator = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    expected = estimator.fit(table, LABELS).predict_proba(table)[:, 1]
    model = admit(estimator, "hash")
    assert model.compiled
    np.testing.assert_allclose(score_frame(model, live).values, expected)


def test_a_text_vectoriser_after_a_skipped_step():
    words = make_column_transformer((TfidfVectorizer(), "category"), remainder=StandardScaler())
    table = TABLE[["amount", "category"]]
    estimator = make_pipeline("passthrough", words, LogisticRegression()).fit(table, LABELS)
    model = admit(estimator, "hash")
    assert kinds(model) == {"amount": "number", "category": "text"}
    scores = score_frame(model, PAYMENTS).values
    np.testing.assert_allclose(scores, estimator.predict_proba(table)[:, 1])


def test_bad_rows_are_isolated_at_bounded_cost(tmp_path):
    model = settled(Fussy().fit(TABLE[["amount"]], LABELS), tmp_path)
    amounts = np.ones((5000, 1))
    amounts[[17, 4000], 0] = 666, 777
    Fussy.calls = 0
    values, failures = model.score(amounts)
    assert failures == {
        17: "the model raised ValueError",
        4000: "the model gave a score outside [0, 1]",
    }
    assert np.flatnonzero(values != 0.5).tolist() == [17, 4000]
    assert Fussy.calls < 45

    Fussy.calls = 0
    assert len(model.score(np.full((500, 1), 666.0)).failures) == 500
    assert Fussy.calls < 1.2 * 500


def as_strings(frame):
    return frame.astype(str)


def inverted(frame):
    return frame.assign(web=~frame.web)


def crossed(frame):
    return (frame.web.astype(str) + "_" + frame.mcc.astype(str)).to_frame("both")


@pytest.mark.parametrize("has_example", [True, False])
@pytest.mark.parametrize(
    ("function", "columns"),
    [(as_strings, ["mcc", "web", "floor"]), (inverted, ["mcc", "web"]), (crossed, ["mcc", "web"])],
)
def test_custom_steps_see_the_types_they_were_fitted_with(function, columns, has_example, tmp_path):
    table = TABLE.assign(web=TABLE.channel == "web", floor=TABLE.mcc // 1000 * 1.0)[columns]
    steps = FunctionTransformer(function), OneHotEncoder(handle_unknown="ignore")
    estimator = make_pipeline(*steps, LogisticRegression()).fit(table, LABELS)
    if has_example:
        estimator.fraudgate_ = {"format": 1, "example": {x: table[x].iloc[0] for x in columns}}
    expected = estimator.predict_proba(table)[:, 1]
    path, thresholds = saved(estimator, tmp_path / "model.joblib"), tmp_path / "threshold.json"
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.to_parquet(tmp_path / "rows.parquet")

    model = load_model(path) if has_example else settled(estimator, tmp_path, table)
    schema = None if has_example else model.schema
    write_policy(Policy(default=0.5, model=model.hash, model_schema=schema), thresholds)

    for file in ("rows.csv", "rows.parquet"):
        np.testing.assert_allclose(scores_of(read_file(tmp_path / file), model), expected)
    np.testing.assert_allclose(predict_fraud(table, path, thresholds).fraud_probability, expected)
    np.testing.assert_allclose(score_frame(model, table.to_dict("records")).values, expected)


def test_a_gap_in_whole_numbers_leaves_other_rows_as_they_were():
    estimator = custom(as_strings, ["mcc"], OneHotEncoder(handle_unknown="ignore"))
    estimator.fraudgate_ = {"format": 1, "example": {"mcc": 5411}}
    scores = admit(estimator, "hash").score(np.array([[5411], [np.nan], [0.5]])).values
    assert scores[0] == estimator.predict_proba(pd.DataFrame({"mcc": [5411]}))[0, 1]


def test_categories_with_spaces_around_them_match_csv(tmp_path):
    table = TABLE[["channel"]] + " "
    estimator = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(table, LABELS)
    table.to_csv(file := tmp_path / "rows.csv", index=False)
    scores = scores_of(read_file(file), admit(estimator, "hash"))
    np.testing.assert_allclose(scores, estimator.predict_proba(table)[:, 1])


def test_integer_categories_too_long_for_a_float_are_refused():
    estimator = make_pipeline(OneHotEncoder(), LogisticRegression())
    with pytest.raises(FraudgateError, match="that column as text"):
        admit(estimator.fit(TABLE[["mcc"]] + 2**60, LABELS), "hash")


def test_a_step_that_expects_datetimes_is_told_how_to_parse_them(tmp_path):
    table = TABLE[["time"]].apply(pd.to_datetime)
    table.to_parquet(file := tmp_path / "rows.parquet")
    estimator = make_pipeline(
        FunctionTransformer(lambda x: x.time.dt.hour.to_frame()), LogisticRegression()
    ).fit(table, LABELS)
    with pytest.raises(FraudgateError, match=r"pandas\.to_datetime"):
        settled(estimator, tmp_path)
    with pytest.raises(FraudgateError, match=r"pandas\.to_datetime"):
        model_for_file(tmp_path / "model.joblib", read_file(file))

    estimator[0].func = lambda x: pd.to_datetime(
        x.time, format="ISO8601", utc=True
    ).dt.hour.to_frame()
    model = model_for_file(saved(estimator, tmp_path / "model.joblib"), read_file(file))
    scores = scores_of(read_file(file), model)
    np.testing.assert_allclose(scores, estimator.predict_proba(table)[:, 1])


def test_files_are_matched_to_inputs_by_name(tmp_path):
    table = TABLE[TWO].set_axis(["amount", "card.ratio"], axis=1)
    estimator = DecisionTreeClassifier(max_depth=4).fit(table, LABELS)
    nested = PAYMENTS.select(card=pl.struct(ratio="spend_ratio"), Amount=pl.format(" {}", "amount"))
    nested.write_parquet(file := tmp_path / "nested.parquet")
    scores = scores_of(read_file(file), admit(estimator, "hash"))
    np.testing.assert_allclose(scores, estimator.predict_proba(table)[:, 1])


def test_the_store_finds_models_by_content(tmp_path):
    first, second, folder = tmp_path / "a.joblib", tmp_path / "b.joblib", tmp_path / "store"
    first.write_bytes(b"first")
    second.write_bytes(b"second")
    assert store_model(folder, first) == store_model(folder, first) == hash_of(first)
    assert find_model(folder).read_bytes() == b"first"
    assert find_model(folder, store_model(folder, second)).read_bytes() == b"second"
    assert len(list(folder.iterdir())) == 2
    with pytest.raises(FraudgateError, match="several models"):
        find_model(folder)
    for place, wanted in [(first, hash_of(second)), (folder, "../a")]:
        with pytest.raises(FraudgateError, match="thresholds belong to model"):
            find_model(place, wanted)


def test_the_model_interface_and_the_store_import_nothing_heavy():
    code = "import sys, fraudgate.models.model, fraudgate.models.store; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "numba", "pandas", "polars"} & set(modules)
