"""Files as processors, spreadsheets and public data sets give them."""

import gzip
import json
import os
import subprocess
import sys
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fraudgate import Fields, FraudgateError, predict_fraud
from fraudgate.io.input_file import read_file
from testbed.commands import configure, run, run_json

ROWS = pl.DataFrame(
    {
        "id": [17, 18, 19],
        "time": [datetime(2026, 3, day, 5, 39, 7) for day in (1, 2, 13)],
        "amount": [12.5, 1200.0, 0.99],
        "shop": ["Café", "€ land", "O'Neil"],
        "is_fraud": [False, True, False],
    }
)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def history(count=3000):
    random = np.random.default_rng(1)
    is_fraud = random.random(count) < 0.05
    return pl.DataFrame(
        {
            "id": np.arange(count) + 1,
            "time": 1_700_000_000 + 600 * np.arange(count),
            "amount": random.lognormal(3.5, 1, count).round(2),
            "score": 1 / (1 + np.exp(-random.normal(2.0 * is_fraud - 1))),
            "is_fraud": is_fraud,
        }
    )


def saved(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def workbook(*other_sheets):
    with xlsxwriter.Workbook("rows.xlsx") as book:
        book.add_worksheet("Notes").write("A1", "Exported on Monday")
        for name in ("Payments", *other_sheets):
            sheet = book.add_worksheet(name)
            sheet.write("A1", "Payments in March")
            ROWS.write_excel(book, sheet, position="B3")
    return "rows.xlsx"


def workbook_with_a_far_cell(value):
    with xlsxwriter.Workbook("rows.xlsx") as book:
        ROWS.write_excel(book, sheet := book.add_worksheet())
        sheet.write("XFD1048576", value, book.add_format({"bold": True}))
    return "rows.xlsx"


def zipped(*names):
    with zipfile.ZipFile("rows.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in (*names, "__MACOSX/._rows.csv"):
            archive.writestr(name, ROWS.write_csv())
    return "rows.zip"


def parts(suffix, write):
    Path("out").mkdir()
    for at, part in enumerate([ROWS[:1], ROWS[:0], ROWS[1:]]):
        write(part, f"out/part-{at:05}-c000.{suffix}")
    saved("out/_SUCCESS", ""), saved("out/.part-00000.crc", b"crc\0\xff")
    return "out"


def partitioned():
    ROWS.with_columns(pl.col("is_fraud").cast(int)).write_parquet("out", partition_by="id")
    return "out"


SAVED = {
    "xlsx": workbook,
    "xlsx with a format far away": lambda: workbook_with_a_far_cell(None),
    "Unicode text": lambda: saved("rows.txt", ROWS.write_csv(separator="\t").encode("utf-16")),
    "Windows-1252": lambda: saved("rows.csv", ROWS.write_csv().encode("cp1252")),
    "JSON array": lambda: saved("rows.json", json.dumps(ROWS.to_dicts(), default=str, indent=2)),
    "zip": lambda: zipped("export/rows.csv"),
    "Parquet parts": lambda: parts("snappy.parquet", pl.DataFrame.write_parquet),
    "CSV parts": lambda: parts("csv", pl.DataFrame.write_csv),
    "JSON parts": lambda: parts("json", pl.DataFrame.write_ndjson),
    "partitions": partitioned,
}


@pytest.mark.parametrize("how", SAVED)
def test_every_way_of_saving_gives_the_same_rows(how):
    file = read_file(SAVED[how]())

    assert file.ids().to_list() == ["17", "18", "19"]
    assert file.times().joined().dt.replace_time_zone(None).to_list() == ROWS["time"].to_list()
    assert file.numbers("amount").to_list() == ROWS["amount"].to_list()
    assert file.texts("shop").to_list() == ROWS["shop"].to_list()
    assert file.labels().to_list() == ROWS["is_fraud"].to_list()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: workbook("Copy"), "both sheets 'Payments' and 'Copy'"),
        (lambda: workbook_with_a_far_cell("x"), "reaches to column XFD and row 1,048,576"),
        (lambda: saved("rows.xlsx", "id,amount"), "not a workbook"),
        (lambda: saved("a.csv", 'a,b,c,d\n1,2,3,"x\n1,2,3,y\n1,2,3,z"'), "row 2 has a stray quote"),
        (lambda: zipped("a.csv", "b.csv"), "holds 2 files"),
        (lambda: saved("rows.zip", "id,amount"), "not a zip file"),
        (lambda: saved("rows.json", '[{"id": 1}, 2]'), "item 2 is not a JSON object"),
        (lambda: parts("csv", lambda x, to: x.write_csv(to, include_header=False)), "same header"),
    ],
)
def test_what_cannot_be_read_is_named(make, cause):
    with pytest.raises(FraudgateError, match=cause):
        read_file(make())


def test_a_file_that_expands_without_end_is_refused():
    ten_gigabytes = gzip.compress(b"1,2\n" * 2**22) * 640
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("rows.csv", b"1,2\n" * 2**26 + b"1,2")

    for name in (saved("bomb.csv.gz", ten_gigabytes), "bomb.zip"):
        with pytest.raises(FraudgateError, match="over 100 times its size, and to over 256 MB"):
            read_file(name)


@pytest.mark.parametrize(
    ("content", "time"),
    [
        ("Date,Time\n2026-03-13,05:39", "time"),
        ("trans_date,trans_time\n13/03/2026,5:39 AM", "trans_time"),
        ("day,clock\n13.03.2026,05:39:00", ("day", "clock")),
        ("Year,Month,Day,Time\n2026,3,13,05:39", ("Year", "Month", "Day", "Time")),
        ("at,time\n2026-03-13 05:39:00 UTC,23:11", "at"),
    ],
)
def test_a_time_in_parts(content, time):
    file = read_file(saved("rows.csv", content), Fields(time=time))

    assert file.times().to_list() == [datetime(2026, 3, 13, 5, 39, tzinfo=UTC)]


def test_single_quotes_around_every_value_are_dropped():
    file = read_file(saved("rows.csv", "a,b\n'es_travel','x'\n,'tis\n'4','y'"))

    assert file.texts("a").to_list() == ["es_travel", None, "4"]
    assert file.texts("b").to_list() == ["x", "'tis", "y"]


def test_a_model_fitted_on_quoted_values_gets_them_from_files_and_frames():
    shop = pl.when(pl.col("score") > 0.6).then(pl.lit("'es_travel'")).otherwise(pl.lit("'es_food'"))
    history().with_columns(shop=shop).write_csv("rows.csv")
    frame = pd.read_csv("rows.csv")
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression())
    joblib.dump(model.fit(frame[["shop"]], frame["is_fraud"]), "own.joblib")
    run("tune", "rows.csv", "--model", "own.joblib")
    run("train", "rows.csv", "--exclude", "score")

    def scores(model, thresholds):
        run("predict", "rows.csv", "--model", model, "--thresholds", thresholds, "--out", "out.pq")
        from_file = pl.read_parquet("out.pq")["fraud_probability"].to_list()
        assert predict_fraud(frame, model, thresholds)["fraud_probability"].tolist() == from_file
        return from_file

    expected = model.predict_proba(frame[["shop"]])[:, 1]
    assert scores("own.joblib", "threshold.json") == pytest.approx(expected)
    scores("model/model.joblib", "model/threshold.json")


def test_a_json_field_whose_type_varies_spoils_only_its_own_rows():
    events = history().select(pl.exclude("amount"), money=pl.struct(value="amount")).to_dicts()
    events[0] |= {"money": "mo_1", "unused": True, "tags": {}}
    events[1] |= {"money": {"value": [1]}, "unused": 1, "tags": []}
    name = saved("rows.jsonl", "\r".join(map(json.dumps, events)))
    configure(fields={"amount": "money.value"})
    saved("threshold.json", '{"threshold": 0.5}')

    first, second = run_json("predict", name, "--out", "out.parquet")["warnings"]

    assert "row 1, column 'money': 'mo_1' is not an object" in first
    assert "row 2, column 'money.value': '[1]' is not a number" in second
    assert pl.read_parquet("out.parquet")["amount"].equals(history()["amount"][2:])


def test_a_model_may_take_an_arrays_element_and_meet_a_bad_cell():
    items = pl.concat_list(pl.struct(risk=pl.col("score").round(3).cast(pl.String)))
    rows = history().with_columns(items=items).drop("score")
    rows.with_columns(items=pl.concat_list(pl.struct(risk=history()["score"]))).write_ndjson(
        "a.jsonl"
    )
    spoiled = [
        {**row, "items": [{"risk": "?"}]} if row["id"] == 1 else row for row in rows.to_dicts()
    ]

    assert "--keep items.0.FIELD" in run_json("train", "a.jsonl")["left_out"]["items"]
    run("train", "a.jsonl", "--keep", "items.0.risk")
    name = saved("b.jsonl", "\n".join(map(json.dumps, spoiled)))
    (warning,) = run_json("tune", name, "--model", "model/model.joblib")["warnings"]

    assert warning.startswith(
        "Set aside 1 row (1). The first: b.jsonl, row 1, column 'items.0.risk'"
    )


@pytest.mark.parametrize(
    ("fields", "event"),
    [
        ({"id": "items.0.ref", "amount": "items.0.sum"}, {"items": [{"ref": "a", "sum": 1}]}),
        ({"time": ["at", "zone"]}, {"id": "a", "at": "2024-01-31 21:30:00", "zone": "+01:00"}),
    ],
)
def test_replay_sends_an_event_as_it_was(fields, event):
    configure(fields=fields)

    assert json.loads(run("replay", saved("a.jsonl", json.dumps(event)), "--dry-run")) == event


def test_replay_settles_the_values_inside_arrays():
    def event(amount, day):
        return {"id": "a", "items": [{"n": 1}, {"n": 2, "sum": {"net": amount}, "at": day}]}

    def sent(*events):
        name = saved("a.jsonl", "\n".join(map(json.dumps, events)))
        return [json.loads(line)["items"] for line in run("replay", name, "--dry-run").splitlines()]

    configure(fields={"amount": "items.1.sum.net", "time": "items.1.at"})
    doubtful, plain = event("1,234", "01/02/2024"), event("2,5", "13/02/2024")

    first, _, short = sent(doubtful, plain, {"id": "b", "items": []})

    assert first[1] == {"n": 2, "sum": {"net": "1.234"}, "at": "2024-02-01T00:00:00Z"}
    assert (first[0], short) == ({"n": 1, "sum": None, "at": None}, [])
    with pytest.raises(FraudgateError, match="may hold decimals or thousands"):
        sent(doubtful)


def test_a_path_into_an_array():
    events = [{"id": 1, "items": [{"amount": 5}, {"amount": 7}]}, {"id": 2, "items": []}]
    configure(fields={"amount": "items.1.amount"})
    name = saved("rows.jsonl", "\n".join(map(json.dumps, events)))

    file = read_file(name, Fields(amount="items.1.amount"))

    assert file.numbers("items.1.amount").to_list() == [7, None]
    sent = map(json.loads, run("replay", name, "--dry-run").splitlines())
    assert [each["items"] for each in sent] == [each["items"] for each in events]


def test_a_list_of_chargebacks():
    name = saved("chargebacks.csv", "id,reason\n7,10.4\n8,4837")

    with pytest.raises(FraudgateError, match="pass --fraud"):
        run("labels", "import", name, "--dry-run")
    sent = run("labels", "import", name, "--fraud", "--dry-run").splitlines()
    assert list(map(json.loads, sent)) == [{"id": each, "is_fraud": True} for each in "78"]
    with pytest.raises(FraudgateError, match="calls some rows good"):
        run("labels", "import", saved("both.csv", "id,is_fraud\n7,0"), "--fraud", "--dry-run")


def test_labels_in_scientific_notation():
    file = read_file(saved("rows.csv", "is_fraud\n0E+00\n1E+00\n1.0e0\n0E-10"))

    assert file.labels().to_list() == [False, True, True, False]


def test_rows_are_numbered_where_nothing_joins_on_them():
    history().drop("id").write_csv("rows.csv")

    run("tune", "rows.csv")
    run("predict", "rows.csv", "--out", "out.parquet")
    run("backtest", "rows.csv", "--start", "2023-12-01")

    assert pl.read_parquet("out.parquet")["id"].equals(history()["id"].cast(pl.String))
    assert pl.read_parquet("decisions.parquet")["id"][-1] == "3000"
    with pytest.raises(FraudgateError, match="no column 'id'"):
        run("replay", "rows.csv", "--dry-run")


def test_a_few_bad_rows_are_set_aside_and_more_refuse_the_file():
    def spoiled(amounts):
        rows = history().cast(pl.String)
        amount = rows["amount"].scatter(list(amounts), list(amounts.values()))
        rows.with_columns(amount).write_csv("spoiled.csv")
        return "spoiled.csv"

    history().filter(~pl.col("id").is_in([11, 21, 31])).write_csv("clean.csv")
    expected = run_json("tune", "clean.csv")
    name = spoiled({10: "", 20: "n.a.", 30: "?"})

    tuned = run_json("tune", name)

    assert tuned["thresholds"] == expected["thresholds"]
    assert tuned["warnings"] == [
        "Set aside 2 rows (22, 32). The first: spoiled.csv, row 22, column 'amount': "
        "'n.a.' is not a number.",
        "Set aside 1 row (12). The first: spoiled.csv, row 12, column 'amount': "
        "a blank gives no value, and every row needs one.",
    ]
    assert run_json("predict", name, "--out", "out.csv")["transactions"] == 2997
    assert run_json("train", name)["model"] == run_json("train", "clean.csv")["model"]
    assert run_json("backtest", name, "--start", "2023-12-01")["warnings"][-2:] == tuned["warnings"]
    with pytest.raises(FraudgateError, match="At least 6 rows are bad, and only 5 may be set"):
        run("tune", spoiled(dict.fromkeys(range(6), "")))


def test_rows_that_are_set_aside_are_blocked_where_invalid_events_are(monkeypatch):
    monkeypatch.setattr("fraudgate.offline.scoring.BATCH_ROWS", 700)
    rows = history().cast(pl.String)
    rows[0, "amount"], rows[700, "score"], rows[2999, "amount"], rows[9, "id"] = "?", "7", "", ""
    rows.write_csv("rows.csv")
    saved("threshold.json", '{"threshold": 1}')
    configure(screen={"on_invalid": "block"})

    assert run_json("predict", "rows.csv", "--out", "out.parquet")["flagged"] == 3

    decisions = pl.read_parquet("out.parquet")
    assert decisions["id"].to_list() == [str(each) for each in range(1, 3001) if each != 10]
    blocks = decisions.filter(action="block").select("id", "amount", "fraud_probability")
    assert blocks.rows() == [(each, None, None) for each in ("1", "701", "3000")]


def test_a_file_with_nothing_to_score_needs_none_of_the_models_columns():
    history().with_columns(shop=pl.lit("a"), risk="score").write_csv("rows.csv")
    configure(fields={"segment": "shop"})
    run("train", "rows.csv")
    predict = "predict", "--model", "model/model.joblib", "--thresholds", "model/threshold.json"

    run(*predict, saved("refunds.csv", "id,amount\n1,-5\n2,-7"), "--out", "out.parquet")

    assert pl.read_parquet("out.parquet")["action"].to_list() == ["allow", "allow"]
    with pytest.raises(FraudgateError, match="no column 'risk'"):
        run(*predict, saved("mixed.csv", "id,amount,shop\n1,-5,a\n2,7,a"), "--out", "out.parquet")


def test_steps_are_not_taken_for_seconds():
    history().with_columns(time=pl.int_range(3000) // 100).write_csv("steps.csv")
    limit = "--max-false-positives-per-day", "2"

    with pytest.raises(FraudgateError, match=r"1 January 1970.*time_unit"):
        run("tune", "steps.csv", *limit)
    configure(fields={"time_unit": "d"})
    run("tune", "steps.csv", *limit)
    run("predict", "steps.csv", "--out", "out.parquet")
    false_alarms = (pl.read_parquet("out.parquet")["is_fraud"] & ~history()["is_fraud"]).sum()
    assert 30 < false_alarms <= 2 * 30


@pytest.mark.parametrize("options", [["--json"], []])
def test_an_accent_where_the_output_is_ascii(options):
    history().with_columns(shop=pl.lit("Café")).write_csv("rows.csv")
    environment = {**os.environ, "PYTHONIOENCODING": "ascii", "FRAUDGATE_FIELDS__SEGMENT": "shop"}
    command = [sys.executable, "-m", "fraudgate_stream", "tune", "rows.csv", "--out", "é.json"]

    output = subprocess.run([*command, *options], env=environment, capture_output=True, check=True)

    assert ("Caf\\u00e9/" if options else "\\xe9.json") in output.stdout.decode()
