"""Profiles agree with a plain count over all payments, however those arrive."""

import hashlib
import math
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fraudgate.policy.profiles import DAY, FRAUD_WINDOWS, Profile, seconds_in
from fraudgate.profiles.kernels import MOST_FOR_DISTINCT, MOST_PAYMENTS
from fraudgate.profiles.profiles import Profiles
from fraudgate.profiles.rows import NEVER, TIME, ProfileRows
from fraudgate.records.batch import Batch

START = 1_772_323_200  # a Sunday, at midnight
DEFINITIONS = {
    "card": Profile(key="card", distinct=["shop"]),
    "pair": Profile(key=["card", "shop"], windows=["2s", "45d"]),
}


class Payment(NamedTuple):
    id: str
    time: int
    amount: float
    card: str | None
    shop: str | None
    known: tuple[int, int] | None = None  # as a fraud: from, and until


def rows_of(profiles, payments):
    columns = {
        "id": [each.id for each in payments],
        "time": np.array([each.time for each in payments], np.int64) * 10**6,
        "amount": np.array([each.amount for each in payments], float),
        "key card": [each.card for each in payments],
        "key shop": [each.shop for each in payments],
    }
    return profiles.hasher.rows(Batch(range(len(payments)), columns, np.empty(0)))


def with_frauds(payments, definitions=DEFINITIONS):
    profiles, frauds = Profiles(definitions, b"secret"), [x for x in payments if x.known]
    since, until = np.array([each.known for each in frauds], np.int64).reshape(-1, 2).T
    profiles.add_frauds(rows_of(profiles, frauds).as_frauds(since, until))
    return profiles


def by_hand(payment, earlier, everything, profile):
    def key(each):
        return [getattr(each, name) for name in profile.key]

    def within(window, others):
        same = [each for each in others if key(each) == key(payment)]
        return [each for each in same if 0 <= payment.time - each.time < seconds_in(window)]

    if None in key(payment):
        return dict.fromkeys([*profile.payment_inputs, *profile.fraud_inputs], math.nan)
    inputs = {}
    for window in profile.windows:
        past = within(window, earlier)
        total = sum(each.amount for each in past)
        inputs[f"count_{window}"], inputs[f"total_{window}"] = len(past), total
        inputs[f"amount_ratio_{window}"] = payment.amount / total * len(past) if total else math.nan
        for name in profile.distinct:
            latest = sorted(past, key=lambda each: each.time)[-MOST_FOR_DISTINCT:]
            inputs[f"distinct_{name}_{window}"] = len({getattr(x, name) for x in latest} - {None})
    ages = [payment.time - each.time for each in past] or [math.nan]
    inputs["seconds_since_last"], inputs["seconds_since_first"] = min(ages), max(ages)
    frauds = [x for x in everything if x.known and x.known[0] <= payment.time < x.known[1]]
    inputs["fraud_share"] = len(within(window, frauds)) / len(past) if past else math.nan
    for window in FRAUD_WINDOWS:
        inputs[f"frauds_{window}"] = len(within(window, frauds))
    recent = within(max("30d", profile.windows[-1], key=seconds_in), frauds)
    ages = [(payment.time - each.time) / DAY for each in recent] or [math.nan]
    inputs["days_since_last_fraud"], inputs["days_since_first_fraud"] = min(ages), max(ages)
    return inputs


def expected(payment, earlier, everything):
    inputs = {
        f"profiles.{name}.{each}": value
        for name, profile in DEFINITIONS.items()
        for each, value in by_hand(payment, earlier, everything, profile).items()
    }
    days, seconds = divmod(payment.time - START, DAY)
    return inputs | {"profiles.hour": seconds // 3600, "profiles.weekday": (days + 6) % 7}


def assert_as_by_hand(profiles, inputs, *arguments):
    found = dict(zip(profiles.names, inputs.tolist(), strict=True))
    assert found == pytest.approx(expected(*arguments), nan_ok=True)


@st.composite
def payments(draw):
    edges = st.sampled_from([0, 1, 2, 600, 3600, DAY, 7 * DAY, 30 * DAY, 45 * DAY, 90 * DAY])
    drawn = []
    for number in range(draw(st.integers(1, 25))):
        time = START + draw(edges) + draw(edges | st.integers(0, 3))
        since = time + 1 + draw(edges)
        known = st.sampled_from([None, (since, NEVER), (since, since + draw(edges))])
        card, shop = (
            draw(st.sampled_from(["a", "a", "b", None])),
            draw(st.sampled_from([*"xy", None])),
        )
        amount = draw(st.integers(0, 99_999)) / 100
        drawn.append(Payment(str(number), time, amount, card, shop, draw(known)))
    return drawn


@settings(max_examples=150)
@given(payments(), st.data())
def test_a_payment_sees_what_is_known_and_earlier_and_counts_once(sent, data):
    profiles, known = with_frauds(sent), []
    batches = st.lists(st.lists(st.sampled_from(sent), min_size=1), min_size=1, max_size=8)

    for batch in data.draw(batches):  # late, out of order, and delivered again
        known = sorted(dict.fromkeys([*known, *batch]), key=lambda each: each.time)
        if data.draw(st.booleans()):
            profiles.add_payments(rows_of(profiles, batch))
            continue
        for payment, inputs in zip(batch, profiles.measure(rows_of(profiles, batch)), strict=True):
            assert_as_by_hand(profiles, inputs, payment, known[: known.index(payment)], sent)


def test_expiry_and_growth_change_no_input(monkeypatch):
    monkeypatch.setattr("fraudgate.profiles.profiles.REDELIVERED_ROWS", 2000)
    random = np.random.default_rng(0)
    times = np.sort(random.integers(START, START + 400 * DAY, 60_000)).tolist()
    cards, shops = random.zipf(1.3, len(times)) % 3000, random.integers(0, 900, len(times))
    sent = [
        Payment(
            str(n), time, n % 977 / 4, str(card), str(shop), None if n % 20 else (time + 9, NEVER)
        )
        for n, (time, card, shop) in enumerate(zip(times, cards, shops, strict=True))
    ]
    profiles, sizes = with_frauds(sent), []

    for start in range(0, len(sent), 1500):
        inputs = profiles.measure(rows_of(profiles, sent[start : start + 1500]))
        sizes.append(profiles.histories["pair"].bytes)
        for at in range(start, start + 3):
            own = [each for each in sent[:at] if each.card == sent[at].card]
            assert_as_by_hand(profiles, inputs[at - start], sent[at], own, own)

    assert sizes[-1] < 1.2 * sizes[len(sizes) // 2]


def test_a_reversed_label_is_taken_back():
    fraud = Payment("1", START, 5, "a", "x", (START + 10, NEVER))
    profiles = with_frauds([fraud, fraud._replace(known=(START + 10, START + 20))])
    later = [Payment(f"p{n}", START + n, 5, "a", "x") for n in (9, 10, 19, 20)]

    inputs = profiles.measure(rows_of(profiles, later))

    assert inputs[:, profiles.names.index("profiles.card.frauds_7d")].tolist() == [0, 1, 1, 0]


def flood(profiles, keys, first):
    table = np.column_stack([np.arange(len(keys)) + first] * 3 + [keys])
    table[:, TIME] = START + table[:, TIME] // 100
    return profiles.measure(ProfileRows((profiles.histories["card"].key,), table))


def test_a_flood_of_new_keys_stays_within_the_limit_and_is_announced():
    definitions = {"card": Profile(key="card", windows=["1h"])}
    profiles, random = Profiles(definitions, b"", most_bytes=4_000_000), np.random.default_rng(0)

    for first in range(0, 1_000_000, 2000):
        flood(profiles, keys := random.integers(-(2**63), 2**63, 2000), first)
        assert profiles.histories["card"].bytes < 4_400_000

    assert flood(profiles, keys, first + 2000)[:, 0].mean() > 0.95  # the newest are remembered
    assert "profile_memory_mb" in profiles.warnings(definitions)[0]


def test_one_hot_key_is_bounded():
    profiles = Profiles({"card": Profile(key="card", windows=["30d"])}, b"")

    for first in range(0, 4 * MOST_PAYMENTS, 100_000):
        counts = flood(profiles, np.full(100_000, 7), first)[:, 0]
        assert counts[0] == min(first, MOST_PAYMENTS)

    assert profiles.histories["card"].bytes < 80 * MOST_PAYMENTS


def test_payments_dated_far_ahead_make_nothing_expire(monkeypatch):
    monkeypatch.setattr("fraudgate.profiles.profiles.REDELIVERED_ROWS", 2000)
    profiles = Profiles(DEFINITIONS, b"")
    first = [Payment(str(n), START, 1, str(n), "x") for n in range(2000)]
    profiles.measure(rows_of(profiles, first), now=START)

    for day in range(400, 420):
        wrong = [x._replace(time=START + day * DAY, card=f"{day} {x.card}") for x in first]
        profiles.measure(rows_of(profiles, wrong), now=START)

    again = [each._replace(id=f"again {each.id}") for each in first]
    assert (profiles.measure(rows_of(profiles, again), now=START)[:, 0] == 1).all()


def test_a_profile_is_cold_until_payments_cover_its_window():
    card = {"card": DEFINITIONS["card"]}
    profiles = Profiles(card, b"")
    assert "cover 0% of its 30d window" in profiles.warnings(card)[0]

    for day in range(30):
        own = [Payment(f"{day} {n}", START + day * DAY, 1, "a", None) for n in range(1100)]
        profiles.add_payments(rows_of(profiles, own))
        assert bool(profiles.warnings(card)) == (day < 19)


def test_hashes_depend_on_the_secret_and_on_nothing_else():
    one, other = (Profiles(DEFINITIONS, secret).hasher for secret in (b"one", b"other"))

    # Stored rows depend on this staying the same.
    digest = hashlib.blake2s(b"4111", key=hashlib.blake2s(b"one").digest(), digest_size=8).digest()
    assert one.hashes([["4111", None]]).tolist() == [
        int.from_bytes(digest, "little", signed=True),
        0,
    ]
    assert one.hashes([["4111111111111111"]]) != other.hashes([["4111111111111111"]])
    assert one.hashes([["ab"], ["c"]]) != one.hashes([["a"], ["bc"]])


def test_history_warms_a_profile_in_whatever_order_it_comes():
    card = {"card": DEFINITIONS["card"]}
    profiles, now = Profiles(card, b""), START + 90 * DAY
    history = [Payment(str(n), START + n * DAY // 10, 1, str(n), None) for n in range(900)]
    wrong = [Payment(f"w{n}", now + (99 + n) * DAY, 1, "a", None) for n in range(60)]
    live = [Payment(f"l{n}", now, 1, "a", None) for n in range(2000)]

    for payments in (wrong, history, history[:300], live):
        profiles.add_payments(rows_of(profiles, payments), now)

    assert profiles.coverage("card") == 1
