import json
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate.models.model import Input, Model, Scores
from fraudgate_stream.kafka.records import Items, Record
from fraudgate_stream.screen.message_engine import MessageEngine
from fraudgate_stream.settings import Settings

STAMP_MS = 1_700_000_000_000
GOOD = {"id": "a", "amount": 30, "score": 0.7}


def screen(messages, model=None, key=None, **sections):
    """The decisions by position, and the rejections by position."""
    settings = Settings(**sections)
    policy = settings.blank_policy().replace(default=0.5, model=model and model.hash)
    engine = MessageEngine(policy, model, settings)
    values = [m if isinstance(m, bytes | None) else json.dumps(m).encode() for m in messages]
    records = Items.of([Record(0, STAMP_MS, key, value) for value in values])
    encoded = engine.decide(records, datetime.now(UTC))
    decisions = list(map(json.loads, encoded.messages))
    assert encoded.blocked.tolist() == [decision["is_fraud"] for decision in decisions]
    return dict(zip(encoded.rows, decisions, strict=True)), encoded.rejected


def spy_model(*inputs):
    """A model that records its inputs, and fails on rows whose first number is 13."""
    calls = []

    def score(numbers, texts):
        calls.append((numbers.tolist(), [list(column) for column in texts]))
        unlucky = np.flatnonzero(numbers[:, 0] == 13).tolist()
        return Scores(np.full(len(numbers), 0.6), dict.fromkeys(unlucky, "the model raised"))

    return Model("abc", inputs, score), calls


@pytest.mark.parametrize(
    ("message", "cause", "reason"),
    [
        (b"{oops", "not_json", "not valid JSON"),
        (b"", "not_json", "not valid JSON"),
        (b'{"id": "\xff", "amount": 1, "score": 0}', "not_json", "not valid JSON"),
        (b'{"id": 1, "amount": NaN, "score": 0}', "invalid_field", "amount must"),
        (json.dumps(GOOD).encode() * 2, "not_json", "not valid JSON"),
        ([GOOD], "not_json", "not a JSON object"),
        (None, "tombstone", "tombstone"),
        ({"amount": 1, "score": 0}, "missing_field", "id is missing"),
        ({"id": 1, "amount": 1}, "missing_field", "score is missing"),
        *[
            ({**GOOD, "id": bad}, "invalid_field", "id must")
            for bad in ("", None, 1.5, True, [1], 10**256)
        ],
        *[
            ({**GOOD, "amount": bad}, "invalid_field", "amount must")
            for bad in ("-inf", "inf", "NaN", "1,250", None, True, 10**400)
        ],
        *[({**GOOD, "score": bad}, "invalid_field", "score must") for bad in (1.01, -1, "nan")],
        *[
            ({**GOOD, "time": bad}, "invalid_field", "time must")
            for bad in ("01/02/2024", STAMP_MS, 1e308, True, "0001-01-01T00:00:00+05:00")
        ],
        ({**GOOD, "pad": "x" * 300_000}, "too_large", "the limit is 262144"),
        (b'{"id": 1, "x": ' + b"[" * 128 + b"]" * 128 + b"}", "too_deep", "deeper than 128"),
        (b"[" * 200_000, "too_deep", "deeper than 128"),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_a_bad_message_names_its_cause_and_spares_its_neighbours(message, cause, reason):
    decisions, rejected = screen([GOOD, message, GOOD])

    assert list(decisions) == [0, 2]
    assert list(rejected) == [1]
    assert rejected[1].cause == cause
    assert reason in rejected[1].reason


def test_brackets_count_only_as_nesting():
    wide = {**GOOD, "items": [{"n": [1]}] * 500, "note": '"' + "[{" * 500}
    deepest = {**GOOD, "x": json.loads("[" * 127 + "]" * 127)}

    assert screen([wide, deepest])[1] == {}


@pytest.mark.parametrize(
    ("time", "unit", "expected"),
    [
        ("2026-03-01T12:00:00.123456Z", "s", "2026-03-01T12:00:00.123456Z"),
        ("2026-03-01 13:00:00+01:00", "ms", "2026-03-01T12:00:00Z"),
        ("2026-03-01T12:00:00", "s", "2026-03-01T12:00:00Z"),
        (86400.5, "s", "1970-01-02T00:00:00.500000Z"),
        ("1700000000123", "ms", "2023-11-14T22:13:20.123000Z"),
        ("20270102", "s", "2027-01-02T00:00:00Z"),
        ("", "s", "2023-11-14T22:13:20Z"),
        (None, "s", "2023-11-14T22:13:20Z"),
    ],
)
def test_times(time, unit, expected):
    decisions, _ = screen([{**GOOD, "time": time}], fields={"time_unit": unit})
    among_others, _ = screen([{**GOOD, "time": time}, GOOD], fields={"time_unit": unit})

    assert decisions[0]["time"] == among_others[0]["time"] == expected


def test_ids_and_segment_values_become_exact_text():
    events = [
        {**GOOD, "id": "007", "mcc": 5411},
        {**GOOD, "id": 2**70, "mcc": 5411.0},
        {**GOOD, "id": "é", "mcc": "a/b"},
        {**GOOD, "id": 0},
    ]

    decisions, _ = screen(events, fields={"segment": "mcc"})

    assert [(decision["id"], decision["segment"]) for decision in decisions.values()] == [
        ("007", "5411/25-50"),
        (str(2**70), "5411/25-50"),
        ("é", "a/b/25-50"),
        ("0", "*/25-50"),
    ]


def test_dotted_names_find_nested_fields_and_flat_keys():
    events = [
        {"id": 1, "score": 0, "tx": {"total": {"eur": "7.5"}}},
        {"id": 2, "score": 0, "tx.total.eur": 8},
        {"id": 3, "score": 0, "tx": {"total": None}},
        {"id": 4, "score": 0, "tx": {"total": {"eur": "x"}}},
        {"id": 5, "score": 0, "tx": 3},
    ]

    decisions, rejected = screen(events, fields={"amount": "tx.total.eur"})

    assert [decision["amount"] for decision in decisions.values()] == [7.5, 8]
    assert [rejected[row].reason for row in sorted(rejected)] == [
        "tx.total.eur is missing",
        "tx.total.eur must be a finite number",
        "tx must be an object",
    ]


def test_model_inputs_are_matched_by_name_and_never_filled_in():
    model, calls = spy_model(
        Input("age", "number"),
        Input("device", "text", nullable=True),
        Input("amount", "number"),
        Input("km", "number", nullable=True, optional=True),
    )
    base = {"id": 1, "amount": 5, "age": "40", "device": 7, "km": True}
    events = [
        base,
        {"id": 1, "amount": 5, "age": 41, "device": None},
        {**base, "age": None},
        {"id": 1, "amount": 5, "age": 1},
        {**base, "age": 13},
    ]

    decisions, rejected = screen(events, model)

    ((numbers, texts),) = calls
    np.testing.assert_array_equal(numbers, [[40, 5, 1], [41, 5, np.nan], [13, 5, 1]])
    assert texts == [["7", None, "7"]]
    assert [(row, decision["model"]) for row, decision in decisions.items()] == [
        (0, "abc"),
        (1, "abc"),
    ]
    assert {row: why.reason for row, why in rejected.items()} == {
        2: "age must be a number",
        3: "device is missing",
        4: "the model raised",
    }


def test_a_field_may_be_a_model_input_and_have_another_role():
    model, calls = spy_model(*(Input(name, "number") for name in ("id", "mcc", "time")))

    decisions, _ = screen(
        [{"id": "007", "amount": 5, "mcc": 5411, "time": 60}], model, fields={"segment": "mcc"}
    )

    assert calls[0][0] == [[7, 5411, 60]]
    _, rejected = screen([{"id": 10**400, "amount": 5, "mcc": 1, "time": 60}], model)
    assert rejected[0].cause == "invalid_field"
    assert [decisions[0][name] for name in ("id", "segment", "time")] == [
        "007",
        "5411/0-10",
        "1970-01-01T00:01:00Z",
    ]


def test_a_ready_score_carries_its_scorers_name():
    decisions, _ = screen([{**GOOD, "by": "v7"}], fields={"model": "by"})

    assert decisions[0]["model"] == "v7"


def test_on_invalid_blocks_those_whose_id_can_be_read():
    messages = [{"id": 1, "amount": "x"}, {**GOOD, "score": 0}, b"{oops", {"id": 10**300}]

    decisions, rejected = screen(messages, screen={"on_invalid": "block", "enforced": False})

    assert sorted(rejected) == [0, 2, 3]
    assert [(d["id"], d["action"], d["fraud_probability"]) for d in decisions.values()] == [
        ("1", "block", None),
        ("a", "allow", 0),
    ]
    assert not any(decision["enforced"] for decision in decisions.values())


def test_a_key_too_long_to_send_on_is_refused():
    decisions, rejected = screen([GOOD], key=b"k" * 2000)

    assert (decisions, rejected[0].cause) == ({}, "too_large")


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.floats(0, 1),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
damaged = st.dictionaries(st.sampled_from(["id", "amount", "score", "time", "kind"]), json_values)


@given(
    st.lists(damaged.map(lambda changes: GOOD | changes) | st.binary() | st.none(), min_size=1),
    st.sampled_from(["skip", "block"]),
)
def test_every_message_has_one_fate_whatever_its_neighbours(messages, on_invalid):
    def fates(batch):
        decisions, rejected = screen(
            batch, fields={"segment": "kind"}, screen={"on_invalid": on_invalid}
        )
        assert decisions.keys() | rejected.keys() == set(range(len(batch)))
        assert on_invalid == "block" or not decisions.keys() & rejected.keys()
        return [
            (decisions.get(row, {}) | {"decided_at": 0}, rejected.get(row))
            for row in range(len(batch))
        ]

    assert fates(messages) == [fates([message])[0] for message in messages]


def connect(amount):
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    fields = [{"field": "id", "type": "string"}, {"field": "amount", "type": "bytes", **decimal}]
    return {"schema": {"type": "struct", "fields": fields}, "payload": {**GOOD, "amount": amount}}


@pytest.mark.parametrize(
    "message",
    [
        {**GOOD, "unused": float("nan"), "note": 'NaN "NaN" Infinity', "far": [-float("inf")]},
        b"\xef\xbb\xbf" + json.dumps(GOOD).encode(),
        b"\0\0\0\0\x07" + json.dumps(GOOD).encode(),
        connect("C7g="),
    ],
)
def test_json_as_other_writers_send_it(message):
    decisions, _ = screen([message, GOOD, message])

    assert [(each["id"], each["amount"]) for each in decisions.values()] == [("a", 30)] * 3


def test_connects_decimals_are_read_where_fields_name_the_payload():
    fields = {name: f"payload.{name}" for name in ("id", "amount", "score")}

    decisions, rejected = screen(list(map(connect, ["1234", "C7g=", 30, "30"])), fields=fields)

    assert [each["amount"] for each in decisions.values()] == [-26588.24, 30, 30]
    assert list(rejected) == [3]


@pytest.mark.parametrize(
    ("written", "utc"),
    [
        ("2026-03-01 12:00:00 UTC", "2026-03-01T12:00:00Z"),
        ("2026-03-01 12:00:00.000 -0800", "2026-03-01T20:00:00Z"),
        ("2026-03-01T13:00:00+01:00[Europe/Paris]", "2026-03-01T12:00:00Z"),
        ("2026-03-01T12:00Z[UTC]", "2026-03-01T12:00:00Z"),
        ("05:39", "2023-11-14T22:13:20Z"),
    ],
)
def test_times_as_processors_write_them(written, utc):
    assert screen([{**GOOD, "time": written}])[0][0]["time"] == utc


def test_a_time_in_parts_and_a_segment_of_several_fields():
    event = {**GOOD, "day": "2026-03-01", "clock": "05:39", "to": {"country": "DE"}, "via": 3}
    fields = {"time": ["day", "clock"], "segment": ["to.country", "via"]}

    decisions, _ = screen([event] * 3, fields=fields)

    assert {(each["time"], each["segment"]) for each in decisions.values()} == {
        ("2026-03-01T05:39:00Z", "DE:3/25-50")
    }


@given(st.lists(st.lists(st.integers(1, 9), max_size=4), min_size=1), st.integers(0, 2))
def test_a_path_may_index_an_array(baskets, at):
    events = [{**GOOD, "items": [{"sku": "x", "amount": x} for x in each]} for each in baskets]

    decisions, rejected = screen(events, fields={"amount": f"items.{at}.amount"})

    expected = {row: each[at] for row, each in enumerate(baskets) if len(each) > at}
    assert {row: each["amount"] for row, each in decisions.items()} == expected
    assert {why.reason for why in rejected.values()} <= {f"items.{at}.amount is missing"}


def test_amounts_are_converted_and_a_currency_with_no_rate_is_named():
    written = [(1250, "eur"), (1250, "JPY"), (1250, "KWD"), (1250, "GBP"), (12.5, "EUR"), (5, None)]
    money = {"minor_units": True, "base": "EUR", "rates": {"JPY": 0.006, "KWD": 3}}

    events = [{**GOOD, "amount": amount, "currency": code} for amount, code in written]
    decisions, rejected = screen(events, money=money)

    assert [each["amount"] for each in decisions.values()] == [12.5, 7.5, 3.75]
    assert "no rate for GBP" in rejected[3].reason
    assert "whole number of minor units" in rejected[4].reason
    assert "currency must be" in rejected[5].reason


def test_refunds_and_what_passes_through_need_no_score():
    model, calls = spy_model(Input("age", "number"))
    events = [{"id": 1, "amount": -30}, {"id": 2, "type": "payout"}, {**GOOD, "age": 4}]

    decisions, _ = screen(events, model, screen={"pass_through": {"type": ["payout"]}})

    assert [(x["amount"], x["fraud_probability"], x["action"]) for x in decisions.values()] == [
        (-30, None, "allow"),
        (None, None, "allow"),
        (30, 0.6, "block"),
    ]
    assert decisions[1]["segment"] == "*/*"
    assert calls == [([[4.0]], [])]


def test_mostly_negative_amounts_are_not_allowed_as_refunds():
    decisions, rejected = screen([{**GOOD, "amount": -30}] * 30 + [GOOD])

    assert list(decisions) == [30]
    assert "payments_are_negative" in rejected[0].reason


@pytest.mark.parametrize(
    ("message", "name"),
    [
        (b"\0\0\0\0\x07\x02a", "[schema_registry] url"),
        (b"\x08\x96\x01", "Protobuf"),
        (b"<a/>", "XML"),
    ],
)
def test_another_framing_is_named(message, name):
    assert name in screen([message])[1][0].reason
