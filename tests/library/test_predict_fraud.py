import json
import math
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fraudgate import FraudgateError, Policy, Segmentation, predict_fraud, synthetic, write_policy
from fraudgate.models.store import hash_of
from fraudgate.records.fields import Fields

INPUTS = ["amount", "category", "device", "distance_km", "spend_ratio"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Rows, the model's own scores for them, and the paths of the model and its thresholds."""
    rows = synthetic.transactions(3000).to_pandas()
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["category", "device"]), remainder="passthrough"
    )
    model = make_pipeline(encoder, HistGradientBoostingClassifier(max_iter=10, random_state=0))
    model.fit(rows[INPUTS], rows["is_fraud"])
    folder = tmp_path_factory.mktemp("model")
    paths = {"model_path": folder / "model.joblib", "threshold_path": folder / "threshold.json"}
    joblib.dump(model, paths["model_path"])
    policy = Policy(
        model=hash_of(paths["model_path"]),
        segmentation=Segmentation(field="category"),
        default=0.05,
        thresholds={"travel/*": 0.01, "*/0-10": None},
    )
    write_policy(policy, paths["threshold_path"])
    rows = rows.sample(200, random_state=0)
    return rows, model.predict_proba(rows[INPUTS])[:, 1], paths


def test_every_form_of_input_gets_the_models_score_and_its_segments_threshold(trained):
    rows, scores, paths = trained
    thresholds = np.select(
        [rows["category"] == "travel", rows["amount"] < 10], [0.01, math.inf], 0.05
    )
    expected = pd.DataFrame(
        {"fraud_probability": scores, "is_fraud": scores >= thresholds, "threshold": thresholds}
    )
    dicts = [dict(row) for _, row in rows.iterrows()]  # with NaN for gaps
    assert rows["distance_km"].isna().any() and expected["is_fraud"].nunique() == 2

    from_pandas = predict_fraud(rows, **paths)

    assert from_pandas.index.equals(rows.index)
    for result in (
        from_pandas.reset_index(drop=True),
        predict_fraud(pl.from_pandas(rows), **paths).to_pandas(),
        pd.DataFrame(predict_fraud(dicts, **paths)),
        pd.DataFrame([predict_fraud(one, **paths) for one in dicts]),
    ):
        pd.testing.assert_frame_equal(result, expected, rtol=1e-12)
    assert predict_fraud([], **paths) == []


@pytest.mark.parametrize("number", [int, np.int64, np.float32, np.float64, Decimal, str])
def test_a_number_of_any_type_scores_the_same(trained, number):
    rows, _, paths = trained
    payment = {**rows.iloc[0], "amount": 300.0, "spend_ratio": 3.0}
    typed = {**payment, "amount": number(300), "spend_ratio": number(3)}

    expected = predict_fraud(payment, **paths)

    assert predict_fraud(typed, **paths) == expected
    assert predict_fraud(pd.DataFrame([typed]), **paths).to_dict("records") == [expected]


def test_bad_input_is_named(trained):
    rows, _, paths = trained
    endless = rows.assign(amount=[1, 2, float("inf"), *rows["amount"][3:]])

    with pytest.raises(FraudgateError, match="position 2: amount must be a finite number"):
        predict_fraud(endless, **paths)
    with pytest.raises(FraudgateError, match="position 0: spend_ratio is missing"):
        predict_fraud(rows.drop(columns="spend_ratio"), **paths)
    with pytest.raises(FraudgateError, match="the transaction: amount is missing"):
        predict_fraud({"category": "travel"}, **paths)
    with pytest.raises(FraudgateError, match="not str"):
        predict_fraud("{}", **paths)
    with pytest.raises(FraudgateError, match="was tuned for model"):
        predict_fraud({"score": 0.5}, None, paths["threshold_path"])


def test_short_forms_work_and_a_changed_file_is_read_again(tmp_path):
    file = tmp_path / "threshold.json"
    file.write_text(json.dumps({"threshold": 0.18, "model": "any name"}))
    payment = {"score": "0.18", "shop": {"kind": "travel"}}

    assert predict_fraud(payment, None, file) == {
        "fraud_probability": 0.18,
        "is_fraud": True,
        "threshold": 0.18,
    }

    file.write_text(json.dumps({"travel": 0.3, "default": 0.1}))
    with pytest.raises(FraudgateError, match="name the field"):
        predict_fraud(payment, None, file)
    fields = Fields(segment="shop.kind")
    assert predict_fraud(payment, None, file, fields)["threshold"] == 0.3
    assert predict_fraud(pl.DataFrame([payment]), None, file, fields)["threshold"][0] == 0.3
