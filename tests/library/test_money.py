"""Currencies, minor units, refunds and score scales, through the commands and the library."""

import json
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fraudgate import FraudgateError, predict_fraud, read_policy
from testbed.commands import configure, run, run_json

MONEY = {"minor_units": True, "base": "EUR", "rates": {"USD": 0.5, "JPY": 0.01, "KWD": 2}}
UNITS_PER_EURO = {"EUR": 100, "usd": 200, "JPY": 100, "KWD": 500}


@pytest.fixture(autouse=True)
def euros(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, count = np.random.default_rng(3), 4000
    is_fraud = random.random(count) < 0.06
    risk = random.normal(2.0 * is_fraud - 1)
    rows = pl.DataFrame(
        {
            "id": np.arange(count) + 1000,
            "time": 1_700_000_000 + 400 * np.arange(count),
            "amount": random.lognormal(3.5, 1.3, count).round(2),
            "kind": "sale",
            "risk": risk.round(3),
            "score": (1 / (1 + np.exp(-risk))).round(3),
            "is_fraud": is_fraud,
        }
    )
    rows.write_csv("euros.csv")
    return rows


def in_minor_units(rows):
    currency = pl.Series(np.resize(list(UNITS_PER_EURO), len(rows)))
    units = pl.col("amount") * currency.replace_strict(UNITS_PER_EURO)
    return rows.with_columns(currency=currency, amount=units.round().cast(pl.Int64))


def with_refunds(rows):
    """Every tenth row is followed by its refund, which has no score."""
    refunds = rows.gather_every(10).with_columns(
        id=-pl.col("id"), amount=-pl.col("amount"), risk=None, score=None, is_fraud=True
    )
    return pl.concat([rows, refunds]).sort("time", maintain_order=True)


def decided(file, *options):
    run("predict", file, "--out", "decided.parquet", *options)
    return pl.read_parquet("decided.parquet").drop("decided_at")


def test_minor_units_of_several_currencies_are_decided_as_their_value_is(euros):
    expected = run_json("tune", "euros.csv")["thresholds"], decided("euros.csv")
    in_minor_units(euros).write_csv("minor.csv")
    configure(money=MONEY)

    assert run_json("tune", "minor.csv")["thresholds"] == expected[0]
    Path("fraudgate.toml").unlink()  # the thresholds know how their amounts were written
    assert decided("minor.csv").equals(expected[1])
    one = {"amount": 12_500, "currency": "KWD", "score": 0.5}
    threshold = read_policy("threshold.json").thresholds["*/25-50"]
    assert predict_fraud(one, None, "threshold.json")["threshold"] == threshold


def test_a_trained_model_takes_the_amount_in_the_base_currency(euros):
    in_minor_units(euros).drop("score").write_csv("minor.csv")
    configure(money=MONEY)
    run("train", "minor.csv", "--exclude", "currency")

    written = [(40_000, "EUR"), (80_000, "USD"), (200_000, "KWD"), (300, "EUR")]
    *same, small = predict_fraud([{"amount": a, "currency": c, "risk": 1} for a, c in written])
    assert same == [same[0]] * 3
    assert small["fraud_probability"] != same[0]["fraud_probability"]
    configure(money={**MONEY, "base": "USD", "rates": {"EUR": 2, "JPY": 0.02, "KWD": 4}})
    with pytest.raises(FraudgateError, match="trained on amounts in EUR"):
        run("tune", "minor.csv", "--model", "model/model.joblib")


def test_cents_are_refused_with_their_likely_cause(euros):
    euros.with_columns((pl.col("amount") * 100).round()).write_csv("cents.csv")

    with pytest.raises(FraudgateError, match=r"would block \d\d% .* in cents.*minor_units"):
        run("tune", "cents.csv", "--cost-fp", "5")
    assert not Path("threshold.json").exists()
    accepted = run_json("tune", "cents.csv", "--cost-fp", "5", "--max-flag-rate", "1")
    assert accepted["assessment"]["tuned"]["flag_rate"] > 0.5


def test_a_currency_with_no_rate_is_named(euros):
    in_minor_units(euros).write_csv("minor.csv")
    configure(money={**MONEY, "rates": {"USD": 0.5, "KWD": 2}})

    with pytest.raises(FraudgateError, match="row 4: there is no rate for JPY"):
        run("tune", "minor.csv")


def test_several_currencies_with_no_rates_are_pointed_out(euros):
    in_minor_units(euros).with_columns(euros["amount"]).write_csv("mixed.csv")

    assert "set [money]" in run_json("tune", "mixed.csv")["warnings"][0]


def test_refunds_are_allowed_unscored_and_kept_out_of_fits(euros):
    expected = run_json("tune", "euros.csv")["thresholds"]
    (rows := with_refunds(euros)).write_csv("refunds.csv")

    tuned = run_json("tune", "refunds.csv")
    decisions = decided("refunds.csv")

    assert tuned["thresholds"] == expected
    assert tuned["warnings"] == ["Refunds, which are allowed unscored, left out: 400."]
    assert decisions["amount"].equals(rows["amount"])
    assert decisions.filter(pl.col("amount") >= 0).equals(decided("euros.csv"))
    refunds = decisions.filter(pl.col("amount") < 0)
    assert refunds["action", "fraud_probability", "threshold"].unique().rows() == [
        ("allow", None, None)
    ]
    answer = predict_fraud({"amount": -5}, None, "threshold.json")
    assert not answer["is_fraud"]
    assert math.isnan(answer["fraud_probability"])


def test_refunds_change_neither_a_model_nor_a_backtest(euros):
    (rows := with_refunds(euros)).write_csv("refunds.csv")
    start = "--start", "2023-11-28"

    trained, backtested = (
        [run_json(command, file, *options) for file in ("euros.csv", "refunds.csv")]
        for command, options in (("train", ()), ("backtest", start))
    )

    assert trained[0]["model"] == trained[1]["model"]
    assert backtested[0]["totals"] == backtested[1]["totals"]
    later = rows.filter(pl.from_epoch("time") >= pl.date(2023, 11, 28))
    assert pl.read_parquet("decisions.parquet")["id"].equals(later["id"].cast(pl.String))


def test_a_sign_convention_does_not_pass_for_refunds(euros):
    expected = run_json("tune", "euros.csv")["thresholds"]
    negated = with_refunds(euros).with_columns(-pl.col("amount"), pl.col("score").fill_null(0))
    negated.write_csv("negated.csv")

    for attempt in (
        lambda: run("tune", "negated.csv"),
        lambda: run("train", "negated.csv"),
        lambda: decided("negated.csv"),
        lambda: predict_fraud(negated, None, "threshold.json"),
    ):
        with pytest.raises(FraudgateError, match="payments_are_negative"):
            attempt()
    configure(money={"payments_are_negative": True})
    assert run_json("tune", "negated.csv")["thresholds"] == expected


def test_what_passes_through_is_treated_as_a_refund_is(euros):
    expected = run_json("tune", "euros.csv")["thresholds"]
    payouts = euros.head(3000).with_columns(kind=pl.lit("payout"), score=0.999, is_fraud=False)
    pl.concat([euros, payouts]).write_csv("payouts.csv")
    configure(screen={"pass_through": {"kind": ["payout"]}})

    assert run_json("tune", "payouts.csv")["thresholds"] == expected
    assert decided("payouts.csv").tail(3000)["action"].unique().to_list() == ["allow"]
    assert not predict_fraud(payouts, None, "threshold.json")["is_fraud"].any()


def test_a_score_scale(euros):
    run("tune", "euros.csv")
    expected = decided("euros.csv")
    euros.with_columns((pl.col("score") * 1000).round()).write_csv("scaled.csv")

    with pytest.raises(FraudgateError, match=r"\[fields\] score_scale"):
        decided("scaled.csv")
    configure(fields={"score_scale": 1000})
    run("tune", "scaled.csv")
    assert decided("scaled.csv")["action"].equals(expected["action"])


def test_a_segment_of_several_fields(euros):
    euros.with_columns(country=pl.Series(np.resize(["DE", "NA", None], 4000).tolist())).write_csv(
        "two.csv"
    )
    configure(fields={"segment": ["country", "kind"]})
    run("tune", "two.csv")

    assert json.loads(Path("threshold.json").read_text())["segmentation"]["field"] == [
        "country",
        "kind",
    ]
    values = decided("two.csv")["segment"].str.split("/").list.first()
    assert values.head(3).to_list() == ["DE:sale", "NA:sale", ":sale"]
