import gzip

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudgate.errors import FraudgateError
from fraudgate.io.list_file import list_values
from fraudgate.policy.rules import as_text

EXACT = ["007", "4111111111111111111", "12345678901234567890123", "zoë@example.org", "NA"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a", "a.txt.gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_plain_list_keeps_its_first_line_and_every_digit(tmp_path, name, encoding, newline):
    data = newline.join([*EXACT, "", " 007 ", '"Acme, Inc"', "NULL"]).encode(encoding)
    (path := tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)

    assert list_values(path) == [*EXACT, "Acme, Inc"]


@pytest.mark.parametrize("format", ["csv", "parquet", "ndjson"])
def test_a_named_column_keeps_every_digit(tmp_path, format):
    frame, path = pl.DataFrame({"Card Id": [*EXACT, None], "note": "x"}), tmp_path / f"a.{format}"
    getattr(frame, f"write_{format}")(path)

    assert list_values(path, "card_id") == EXACT
    with pytest.raises(FraudgateError, match="--column"):
        list_values(path)


@settings(max_examples=40)
@given(
    st.lists(st.from_regex(r" ?(0?[0-9]{1,20}(\.00?)?|[a-c_]{1,9}|TRUE|null|None)", fullmatch=True))
)
def test_a_file_spells_values_as_rules_do(tmp_path_factory, lines):
    (path := tmp_path_factory.mktemp("list") / "a.txt").write_text("\n".join(["x", *lines]))

    assert set(list_values(path)) == {"x", *map(as_text, lines)} - {None}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("card_id\n4111\n4222\n", "looks like a header"),
        ("4111\n4.11111E+15\n", "row 2.*rounded by a spreadsheet"),
        ("4111\n" + "9" * 3000, "row 2.*longer than 2048"),
        ("NULL\n\n", "no values"),
        ("\n", "is empty"),
    ],
    ids=range(5),
)
def test_a_doubtful_file_is_refused(tmp_path, text, cause):
    (path := tmp_path / "a.csv").write_text(text)

    with pytest.raises(FraudgateError, match=cause):
        list_values(path)


def test_the_limit_counts_distinct_values(tmp_path, monkeypatch):
    monkeypatch.setattr("fraudgate.io.list_file.MAX_LIST_VALUES", 100)
    (path := tmp_path / "a.txt").write_text("".join(f"{n % 100}\n" for n in range(1000)))
    assert len(list_values(path)) == 100

    for count in (101, 1000):
        path.write_text("".join(f"{n}\n" for n in range(count)))
        with pytest.raises(FraudgateError, match="a list holds up to"):
            list_values(path)
