"""Previews and statements of money, against simulated payments whose truth is known."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.estimates import COSTS, SETTINGS, Replay
from benchmarks.scenarios import LABEL, SCORE, TIME, generated
from fraudgate.learning.estimates import Estimates
from fraudgate.learning.money import count_ledger, statement
from fraudgate.learning.outcomes import count_outcomes
from fraudgate.learning.risk import Risk, Terms
from fraudgate.offline.backtest import decide_rows
from fraudgate.policy.policy import Override, Policy

DAYS = 40
AMOUNT = pl.col("amount")


@pytest.fixture(scope="module")
def played():
    scenario = generated(per_day=4000, history_days=20, days=DAYS, median_delay_days=5)
    return Replay(scenario, COSTS["flat"])


def with_rows(played, rows):
    changed = Replay.__new__(Replay)
    vars(changed).update(vars(played), rows=rows)
    return changed


def estimates_of(played, policy=None, labels_behind=0):
    outcomes = played.archived(played.end, labels_behind)[1]
    return Estimates(outcomes, policy or played.policies[-1], SETTINGS)


def money_of(played):
    return statement(*played.archived(played.end), played, SETTINGS)


def test_the_estimates_are_within_a_fifth_of_the_truth_and_within_their_intervals(played):
    for figures in (played.report(), played.preview(played.end)):
        for truth, estimate, low, high in figures.values():
            assert estimate == pytest.approx(truth, rel=0.2)
            assert 0 < low < truth < high < 2 * truth


def test_savings_are_close_to_what_the_other_policies_would_have_cost(played):
    def cost(flagged):
        each = AMOUNT * (LABEL & ~flagged) + 5 * (flagged & ~LABEL)
        return played.rows.select(each.sum()).item()

    money = money_of(played)

    for name, other in {"no_screening": pl.lit(False), "half": SCORE >= 0.5}.items():
        saving = money.total.estimates[f"saving_against_{name}"]
        truth = cost(other) - cost(pl.col("blocked"))
        assert saving.value == pytest.approx(truth, rel=0.2) and saving.low < truth < saving.high
    assert (money.total.surge_stopped, money.notes) == (0, [])


def test_a_preview_is_close_to_what_a_policy_really_does(played):
    tuned, estimates, live = played.policies[0], estimates_of(played), played.rows
    policy = tuned.replace(overrides={"travel/*": Override(threshold=0.9)})
    effect = estimates.effect(policy, played.end)
    flagged = decide_rows(live, policy, played.end).blocked
    flags, missed = live.filter(flagged), live.filter(~flagged, "label")
    alarms = (~flags["label"]).sum()
    assert effect.flags_per_day == pytest.approx(len(flags) / DAYS, rel=0.05)
    assert effect.false_positives_per_day == pytest.approx(alarms / DAYS, rel=0.05)
    cost = missed["amount"].sum() + 5 * alarms
    assert effect.cost_per_day == pytest.approx(cost / DAYS, rel=0.2)

    curve = estimates.cost_curve("*/50-100")
    cheapest = curve.thresholds[np.argmin(curve.cost_per_day)]
    assert cheapest == pytest.approx(tuned.threshold_for("*/50-100", played.end), abs=0.1)


def test_with_no_labels_a_preview_counts_flags_and_guesses_nothing(played):
    half = Policy(default=0.5)
    estimates = estimates_of(with_rows(played, played.rows.with_columns(label=False)), half)
    effect = estimates.effect(half, played.end)
    assert effect.flag_rate == pytest.approx((played.rows["score"] >= 0.5).mean(), rel=0.05)
    assert effect.cost_per_day is None and estimates.cost_curve("*/50-100").thresholds == []


@pytest.mark.parametrize("days", [5, 15, 60])
def test_stale_labels_are_named_and_the_approved_calibration_is_used(played, days):
    truth, estimate, low, high = played.preview(played.end, days)["fraud_stopped"]

    assert estimates_of(played, labels_behind=days).stale and not estimates_of(played).stale
    assert estimate == pytest.approx(truth, rel=0.2) and low < truth < high


def test_stale_labels_with_no_approved_calibration_give_no_estimate(played):
    half = Policy(default=0.5)

    effect = estimates_of(played, half, labels_behind=15).effect(half, played.end)

    assert effect.fraud_stopped_per_day is None


def test_the_interval_is_wide_where_the_blocked_scores_lie_far_beyond_any_outcome(played):
    # The model gives half of the fraud a very high score, and cannot tell the other half at all.
    is_seen = LABEL & (pl.int_range(pl.len()) % 2 == 0)
    scores = pl.when(is_seen).then(0.999).otherwise(SCORE.shuffle(seed=0) / 4)
    blind = with_rows(played, played.rows.with_columns(score=scores, blocked=is_seen))
    half = Policy(default=0.5)

    low, high = (
        estimates_of(blind, half).effect(half, played.end).intervals["fraud_stopped_per_day"]
    )

    truth = blind.rows.filter("blocked")["amount"].sum() / DAYS
    assert low < truth < 1.3 * high


@pytest.mark.parametrize("hours", [3, 48])
def test_a_surge_of_card_tests_is_not_counted_as_good_customers(played, hours):
    since = played.end - timedelta(hours=hours)
    small = played.rows.filter(AMOUNT < 10, SCORE < 0.2)
    tests = small.sample(5000, with_replacement=True, seed=0).with_columns(
        time=since + pl.duration(seconds=pl.int_range(5000) * hours * 3600 // 5000),
        value=pl.lit("travel"),
        label=False,
    )
    tight = played.policies[-1].replace(overrides={"travel/0-10": Override(threshold=0.0)})
    calm, attacked = (
        estimates_of(with_rows(played, pl.concat([played.rows, *more]))).effect(tight, played.end)
        for more in ([], [tests])
    )

    assert calm.surge_per_day == 0
    assert attacked.surge_flags_per_day == pytest.approx(5000 / 8, rel=0.05)
    assert attacked.false_positives_per_day == pytest.approx(calm.false_positives_per_day, rel=0.15)


def test_the_day_that_an_attack_is_stopped_does_not_look_costly(played):
    day = (played.end - timedelta(3)).date()
    blocked = played.rows.filter("blocked", TIME.dt.date() == day)
    attack = blocked.sample(8000, with_replacement=True, seed=0).with_columns(label=True)

    calm = money_of(played).days[day]
    attacked = money_of(with_rows(played, pl.concat([played.rows, attack]))).days[day]

    assert attacked.realised_cost == pytest.approx(calm.realised_cost)
    assert attacked.surge_stopped == pytest.approx(8000, rel=0.05)
    after, before = (each.estimates["cost_of_flags"].value for each in (attacked, calm))
    as_false_alarms = 5 * len(attack)
    assert abs(after - before) < 0.02 * as_false_alarms
    assert attacked.estimates["fraud_stopped"].high > attack["amount"].sum()


def test_intervals_hold_nine_sums_in_ten_where_the_probabilities_are_exact():
    random = np.random.default_rng(0)
    p, amounts = random.uniform(0, 0.5, 300), random.lognormal(3, 0.5, 300)
    terms = Risk(np.ones(300), np.zeros(300), p, 0).terms(amounts, 0)
    estimate = Terms(*terms.sum(axis=0)).estimate()

    sums = (random.random((2000, 300)) < p) @ amounts

    assert np.mean((estimate.low < sums) & (sums < estimate.high)) == pytest.approx(0.9, abs=0.02)


ANY_ROWS = st.fixed_dictionaries(
    {
        "day": st.sampled_from([-4000, 0, 1, 2, 3, 4, 9, 30, 400]),
        "amount": st.sampled_from([0.0, 20.0, 1e9]),
        "score": st.sampled_from([0.0, 0.3, 0.6, 1.0, None]),
        "value": st.sampled_from([None, "travel", "a/b"]),
        "model": st.sampled_from([None, "old", "new"]),
        "blocked": st.booleans(),
        "enforced": st.booleans(),
        "label": st.sampled_from([None, True, False]),
        "weight": st.sampled_from([1.0, 200.0]),
    }
)


@settings(max_examples=40, deadline=None)
@given(st.lists(ANY_ROWS, min_size=1, max_size=25))
def test_on_any_rows_the_estimates_stay_within_what_was_blocked(played, rows):
    types = {"score": pl.Float64, "value": pl.String, "model": pl.String, "label": pl.Boolean}
    rows = pl.DataFrame(rows, schema_overrides=types).with_columns(
        time=played.start + pl.duration(days="day"), policy_version=0
    )
    bands = played.policy(0).segmentation

    money = statement(
        count_ledger(rows, bands), count_outcomes(rows, bands), bands, played, SETTINGS
    )

    scored = rows.drop_nulls("score")
    assert sum(day.decisions for day in money.days.values()) == scored["weight"].sum()
    for day in money.days.values():
        alarms = day.estimates["false_alarms"]
        assert -1e-6 <= alarms.low <= alarms.high <= day.stopped + 1e-6
        assert (alarms.high > 0) == (day.stopped > 0) or alarms.value is not None
        assert day.estimates["fraud_stopped"].high <= day.amount_stopped * (1 + 1e-9) + 1e-6
