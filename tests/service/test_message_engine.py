import json
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fraudgate.models.model import Input, Model, Scores
from fraudgate_stream.screen.message_engine import MessageEngine
from fraudgate_stream.settings import Settings

STAMP_MS = 1_700_000_000_000
GOOD = {"id": "a", "amount": 30, "score": 0.7}


def screen(messages, model=None, key=None, **sections):
    """The decisions by position, and the rejections by position."""
    settings = Settings(**sections)
    policy = settings.blank_policy().replace(default=0.5, model=model and model.hash)
    engine = MessageEngine(policy, model, settings)
    records = [
        SimpleNamespace(key=key, value=m if isinstance(m, bytes | None) else json.dumps(m).encode())
        for m in messages
    ]
    encoded = engine.decide(records, np.full(len(records), float(STAMP_MS)), datetime.now(UTC))
    text, starts, ends = encoded.messages
    decisions = [json.loads(text[a:b].tobytes()) for a, b in zip(starts, ends, strict=True)]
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
        (b'{"id": 1, "amount": NaN, "score": 0}', "not_json", "not valid JSON"),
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
            for bad in (-0.01, "inf", "NaN", "1,250", None, True, 10**400)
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
        {"id": 4, "score": 0, "tx": {"total": {"eur": -1}}},
        {"id": 5, "score": 0, "tx": 3},
    ]

    decisions, rejected = screen(events, fields={"amount": "tx.total.eur"})

    assert [decision["amount"] for decision in decisions.values()] == [7.5, 8]
    assert [rejected[row].reason for row in sorted(rejected)] == [
        "tx.total.eur is missing",
        "tx.total.eur must be a finite number, 0 or more",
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
    messages = [{"id": 1, "amount": -1}, {**GOOD, "score": 0}, b"{oops", {"id": 10**300}]

    decisions, rejected = screen(messages, screen={"on_invalid": "block", "enforced": False})

    assert list(rejected) == [0, 2, 3]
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
