import gzip
import json
import os
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import InputFile, read_file
from fraudgate.io.writing import write_file
from fraudgate.records.batch import AMOUNT, NAME, SCORE, FieldSpec, Schema
from fraudgate.records.fields import Fields

CLEAN = "id,amount,is_fraud\n007,1234.5,1\n8,20,0\n"
MOMENT = datetime(2024, 1, 31, 15, 4, 5, tzinfo=UTC)


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", **fields):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(tmp_path / name, Fields(**fields))

    return read


def checked(file, spec):
    (batch,) = file.batches(Schema({"field": spec}))
    file.refuse_rejected(batch.rejected)
    return list(batch.columns["field"])


def amounts(file):
    return checked(file, FieldSpec("amount", AMOUNT))


def scores(file):
    return checked(file, FieldSpec("score", SCORE))


def segment_values(file):
    return checked(file, FieldSpec(file.fields.segment, NAME, nullable=True))


def column(name, *cells):
    return "\n".join([f"id\t{name}", *(f"{row}\t{cell}" for row, cell in enumerate(cells))])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a [1].CSV", CLEAN),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("a.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("a.csv", CLEAN.replace("\n", "\r")),
        ("a.tsv", CLEAN.replace(",", "\t")),
        ("a.csv", "sep=;\nid;amount;is_fraud\n007;1.234,50 €;Yes\n8;20,00 €;no\n;;\n"),
        ("a.csv", 'A, b\nTime,1\n\nID,Amount ,Is Fraud\n007,"$1,234.50",FRAUD\n \n8,$20,legit'),
        ("a.csv", 'id, amount, is_fraud\n"007", "1234.5", "true"\n8, 2e1, False\n'),
        ("a.csv", "id,amount,is_fraud\n007,1234.5,1.0,\n8,20,0.0,\n"),
        ("a.csv", ',id,amount,is_fraud,item\n0,007,1234.5,1,5" disk\n1,8,20,0,"two\nlines"\n'),
        (
            "a.jsonl",
            '{"id":"007","amount":1234.5,"is_fraud":true,"x":NaN}\n\n'
            '{"id":8,"amount":"20","is_fraud":"0"}',
        ),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(read, name, content):
    table = read(content, name)

    assert table.ids().to_list() == ["007", "8"]
    assert amounts(table) == [1234.5, 20]
    assert table.labels().to_list() == [True, False]


@pytest.mark.parametrize(
    "written",
    [
        "2024-01-31T15:04:05Z",
        "2024-01-31 15:04:05.000",
        "2024-01-31T20:34:05+05:30",
        "2024-01-31 10:04:05 -0500",
        "2024/01/31 15:04:05 UTC",
        "31.01.2024 15:04:05",
        "1/31/24 3:04:05 PM",
        "31-Jan-2024 15:04:05",
        "January 31, 2024 3:04:05 pm",
        "Wed, 31 Jan 2024 15:04:05 GMT",
        "1706713445",
    ],
)
def test_times_become_utc(read, written):
    assert read(column("label_time", written, "")).label_times().to_list() == [MOMENT, None]


def test_one_plain_date_settles_the_order_of_day_and_month(read):
    assert read(column("time", "01/02/2024", "13/02/2024")).times()[0].month == 2
    assert read(column("time", "01/02/2024", "01/13/2024")).times()[0].month == 1


def test_numbers_are_epochs_in_the_configured_unit_unless_they_spell_dates(read):
    assert read(column("time", 1706713445000), time_unit="ms").times()[0] == MOMENT
    assert read(column("time", 20240131)).times()[0].date() == MOMENT.date()


@pytest.mark.parametrize(
    ("accessor", "content", "message"),
    [
        (
            amounts,
            "Title\n\n" + column("amount", 1, "ten"),
            "row 5, column 'amount': 'ten' is not a number",
        ),
        (amounts, column("amount", 1, ""), "row 3, column 'amount': a blank"),
        (amounts, column("amount", "1,234", 5), "'1,234' may hold decimals or thousands"),
        (amounts, "id;amount\n1;1.234\n2;5\n", "'1.234' may hold decimals or thousands"),
        (amounts, column("amount", "$5", "€5"), "'€5' is not a number"),
        (
            amounts,
            column("amt", 1),
            r"no column 'amount' \(it has 'amt'.*\[fields\] amount",
        ),
        (scores, column("score", 37), "'37' is not between 0 and 1"),
        (
            InputFile.labels,
            column("is_fraud", 0, -1),
            "row 3, column 'is_fraud': '-1' is not one of",
        ),
        (InputFile.times, column("time", "01/02/2024"), "may be 2024-02-01 or 2024-01-02"),
        (InputFile.times, column("time", "2024-02-31"), "is not a time"),
        (InputFile.times, column("time", "2024-01-31 10:00 EST"), "is not a time"),
        (InputFile.times, column("time", 1706713445000), "time_unit"),
        (InputFile.times, column("time", 45322.5), "spreadsheet's count of days"),
        (InputFile.ids, "id\n1.23457E+11\n", "rounded by a spreadsheet"),
        (len, "id,amount\n1,2\n3,4,5\n", "row 3 has 3 values, but the header has 2"),
        (len, 'id,amount\n1,"2\n3,4\n', "row 2 has a stray quote"),
        (len, "id,amount,amount\n1,2,3\n", "2 of its columns are named 'amount'"),
        (len, "id,amount\n", "no rows"),
        (len, "", "it is empty"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(read, accessor, content, message):
    with pytest.raises(FraudgateError, match=message):
        accessor(read(content))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"id":1}\n{"id":2,}\n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"id":1}\n7\n', "line 2 is not a JSON object"),
        ("a.jsonl", '{"a":' * 900 + "1" + "}" * 900, "line 1.*nests deeper"),
        ("a.parquet", CLEAN, "cannot read"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "ended before"),
    ],
    ids=range(5),
)
def test_a_broken_file_names_the_cause(read, name, content, message):
    with pytest.raises(FraudgateError, match=message):
        read(content, name)


def test_nested_fields_have_dotted_names_and_codes_are_text(read):
    records = [{"tx": {"id": 2**64 + 1, "mcc": 5411}}, {"tx": {"id": 2, "mcc": None}}]

    table = read("\n".join(map(json.dumps, records)), "a.jsonl", id="tx.id", segment="tx.mcc")

    assert table.ids().to_list() == [str(2**64 + 1), "2"]
    assert segment_values(table) == ["5411", None]
    assert segment_values(read(column("mcc", "5411.0", ""), segment="mcc"))[0] == "5411"


def test_float_ids_are_refused_once_they_have_lost_digits(tmp_path):
    pl.DataFrame({"id": [7.0, 2.0**60]}).write_parquet(tmp_path / "a.parquet")

    with pytest.raises(FraudgateError, match=r"row 2.*lost digits"):
        read_file(tmp_path / "a.parquet").ids()


def test_a_parquet_file_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("fraudgate.io.pieces.PIECE_BYTES", 1)
    pl.DataFrame({"id": [7, 8], "amount": 5}).write_parquet(path := tmp_path / "a.parquet")
    os.utime(path, (0, 0))
    file = read_file(path)
    file.ids().to_list()

    pl.DataFrame({"id": [8, 9], "amount": 6}).write_parquet(path)

    with pytest.raises(FraudgateError, match="changed while it was being read"):
        amounts(file)


def test_features_leave_out_what_would_give_the_label_away(read):
    content = (
        "id,time,score,is_fraud,label_time,amount,mcc,zip,age,new,country\n"
        "1,5,0.5,1,6,9,5411,01234,NA,True,NA\n"
        "2,5,0.5,0,,8,5812,90210,31,false,DE\n"
    )

    features = pl.DataFrame(read(content, segment="mcc").features())

    assert features.to_dict(as_series=False) == {
        "amount": [9, 8],
        "mcc": ["5411", "5812"],
        "zip": ["01234", "90210"],
        "age": [None, 31],
        "new": [1, 0],
        "country": [None, "DE"],
    }


def test_csv_output_holds_no_formula(tmp_path):
    ids = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|' /C x'!A0", "007", "-17", "-aB_3", "+aB3/x=="]

    write_file(pl.DataFrame({"id": ids}), tmp_path / "a.csv")

    written = (tmp_path / "a.csv").read_text().splitlines()[1:]
    assert written == [*(f"'{each}" for each in ids[:4]), *ids[4:]]


def is_plain(text):
    """CSV drops the spaces and the single quotes around a value."""
    return text == text.strip() and not (text[0] == text[-1] == "'")


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet", "a.jsonl"])
@given(
    ids=st.lists(st.text("'=+-@\",;(0a\n", min_size=1).filter(is_plain), min_size=1),
    score=st.floats(0, 1),
)
def test_what_is_written_reads_back_exactly(tmp_path_factory, name, ids, score):
    path = tmp_path_factory.getbasetemp() / name

    write_file(pl.DataFrame({"id": ids, "score": score, "time": MOMENT}), path)

    table = read_file(path)
    assert (table.ids().to_list(), scores(table)[0], table.times()[0]) == (ids, score, MOMENT)
