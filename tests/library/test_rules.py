"""Rules decide as a plain evaluator does, row by row, whichever way a payment comes in."""

import json
import math
import operator
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudgate import Fields, FraudgateError, Policy, predict_fraud, write_policy
from fraudgate.engine import Engine
from fraudgate.io.decision_messages import encode_decisions
from fraudgate.io.events import EventDecoder
from fraudgate.io.packed import Packed
from fraudgate.policy.policy import Override
from fraudgate.policy.rules import Rule
from fraudgate.rules.conditions import parse_condition
from testbed.commands import configure, run_json
from testbed.raw_payments import raw_payments

NOW = datetime(2026, 3, 1, tzinfo=UTC)
WORDS = ["US", "NA", "us", "4999", "499912", "o'k"]
LISTS = {"vip": {"US": math.inf, "4999": NOW.timestamp() + 1, "us": NOW.timestamp()}}
COMPARISONS = {"=": "eq", "<>": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def decide(events, policy, lists=LISTS, now=NOW):
    """The decision messages that a screener would write, and what it would reject."""
    engine = Engine(policy, None, Fields(), lists=lists)
    raw = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in events]
    decided = engine.decide(EventDecoder(engine.schema).decode(Packed.of(raw), 10**6), now)
    assert decided.transactions.rejected == {}
    return list(map(json.loads, encode_decisions(decided)))


def payment(score=0.1, **fields):
    return {"id": "a", "time": "2026-03-01T00:00:00Z", "amount": 20, "score": score, **fields}


def value_of(event, name):
    for key in name.split("."):
        event = event.get(key) if isinstance(event, dict) else None
    return None if isinstance(event, dict | list) else event


def text_of(event, name):
    return None if (value := value_of(event, name)) is None else str(value)


def number_of(event, name):
    try:
        return float(value_of(event, name))
    except (TypeError, ValueError):
        return None


def sql_logic(sql, test, *readers):
    """A condition with its evaluator, which gives None for unknown."""

    def evaluate(event):
        values = [read(event) for read in readers]
        return None if None in values else test(*values)

    return sql, evaluate


def quoted(word):
    return "'" + word.replace("'", "''") + "'"


@st.composite
def plain_conditions(draw):
    one, other = draw(st.lists(st.sampled_from(["x", "card.bin", "y"]), min_size=2, max_size=2))
    numeric = draw(st.sampled_from([one, "amount", "score"]))
    sign = draw(st.sampled_from(list(COMPARISONS)))
    compare, limit = (
        getattr(operator, COMPARISONS[sign]),
        draw(st.sampled_from([-1, 0.5, 20, 4999])),
    )
    numeric = "amount" if numeric == "score" and limit != 0.5 else numeric
    unbounded = one if numeric == "score" else numeric
    words = draw(st.lists(st.sampled_from(WORDS), min_size=1, max_size=3))
    text, number = (lambda e: text_of(e, one)), (lambda e: number_of(e, numeric))
    choices = [
        (f"{numeric} {sign} {limit}", lambda x: compare(x, limit), number),
        (f"{limit} {sign} {numeric}", lambda x: compare(limit, x), number),
        (f"{numeric} < {other}", operator.lt, number, lambda e: number_of(e, other)),
        (f"{numeric} NOT BETWEEN 0.3 AND 0.5", lambda x: not 0.3 <= x <= 0.5, number),
        (
            f"{unbounded} IN (20, 4999)",
            lambda x: x in (20, 4999),
            lambda e: number_of(e, unbounded),
        ),
        (f"{one} = {quoted(words[0])}", lambda x: x == words[0], text),
        (f"{one} <> {other}", operator.ne, text, lambda e: text_of(e, other)),
        (f"{one} NOT IN ({', '.join(map(quoted, words))})", lambda x: x not in words, text),
        (f"{one} LIKE '499%'", lambda x: x.startswith("499"), text),
        (f"{one} NOT LIKE 'U%'", lambda x: not x.startswith("U"), text),
        (f"{one} IN @vip", lambda x: x in ("US", "4999"), text),
        (f"{one} IS NULL", bool, lambda e: text(e) is None),
        (f"{one} IS NOT NULL", bool, lambda e: text(e) is not None),
    ]
    return sql_logic(*draw(st.sampled_from(choices)))


def joined(word, first, second):
    def evaluate(event):
        results, settles = (first[1](event), second[1](event)), word == "OR"
        return settles if settles in results else None if None in results else not settles

    return f"({first[0]} {word} {second[0]})", evaluate


conditions = st.recursive(
    plain_conditions(),
    lambda inner: (
        st.builds(joined, st.sampled_from(["AND", "OR"]), inner, inner)
        | inner.map(lambda each: sql_logic(f"NOT ({each[0]})", operator.not_, each[1]))
    ),
    max_leaves=5,
)
values = st.sampled_from([*WORDS, 4999, 20, -3.5, None, [1], {"a": 1}])
events = st.builds(
    lambda fields, score, amount: payment(score, amount=amount, **fields),
    st.fixed_dictionaries(
        {}, optional={"x": values, "y": values, "card": values | st.builds(dict, bin=values)}
    ),
    st.sampled_from([0.1, 0.3, 0.45, 0.5, 0.6, 0.9]),
    st.sampled_from([0.5, 20, 300]),
)
effects = st.sampled_from(["allow", "block", "review", 0.3, 0.6])
rules = st.lists(st.tuples(conditions, effects, st.booleans()), min_size=1, max_size=5)


def plain_decision(event, drawn, band):
    matching = [(f"r{at}", *rest) for at, ((_, holds), *rest) in enumerate(drawn) if holds(event)]
    live = [(name, effect) for name, effect, is_shadow in matching if not is_shadow]
    shadow = {name for name, _, is_shadow in matching if is_shadow}
    score, (low, high) = event["score"], band or (0.5, 0.5)
    action, rule = "block" if score >= high else "review" if score >= low else "allow", None
    own, name = min(((x, name) for name, x in live if isinstance(x, float)), default=(2, None))
    if score >= own and (action != "block" or own < 0.5):
        action, rule = "block", name
    elif own < 0.5 and action == "allow":
        rule = name
    for wanted in ("allow", "block") if action == "block" else ("allow", "block", "review"):
        for name in (name for name, effect in live if effect == wanted):
            return wanted, name, min(own, 0.5), shadow
    return action, rule, min(own, 0.5), shadow


def policy_of(drawn, band):
    named = {
        f"r{at}": Rule(when=sql, shadow=shadow, **{"action" if type(x) is str else "threshold": x})
        for at, ((sql, _), x, shadow) in enumerate(drawn)
    }
    return Policy(default=0.5, rules=named, review_bands={"*/*": band} if band else {})


def outcome(decision):
    shadow = set(filter(None, (decision["shadow_rules"] or "").split(",")))
    return decision["action"], decision["rule"], decision["threshold"], shadow


@settings(max_examples=300)
@given(st.lists(events, min_size=1, max_size=12), rules, st.sampled_from([None, (0.4, 0.7)]))
def test_rules_decide_as_a_plain_evaluator_does(events, drawn, band):
    decisions = decide(events, policy_of(drawn, band))

    assert list(map(outcome, decisions)) == [plain_decision(x, drawn, band) for x in events]
    assert [x["is_fraud"] for x in decisions] == [x["action"] == "block" for x in decisions]


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("read_csv('/etc/passwd') IS NULL", "is no field"),
        ("x IN (SELECT 1)", "is not allowed"),
        ("EXISTS (SELECT 1)", "is not allowed"),
        ("x = 1; y = 2", "one expression"),
        ("amount * 2 > 5", "is no field"),
        ("1 = 1", "is no field"),
        ("x LIKE '%@mail.example'", "only a prefix"),
        ("x > 'a'", "only numbers"),
        ("x = NULL", "IS NULL"),
        ("x = ''", "IS NULL"),
        ("amount = '5'", "is a number"),
        ("score < 30", "from 0 to 1"),
        ("x IN ()", "is not allowed"),
        ("x = 1e999", "neither a number"),
        ("items.0.sku = 'a'", "double quotes"),
        ("x = 'a", "never ends"),
        ("(" * 900 + "x" + ")" * 900, "nested|not valid SQL"),
        ("-- nothing", "one expression|not valid SQL"),
    ],
    ids=lambda text: text[:25],
)
def test_anything_else_that_sql_can_say_is_refused(condition, cause):
    with pytest.raises(FraudgateError, match=cause):
        parse_condition(condition)


def blocking(when, **options):
    return Policy(default=0.5, rules={"it": Rule(when=when, action="block", **options)})


@pytest.mark.parametrize(
    ("when", "fields", "matches"),
    [
        ("pan = 9111111111111111", {"pan": "9111111111111111"}, True),
        ("pan = 9111111111111111", {"pan": 9111111111111112}, False),
        ("bin = '007'", {"bin": 7}, False),
        ("is_new", {"is_new": True}, True),
        ("is_new = FALSE", {"Is New": 0}, True),
        ("\"items.0.sku\" LIKE 'gift_%'", {"items": [{"sku": "gift_50"}]}, True),
        ("\"items.0.sku\" LIKE 'gift_%'", {"items": [{"sku": "gifts"}]}, False),
        ("card IS NULL OR card.bin = '1'", {"card": {"bin": 1}}, True),
        ("bin = '1'", {"Bin": 1, "BIN": 1}, False),
        ("bin = '1'", {"bin": "1" * 5000}, False),
    ],
)
def test_values_are_read_as_everywhere_else(when, fields, matches):
    (decision,) = decide([payment(**fields)], blocking(when))

    assert decision["action"] == ("block" if matches else "allow")


@pytest.mark.parametrize("value", [b'"\xff"', b"1e999", b'{"\xff": 1}', b"1" * 5000, b'"1,234"'])
def test_no_value_keeps_a_payment_from_being_decided(value):
    start = json.dumps(payment()).encode()[:-1]
    events = [start + b', "a": %b, "b": %b, "c": %b}' % (x, x, x) for x in (b"2", value, b"2")]

    decisions = decide(events, blocking("a < 5 AND b = '2' OR c.d = 1"))

    assert [each["action"] for each in decisions] == ["block", "allow", "block"]


def test_payments_that_one_rule_decides_keep_their_own_thresholds():
    named = {
        "young": Rule(when="age < 5", threshold=0.2),
        "all": Rule(when="age > 0", action="review"),
    }

    decisions = decide([payment(age=1), payment(age=9)], Policy(default=0.5, rules=named))

    assert [(x["rule"], x["threshold"]) for x in decisions] == [("all", 0.2), ("all", 0.5)]


def test_a_rule_expires_and_leaves_refunds_alone():
    policy = blocking("x IS NULL", expires_at=NOW + timedelta(hours=1))

    def rules_at(now):
        return [x["rule"] for x in decide([payment(), payment(amount=-5)], policy, now=now)]

    assert rules_at(NOW) == ["it", None]
    assert rules_at(NOW + timedelta(hours=1)) == [None, None]


@pytest.mark.parametrize(
    ("override", "actions"),
    [
        (None, "arrb"),
        (Override(threshold=0.55), "arbb"),
        (Override(threshold=0.05), "bbbb"),
        (Override(threshold=0.55, at_most=True), "arbb"),
        (Override(threshold=0.95, at_most=True), "arrb"),
        (Override(threshold=0.8), "aaab"),
        (Override(threshold=None), "aaaa"),
    ],
)
def test_an_override_comes_before_a_review_band(override, actions):
    overrides = {"*/*": override} if override else {}
    policy = Policy(default=0.5, review_bands={"*/*": (0.4, 0.7)}, overrides=overrides)

    decisions = decide([payment(score) for score in (0.1, 0.45, 0.6, 0.9)], policy)

    assert "".join(each["action"][0] for each in decisions) == actions


@pytest.mark.parametrize("name", ["payments.csv", "payments.parquet", "payments.jsonl"])
def test_files_and_the_library_decide_as_events_do(name, tmp_path):
    bins, ages = ["4999", "007", None, "NA"] * 3, ["1", "x", "40"] * 4
    events = [payment(id=str(n), card={"bin": bins[n]}, age=ages[n]) for n in range(12)]
    named = {
        "spare": Rule(when="card.bin IN @vip", action="allow"),
        "young": Rule(when="age < 5 OR card.bin = '007' OR nowhere = 1", action="block"),
        "odd": Rule(when="card.bin = 'NA'", action="review"),
    }
    write_policy(policy := Policy(default=0.5, rules=named, enforced=False), "threshold.json")
    (tmp_path / "vip.txt").write_text("4999\n")
    frame = pl.DataFrame(events)
    flat = frame.unnest("card", separator=".")
    write = {"csv": flat.write_csv, "parquet": frame.write_parquet, "jsonl": frame.write_ndjson}
    write[name.partition(".")[2]](name)
    expected = [(each["action"], each["rule"]) for each in decide(events, policy)]

    summary = run_json("predict", name, "--out", "out.parquet", "--list", "vip=vip.txt")

    written = pl.read_parquet("out.parquet")
    assert written.select("action", "rule").rows() == expected
    assert len(set(expected)) == 4 and not written["enforced"].any()
    assert summary["warnings"] == ["There is no column 'nowhere', so rules take it as null."]
    for given_as in (events, frame, flat.to_pandas()):
        found = predict_fraud(given_as, None, "threshold.json", lists={"vip": [4999]})
        assert pl.DataFrame(found).select("action", "rule").rows() == expected
    with pytest.raises(FraudgateError, match="names the list vip"):
        predict_fraud(events, None, "threshold.json")


def test_a_rule_on_profiles_works_in_predict_and_backtest():
    configure(profiles={"card": {"key": "card"}})
    rows = raw_payments(3000).with_columns(
        score=pl.col("is_fraud") * 0.2 + pl.col("amount") % 1 / 10
    )
    rows.write_parquet("all.parquet")
    write_policy(blocking("profiles.card.count_1d >= 2"), "threshold.json")
    run_json("features", "all.parquet", "--out", "inputs.parquet")
    matches = pl.read_parquet("inputs.parquet")["profiles.card.count_1d"] >= 2

    run_json("predict", "all.parquet", "--out", "predicted.parquet")
    start = ["--start", rows["time"][1000].isoformat(), "--thresholds", "threshold.json"]
    totals = run_json("backtest", "all.parquet", *start)["totals"]

    assert 0 < matches.mean() < 0.5
    assert pl.read_parquet("predicted.parquet")["is_fraud"].equals(matches)
    assert pl.read_parquet("decisions.parquet")["rule"].is_not_null().equals(matches[1000:])
    assert totals["With no rules or review"]["flag_rate"] == 0
