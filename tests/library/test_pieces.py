"""Where a file is cut into pieces changes neither what is read nor what is refused."""

import gzip
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from fraudgate import Fields, FraudgateError, Policy
from fraudgate.engine import Engine
from fraudgate.io import pieces
from fraudgate.io.input_file import read_file
from fraudgate.io.set_aside import setting_aside
from fraudgate.io.writing import to_messages
from fraudgate.offline.scoring import decide_file
from fraudgate_stream.operations.sending import label_rows, transaction_rows
from testbed.commands import run, run_json

NOW = datetime(2026, 3, 1, tzinfo=UTC)
FIELDS = Fields(segment="shop")
# For each column: its usual values, and rare ones that settle, unsettle or spoil it.
VALUES = {
    "id": [
        ([7, 8], ["007", None, "1.2E+11", 2**64 + 1]),
        (["7.0", "8.0"], ["9", "x" * 300]),
        (["'C1'", "'C2'"], ["C3", "'=1"]),
    ],
    "amount": [
        ([5, 20], [1.5, "1,5", "?", None, -3, True]),
        (["1,234", "5"], ["2,50", "2.50", "1,234.5"]),
        (["1.234", "5"], ["2.5", "2,5"]),
        (["$5", "6"], ["€5", "n.a."]),
    ],
    "time": [
        (["01/02/2024", "03/04/2024 10:00:00"], ["13/02/2024", "02/13/2024", "soon"]),
        (["2024-01-31T10:00:00Z"], ["2024-01-31 10:00:00", "2024-02-31 10:00:00", 17e8, None]),
        ([45322.5, 45323], [1_700_000_000, 20240131]),
        ([20240131, 20240199, 86400], [20240177]),
        (["05:39", None], ["2024-01-31 05:39"]),
    ],
    "score": [([0.25, 0.75], [37, None, "high"])],
    "is_fraud": [([0, 1], ["yes", None, -1]), ([None], [True])],
    "shop": [(["a", "b"], ["Café", 5411, "two\nlines", 'a "b", c', "NA"]), ([5411], [1.5, "x"])],
    "note": [
        ([1, 0], [0.5, "true", "01", "word", [1]]),
        ([None], [{"a": 1}, {"b": [{"c": 1}]}, {}, "text", 2]),
        ([{"a": 1}], [{"a": "x"}, {"A": 2}, None, {"a": {"b": 1}}]),
        ([[1], []], [["x"], [0.5], [{"a": 1}]]),
    ],
}
BROKEN_LINES = {
    "csv": ["", ";;;", "1,2,3,4,5,6,7,8,9", '1,5" disk', '1,"open'],
    "jsonl": ["", "{}", "7", "{,}", '{"id": 1, "amount": NaN}', '{"a":' * 200 + "1" + "}" * 200],
}


def some_rows(chance):
    count, columns = chance.choice([4, 12, 110]), {}
    for name, choices in VALUES.items():
        usual, rare = chance.choice([*choices, choices[0]] if name != "time" else choices)
        columns[name] = chance.choices(usual, k=count)
        for _ in range(chance.choice([0, 0, 0, 1, 2])):
            columns[name][chance.randrange(count)] = chance.choice(rare)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def as_text(rows):
    return pl.DataFrame(
        [{k: None if v is None else str(v) for k, v in row.items()} for row in rows],
        schema=dict.fromkeys(rows[0], pl.String),
    )


def some_file(chance, folder):
    rows, kind = some_rows(chance), chance.choice(["csv", "csv", "jsonl", "jsonl", "parquet"])
    if kind == "parquet":
        as_text(rows).write_parquet(path := folder / "rows.parquet", row_group_size=7)
        return path
    if kind == "csv":
        lines = as_text(rows).write_csv(separator=chance.choice(",;")).split("\n")
    else:
        lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    if chance.random() < 0.3:
        lines.insert(chance.randrange(1, len(lines)), chance.choice(BROKEN_LINES[kind]))
    text = chance.choice(["\n", "\r\n", "\r"]).join(lines)
    data = text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    if chance.random() < 0.7:
        (path := folder / f"rows.{kind}").write_bytes(data)
        return path
    (path := folder / "parts").mkdir()
    for part in "ab":
        (path / f"{part}.{kind}.gz").write_bytes(gzip.compress(data))
    return path


def predicted(file):
    return decide_file(file, Engine(Policy(default=0.5), None, FIELDS), NOW).joined().rows()


JOBS = [
    predicted,
    lambda file: to_messages(transaction_rows(file).joined()),
    lambda file: label_rows(file).joined().rows(),
    lambda file: [file.typed(name).to_list() for name in file.columns],
]


def outcomes(path):
    try:
        file = read_file(path, FIELDS)
    except FraudgateError as error:
        return [str(error)]
    found = []
    for job in JOBS:
        try:
            found.append(repr(setting_aside(file, job)))
        except FraudgateError as error:
            found.append(str(error))
    return found


@pytest.mark.parametrize("seed", range(120))
def test_the_size_of_the_pieces_changes_nothing(seed, tmp_path, monkeypatch):
    chance = random.Random(seed)
    path = some_file(chance, tmp_path)
    whole = outcomes(path)

    size = sum(each.stat().st_size for each in tmp_path.rglob("*.*"))
    monkeypatch.setattr(pieces, "PIECE_BYTES", chance.randint(size // 12, size // 3))
    monkeypatch.setattr(pieces, "IN_MEMORY_BYTES", chance.choice([0, 2000, 2**20]))

    assert outcomes(path) == whole


@pytest.fixture
def in_small_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2000)
    monkeypatch.setattr(pieces, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("fraudgate.io.input_file.BATCH_ROWS", 70)
    monkeypatch.setattr("fraudgate.io.writing.ROWS_WRITTEN_AT_ONCE", 90)
    Path("threshold.json").write_text('{"threshold": 0.5}')


def ending_with(last_row):
    rows = (f"{at}\t01/02/2024\t1,234\t0.75" for at in range(499))
    Path("rows.csv").write_text("\n".join(["id\ttime\tamount\tscore", *rows, last_row]))
    return "rows.csv"


@pytest.mark.parametrize("out", ["out.csv", "out.csv.gz", "out.parquet", "out.jsonl"])
def test_the_last_row_settles_how_the_first_is_read(in_small_pieces, out):
    name = ending_with("499\t13/02/2024\t2,5\t0.1")
    assert len(read_file(name).row_numbers.sizes) > 5

    assert run_json("predict", name, "--out", out)["flagged"] == 499

    decisions = read_file(out)
    assert decisions.ids().to_list() == list(map(str, range(500)))
    assert decisions.numbers("amount").to_list() == [*[1.234] * 499, 2.5]
    assert decisions.times()[0] == datetime(2024, 2, 1, tzinfo=UTC)


def test_a_file_that_is_refused_at_its_end_leaves_the_output_as_it_was(in_small_pieces):
    name = ending_with("\n".join(["499\t13/02/2024\t2,5\t37"] * 6))
    Path("out.csv").write_text("yesterday's")

    with pytest.raises(FraudgateError, match=r"row 501.*At least 6 rows are bad"):
        run("predict", name, "--out", "out.csv")
    assert Path("out.csv").read_text() == "yesterday's"
