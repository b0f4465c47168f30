"""Things that once made the feedback loop lose money, or let an attacker steer it."""

from dataclasses import replace
from datetime import timedelta
from functools import cache
from itertools import product

import numpy as np
import polars as pl
import pytest

from benchmarks.scenarios import FLAT, LABEL, MARGIN, REPORTED, SCORE, TIME, generated
from fraudgate.learning.estimates import Estimates
from fraudgate.learning.outcomes import count_outcomes
from fraudgate.learning.recalibrate import recalibrate
from fraudgate.learning.run import accept_proposal, with_costs
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.traffic import expit, logit
from fraudgate.offline.backtest import LOOP, NEVER_UPDATED, decide_rows
from fraudgate.offline.scored import Scored
from fraudgate.offline.tune import tune
from fraudgate.optimise.rows import price
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy

BASE = generated(per_day=3000, history_days=20, days=24, median_delay_days=5, seed=2)
SMALL = generated(per_day=100, history_days=40, days=40, seed=2)
SETTINGS = RecalibrateSettings()
SEGMENT = "*/50-100"


def tuned_on(rows, costs=FLAT):
    return tune(Scored.of(rows), Policy(default=None, costs=costs))


def history(scenario):
    return scenario.rows.filter(scenario.start > TIME)


@cache
def tuned():
    return tuned_on(history(BASE))


def blocked(policy, rows):
    return decide_rows(rows, policy, BASE.end).blocked


def cost(policy, rows):
    truth = Scored.of(rows)
    prices = price(truth.is_fraud, policy.costs, truth.details(policy))
    return prices.costs(blocked(policy, rows)).sum()


def archived(scenario, policy, until=None):
    until = until or scenario.end
    rows = scenario.rows.filter(TIME.is_between(scenario.start, until))
    label = pl.when(until >= REPORTED).then("label")
    rows = rows.with_columns(label=label, blocked=blocked(policy, rows))
    return count_outcomes(rows, policy.segmentation)


def run_on(scenario, policy=None, days=None):
    """One run, at the end or some days after the middle, had the policy decided all along."""
    policy = policy or tuned_on(history(scenario))
    until = scenario.end if days is None else scenario.middle + timedelta(days)
    outcomes = archived(scenario, policy, until)
    return recalibrate(outcomes, policy, SETTINGS, scenario.limits, at=until)


def excess(result):
    return result.totals[LOOP].cost / result.totals[NEVER_UPDATED].cost - 1


def kinds(*runs):
    return {alert.kind for run in runs for alert in run.alerts}


def shift(run):
    return run.evidence.score_shifts.get(SEGMENT, 0)


def moved(before, after):
    thresholds = [policy.learned_threshold(SEGMENT) for policy in (before, after)]
    return np.diff(logit(np.array(thresholds)))[0]


def test_a_small_merchant_follows_drift_with_few_labels():
    result = SMALL.drift(2).run()
    assert max(run.evidence.fraud_labels for run in result.runs) < 100
    assert result.runs[-1].evidence.fraud_labels < SETTINGS.min_fraud_labels
    assert excess(result) < -0.15 and not kinds(*result.runs)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_shift_is_followed_with_no_labels_at_all(by_hand):
    policy = Policy(default=0.5) if by_hand else tuned()
    run = run_on(BASE.drift(-2).lost_reports(1), policy)
    assert run.status == "published" and "the scores have shifted" in run.reason
    assert moved(policy, run.policy_to_publish) == pytest.approx(-2 if by_hand else -1, abs=0.2)


@pytest.mark.parametrize("costs", [FLAT, MARGIN], ids=["flat", "margin"])
@pytest.mark.parametrize("change", ["low_risk_leaves", "low_risk_joins"])
def test_a_new_mix_of_traffic_costs_nothing_and_raises_no_alert(change, costs):
    result = getattr(BASE, change)().run(costs)
    assert excess(result) <= 0.02 and not kinds(*result.runs)
    assert not any(map(shift, result.runs))


@pytest.mark.parametrize(
    ("change", "drift"),
    [
        ("low_risk_leaves", 2),
        ("low_risk_joins", -2),
        *product(["weekly_cycle", "growth"], [0, 2, -2]),
    ],
)
def test_drift_is_told_from_a_change_in_volume(change, drift):
    scenario = getattr(BASE, change)().drift(drift)
    policy = tuned_on(history(scenario))
    for days in (3, 5, 8, 10):
        run = run_on(scenario, policy, days)
        assert shift(run) == pytest.approx(drift, abs=0.5) and not kinds(run)


def test_a_loosening_is_taken_back_when_its_shift_has_gone_whatever_the_labels_say():
    scenario = BASE.drift(1, BASE.middle + timedelta(2) > TIME).lost_reports(0.4)
    loosened = run_on(scenario, tuned(), days=2).policy_to_publish
    assert moved(tuned(), loosened) > 0.7
    assert moved(tuned(), run_on(scenario, loosened, days=4).policy_to_publish) < 0.001


def test_scores_on_a_new_scale_earn_no_loosening_beyond_their_shift():
    usual = BASE.lost_reports(0.4)
    assert moved(tuned(), run_on(usual, tuned()).policy_to_publish) > 0.1
    run = run_on(usual.rescored(lambda x: x / 2, SCORE < 0.2), tuned())
    assert not shift(run) and moved(tuned(), run.policy_to_publish or tuned()) < 0.001


def test_a_mix_that_changed_before_the_window_is_no_shift():
    scenario = generated(per_day=1000, history_days=15, days=50).low_risk_leaves()
    assert run_on(scenario).evidence.score_shifts == {}


def test_thresholds_tuned_on_a_sample_follow_drift_and_see_no_surge():
    run = run_on(BASE.drift(-2), tuned_on(history(BASE).gather_every(10)))
    assert shift(run) == pytest.approx(-2, abs=0.3) and not kinds(run)


@pytest.mark.parametrize(("change", "drift"), [("low_risk_leaves", 0), ("weekly_cycle", 2)])
def test_a_basis_of_policy_format_1_tells_drift_from_a_new_mix(change, drift):
    stored = tuned().basis.model_dump(include={"costs", "calibration", "score_distribution"})
    stored["profile"] = {name: row[:4] for name, row in stored["profile"].items()}
    run = run_on(getattr(BASE, change)().drift(drift), tuned().replace(basis=stored))
    assert shift(run) == pytest.approx(drift, abs=0.3)


@pytest.mark.parametrize("size", [1, 0.1])
def test_an_attack_cannot_use_up_the_flag_rate_to_loosen_thresholds(size):
    result = BASE.blocked_attack(max_flag_rate=0.14, size=size).run()
    assert result.decisions.filter(id="attack")["is_fraud"].mean() >= 0.99
    alerted = [run for run in result.runs if kinds(run) == {"surge"}]
    assert len(alerted) >= 6 and not kinds(result.runs[-1])
    assert all(run.needs_operator and "/50-100" in run.alerts[0].message for run in alerted[2:6])
    assert alerted[5].proposal.flag_rate == pytest.approx(0.14, abs=0.001)
    ordinary = result.decisions.filter(pl.col("id") != "attack")
    after = ordinary["time"] > BASE.middle
    assert ordinary.filter(after)["is_fraud"].mean() > 0.85 * ordinary["is_fraud"].mean()


def test_an_attack_loosens_nothing_while_reports_are_missing():
    run = run_on(BASE.blocked_attack(max_flag_rate=0.14).lost_reports(1), tuned(), days=5)
    assert (run.status, kinds(run)) == ("held", {"reports_missing", "surge"})


def test_low_scoring_card_tests_raise_an_alert_that_names_their_segment():
    tests = BASE.rows.filter(BASE.middle < TIME, SCORE < 0.1).with_columns(
        amount=1.0, value=pl.lit("dining")
    )
    run = run_on(replace(BASE, rows=pl.concat([BASE.rows, tests])), tuned(), days=2)
    assert [alert.message for alert in run.alerts] == [
        "traffic is far above its usual volume in dining/0-10"
    ]


@pytest.mark.parametrize(("score", "alerts"), [(0.01, set()), (0.6, {"surge"})])
def test_traffic_that_stays_becomes_usual_unless_it_is_flagged(score, alerts):
    stays = BASE.rows.filter(BASE.start + timedelta(5) < TIME).with_columns(
        score=score, amount=300.0, value=pl.lit("dining"), label=False, label_time=None
    )
    scenario = replace(BASE, rows=pl.concat([BASE.rows, stays.gather_every(2)]))
    assert kinds(run_on(scenario, tuned(), days=-5)) == {"surge"}
    run = run_on(replace(scenario, limits=Limits(max_flag_rate=0.14)), tuned())
    assert kinds(run) == alerts and "broke a limit" not in run.reason


RESCALINGS = {
    "stretched": lambda x: 4 * x - 20,
    "near 1": lambda x: x + 18,
    "cubed": lambda x: x**3 / 30,
    "exponential": lambda x: (x / 2).exp() / 3 - 5,
    "ranks": lambda x: 8 * x.rank() / x.len() - 4,
}


@pytest.mark.parametrize("change", RESCALINGS.values(), ids=RESCALINGS)
def test_tuning_on_another_scale_costs_the_same(change):
    other, is_later = BASE.on_another_scale(change), BASE.start <= TIME
    on_other = cost(tuned_on(history(other)), other.rows.filter(is_later))
    assert on_other < 1.03 * cost(tuned(), BASE.rows.filter(is_later))


@pytest.mark.parametrize("name", ["stretched", "cubed"])
def test_the_loop_on_another_scale_loses_nothing(name):
    result = BASE.on_another_scale(RESCALINGS[name]).run()
    assert excess(result) < 0.03 and not kinds(*result.runs)


@pytest.mark.parametrize("seed", range(3))
def test_tuning_on_few_rows_hardly_depends_on_the_scale(seed):
    few, later = history(BASE).gather_every(10, offset=seed), BASE.start <= TIME
    plain = cost(tuned_on(few), BASE.rows.filter(later))
    for change in RESCALINGS.values():
        other = BASE.on_another_scale(change)
        policy = tuned_on(history(other).gather_every(10, offset=seed))
        assert cost(policy, other.rows.filter(later)) == pytest.approx(plain, rel=0.02)


@pytest.mark.parametrize(
    "narrow", [lambda x: x / 100, lambda x: 0.08 / (1 + (3 - x).exp())], ids=["logits", "scores"]
)
def test_scores_too_close_together_to_count_hold_the_worker_and_give_no_estimate(narrow):
    scenario = BASE.on_another_scale(narrow)
    policy = tuned_on(history(scenario))
    run = run_on(scenario, policy)
    assert (run.status, kinds(run)) == ("held", {"not_learning"})
    estimates = Estimates(archived(scenario, policy), policy, SETTINGS)
    assert estimates.effect(policy, BASE.end).cost_per_day is None and not estimates.stale


@pytest.mark.parametrize("drift", [2, -2])
def test_a_shift_is_seen_when_most_scores_are_0(drift):
    zeros_stay, zeros_cross = BASE.mostly_zeros().drift(drift), BASE.drift(drift).mostly_zeros()
    for scenario in (zeros_stay, zeros_cross):
        assert shift(run_on(scenario, days=3)) == pytest.approx(drift, abs=0.3)


@pytest.mark.parametrize("zeros", [0.7, 0.9])
def test_an_attack_is_no_shift_when_most_scores_are_0(zeros):
    run = run_on(BASE.mostly_zeros(zeros).attack(), days=4)
    assert run.evidence.score_shifts == {} and "surge" in kinds(run)


def as_from_a_forest(scenario, trees=30):
    """Each score is the share of some trees' votes, and about four in five get none."""
    chance = expit(logit(scenario.rows["score"].to_numpy()) - 4.5)
    votes = np.random.default_rng(0).binomial(trees, chance)
    return replace(scenario, rows=scenario.rows.with_columns(score=votes / trees))


@pytest.mark.parametrize(
    "coarsen", [as_from_a_forest, lambda each: each.mostly_zeros(0.92)], ids=["forest", "cut off"]
)
def test_zeros_that_drift_into_low_scores_keep_their_risk_and_raise_no_alert(coarsen):
    scenario = generated(per_day=500, history_days=40, days=50, seed=5, apart=2.2)
    early = replace(scenario, start=scenario.start - timedelta(40))  # so its middle is day 5
    result = coarsen(replace(early.drift(2), start=scenario.start)).run()
    assert excess(result) < 0 and not kinds(*result.runs)
    last = result.runs[-1].evidence
    assert 2 / 3 < last.reports / last.expected_reports < 3 / 2


@pytest.mark.parametrize("drift", [2, -2])
def test_a_shift_is_counted_once_where_days_are_pooled(drift):
    scenario = generated(per_day=1000, history_days=40, days=24, seed=3).drift(drift)
    scenario = scenario.mostly_zeros(0.92 if drift > 0 else 0.6)
    policy = tuned_on(history(scenario))
    for days in range(1, 9):
        shifts = run_on(scenario, policy, days).evidence.score_shifts.values()
        assert max(map(abs, shifts), default=0) < 3


def test_the_present_never_passes_the_wall_clock():
    rows = BASE.drift(2).rows.filter(BASE.start <= TIME)
    year = timedelta(365)
    misdated = rows.tail(5000).with_columns(TIME + year, REPORTED + year)
    clean, dirty = (
        recalibrate(
            archived(replace(BASE, rows=each), tuned(), BASE.end + 2 * year),
            tuned(),
            SETTINGS,
            Limits(),
            at=BASE.end + timedelta(hours=2),
        )
        for each in (rows, pl.concat([rows, misdated]))
    )
    assert dirty.transaction_time == clean.transaction_time <= BASE.end
    assert dirty.policy_to_publish.thresholds == pytest.approx(clean.policy_to_publish.thresholds)


@pytest.mark.parametrize("is_fraud", [False, True])
def test_one_huge_amount_moves_no_fit_or_estimate_far(is_fraud):
    def with_huge(rows):
        huge = rows.tail(1).with_columns(amount=1e308, score=0.3, label=is_fraud)
        return pl.concat([rows, huge])

    rows = BASE.rows.filter(BASE.start <= TIME)
    assert cost(tuned_on(with_huge(history(BASE))), rows) < 1.01 * cost(tuned(), rows)
    clean, dirty = (
        Estimates(archived(replace(BASE, rows=each), tuned()), tuned(), SETTINGS).effect(
            tuned(), BASE.end
        )
        for each in (rows, with_huge(rows))
    )
    assert dirty.cost_per_day == pytest.approx(clean.cost_per_day, rel=0.05)
    assert dirty.fraud_stopped_per_day == pytest.approx(clean.fraud_stopped_per_day, rel=0.05)


def test_tune_chooses_on_held_out_rows_and_says_which_won():
    assert "thresholds by segment won on held-out rows" in tuned().reason
    # Fraud is certain above a level and rare below it, which no smooth curve can follow.
    is_fraud = (SCORE > 0.9) | (pl.int_range(pl.len()) % 500 == 0)
    rows = BASE.rows.with_columns(label=is_fraud, label_time=pl.when(is_fraud).then(TIME))
    scenario = replace(BASE, rows=rows)
    policy = tuned_on(history(scenario))
    assert "one threshold won on held-out rows" in policy.reason
    assert policy.thresholds == {} and policy.default == pytest.approx(0.9, abs=0.001)
    published = run_on(scenario, policy).policy_to_publish
    assert published is None or abs(moved(policy, published)) < 0.1
    published = run_on(scenario.drift(2), policy, days=3).policy_to_publish
    assert moved(policy, published) == pytest.approx(1, abs=0.01)


def test_labels_alone_cannot_multiply_the_block_rate():
    poisoned = (pl.int_range(pl.len()) % 4 == 0) & (SCORE > 0.05)
    rows = BASE.rows.with_columns(label=LABEL | poisoned, label_time=pl.when(poisoned).then(TIME))
    scenario, policy = replace(BASE, rows=rows), tuned()
    for days in range(6):
        run = run_on(scenario, policy, days)
        policy = run.policy_to_publish or policy
    usual = blocked(tuned(), rows).mean()
    assert 1.5 * usual < blocked(policy, rows).mean() < 2.1 * usual
    assert run.needs_operator and run.proposal.flag_rate > 3 * usual


def test_costs_that_multiply_the_block_rate_wait_for_an_operator():
    policy = with_costs(tuned(), CostMatrix("amount", 0.01))
    run = run_on(BASE, policy)
    assert (run.status, run.needs_operator) == ("waiting", True) and "double" in run.reason
    assert run.proposal.flag_rate > 0.5
    assert accept_proposal(policy, run.proposal.policy).basis.costs == policy.costs


def test_a_week_of_being_unable_to_learn_raises_an_alert():
    unlabelled, by_hand = BASE.lost_reports(1), Policy(default=0.5)
    early, late = (run_on(unlabelled, by_hand, days) for days in (-7, -4))
    assert (early.status, kinds(early)) == ("warming_up", set())
    assert (late.status, kinds(late)) == ("warming_up", {"not_learning"})
    unused = by_hand.replace(model="another", created_at=BASE.start)
    outcomes = archived(BASE, by_hand)
    assert kinds(recalibrate(outcomes, unused, SETTINGS, Limits(), at=BASE.end)) == {"not_learning"}
