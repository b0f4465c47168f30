"""`tune` and `predict`, and the messages of `replay` and `labels import`. No service is needed."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import rich.markup
import typer.main
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fraudgate import CostMatrix, FraudgateError, optimal_threshold_by_cost, read_policy
from fraudgate.models.store import hash_of
from fraudgate.records.decisions import Decision
from fraudgate_stream.cli.main import app
from testbed.commands import run, run_json

HOSTILE = "</script><img src=x>"


def messages(*command, content):
    Path("rows.csv").write_text(content)
    return [json.loads(line) for line in run(*command, "rows.csv", "--dry-run").splitlines()]


@pytest.fixture(autouse=True)
def history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FRAUDGATE_FIELDS__SEGMENT", "category")
    random, count = np.random.default_rng(0), 6000
    is_fraud = random.random(count) < 0.05
    risk = random.normal(2.0 * is_fraud - 1)
    rows = pl.DataFrame(
        {
            "id": [f"{number:06}" for number in random.permutation(count)],
            "time": 1_700_000_000 + 144 * np.arange(count),  # ten days
            "amount": random.lognormal(3.5, 1.3, count).round(2),
            "category": random.choice(["travel", HOSTILE], count),
            "risk": risk,
            "score": 1 / (1 + np.exp(-risk)),
            "is_fraud": is_fraud,
        }
    )
    rows.write_csv("history.csv")
    return rows


def test_predict_makes_the_decisions_that_tune_reported(history, monkeypatch):
    reported = run_json("tune", "history.csv", "--out", "out/threshold.json")["assessment"]
    monkeypatch.delenv("FRAUDGATE_FIELDS__SEGMENT")  # the policy names its own segment field

    run("predict", "history.csv", "--thresholds", "out/threshold.json", "--out", "out.parquet")

    decisions = pl.read_parquet("out.parquet")
    flagged, is_fraud = decisions["is_fraud"], history["is_fraud"]
    missed, declined = map(history["amount"].filter, (is_fraud & ~flagged, flagged & ~is_fraud))
    cost = missed.sum() + (0.1 * declined + 5).sum()
    assert declined.sum() == pytest.approx(reported["tuned"]["good_amount_declined"])
    assert tuple(decisions.columns) == Decision.__struct_fields__
    assert decisions["id"].equals(history["id"])
    assert flagged.equals((history["score"] >= decisions["threshold"]).fill_null(False))
    assert flagged.equals(decisions["action"] == "block")
    assert cost == pytest.approx(reported["tuned"]["cost"])
    assert cost < reported["at_single_threshold"]["cost"] < reported["at_half"]["cost"]
    by_segment = dict(decisions.group_by("segment").agg(pl.sum("is_fraud")).rows())
    assert {each["segment"]: each["flagged"] for each in reported["segments"]} == by_segment


def test_the_sweep_is_selectable_and_options_replace_configured_costs(history):
    output = run("tune", "history.csv", "--method", "sweep", "--cost-fn", "80", "--cost-fp", "2")

    best = optimal_threshold_by_cost(history["is_fraud"], history["score"], CostMatrix(80, 2))
    policy = read_policy("threshold.json")
    assert (policy.default, policy.thresholds, policy.model) == (best.threshold, {}, None)
    assert policy.costs == CostMatrix(80, 2)
    assert f"flag {(history['score'] >= best.threshold).mean():.1%} of transactions" in output


@pytest.mark.parametrize("command", [["tune"], ["backtest", "--start", "2023-11-22"]])
def test_a_report_gives_both_kinds_of_money_and_its_costs_and_limits(command, monkeypatch):
    monkeypatch.setenv("FRAUDGATE_LIMITS__MAX_FLAG_RATE", "0.2")

    output = run(*command, "history.csv", "--report", "page.html")

    for text in (output, Path("page.html").read_text()):
        assert "Fraud money stopped" in text and "Good money declined" in text
        assert "a false alarm 0.1 * amount + 5" in text and "max_flag_rate is 0.2" in text


@pytest.mark.parametrize("method", ["calibrated", "sweep"])
def test_a_free_false_alarm_is_refused(method):
    with pytest.raises(FraudgateError, match=r"a false alarm \(0\) must cost more"):
        run("tune", "history.csv", "--method", method, "--cost-fp", "0")


@pytest.mark.parametrize("method", ["calibrated", "sweep"])
def test_limits_hold(method):
    def tuned(*limit):
        return run_json("tune", "history.csv", "--method", method, *limit)["assessment"]["tuned"]

    assert 0.01 < tuned("--max-flag-rate", "0.02")["flag_rate"] <= 0.02
    assert tuned("--min-precision", "0.6")["precision"] >= 0.6
    assert 1 < tuned("--max-false-positives-per-day", "3")["false_positives_per_day"] <= 3


def test_the_report_stands_alone_and_keeps_users_text_as_text():
    run("tune", "history.csv")

    page = Path("threshold.html").read_text()
    assert HOSTILE not in page
    assert "&lt;/script&gt;&lt;img src=x&gt;/25-50" in page
    assert page.count('class="chart"') == 3
    assert "<script src" not in page


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"is_fraud": False}, "only one class"),
        ({"score": 0.5}, "constant"),
        ({"is_fraud": None}, "no labels"),
    ],
)
def test_tune_refuses_rows_that_teach_nothing(history, change, cause):
    history.with_columns(**change).write_csv("bad.csv")

    with pytest.raises(FraudgateError, match=cause):
        run("tune", "bad.csv", "--method", "sweep")
    assert not Path("threshold.json").exists()


def test_tune_warns_of_what_may_mislead_it(history):
    odd = history.head(2).with_columns(is_fraud=pl.Series([None, False]), category=pl.lit("Travel"))
    pl.concat([history, odd]).write_csv("odd.csv")

    unlabelled, repeated, lookalike = run_json("tune", "odd.csv")["warnings"]

    assert "no label: 1, the first at odd.csv, row 6002" in unlabelled
    assert "repeat an earlier id" in repeated
    assert "'Travel' and 'travel'" in lookalike


def test_thresholds_stay_with_the_model_they_were_tuned_for(history):
    inputs = history.select("risk", "amount").to_pandas()
    model = LogisticRegression().fit(inputs, history["is_fraud"].cast(int))
    joblib.dump(model, "model.joblib")
    joblib.dump(
        LogisticRegression(C=0.01).fit(inputs, history["is_fraud"].cast(int)), "other.joblib"
    )
    run("tune", "history.csv", "--model", "model.joblib")
    run("tune", "history.csv", "--out", "ready.json")
    Path("short.json").write_text('{"threshold": 0.18}')
    predict = ("predict", "history.csv", "--out", "out.csv", "--thresholds")

    for thresholds in ("threshold.json", "short.json"):
        run(*predict, thresholds, "--model", "model.joblib")
        decisions = pl.read_csv("out.csv", schema_overrides={"model": pl.String})
        assert np.allclose(decisions["fraud_probability"], model.predict_proba(inputs)[:, 1])
        assert set(decisions["model"]) == {hash_of("model.joblib")}
    with pytest.raises(FraudgateError, match="belong to model"):
        run(*predict, "threshold.json", "--model", "other.joblib")
    with pytest.raises(FraudgateError, match="give that model"):
        run(*predict, "threshold.json")
    with pytest.raises(FraudgateError, match="tuned on ready scores"):
        run(*predict, "ready.json", "--model", "model.joblib")


def test_no_command_writes_over_its_input():
    with pytest.raises(FraudgateError, match="write to another file"):
        run("predict", "history.csv", "--out", "./history.csv")


BACKTEST = ("backtest", "--start", "2023-11-22")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("tune", "--out", "."), "is a folder"),
        (("tune", "--report", ".."), "is a folder"),
        (("tune", "--out", "history.csv/threshold.json"), "history.csv is a file"),
        (("predict", "--out", "."), "is a folder"),
        (("predict", "--out", "out.csv", "--thresholds", "."), "directory"),
        ((*BACKTEST, "--out", "."), "is a folder"),
        (("train", "--out", "history.csv"), "history.csv is a file"),
    ],
)
def test_a_folder_is_not_taken_for_a_file_nor_the_reverse(command, cause):
    with pytest.raises(FraudgateError, match=cause):
        run(*command, "history.csv")


@pytest.mark.parametrize(
    ("name", "full"), [("100-250", "*/100-250"), ("1000+", "*/1000+"), ("default", "*/*")]
)
def test_costs_name_segments_as_thresholds_do(name, full):
    assert CostMatrix(segments={name: {"cost_fp": 500}}).for_segment(full).fp.fee == 500


def test_costs_that_apply_to_no_row_are_pointed_out(monkeypatch):
    Path("costs.toml").write_text("[costs.segments.Travel]\ncost_fp = 500")
    tune = ("tune", "history.csv", "--config", "costs.toml")

    assert "No row has 'Travel'" in run_json(*tune)["warnings"][0]
    monkeypatch.delenv("FRAUDGATE_FIELDS__SEGMENT")
    with pytest.raises(FraudgateError, match=r"\[fields\] segment"):
        run(*tune)


@pytest.mark.parametrize("command", [("tune",), BACKTEST])
def test_the_scores_of_two_scorers_are_not_pooled(history, command, monkeypatch):
    monkeypatch.setenv("FRAUDGATE_FIELDS__MODEL", "scorer")
    history.with_columns(scorer=pl.Series(["v1", "v2"] * 3000)).write_csv("mixed.csv")

    with pytest.raises(FraudgateError, match="2 scorers, such as 'v1' and 'v2'"):
        run(*command, "mixed.csv")


@pytest.mark.parametrize(
    ("time", "gaps"),
    [(pl.when(pl.int_range(pl.len()) != 5).then("time"), 1), (pl.lit("09:30:00"), 6000)],
)
def test_times_are_optional(history, time, gaps):
    history.with_columns(time=time).write_csv("rows.csv")

    run("tune", "rows.csv")
    run("predict", "rows.csv", "--out", "out.parquet")

    assert pl.read_parquet("out.parquet")["time"].null_count() == gaps


def test_a_word_for_no_value_is_a_gap_unless_the_model_learned_it(monkeypatch):
    countries = pd.DataFrame({"country": ["NA", "DE", np.nan]})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    joblib.dump(model.fit(countries, [0, 0, 1]), "model.joblib")
    monkeypatch.setenv("FRAUDGATE_MODEL__PATH", "model.joblib")
    monkeypatch.delenv("FRAUDGATE_FIELDS__SEGMENT")
    Path("threshold.json").write_text('{"threshold": 0.5}')

    sent = messages("replay", content="id,amount,country\n1,5,NA\n2,5,DE\n3,5,NULL\n")
    run("predict", "rows.csv", "--out", "out.parquet")

    assert [each["country"] for each in sent] == ["NA", "DE", None]
    scores = pl.read_parquet("out.parquet")["fraud_probability"]
    assert np.allclose(scores, model.predict_proba(countries)[:, 1])


def test_replay_nests_fields_and_keeps_labels_back():
    content = (
        "ID,time,amount,card.zip,card.age,category,is_fraud,label_time\n"
        "007,31/01/2024 10:00,0.30000000000000004,01234,3,5411,1,2024-02-09\n"
        "8,,-5,,,,0,\n"
    )

    assert messages("replay", content=content) == [
        {
            "id": "007",
            "time": "2024-01-31T10:00:00Z",
            "amount": 0.1 + 0.2,
            "card": {"zip": "01234", "age": 3},
            "category": "5411",
        },
        {
            "id": "8",
            "time": None,
            "amount": -5,
            "card": {"zip": None, "age": None},
            "category": None,
        },
    ]
    assert messages("replay", content="id,time\n1,86400\n") == [{"id": "1", "time": 86400}]


def test_labels_never_take_the_transactions_time():
    content = "id,time,is_fraud\n007,2024-01-01,fraud\n8,2024-01-01,\n"

    assert messages("labels", "import", content=content) == [{"id": "007", "is_fraud": True}]


def test_label_options_fill_in_only_what_the_file_leaves_blank():
    content = "id,is_fraud,label_time,source,final\n1,1,1700000000,bank,no\n2,0,,,\n"
    options = ("--source", "review", "--final", "--label-time", "2 Jan 2024")

    sent = messages("labels", "import", *options, content=content)

    assert [(each["label_time"], each["source"], each["final"]) for each in sent] == [
        ("2023-11-14T22:13:20Z", "bank", False),
        ("2024-01-02T00:00:00Z", "review", True),
    ]


def test_no_help_text_loses_words_as_markup():
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        for text in (command.help, *(getattr(each, "help", None) for each in command.params)):
            assert rich.markup.render(text or "").plain == (text or "")
