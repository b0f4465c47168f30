"""Review bands save the most within their capacity, and the worker learns under them and rules."""

from dataclasses import replace
from datetime import timedelta
from itertools import combinations_with_replacement, product

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.scenarios import generated
from fraudgate import CostMatrix, FraudgateError, Limits, Policy, Segmentation, read_policy
from fraudgate.learning.forecast import Forecast
from fraudgate.learning.outcomes import ANSWERED, BY_RULE, REVIEWED, count_outcomes
from fraudgate.learning.rule_effect import rule_effect
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.tuning import with_review_bands
from fraudgate.offline.backtest import LOOP, decide_rows
from fraudgate.offline.scored import Scored
from fraudgate.offline.tune import tune
from fraudgate.policy.basis import Basis, Calibration
from fraudgate.policy.review import Review
from fraudgate.records.decisions import Action
from fraudgate.synthetic import START
from testbed.commands import configure, run, run_json

COSTS = CostMatrix("amount", "0.15 * amount + 5")
HONEST = Basis(costs=COSTS, calibration=Calibration(knots=(-30, 30), heights=(-30, 30)))
BASE = generated(per_day=2500, history_days=15, days=24, median_delay_days=3)
REVIEW = Review(max_per_day=40)


def expected_costs(risk, amount, review):
    """Of allowing, blocking and reviewing."""
    missed, declined = risk * amount, (1 - risk) * (0.15 * amount + 5)
    errors = missed * (1 - review.catch_rate) + declined * review.false_decline_rate
    return missed, declined, review.cost + errors


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.builds(
        Review,
        max_per_day=st.integers(1, 10),
        cost=st.sampled_from([0, 3, 20]),
        catch_rate=st.sampled_from([0.5, 0.9, 1]),
        false_decline_rate=st.sampled_from([0, 0.02, 0.3]),
    ),
    st.sampled_from([None, 0.05, 0.6]),
)
def test_the_three_way_table_is_the_best_of_all(seed, review, fixed_threshold):
    amounts, random = (20, 150, 600), np.random.default_rng(seed)
    risks = np.sort(random.uniform(0, 0.9, (3, 4)) ** 2)
    by = Segmentation(band_edges=(40, 260, 940))  # the amounts are the middles of these bands
    thresholds = [fixed_threshold or (0.15 * x + 5) / (1.15 * x + 5) for x in amounts]
    named = {f"*/{band}": each for band, each in zip(by.bands, thresholds, strict=False)}
    policy = Policy(
        default=0.5, thresholds=named, segmentation=by, costs=COSTS, basis=HONEST, review=review
    )
    rows = pl.DataFrame({"score": risks.ravel(), "amount": np.repeat(amounts, 4).astype(float)})
    costs = np.array(expected_costs(rows["score"].to_numpy(), rows["amount"].to_numpy(), review))
    two_way = (risks >= np.array(thresholds)[:, None]).astype(int)

    banded = with_review_bands(policy, rows["score"], rows["amount"], days=1)

    scored = rows.with_columns(id=pl.lit("a"), time=START, value=None)
    actions = decide_rows(scored, banded, START).actions
    best = np.inf
    for spans in product(combinations_with_replacement(range(5), 2), repeat=3):
        trial = two_way.copy()
        for row, (start, end) in enumerate(spans):
            trial[row, start:end] = Action.REVIEW
        # A band lies around its threshold.
        is_whole = all((np.diff([[0, 2, 1][x] for x in row]) >= 0).all() for row in trial)
        if is_whole and (trial == Action.REVIEW).sum() <= review.max_per_day:
            best = min(best, costs[trial.ravel(), range(12)].sum())
    assert (actions == Action.REVIEW).sum() <= review.max_per_day
    assert costs[actions, range(12)].sum() == pytest.approx(best)


@pytest.mark.parametrize("scenario", [BASE, BASE.drift(1.5), BASE.growth(1.5)])
def test_the_worker_keeps_the_load_at_the_capacity_and_reviews_save_money(scenario):
    result = replace(scenario, review=REVIEW).run(COSTS)

    reviews = result.decisions.filter(action="review")
    lately = reviews.filter(pl.col("time") > scenario.end - timedelta(7))
    assert len(lately) / 7 == pytest.approx(40, rel=0.15)
    assert result.totals[LOOP].reviews == len(reviews)
    assert result.totals[LOOP].cost < 0.9 * result.totals["With no rules or review"].cost
    assert not [alert for each in result.runs for alert in each.alerts]


@pytest.fixture(scope="module")
def tuned():
    history = BASE.rows.filter(pl.col("time") < BASE.start)
    return tune(Scored.of(history), Policy(default=None, costs=COSTS, review=REVIEW), Limits())


def fitted_risk(rows, policy):
    """The fraud that the worker expects among the last week's higher scores, as a share."""
    forecast = Forecast(count_outcomes(rows, policy.segmentation), policy, RecalibrateSettings())
    recent = forecast.window.recent
    return forecast.expected_fraud[recent.logit > 1].sum() / recent.count[recent.logit > 1].sum()


@pytest.fixture(scope="module")
def settled():
    return BASE.rows.filter(pl.col("time") >= BASE.start).with_columns(final=True, label_time=None)


@pytest.mark.parametrize("errs", [0.02, 0.2])
def test_verdicts_teach_as_much_as_the_truth_would(tuned, settled, errs):
    policy = tuned.replace(review=Review(catch_rate=0.7, false_decline_rate=errs))
    rows = pl.concat([settled, settled.filter("label")])  # twice the fraud that it was tuned on
    is_case, chance = pl.col("score") > 0.7, np.random.default_rng(0).random(len(rows))
    declined = is_case & (pl.when("label").then(0.7).otherwise(errs) > chance)
    reviewed = rows.with_columns(
        blocked=declined,
        route=is_case * (REVIEWED | ANSWERED),
        label=declined | pl.col("label"),
        final=~is_case,
    )

    assert fitted_risk(reviewed, policy) == pytest.approx(fitted_risk(rows, policy), rel=0.15)


def test_traffic_that_a_rule_spares_does_not_move_the_fit(tuned, settled):
    spared = settled.filter(pl.col("score") > 0.7).with_columns(label=False, route=BY_RULE)
    rows = pl.concat([settled, spared, spared], how="diagonal")

    assert fitted_risk(rows, tuned) == pytest.approx(fitted_risk(settled, tuned))


def matches(count, frauds, age_days, after=Action.BLOCK):
    return pl.select(
        time=START - timedelta(age_days),
        amount=100.0,
        score=0.02,
        value=None,
        before=Action.ALLOW.value,
        after=after.value,
        went_through=True,
        label=pl.when(pl.int_range(count) < frauds).then(True),
        final=False,
    )


def test_a_rules_gain_follows_what_was_reported_on_its_matches():
    policy = Policy(default=0.5, costs=COSTS, basis=HONEST)

    fresh, guilty, innocent = (
        rule_effect(matches(*each), policy, 10, START)
        for each in ((500, 0, 0), (500, 200, 10), (500, 0, 90))
    )

    assert not fresh.has_evidence
    assert (fresh.gain.low, fresh.gain.high) == (-500 * 20, 500 * 100)
    assert fresh.fraud_stopped.value == pytest.approx(500 * 2)
    # Half of all reports are due by now, so 200 stand for about 400.
    assert guilty.fraud_stopped.value == pytest.approx(40_000, rel=0.1) and guilty.gain.low > 0
    assert innocent.has_evidence and innocent.gain.high < -9000
    review = rule_effect(matches(500, 500, 1, Action.REVIEW), policy, 10, START)
    assert review.gain.value == pytest.approx(500 * (90 - 3))


def test_tune_and_predict_know_of_review_only_when_it_is_configured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = BASE.rows.head(25_000).rename({"label": "is_fraud"})
    rows.write_parquet("rows.parquet")
    rows.drop("time", "label_time").write_parquet("untimed.parquet")
    plain = run_json("tune", "rows.parquet")["assessment"]
    assert not read_policy("threshold.json").uses_review

    configure(review={"max_per_day": 40})
    assessment = run_json("tune", "rows.parquet")["assessment"]

    assert assessment["without_review"]["cost"] == plain["tuned"]["cost"]
    assert assessment["tuned"]["cost"] < 0.95 * plain["tuned"]["cost"]
    assert assessment["tuned"]["reviews_per_day"] == pytest.approx(40, abs=0.2)
    predicted = run_json("predict", "rows.parquet", "--out", "out.csv")
    assert predicted["reviews"] == assessment["tuned"]["reviews"]
    assert "With no review" in run("tune", "rows.parquet")
    with pytest.raises(FraudgateError, match="needs a time column"):
        run("tune", "untimed.parquet")
