"""The rules for values, and the readers' faster ways, which must give the same results."""

import json
import math
from datetime import UTC, datetime, timedelta, timezone

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudgate.io import cells
from fraudgate.io.compiled import iso_times
from fraudgate.io.dialects import strict_json
from fraudgate.io.events import EventDecoder
from fraudgate.io.objects import ObjectReader
from fraudgate.io.packed import Packed
from fraudgate.io.pieces import Column
from fraudgate.records import batch as kinds
from fraudgate.records.batch import FieldSpec, Schema
from fraudgate.records.values import EPOCH, NO_TIME, BadValue, text_rule, to_number, to_time


@pytest.mark.parametrize(
    ("value", "known", "text"),
    [
        (" 5411.00", [], "5411"),
        (5411, ["5411.0"], "5411.0"),
        ("5411.0", ["5411", "5411.0"], "5411.0"),
        (5411.0, ["5411", "5411.0"], "5411"),
        (2.1, ["2.10"], "2.10"),
        ("7", ["007"], "7"),
        (np.True_, ["True"], "True"),
        ("web", ["web "], "web "),
        ("NA", [], None),
        ("NA", ["NA"], "NA"),
        ("none", [], "none"),
        (None, ["None", "nan"], None),
        (math.nan, ["None", "nan"], None),
    ],
)
def test_text_is_spelled_as_it_is_known(value, known, text):
    assert text_rule(known)(value) == text


@pytest.mark.parametrize(
    ("value", "number"),
    [
        ("12,50", 12.5),
        ("1.234", 1.234),
        ("1 234,5 €", 1234.5),
        ("$1,23,456.7", 123456.7),
        ("+1", 1),
    ],
)
def test_numbers_as_people_write_them(value, number):
    assert to_number(value) == number


@pytest.mark.parametrize("value", ["1,234", "1_000", "1.2.3", "$", "-", "12 50", [1], "9" * 2000])
def test_what_is_not_surely_a_number_is_refused(value):
    with pytest.raises(BadValue):
        to_number(value)


def by_rule(rule, *arguments):
    try:
        return rule(*arguments)
    except BadValue:
        return "refused"


zones = st.none() | st.integers(-1439, 1439).map(lambda east: timezone(timedelta(minutes=east)))
iso = st.builds(
    lambda time, separator: time.isoformat(separator).replace("+00:00", "Z"),
    st.datetimes(datetime(1890, 1, 1), datetime(2210, 1, 1), timezones=zones),
    st.sampled_from("T "),
)
written = st.builds(
    datetime.strftime,
    st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(
        ["%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%d %b %Y, %H:%M", "%Y%m%d %H:%M:%S"]
    ),
)


@st.composite
def damaged(draw, texts, alphabet):
    text = draw(texts)
    at = draw(st.integers(0, len(text)))
    return text[:at] + draw(st.text(alphabet, max_size=3)) + text[at + draw(st.integers(0, 2)) :]


endings = st.sampled_from([" UTC", " -0800", " +05:30", "+01:00[Europe/Paris]", "[UTC]", " Z"])
zoned = st.builds(lambda text, cut, end: text[:cut] + end, iso, st.sampled_from([19, 99]), endings)
times = iso | iso.map(lambda text: text[:-3] + text[-2:]) | damaged(iso | zoned, "0123469:.Z+-\n [")


@settings(max_examples=500)
@given(st.lists(times, max_size=4))
def test_the_kernel_reads_iso_times_as_the_rule_does(texts):
    for text, time in zip(texts, iso_times(texts).tolist(), strict=True):
        assert time == NO_TIME or time == to_time(text, 1)


def test_the_kernel_reads_every_day_of_two_centuries():
    days = [datetime(1901, 1, 1, tzinfo=UTC) + timedelta(number) for number in range(72_684)]

    read = iso_times([day.isoformat() for day in days]).tolist()

    assert read == [(day - EPOCH) // timedelta.resolution for day in days]


@settings(max_examples=300)
@given(
    iso
    | zoned
    | written
    | st.integers(10**5, 10**10).map(str)
    | st.integers(20260101, 20260131).map(str)
)
def test_a_file_reads_a_time_as_the_rule_does(text):
    try:
        read = cells.as_times(Column.of(pl.Series([text])), 1e6).joined().dt.epoch("us")[0]
    except cells.BadCell:
        read = "refused"

    assert read == by_rule(to_time, text, 1e6)


@settings(max_examples=300)
@given(damaged(st.floats().map(str) | st.integers(0, 10**7).map("{:,}".format), "0159.,e+- $"))
def test_a_file_reads_a_number_as_the_rule_does(text):
    try:
        column = Column.of(pl.Series([text]))
        read = cells.as_numbers(column, is_csv=True).joined().fill_null(math.nan)[0]
    except cells.BadCell:
        read = "refused"

    assert str(read) == str(by_rule(to_number, text))


SCHEMA = Schema(
    {
        "id": FieldSpec("id", kinds.ID),
        "time": FieldSpec("time", kinds.TIME, True, True),
        "amount": FieldSpec("amount", kinds.AMOUNT),
        "segment": FieldSpec("card.mcc", kinds.NAME, True, True),
    },
    [
        FieldSpec("Amount", kinds.NUMBER),
        FieldSpec("card.mcc", kinds.NUMBER, True, True),
        FieldSpec("card.age", kinds.NUMBER, True, True),
        FieldSpec("Type", kinds.TEXT, True, True),
        FieldSpec("type", kinds.TEXT, True, True, ("NA",)),
    ],
)
scalars = st.sampled_from(
    [
        None,
        True,
        0,
        1,
        1.0,
        2.5,
        -1,
        20260131,
        10**30,
        "",
        "1",
        "20260131",
        "1,5",
        "NA",
        "nan",
        "true",
        "x",
        [],
    ]
)
cards = st.dictionaries(st.sampled_from(["mcc", "MCC", "age", "other"]), scalars, max_size=3)
KEYS = ["id", "_id", "time", "Time", "amount", "Amount", "type", "Type", "card.age", 'a"b', "other"]
WHOLE = {"id": 1, "time": 5, "amount": 5, "Amount": 5, "type": "a", "Type": "b"}
WHOLE["card"] = {"mcc": 5411, "age": 3}
events = st.builds(
    lambda base, changes, card: base | changes | card,
    st.sampled_from([WHOLE, {"id": "a", "amount": 5}, {"ID": "a", "AMOUNT": 5}]),
    st.dictionaries(st.sampled_from(KEYS), scalars, max_size=2),
    st.dictionaries(st.sampled_from(["card", "Card"]), cards | st.none(), max_size=1),
)


def contents(batch):
    columns = [*batch.columns.values(), *batch.texts, batch.numbers]
    causes = {row: why.cause for row, why in batch.rejected.items()}
    return list(batch.rows), causes, [str(np.array(each, object).tolist()) for each in columns]


@settings(max_examples=400)
@given(st.lists(st.lists(events, min_size=1, max_size=8), min_size=1, max_size=4))
def test_what_a_decoder_has_learned_changes_no_result(batches):
    decoder = EventDecoder(SCHEMA)

    for batch in batches * 2:
        decoded = decoder.decode(Packed.of([json.dumps(event).encode() for event in batch]), 1000)

        assert contents(decoded) == contents(ObjectReader(SCHEMA).from_objects(batch))


@given(st.lists(st.floats() | st.text('NaInfity-"\\') | st.sampled_from(["NaN", '"NaN\\'])))
def test_only_bare_constants_are_made_strict(values):
    text = json.dumps(values)

    expected = json.loads(text, parse_constant=lambda word: None if word == "NaN" else word)
    assert msgspec.json.decode(strict_json(text.encode())) == expected


def test_a_fault_in_an_unused_field_does_no_harm():
    message = b'{"id": 1, "amount": 5, "shop": "caf\xe9", "limit": 1e999}'

    assert EventDecoder(SCHEMA).decode(Packed.of([message] * 2), 1000).rejected == {}


def test_two_other_spellings_of_a_name_are_refused():
    batch = ObjectReader(SCHEMA).from_objects([{"id": 1, "amount": 5, "TIME": 1, "Time": 2}])

    assert batch.rejected[0].reason == "both 'TIME' and 'Time' may be 'time'"


@given(st.lists(times | scalars | st.integers(0, 10**10).map(str), min_size=1, max_size=3))
def test_an_events_time_is_read_as_the_rule_does(values):
    reader = ObjectReader(Schema({"time": FieldSpec("time", kinds.TIME, nullable=True)}))

    batch = reader.from_objects([{"time": value} for value in values])

    read = dict(zip(batch.rows, batch.columns["time"].tolist(), strict=True))
    assert [read.get(row, "refused") for row in range(len(values))] == [
        by_rule(to_time, value, 1e6) for value in values
    ]


keys = st.text("019aeflsurtT.' -\n", max_size=8) | st.sampled_from(
    ["fAlse", "#N/A", "123456.00", "a@b.c", "\xa0abcdef", "x" * 2049]
)


@given(st.lists(keys | st.none(), min_size=1, max_size=4) | st.lists(st.integers(-9, 2**62)))
def test_a_file_and_an_event_read_keys_as_the_rule_does(values):
    spec = FieldSpec("key", kinds.KEY, nullable=True)
    expected = [by_rule(spec.rule(), value) for value in values]

    batch = ObjectReader(Schema({"key": spec})).from_objects([{"key": each} for each in values])

    assert list(batch.columns["key"]) == [key for key in expected if key != "refused"]
    if "refused" in expected:
        with pytest.raises(cells.BadCell):
            cells.as_keys(Column.of(pl.Series(values)))
    else:
        assert cells.as_keys(Column.of(pl.Series(values))).joined().to_list() == expected
