"""Models as users fit them in pandas. Once tuned, each gives its own scores or is refused."""

import json

import category_encoders as ce
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

from fraudgate import predict_fraud
from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import read_file
from fraudgate.models import plain
from fraudgate.models.load import load_model
from fraudgate.models.store import find_model, hash_of, store_model
from fraudgate.offline.model_for_file import model_for_file
from fraudgate.policy.file import read_policy, write_policy
from fraudgate.policy.policy import Policy
from fraudgate_stream.cli.main import app


def payments(seed, rows=900):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": random.gamma(2, 40, rows).round(2),
            "mcc": random.choice([5411, 5812, 7995, 4829], rows),
            "zone": random.choice([100, 200, 300], rows),
            "zip": random.choice(["01067", "00100", "80331"], rows),
            "size": random.choice(["small", "medium", "large"], rows),
            "web": random.random(rows) < 0.4,
            "floor": random.choice([1, 2, 3, np.nan], rows),
            "region": random.choice(["NA", "EU", "True", "7.0", "AS "], rows),
        }
    )
    risky = {"mcc": 7995, "zone": 100, "zip": "01067", "size": "large", "web": True, "floor": 2}
    risk = sum(frame[name] == value for name, value in (risky | {"region": "NA"}).items())
    return frame, random.random(rows) < risk**2 / 25


(HISTORY, LABELS), (TUNING, TUNING_LABELS), (LIVE, _) = map(payments, range(3))
SIZES = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def lgbm():
    return lightgbm.LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1, min_data_per_group=5)


def xgb():
    return xgboost.XGBClassifier(n_estimators=8, n_jobs=1, enable_categorical=True)


def catboost(*categories):
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return CatBoostClassifier(iterations=15, cat_features=categories, **options)


def logistic(*steps):
    return make_pipeline(*steps, StandardScaler(with_mean=False), LogisticRegression())


def one_hot(columns):
    return logistic(make_column_transformer((OneHotEncoder(), columns), remainder="passthrough"))


def as_strings(frame):
    return frame.astype(str).fillna("gap")


def stringly():
    return logistic(FunctionTransformer(as_strings), OneHotEncoder(handle_unknown="ignore"))


def typed(frame, dtypes):
    return frame[list(dtypes)].astype({name: x for name, x in dtypes.items() if x})


def tune(model_file, rows, suffix="csv"):
    """Run the command, and return the thresholds' file."""
    file, out = model_file.with_name(f"rows.{suffix}"), model_file.with_name("threshold.json")
    rows = TUNING[["amount"]].assign(**rows, is_fraud=TUNING_LABELS)
    if suffix == "jsonl":
        rows.to_json(file, orient="records", lines=True)
    else:
        getattr(rows, f"to_{suffix}")(file, index=False)
    options = ["--model", model_file, "--out", out, "--report", out.with_suffix(".html")]
    CliRunner().invoke(
        app, ["tune", *map(str, [file, *options]), "--max-flag-rate=1"], catch_exceptions=False
    )
    return out


def assert_own_scores(estimator, model_file, thresholds, live):
    events = json.loads(LIVE[["amount"]].assign(**live).to_json(orient="records"))
    scores = [x["fraud_probability"] for x in predict_fraud(events, model_file, thresholds)]
    np.testing.assert_allclose(scores, estimator.predict_proba(live)[:, 1], rtol=0, atol=1e-6)


def saved(estimator, folder):
    joblib.dump(estimator, folder / "model.joblib")
    return folder / "model.joblib"


CODED = {"amount": None, "mcc": None}
MIXED = {"amount": None, "mcc": None, "size": None, "web": None}
NEEDS_ROWS = {
    "weight of evidence": (logistic(ce.WOEEncoder(cols=["mcc"])), CODED),
    "target": (logistic(ce.TargetEncoder(cols=["mcc"])), CODED),
    "one-hot": (logistic(ce.OneHotEncoder(cols=["mcc"])), CODED),
    "codes fitted as text": (logistic(ce.WOEEncoder()), {"mcc": str, "zip": None}),
    "codes fitted as numbers": (logistic(ce.WOEEncoder(cols=["zip"])), {"zip": int}),
    "codes with gaps": (logistic(ce.TargetEncoder(cols=["floor"])), {"floor": None}),
    "categories": (logistic(ce.WOEEncoder()), {"size": "category", "mcc": "category"}),
    "words like gaps": (logistic(ce.TargetEncoder()), {"region": None}),
    "catboost": (catboost("mcc", "size", "zip"), MIXED | {"zip": None, "floor": None}),
    "calibrated catboost": (CalibratedClassifierCV(catboost("mcc", "size"), cv=2), MIXED),
    "types as text": (stringly(), {"mcc": float, "web": None, "zone": None}),
    "nullable types": (stringly(), {"floor": "Int64", "web": "boolean", "size": "string"}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("name", NEEDS_ROWS)
def test_a_model_that_hides_its_types_gives_its_own_scores_once_tuned(name, suffix, tmp_path):
    estimator, dtypes = NEEDS_ROWS[name]
    file = saved(estimator.fit(typed(HISTORY, dtypes), LABELS), tmp_path)
    with pytest.raises(FraudgateError, match="fraudgate tune"):
        load_model(file)
    thresholds = tune(file, typed(TUNING, dtypes), suffix)
    assert_own_scores(estimator, file, thresholds, typed(LIVE, dtypes))


STATED = {
    "integer and pandas categories": (lgbm(), CODED | {"zone": "category"}),
    "ordered category": (lgbm(), CODED | {"size": SIZES, "zip": "category"}),
    "boolean category": (lgbm(), {"amount": None, "web": "category"}),
    "xgboost": (xgb(), CODED | {"size": SIZES, "zone": "category", "floor": "Int64"}),
    "bagging": (ensemble.BaggingClassifier(one_hot([1, 2, 3]), 2), MIXED),
    "one against the rest": (OneVsRestClassifier(one_hot(["mcc", "size"])), MIXED),
    "stacking": (ensemble.StackingClassifier([("a", one_hot(["size"]))], cv=2), MIXED),
    "selection": (logistic(RFE(LogisticRegression())), CODED | {"web": "boolean"}),
    "booleans as objects": (one_hot(["web"]), {"web": object}),
    "zero-padded": (one_hot(["zip", "region"]), {"zip": "string", "region": None}),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", STATED)
def test_a_model_that_states_its_types_needs_no_rows(name, tmp_path):
    estimator, dtypes = STATED[name]
    options = {"categorical_feature": ["mcc", "zone"]} if name.startswith("integer") else {}
    file = saved(estimator.fit(typed(HISTORY, dtypes), LABELS, **options), tmp_path)
    (short_form := tmp_path / "short.json").write_text('{"threshold": 0.5}')
    assert_own_scores(estimator, file, short_form, typed(LIVE, dtypes))
    assert load_model(file).compiled or not hasattr(estimator, "min_child_weight")
    for suffix in ("csv", "parquet"):
        thresholds = tune(file, typed(TUNING, dtypes), suffix)
        assert_own_scores(estimator, file, thresholds, typed(LIVE, dtypes))


def test_rows_settle_which_column_lightgbm_had_as_an_ordered_category(tmp_path):
    dtypes = {"web": int, "size": SIZES}
    estimator = lgbm().fit(typed(HISTORY, dtypes), LABELS)
    with pytest.raises(FraudgateError, match=r"which were pandas categories.*fraudgate tune"):
        load_model(file := saved(estimator, tmp_path))
    thresholds = tune(file, typed(TUNING, dtypes))
    assert_own_scores(estimator, file, thresholds, typed(LIVE, dtypes))
    assert load_model(file, schema=read_policy(thresholds).model_schema).compiled


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("codes", [(0, 1, 2), (1, 2, 2)], ids=str)
@pytest.mark.parametrize("grades", [("s", "m", "l"), (100, 200, 300), (1, 2, 3), "123"], ids=str)
def test_lightgbm_integer_categories_are_not_taken_for_an_ordered_one(
    grades, codes, suffix, tmp_path
):
    def rows(frame):
        grade = pd.Categorical.from_codes(frame["size"].astype(SIZES).cat.codes, [*grades], True)
        return pd.DataFrame({"code": np.take(codes, frame["zone"] // 100 - 1), "grade": grade})

    estimator = lgbm().fit(rows(HISTORY), LABELS, categorical_feature=["code"])
    (short_form := tmp_path / "short.json").write_text('{"threshold": 0.5}')
    cause = "grade must be a number" if grades[0] == "s" else "pandas categories.*fraudgate tune"
    with pytest.raises(FraudgateError, match=cause):
        predict_fraud(rows(LIVE), file := saved(estimator, tmp_path), short_form)
    assert_own_scores(estimator, file, tune(file, rows(TUNING), suffix), rows(LIVE))


def test_lightgbm_with_words_as_categories_needs_no_rows(tmp_path):
    dtypes = {"web": None, "size": "category"}
    estimator = lgbm().fit(typed(HISTORY, dtypes), LABELS)
    (short_form := tmp_path / "short.json").write_text('{"threshold": 0.5}')
    assert_own_scores(estimator, saved(estimator, tmp_path), short_form, typed(LIVE, dtypes))


def spelled_out(frame):
    return frame.assign(region=frame["region"].map({"NA": 3, "True": 2, "7.0": 1}).fillna(0))


def test_custom_code_with_an_example_is_given_text_as_it_was_written(tmp_path):
    estimator = make_pipeline(FunctionTransformer(spelled_out), LogisticRegression())
    estimator.fit(HISTORY[["region"]], LABELS)
    estimator.fraudgate_ = {"format": 1, "example": {"region": "EU"}}
    (short_form := tmp_path / "short.json").write_text('{"threshold": 0.5}')
    file = saved(estimator, tmp_path)
    without_the_word = TUNING[["region"]].replace("NA", "EU")
    for rows in (None, TUNING[["region"]], without_the_word):
        thresholds = short_form if rows is None else tune(file, rows)
        assert_own_scores(estimator, file, thresholds, LIVE[["region"]])


@pytest.mark.parametrize("grades", [("s", "m", "l"), (1, 2, 3), (0, 1, 2)], ids=str)
def test_rows_tell_a_lightgbm_category_from_a_flag_beside_it(grades, tmp_path):
    def rows(frame):
        grade = pd.Categorical.from_codes(frame["size"].astype(SIZES).cat.codes, grades)
        return pd.DataFrame({"web": frame["web"], "grade": grade})

    file = saved(estimator := lgbm().fit(rows(HISTORY), LABELS), tmp_path)
    assert_own_scores(estimator, file, tune(file, rows(TUNING)), rows(LIVE))


def test_an_example_tells_a_lightgbm_category_from_a_flag_beside_it(tmp_path):
    dtypes = {"web": None, "size": "category"}
    estimator = lgbm().fit(typed(HISTORY, dtypes), LABELS)
    estimator.fraudgate_ = {"format": 1, "example": {"web": True, "size": "small"}}
    (short_form := tmp_path / "short.json").write_text('{"threshold": 0.5}')
    assert_own_scores(estimator, saved(estimator, tmp_path), short_form, typed(LIVE, dtypes))


@pytest.mark.parametrize("kind", ["fast", "custom"])
@pytest.mark.parametrize("name", ['say "when"', "Card Age", "back\\slash", "bell\a"])
def test_any_column_name_loads_and_scores(name, kind, tmp_path):
    estimator = one_hot([name]) if kind == "fast" else logistic(ce.WOEEncoder())
    history, tuning, live = (pd.DataFrame({name: x["size"]}) for x in (HISTORY, TUNING, LIVE))
    file = saved(estimator.fit(history, LABELS), tmp_path)
    model = load_model(file, schema=read_policy(tune(file, tuning)).model_schema)
    scores = model.score(np.empty((len(live), 0)), [live[name].tolist()]).values
    np.testing.assert_allclose(scores, estimator.predict_proba(live)[:, 1])


@pytest.mark.parametrize("name", ["model.txt", "model.json", "model.ubj", "booster.joblib"])
def test_the_boosters_own_files_load_and_are_found_in_a_folder(name, tmp_path):
    dtypes, file = CODED | {"size": "category"}, tmp_path / name
    history, tuning, live = (
        typed(x, dtypes).rename(columns={"mcc": "Card Age"}) for x in (HISTORY, TUNING, LIVE)
    )
    estimator = (xgb() if file.suffix in (".json", ".ubj") else lgbm()).fit(history, LABELS)
    if file.suffix == ".joblib":
        joblib.dump(estimator.booster_, file)
    else:
        getattr(estimator, "booster_", estimator).save_model(file)
    (tmp_path / "notes.txt").write_text("trees")

    thresholds = tune(file, tuning)

    assert find_model(tmp_path) == file
    assert store_model(tmp_path / "store", file) == hash_of(file)
    model = load_model(find_model(tmp_path / "store", read_policy(thresholds).model))
    assert model.compiled
    scores = model.score(live.iloc[:, :2].to_numpy(), [live["size"].tolist()]).values
    np.testing.assert_allclose(scores, estimator.predict_proba(live)[:, 1], rtol=0, atol=1e-6)
    file.write_bytes(file.read_bytes()[:2000])
    for damaged in (file, thresholds):
        with pytest.raises(FraudgateError, match="damaged"):
            load_model(damaged)


def test_boosters_that_give_no_probability_are_refused(tmp_path):
    numbers = HISTORY[["amount"]]
    lightgbm.LGBMRegressor(verbose=-1).fit(numbers, LABELS).booster_.save_model(tmp_path / "a.txt")
    xgboost.XGBRegressor(n_estimators=2).fit(numbers, LABELS).save_model(tmp_path / "a.json")
    for file in tmp_path.iterdir():
        with pytest.raises(FraudgateError, match="objective is regression"):
            load_model(file)


def test_xgboost_that_stored_no_categories_is_told_the_version(tmp_path, monkeypatch):
    file = saved(xgb().fit(typed(HISTORY, {"size": "category"}), LABELS), tmp_path)
    monkeypatch.delattr(xgboost.Booster, "get_categories")  # as in version 3.0
    with pytest.raises(FraudgateError, match=r"xgboost>=3\.1"):
        load_model(file)


def test_the_example_that_a_refusal_asks_for_works(tmp_path):
    estimator = catboost("mcc", "size").fit(typed(HISTORY, MIXED), LABELS)
    with pytest.raises(FraudgateError, match='"example": ROW'):
        load_model(saved(estimator, tmp_path))
    estimator = make_pipeline(estimator)
    estimator.fraudgate_ = {"format": 1, "example": typed(HISTORY, MIXED).iloc[0].to_dict()}
    file = saved(estimator, tmp_path)
    (short_form := tmp_path / "short.json").write_text('{"threshold": 0.5}')
    for thresholds in (short_form, tune(file, typed(TUNING, MIXED))):
        assert_own_scores(estimator, file, thresholds, typed(LIVE, MIXED))


def test_the_proof_catches_a_wrongly_built_frame(tmp_path, monkeypatch):
    file = saved(stringly().fit(HISTORY[["mcc"]], LABELS), tmp_path)
    TUNING.to_csv(tmp_path / "rows.csv")
    monkeypatch.setattr(plain, "_holds", lambda _, values: np.zeros(len(values), bool))
    with pytest.raises(FraudgateError, match=r"row 2 otherwise in fraudgate than in pandas"):
        model_for_file(file, read_file(tmp_path / "rows.csv"))


def test_the_schema_holds_presence_and_spellings_but_no_ids(tmp_path):
    rows = TUNING[["region", "floor"]].assign(name=[f"Person {n} " for n in range(len(TUNING))])
    steps = make_column_transformer(
        (ce.WOEEncoder(cols=["region", "floor"]), ["region", "floor"]),
        (ce.CountEncoder(), ["name"]),
    )
    file = saved(logistic(steps).fit(rows, TUNING_LABELS), tmp_path)
    rows.assign(name=rows["name"].str.replace("Person", "Other")).to_parquet(tmp_path / "a.parquet")

    model = model_for_file(file, read_file(tmp_path / "a.parquet"))

    region, floor, name = model.inputs
    assert name.categories == ()
    read = read_file(tmp_path / "a.parquet").texts("region", region.categories)
    assert read.to_list() == rows["region"].tolist()
    assert floor.presence == pytest.approx(rows["floor"].notna().mean(), abs=1e-4)
    assert "Other" not in model.schema.model_dump_json()


def test_a_schema_serves_only_its_own_model(tmp_path):
    file = saved(stringly().fit(HISTORY[["mcc"]], LABELS), tmp_path)
    schema = read_policy(tune(file, TUNING[["mcc"]])).model_schema
    with pytest.raises(FraudgateError, match="fraudgate tune"):
        load_model(saved(stringly().fit(HISTORY[["mcc"]] / 1, LABELS), tmp_path), schema=schema)


def test_a_model_whose_code_changed_since_tuning_is_refused(tmp_path, monkeypatch):
    file = saved(logistic(ce.WOEEncoder(cols=["mcc"])).fit(HISTORY[["mcc"]], LABELS), tmp_path)
    schema = read_policy(tune(file, TUNING[["mcc"]])).model_schema
    monkeypatch.setattr(ce.WOEEncoder, "transform", lambda _, frame: frame)
    with pytest.raises(FraudgateError, match="its code or a package differs"):
        load_model(file, schema=schema)


def test_codes_that_csv_leaves_in_doubt_are_settled_by_parquet(tmp_path):
    estimator = logistic(ce.HashingEncoder(max_process=1)).fit(HISTORY[["zip"]], LABELS)
    with pytest.raises(FraudgateError, match=r"'zip' may have been text or numbers.*Parquet"):
        tune(file := saved(estimator, tmp_path), TUNING[["zip"]])
    assert_own_scores(estimator, file, tune(file, TUNING[["zip"]], "parquet"), LIVE[["zip"]])


def test_a_policy_of_format_1_equals_what_it_was(tmp_path):
    write_policy(policy := Policy(default=0.2, model="abc"), file := tmp_path / "threshold.json")
    document = json.loads(file.read_text())
    assert (document.pop("model_schema"), document["format"]) == (None, 2)
    assert Policy.model_validate_json(json.dumps(document | {"format": 1})) == policy
