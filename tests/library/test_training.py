import json

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import logit
from typer.testing import CliRunner

from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import read_file
from fraudgate.models.load import admit, load_model
from fraudgate.offline.features import choose_features
from fraudgate.offline.fit import fit
from fraudgate.offline.train import train
from fraudgate.policy.file import read_policy
from fraudgate.synthetic import transactions
from fraudgate_stream.cli.main import app
from fraudgate_stream.settings import Settings
from testbed.scoring import score_frame

PAYMENTS = transactions(5000)
IS_FRAUD = PAYMENTS["is_fraud"].to_numpy()
RANDOM = np.random.default_rng(0)
FRAUD, ROW = pl.col("is_fraud"), pl.int_range(pl.len())


def train_on(frame, folder, **options):
    frame.write_parquet(folder / "payments.parquet")
    settings, table = Settings(), read_file(folder / "payments.parquet")
    return train(table, settings.blank_policy(), settings.limits, **options)


def test_train_writes_a_plain_model_with_its_thresholds_and_report(tmp_path):
    shops = pl.Series([f"shop {number}" for number in RANDOM.zipf(1.2, 5000)])
    frame = PAYMENTS.with_columns(
        shop=shops, chargeback=FRAUD, row=ROW, ratio=pl.col("amount") / (ROW % 50)
    )
    frame.sample(fraction=1, shuffle=True, seed=0).write_csv(file := tmp_path / "payments.csv")

    result = CliRunner().invoke(app, ["train", str(file), "--out", str(tmp_path / "out"), "--json"])

    summary, saved = json.loads(result.stdout), tmp_path / "out" / "model.joblib"
    model = load_model(saved)
    assert summary["rows"] == {"training": 3000, "validation": 1000, "test": 1000}
    assert summary["left_out"].keys() == {"chargeback", "row"}
    assert "'chargeback' alone tells frauds" in result.stderr
    assert "chargeback" in (tmp_path / "out" / "report.html").read_text()
    assert read_policy(tmp_path / "out" / "threshold.json").model == model.hash == summary["model"]
    assert model.compiled
    never = {"id", "time", "is_fraud", "label_time", "chargeback", "row"}
    assert {each.name for each in model.inputs} == set(frame.columns) - never
    assert {each.name for each in model.inputs if each.optional} == {"device", "distance_km"}
    assert b"fraudgate." not in saved.read_bytes()

    estimator, raw = joblib.load(saved), pd.read_csv(file)
    expected = estimator.predict_proba(raw)[:, 1]
    assert score_frame(model, pl.from_pandas(raw)).values.tolist() == expected.tolist()
    row = int(raw["device"].isna().idxmax())
    for gap in (None, np.nan):
        alone = pd.DataFrame([raw.iloc[row].to_dict() | {"device": gap}])
        assert estimator.predict_proba(alone)[0, 1] == expected[row]


def test_later_labels_reach_neither_the_model_nor_test_labels_the_thresholds(tmp_path):
    def relabelled_from(row):
        labels = pl.when(row > ROW).then(FRAUD).otherwise(FRAUD | (ROW % 40 == 0))
        return train_on(PAYMENTS.with_columns(is_fraud=labels).reverse(), tmp_path)

    original, test_changed, validation_changed = map(relabelled_from, (5000, 4000, 3000))
    assert original.model.hash == test_changed.model.hash == validation_changed.model.hash
    assert original.policy == test_changed.policy != validation_changed.policy
    assert original.assessment != test_changed.assessment


@pytest.mark.parametrize(
    ("frame", "options", "reason"),
    [
        (PAYMENTS.with_columns(is_fraud=False), {}, "only one class"),
        (PAYMENTS.with_columns(is_fraud=FRAUD & (ROW < 4000)), {}, "test part.* has 0 frauds"),
        (PAYMENTS.drop("time"), {}, "no column 'time'.*--in-file-order"),
        (PAYMENTS, {"exclude": ["colour"]}, "no column 'colour'"),
        (PAYMENTS, {"keep": ["label_time"]}, "could be a feature"),
    ],
)
def test_what_cannot_be_trained_on_is_refused(frame, options, reason, tmp_path):
    with pytest.raises(FraudgateError, match=reason):
        train_on(frame, tmp_path, **options)


def test_a_file_of_only_numbers_without_times_and_with_blank_labels(tmp_path):
    labels = pl.when(ROW >= 1000).then(FRAUD)
    frame = PAYMENTS.select("amount", "spend_ratio", "merchant_risk", is_fraud=labels)
    result = train_on(frame, tmp_path, in_file_order=True, exclude=["spend_ratio"])
    assert [each.name for each in result.model.inputs] == ["amount", "merchant_risk"]
    assert result.model.compiled
    assert sum(result.rows.values()) == 4000
    assert "no label: 1,000" in result.warnings[0]


@pytest.mark.parametrize(
    ("column", "left_out", "warned"),
    [
        (pl.when(FRAUD).then(pl.lit("stolen")), "label away", True),
        (pl.when(FRAUD).then("amount").otherwise(0), "label away", True),
        (pl.when(FRAUD).then(pl.col("time").cast(pl.String)), "label away", True),
        (pl.when(FRAUD & (ROW % 10 < 7)).then(pl.lit("10.4")), "label away", True),
        (pl.when(FRAUD & (ROW % 10 < 3)).then("amount").otherwise(0), "label away", True),
        (FRAUD + pl.col("merchant_risk"), "", True),
        (pl.col("time").dt.epoch("s").cast(pl.Float64), "moves with time", False),
        (pl.col("time").dt.date().cast(pl.String), "do not recur", False),
        (pl.col("id"), "do not recur", False),
        (pl.lit(None, pl.Float64), "never varies", False),
        (pl.when(ROW % 3 == 0).then(1.0), "", False),
        (pl.col("merchant_risk"), "", False),
    ],
)
def test_columns_are_judged_by_how_they_behave(column, left_out, warned):
    candidates = PAYMENTS.select("amount", suspect=column)
    choice = choose_features(candidates, IS_FRAUD)
    assert ("suspect" in choice.inputs) == (not left_out)
    assert left_out in choice.left_out.get("suspect", "")
    assert bool(choice.warnings) == warned
    assert "suspect" in choose_features(candidates, IS_FRAUD, keep=["suspect"]).inputs


@pytest.mark.parametrize(
    ("name", "column", "is_input"),
    [
        ("source", pl.when(FRAUD | (ROW % 20 == 0)).then(pl.lit("review")), False),
        ("source", pl.col("channel"), True),
        ("Final", (~FRAUD & (ROW % 2 == 0)).cast(pl.Float64), False),
        ("final", pl.col("merchant_risk"), True),
    ],
)
def test_what_describes_a_label_is_not_learned_from(name, column, is_input):
    candidates = PAYMENTS.select("amount", column.alias(name))
    assert (name in choose_features(candidates, IS_FRAUD).inputs) == is_input
    assert name in choose_features(candidates, IS_FRAUD, keep=[name]).inputs


@pytest.mark.parametrize(
    ("name", "column", "use"),
    [
        ("CUSTOMER_ID", ROW * 7919 % 900, "left out"),
        ("terminalId", ROW * 7919 % 900, "left out"),
        ("card.id", ROW * 7919 % 900, "left out"),
        ("cc_num", ROW * 7919 % 900 + 4e14, "left out"),
        ("merchant", ROW * 7919 % 900, "left out"),
        ("terminal_id", ROW * 7919 % 90, "category"),
        ("CUSTOMER_ID_NB_TX_30DAY_WINDOW", ROW * 7919 % 900, "quantity"),
        ("payments_per_card_id", ROW * 7919 % 900, "quantity"),
        ("cents_paid", ROW * 7919 % 900, "quantity"),
        ("account_age", ROW * 7919 % 900, "quantity"),
        ("id_13", ROW * 7919 % 900, "quantity"),
        ("merchant", pl.col("merchant_risk"), "quantity"),
    ],
)
def test_a_numeric_id_is_not_a_quantity(name, column, use):
    candidates = PAYMENTS.select("amount", column.cast(pl.Float64).alias(name))
    choice = choose_features(candidates, IS_FRAUD)
    assert (name in choice.left_out, name in choice.codes) == (use == "left out", use == "category")
    assert choose_features(candidates, IS_FRAUD, keep=[name])[:2] == (["amount", name], [])


def test_train_lists_its_inputs_and_learns_a_short_list_of_ids_as_categories(tmp_path):
    terminal = pl.when(ROW % 11 > 0).then(ROW * 7919 % 30)
    frame = PAYMENTS.with_columns(
        terminal_id=terminal, customer_id=ROW * 7919 % 900, is_fraud=FRAUD | terminal.eq_missing(29)
    )
    frame.write_csv(file := tmp_path / "payments.csv")

    output = CliRunner().invoke(app, ["train", str(file), "--out", str(tmp_path)]).stdout

    model, report = load_model(tmp_path / "model.joblib"), (tmp_path / "report.html").read_text()
    assert model.compiled
    assert "Left out 'customer_id': it is an id" in output
    assert "Left out <b>customer_id</b>" in report
    for each in model.inputs:
        assert repr(each.name) in output
        assert f"<td>{each.name}</td>" in report
    presence = {each.name: each.presence for each in model.inputs}
    assert presence["terminal_id"] == pytest.approx(10 / 11, abs=1e-3)
    assert read_policy(tmp_path / "threshold.json").model_schema == model.schema
    estimator, rows = joblib.load(tmp_path / "model.joblib"), pd.read_csv(file)
    low, high, risky = (estimator.predict_proba(rows.assign(terminal_id=x)) for x in (-5, 30, 29))
    assert low.tolist() == high.tolist() != risky.tolist()


def test_a_stray_word_among_numbers_is_named(tmp_path):
    ratio = pl.when(ROW == 7).then(pl.lit("?")).otherwise(pl.col("spend_ratio").cast(pl.String))
    PAYMENTS.with_columns(spend_ratio=ratio).write_csv(file := tmp_path / "payments.csv")
    with pytest.raises(FraudgateError, match=r"row 9, column 'spend_ratio': '\?' is not a number"):
        train(read_file(file), Settings().blank_policy(), Settings().limits)


def test_simulated_drift_raises_scores_but_not_the_fraud_rate():
    steady, drifted = (transactions(10_000, seed=1, drift_from=share) for share in (None, 0.5))
    past = transactions(30_000)
    features = past.drop("id", "time", "is_fraud", "label_time").select(
        (pl.selectors.numeric() | pl.selectors.boolean()).cast(pl.Float64), pl.selectors.string()
    )
    model = admit(fit(features, past["is_fraud"].to_numpy()), "hash")
    before, after = (logit(score_frame(model, frame).values) for frame in (steady, drifted))
    assert before[:5000].tolist() == after[:5000].tolist()
    assert np.median(after[5000:]) - np.median(before[5000:]) == pytest.approx(2, abs=0.4)
    assert steady["is_fraud"].equals(drifted["is_fraud"])
    assert 0.02 < steady["is_fraud"].mean() < 0.03
    assert steady["label_time"].is_not_null().equals(steady["is_fraud"])
