"""Profiles in `features`, `train`, `tune`, `predict`, `backtest` and the library."""

import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from fraudgate import FraudgateError, predict_fraud, profile_features
from fraudgate.io import pieces
from fraudgate.models.load import load_model
from testbed.commands import configure, run, run_json
from testbed.raw_payments import (
    CARD_PREFIX,
    INPUTS,
    PROFILES,
    START,
    raw_payments,
    write_checksum_model,
)

PAYMENTS = raw_payments(30_000, days=120)
FEW = raw_payments(3000)
MIDDLE = START + timedelta(days=70)
COSTS = {"cost_fp": 5}
MODEL = ("--model", "model", "--thresholds", "model/threshold.json")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configure(profiles=PROFILES, costs=COSTS)


@pytest.fixture(scope="module")
def trained_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("trained"))
        configure(profiles=PROFILES, costs=COSTS)
        PAYMENTS.filter(pl.col("time") < MIDDLE).write_parquet("past.parquet")
        run("train", "past.parquet")
    return folder / "model"


@pytest.fixture
def trained(trained_folder):
    shutil.copytree(trained_folder, "model")
    PAYMENTS.write_parquet("all.parquet")


def inputs(payments):
    return profile_features(payments, PROFILES).select("id", *INPUTS)


def backtest(*options):
    summary = run_json("backtest", "all.parquet", "--start", MIDDLE.isoformat(), *options)
    return summary, pl.read_parquet("decisions.parquet")


@pytest.mark.parametrize("has_label_times", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_later_rows_and_later_labels_change_no_earlier_input(has_label_times, seed):
    random, cut = np.random.default_rng(seed), FEW["time"][1000 + 500 * seed]
    before = FEW if has_label_times else FEW.drop("label_time")
    is_later = pl.col("time") > cut
    after = before.with_columns(
        pl.when(is_later).then(pl.col(name).shuffle(seed)).otherwise(name).alias(name)
        for name in ("amount", "card", "shop.id", "is_fraud")
    ).filter(~is_later | pl.lit(random.random(len(FEW)) < 0.7))
    if has_label_times:
        is_unknown = pl.col("label_time").is_null() | (pl.col("label_time") > cut)
        after = after.with_columns(
            is_fraud=pl.col("is_fraud") ^ is_unknown,
            label_time=pl.when(is_unknown).then(cut + timedelta(seconds=1)).otherwise("label_time"),
        )

    earlier = len(FEW.filter(~is_later))
    assert inputs(before)[:earlier]["profiles.shop.frauds_30d"].sum() > 0
    assert_frame_equal(inputs(after)[:earlier], inputs(before)[:earlier], check_exact=True)


@pytest.mark.parametrize("known", [timedelta(0), timedelta(hours=-12), timedelta(days=-9)])
def test_a_payment_never_sees_its_own_report(known):
    noon = START + timedelta(hours=12)
    times = [noon, noon, noon + timedelta(hours=1), noon + timedelta(hours=12)]
    payments = FEW[:4].with_columns(
        time=pl.Series(times),
        card=pl.lit("a"),
        is_fraud=pl.col("id") == "p0",
        label_time=noon + known,
    )

    by_date_alone = known == timedelta(hours=-12)
    assert inputs(payments)["profiles.card.frauds_7d"].to_list() == [0, 0, not by_date_alone, 1]


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet", "rows.jsonl"])
def test_a_file_in_any_order_and_any_pieces_gives_the_librarys_inputs(name, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 20_000)
    distinct = FEW.unique("time", maintain_order=True)
    refunds = distinct[::50].with_columns(id="r" + pl.col("id"), amount=-pl.col("amount"))
    rows = pl.concat([distinct, refunds]).sample(fraction=1, shuffle=True, seed=0)
    rows = rows.with_columns(pl.col("card").cast(pl.Int64))
    getattr(rows, "write_" + name[5:].replace("jsonl", "ndjson"))(name)

    run("features", name, "--out", "out.parquet")

    written = pl.read_parquet("out.parquet")
    assert written.columns == [*rows.columns, *INPUTS]
    expected = rows[["id"]].join(inputs(distinct), "id", "left", maintain_order="left")
    assert_frame_equal(written.select("id", *INPUTS), expected, check_exact=True)


def test_pandas_frames_keep_their_index():
    frame = FEW.to_pandas().set_index(np.arange(len(FEW))[::-1])

    found = profile_features(frame, PROFILES)

    assert found.index.equals(frame.index)
    np.testing.assert_array_equal(found[INPUTS], inputs(FEW)[INPUTS].to_numpy())


def test_the_library_takes_settings_as_configured_and_says_what_it_assumed():
    columns = {"card": [5411, "5411", 5411], "cents": 250, "kind": ["sale", "payout", "sale"]}
    frame = pd.DataFrame(columns | {"time": pd.date_range(START, periods=3, freq="min")})
    settings = {"fields": {"amount": "cents"}, "money": {"minor_units": True}}

    with pytest.warns(UserWarning, match="no 'is_fraud' column"):
        found = profile_features(
            frame, {"card": {"key": "card"}}, **settings, pass_through={"kind": ["payout"]}
        )

    np.testing.assert_array_equal(found["profiles.card.total_1h"], [0, np.nan, 2.5])


@pytest.mark.parametrize("key", ["4.11111E+15", 2.0**60])
def test_a_key_that_has_lost_digits_is_refused(key):
    with pytest.raises(FraudgateError, match=r"'card'.*as text"):
        inputs(FEW.with_columns(card=pl.lit(key)))


@pytest.mark.parametrize(
    ("profiles", "cause"),
    [
        ({"card": {"key": "crad"}}, r"no column 'crad' .*which \[profiles\] names"),
        ({"card": {"key": "card", "windows": ["1w"]}}, "'1w' is no window"),
        ({"card": {"key": "card", "windows": ["91d"]}}, "up to 90d"),
        ({"card": {"key": "card", "windows": ["1h", "1h"]}}, "listed twice"),
        ({"hour": {"key": "card"}}, "is taken"),
        ({"card": {}}, "key: Field required"),
    ],
)
def test_a_bad_definition_is_named(profiles, cause):
    with pytest.raises(FraudgateError, match=cause):
        profile_features(FEW, profiles)


def test_profiles_save_money_and_the_model_holds_no_key(trained):
    summary, _ = backtest(*MODEL)
    assert CARD_PREFIX.encode() not in Path("model/model.joblib").read_bytes()
    inputs = {each.name for each in load_model("model/model.joblib").inputs}
    assert set(INPUTS) - inputs >= {"profiles.card.frauds_90d", "profiles.shop.frauds_90d"}
    assert b"shop-1" not in Path("model/model.joblib").read_bytes()

    configure(costs=COSTS)
    PAYMENTS.filter(pl.col("time") < MIDDLE).write_parquet("past.parquet")
    run("train", "past.parquet")
    without, _ = backtest(*MODEL)

    costs = [each["totals"]["Feedback loop"]["cost"] for each in (summary, without)]
    assert costs[0] < 0.8 * costs[1]


@pytest.mark.parametrize("enforced", [True, False])
def test_a_backtest_feeds_back_the_reports_of_what_it_allowed(trained, enforced):
    configure(profiles=PROFILES, costs=COSTS, screen={"enforced": enforced})
    soon = pl.col("time") + (pl.col("label_time") - pl.col("time")) / 8  # often on the same day
    payments = PAYMENTS.unique("time").sample(fraction=1, shuffle=True, seed=0)
    payments = payments.with_columns(label_time=soon)
    payments.write_parquet("all.parquet")

    _, decisions = backtest(*MODEL)

    is_silenced = pl.col("id").is_in(decisions.filter("is_fraud")["id"].implode()) & enforced
    payments.with_columns(pl.col("is_fraud") & ~is_silenced).write_parquet("reported.parquet")
    run("predict", "reported.parquet", "--out", "expected.parquet", *MODEL)
    expected = pl.read_parquet("expected.parquet").filter(pl.col("time") >= MIDDLE)
    assert decisions["is_fraud"].sum() > 100
    assert_frame_equal(*(x[["id", "fraud_probability"]] for x in (decisions, expected)))


def test_the_library_decides_as_predict_does(trained):
    run("predict", "all.parquet", "--out", "expected.parquet", *MODEL)

    decided = predict_fraud(profile_features(PAYMENTS, PROFILES))

    assert_frame_equal(decided, pl.read_parquet("expected.parquet")[decided.columns])
    with pytest.raises(FraudgateError, match=r"profiles\.card\.\w+ is missing"):
        predict_fraud(PAYMENTS.row(0, named=True))


@pytest.mark.parametrize("command", ["predict", "backtest", "tune"])
@pytest.mark.parametrize("card", [None, {"key": "shop.id"}, {"key": "card", "windows": "1h"}])
def test_a_model_is_refused_under_other_definitions(trained, command, card):
    configure(profiles={"shop": PROFILES["shop"], **({"card": card} if card else {})})
    options = {"predict": ("--out", "out.csv", *MODEL), "tune": MODEL[:2]}

    with pytest.raises(FraudgateError, match=r"trained with \[profiles.card\] as key = \['card'\]"):
        run(command, "all.parquet", *options.get(command, ("--start", "2026-03-01", *MODEL)))


def test_tune_records_the_definitions_for_a_model_from_elsewhere():
    FEW.write_parquet("rows.parquet")
    model = ("--model", str(write_checksum_model(Path("own.joblib"))))
    run("tune", "rows.parquet", "--method", "sweep", "--cost-fp", "1000", *model)

    summary = run_json("predict", "rows.parquet", "--out", "out.csv", *model)
    assert any("start cold" in warning for warning in summary["warnings"])

    configure(profiles=PROFILES | {"card": {"key": "shop.id"}})
    with pytest.raises(FraudgateError, match=r"trained with \[profiles.card\]"):
        run("predict", "rows.parquet", "--out", "out.csv", *model)
