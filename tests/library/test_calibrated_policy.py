from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.scenarios import generated
from fraudgate.errors import FraudgateError
from fraudgate.learning.thresholds import LimitError
from fraudgate.learning.traffic import MAX_VALUES
from fraudgate.learning.tuning import calibrated_policy, calibrated_probability
from fraudgate.offline import pooling
from fraudgate.offline.assessment import assess
from fraudgate.offline.backtest import decide_rows
from fraudgate.offline.scored import Scored
from fraudgate.offline.tune import tune
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy

NOW = datetime(2026, 1, 1, tzinfo=UTC)
DAYS = 20
ROWS = generated(history_days=0, days=DAYS).rows


def tuned(rows=ROWS, costs=None, **options):
    blank = Policy(default=None, costs=costs or CostMatrix(cost_fn="amount"))
    options = {"values": rows["value"], "times": rows["time"], **options}
    return calibrated_policy(rows["label"], rows["score"], rows["amount"], blank, **options)


def flagged(policy, rows=ROWS):
    return rows.filter(decide_rows(rows, policy, NOW).blocked)


def cost(rows, flags):
    return (
        rows.filter("label")["amount"].sum()
        + flags.select(pl.when("label").then(-pl.col("amount")).otherwise(5).sum()).item()
    )


def test_the_probability_recovers_a_bent_curve():
    random = np.random.default_rng(0)
    logits = random.normal(-1, 2, 200_000)
    truth = 0.005 + 0.9 / (1 + np.exp(4 - 1.5 * logits))
    scores, amounts = 1 / (1 + np.exp(-logits)), np.full(len(logits), 40.0)
    policy = calibrated_policy(
        random.random(len(truth)) < truth, scores, amounts, Policy(default=0.5)
    )
    error = np.log(calibrated_probability(policy, scores, amounts) / truth)
    assert np.quantile(np.abs(error), 0.9) < 0.15


@pytest.mark.parametrize(
    ("costs", "break_even"),
    [
        (CostMatrix(120, 5), 5 / 125),
        (CostMatrix(120, 5, cost_tn=-3, cost_tp=20), 8 / 108),
        (CostMatrix("2 * amount + 20", "0.1 * amount"), 4 / 104),
        (CostMatrix(120, 5, segments={"travel": {"cost_fp": 30}}), 30 / 150),
    ],
)
def test_a_threshold_sits_where_a_flag_breaks_even(costs, break_even):
    policy = tuned(ROWS.with_columns(amount=40.0), costs)
    at_threshold = calibrated_probability(
        policy, [policy.threshold_for("travel/25-50", NOW)], [40], ["travel"]
    )
    assert at_threshold[0] == pytest.approx(break_even, rel=1e-3)


@pytest.mark.parametrize(
    ("costs", "cause"),
    [
        (CostMatrix(120, 0), "would be blocked"),
        (CostMatrix(120, -1), "would be blocked"),
        (CostMatrix(120, "amount - 5"), r"\*/0-10 would be blocked"),
        (CostMatrix(120, 5, cost_tn="0.01 * amount"), r"\*/250-500 would be blocked"),
        (CostMatrix(segments={"travel": {"cost_tn": 5}}), "travel/0-10 would be blocked"),
        (CostMatrix(0, 5), "would be allowed"),
        (CostMatrix("amount", segments={"1000+": {"cost_fn": 0}}), "would be allowed"),
    ],
)
def test_costs_that_reward_a_wrong_decision_are_refused(costs, cause):
    with pytest.raises(FraudgateError, match=cause):
        tuned(costs=costs)


def test_payments_smaller_than_the_fee_for_stopping_them_are_allowed():
    policy = tuned(costs=CostMatrix("amount", "0.1 * amount", cost_tp=15))

    assert policy.thresholds["*/0-10"] is None
    assert policy.thresholds["*/100-250"] < 1


def test_the_calibrated_policy_beats_the_best_single_threshold_on_new_rows():
    fresh = generated(history_days=0, days=DAYS, seed=5).rows
    singles = (
        fresh.filter(pl.col("score") >= threshold) for threshold in np.linspace(0.05, 0.95, 19)
    )
    assert cost(fresh, flagged(tuned(), fresh)) < 0.9 * min(cost(fresh, each) for each in singles)


def test_an_unseen_value_gets_the_threshold_of_its_band():
    policy = tuned()
    assert policy.threshold_for("new/100-250", NOW) == policy.thresholds["*/100-250"]
    assert policy.threshold_for("new/100-250", NOW) < policy.threshold_for("new/10-25", NOW)


@settings(max_examples=20)
@given(
    rate=st.none() | st.floats(0.002, 0.2),
    per_day=st.none() | st.floats(1, 300),
    precision=st.none() | st.floats(0.05, 0.7),
    digits=st.sampled_from([1, 2, 9]),
)
def test_the_rows_tuned_on_meet_the_limits(rate, per_day, precision, digits):
    rows = ROWS.gather_every(5).with_columns(pl.col("score").round(digits))
    limits = Limits(
        max_flag_rate=rate, max_false_positives_per_day=per_day, min_precision=precision
    )
    try:
        flags = flagged(tuned(rows, limits=limits), rows)
    except FraudgateError as error:
        assert "set min_precision to" in str(error)
        return
    assert len(flags) <= (rate or 1) * len(rows)
    assert (~flags["label"]).sum() <= (per_day or np.inf) * DAYS
    assert flags["label"].sum() >= (precision or 0) * len(flags) - 1e-9


def test_a_budget_is_spent_in_full_and_where_it_saves_most():
    flags = flagged(tuned(limits=Limits(max_flag_rate=0.02)))
    assert len(flags) == pytest.approx(0.02 * len(ROWS), abs=2)
    assert cost(ROWS, flags) < 0.85 * cost(ROWS, ROWS.top_k(len(flags), by="score"))


def test_an_unreachable_precision_names_one_that_can_be_reached():
    rows = ROWS.with_columns(pl.col("score").clip(upper_bound=0.8), amount=40.0, value=None)
    with pytest.raises(FraudgateError, match="set min_precision to") as refusal:
        tuned(rows, limits=Limits(min_precision=0.9))
    reachable = float(str(refusal.value).split()[-3])
    assert (
        flagged(tuned(rows, limits=Limits(min_precision=reachable)), rows)["label"].mean()
        >= reachable
    )


def test_a_weight_counts_as_that_many_rows():
    weights = np.where(ROWS["label"], 1, 2)
    repeated = tuned(pl.concat([ROWS, ROWS.filter(~pl.col("label"))])).thresholds
    assert tuned(weights=weights).thresholds == pytest.approx(repeated, rel=1e-3)


def test_thousands_of_values_make_a_bounded_policy():
    policy = tuned(values=np.arange(len(ROWS)) % 5000)
    assert len(policy.segment_values) <= MAX_VALUES


@pytest.mark.parametrize(
    "rescore",
    [
        lambda score: 0.5 + (score - 0.5) / 100,
        lambda score: score**8,
        lambda score: pl.when(score < 0.1).then(0.0).when(score > 0.97).then(1.0).otherwise(score),
    ],
    ids=["narrow", "tiny", "saturated"],
)
def test_the_scale_of_the_scores_hardly_matters(rescore):
    rows = ROWS.with_columns(score=rescore(pl.col("score")))
    assert cost(rows, flagged(tuned(rows), rows)) < 1.05 * cost(ROWS, flagged(tuned()))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label": False}, "both fraud and good"),
        ({"score": 0.3}, "every score is the same"),
        ({"score": 1 - pl.col("score")}, "fraud has lower scores"),
        ({"score": 2 * pl.col("score")}, "between 0 and 1"),
        ({"score": float("nan")}, "NaN"),
        ({"amount": -1.0}, "negative"),
    ],
)
def test_rows_that_teach_nothing_are_refused(change, cause):
    with pytest.raises(FraudgateError, match=cause):
        tuned(ROWS.with_columns(**change))


def test_a_damaged_calibration_is_refused():
    policy = tuned()
    basis = policy.basis.model_dump()
    basis["calibration"]["heights"] = basis["calibration"]["heights"][::-1]
    with pytest.raises(FraudgateError, match="must rise"):
        policy.replace(basis=basis)


@pytest.mark.parametrize("outliers", [2, 500])
def test_scores_of_0_and_1_among_narrow_ones_leave_the_policy_as_good(outliers):
    narrow = ROWS.with_columns(score=0.45 + pl.col("score") / 10)
    extreme = narrow.head(outliers).with_columns(score=pl.int_range(pl.len()) % 2 * 1.0)
    clean, dirty = tuned(narrow), tuned(pl.concat([narrow, extreme]))
    assert cost(narrow, flagged(dirty, narrow)) < 1.05 * cost(narrow, flagged(clean, narrow))


def scored(rows):
    return Scored(
        *(rows[name].to_numpy() for name in ("label", "score", "amount")), None, rows["time"]
    )


@pytest.mark.parametrize("method", ["sweep", "calibrated"])
def test_a_stray_date_adds_nothing_to_a_daily_budget(method):
    stray = ROWS.head(1).with_columns(time=datetime(1970, 1, 1, tzinfo=UTC))
    rows, limits = pl.concat([stray, ROWS]), Limits(max_false_positives_per_day=10)
    policy = tune(scored(rows), Policy(default=None), limits, method)
    assert 8 * DAYS < (~flagged(policy)["label"]).sum() <= 10 * DAYS


def test_tune_gives_one_threshold_where_no_calibrated_policy_meets_the_limits():
    # Small payments hold the surest fraud, but calibration spends its few flags on large ones.
    score = np.linspace(0.01, 0.99, 5000)
    label = np.random.default_rng(0).random(len(score)) < score**3
    amount = np.where((score < 0.7) & (np.arange(len(score)) % 2 == 0), 2000.0, 10.0)
    blank, limits = Policy(default=None), Limits(max_flag_rate=0.01, min_precision=0.8)
    with pytest.raises(LimitError):
        calibrated_policy(label, score, amount, blank, limits=limits)
    flags = score >= tune(Scored(label, score, amount), blank, limits).default
    assert 0 < flags.mean() <= 0.01 and label[flags].mean() >= 0.8


@pytest.mark.parametrize("digits", [2, 15])
@pytest.mark.parametrize(
    "limit",
    [{}, {"max_flag_rate": 0.01}, {"min_precision": 0.6}, {"max_false_positives_per_day": 3}],
)
def test_pooled_rows_tune_as_well_and_keep_to_the_limits(limit, digits, monkeypatch):
    rows = ROWS.with_columns(pl.col("score").round(digits))
    blank, limits = Policy(default=None), Limits(**limit)

    def effect(rows):
        policy = tune(Scored.of(rows), blank, limits)
        return policy, assess(policy, Scored.of(rows)).tuned

    _, exact = effect(rows)
    monkeypatch.setattr(pooling, "MOST_UNPOOLED_ROWS", 0)
    policy, pooled = effect(rows)

    assert pooled.cost < 1.02 * exact.cost
    assert pooled.flag_rate <= limit.get("max_flag_rate", 1)
    assert pooled.precision >= limit.get("min_precision", 0)
    assert pooled.false_positives_per_day <= limit.get("max_false_positives_per_day", np.inf)
    assert effect(rows.reverse())[0].thresholds == pytest.approx(policy.thresholds)


def test_pooling_keeps_the_commonest_values_and_those_with_costs_of_their_own(monkeypatch):
    monkeypatch.setattr(pooling, "MAX_VALUES", 2)
    values = np.repeat(["a", "b", "c", "d", "e"], [10, 400, 20, 500, 70])
    rows = ROWS.head(1000).with_columns(value=values, label=pl.int_range(1000) % 9 == 0)
    blank = Policy(default=None, costs=CostMatrix(segments={"c": {"cost_fp": 9}}))

    few, _ = pooling.pooled(Scored.of(rows), blank)

    totals = pl.select(value=few.segment_values, rows=few.weights).group_by("value").sum()
    assert dict(totals.rows()) == {None: 80, "b": 400, "c": 20, "d": 500}
    assert few.amounts @ few.weights == pytest.approx(rows["amount"].sum())


def test_the_score_distribution_keeps_its_stored_key():
    policy = tuned()
    stored = policy.model_dump(mode="json")
    assert stored["basis"]["profile"].keys() == policy.basis.score_distribution.keys() != set()
    assert Policy.model_validate(stored) == policy
