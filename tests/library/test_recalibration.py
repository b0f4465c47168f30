from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.scenarios import REPORTED, SCORE, TIME, generated
from fraudgate.learning.outcomes import Outcomes, count_outcomes
from fraudgate.learning.recalibrate import recalibrate
from fraudgate.learning.run import Run, accept_proposal, with_costs
from fraudgate.learning.settings import RecalibrateSettings
from fraudgate.learning.traffic import logit
from fraudgate.learning.tuning import calibrated_policy
from fraudgate.offline.backtest import decide_rows
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Override, Policy

BASE = generated(per_day=4000, history_days=20, days=40, median_delay_days=5)
HISTORY, LIVE = BASE.rows.filter(BASE.start > TIME), BASE.rows.filter(BASE.start <= TIME)
NOW = BASE.end
TUNED = calibrated_policy(
    HISTORY["label"],
    HISTORY["score"],
    HISTORY["amount"],
    Policy(default=None),
    values=HISTORY["value"],
)
SEGMENT = "*/50-100"


def flagged_by(policy, rows):
    return decide_rows(rows, policy, NOW).blocked


def archived(rows=LIVE, policy=TUNED, until=NOW):
    """What the archive holds by a given time, had the policy decided the rows."""
    rows = rows.filter(until >= TIME)
    reported = REPORTED.is_null() | (until >= REPORTED)
    blocked = flagged_by(policy, rows)
    rows = rows.with_columns(label=pl.when(reported).then("label"), blocked=blocked)
    return count_outcomes(rows, policy.segmentation)


def run_on(outcomes, policy=TUNED, limits=None, lag=0, **options):
    options = RecalibrateSettings(**options)
    return recalibrate(
        outcomes,
        policy,
        options,
        limits or Limits(),
        at=NOW + timedelta(100),
        collector_lag_seconds=lag,
    )


def drifted(logits):
    return BASE.drift(logits).rows.filter(BASE.start <= TIME)


def moved(before, after, segment=SEGMENT):
    return np.diff(
        logit(np.array([before.threshold_for(segment, NOW), after.threshold_for(segment, NOW)]))
    )[0]


def kinds(run):
    return [alert.kind for alert in run.alerts]


def test_a_policy_that_fits_the_outcomes_is_left_alone_and_the_run_says_what_it_saw():
    outcomes = archived()
    run = run_on(outcomes, run_on(outcomes).proposal.policy)
    assert (run.status, run.alerts, run.policy_to_publish) == ("unchanged", (), None)
    assert run.evidence.reports == pytest.approx(run.evidence.expected_reports, rel=0.2)
    assert run.evidence.report_delay_days == pytest.approx(5, abs=1)
    assert run.proposal.saving.low <= run.proposal.saving.per_day <= run.proposal.saving.high
    assert Run.model_validate_json(run.model_dump_json()) == run


@pytest.mark.parametrize("drift", [2, -2])
def test_drift_is_followed_one_step_a_day_however_often_the_worker_runs(drift):
    rows, policy, start = drifted(drift), TUNED, BASE.middle + timedelta(2)
    for hours in (0, 0, 1, 6, 6, 12, 24, 48, 72):
        outcomes = archived(rows, until=start + timedelta(hours=hours))
        policy = run_on(outcomes, policy, max_step_per_day=0.6).policy_to_publish or policy
        assert abs(moved(TUNED, policy)) <= 0.6 * (1 + hours / 24) + 0.01
    assert moved(TUNED, policy) == pytest.approx(drift, abs=0.3)


def test_loosening_that_no_shift_explains_waits_for_an_operator():
    tight = Policy(default=0.05)
    outcomes = archived(LIVE.with_columns(enforced=False), tight)
    first = run_on(outcomes, tight)
    assert first.needs_operator and moved(tight, first.policy_to_publish) <= 0.151
    second = run_on(outcomes, first.policy_to_publish)
    assert second.status == "waiting" and second.proposal.saving.low > 0

    accepted = accept_proposal(first.policy_to_publish, second.proposal.policy)
    assert moved(TUNED, accepted) == pytest.approx(0, abs=0.3)
    assert run_on(outcomes, accepted).status == "unchanged"


def test_an_attack_that_raises_the_median_score_loosens_nothing():
    rows = BASE.attack().rows.filter(BASE.start <= TIME)
    # The ordinary traffic also dips, so part of the attack hides within the usual volume.
    dips = (BASE.middle < TIME) & ~pl.col("label") & (pl.int_range(pl.len()) % 6 == 0)
    run = run_on(archived(rows.filter(~dips), until=BASE.middle + timedelta(4)))
    assert run.evidence.score_shifts == {} and run.evidence.report_delay_days > 2
    assert moved(TUNED, run.policy_to_publish or TUNED) <= 0.151


def test_a_busy_day_does_not_undo_a_shift_that_was_already_there():
    rows = drifted(2)
    busy = pl.concat([rows, *[rows.filter(NOW - timedelta(1) < TIME)] * 2])
    assert run_on(archived(busy)).evidence.score_shifts[SEGMENT] == pytest.approx(2, abs=0.2)


def test_a_rise_in_scores_that_is_a_real_rise_in_fraud_is_not_followed():
    rows = drifted(1.5)
    truth = 1 / (1 + (1 - SCORE) / SCORE * 39)
    is_fraud = pl.lit(np.random.default_rng(0).random(len(rows))) < truth
    rows = rows.with_columns(label=is_fraud, label_time=pl.when(is_fraud).then(TIME + timedelta(2)))
    assert abs(moved(TUNED, run_on(archived(rows)).proposal.policy)) < 0.4


@pytest.mark.parametrize("label_time", [None, NOW, NOW + timedelta(3000), REPORTED])
def test_replayed_history_with_imported_labels_is_fitted_in_one_run(label_time):
    half = Policy(default=0.5)
    rows = LIVE.with_columns(label_time=label_time, blocked=SCORE >= 0.5)
    run = run_on(count_outcomes(rows, half.segmentation), half)
    assert run.status == "published"
    for segment in ("*/250-500", "*/500-1000"):
        assert moved(TUNED, run.policy_to_publish, segment) == pytest.approx(0, abs=0.4)


@pytest.mark.parametrize("policy", [Policy(default=0.5), TUNED], ids=["by hand", "tuned"])
@pytest.mark.parametrize("label_time", [None, NOW])
def test_a_labelled_file_replayed_with_no_times_is_not_taken_for_a_flood(policy, label_time):
    rows = LIVE.with_columns(time=NOW, label_time=label_time, blocked=flagged_by(policy, LIVE))
    run = run_on(count_outcomes(rows, policy.segmentation), policy)
    assert moved(TUNED, run.proposal.policy) == pytest.approx(0, abs=0.3)


def test_only_the_current_model_is_fitted_and_a_new_one_warms_up():
    is_new = NOW - timedelta(2) < TIME
    rows = LIVE.with_columns(model=pl.when(is_new).then(pl.lit("new")).otherwise(pl.lit("old")))
    for policy in (TUNED.replace(model="new"), TUNED):
        run = run_on(archived(rows), policy)
        assert run.status == "warming_up"
        assert run.evidence.transactions == len(rows.filter(is_new))
    assert run_on(archived(rows), TUNED.replace(model="newest")).status == "warming_up"


def test_wrongly_dated_events_change_nothing():
    rows = drifted(2)
    strays = rows.head(2).with_columns(
        time=pl.Series([NOW + timedelta(9000), NOW - timedelta(9000)])
    )
    clean = run_on(archived(rows))
    dirty = run_on(Outcomes.concat([archived(rows), count_outcomes(strays, TUNED.segmentation)]))
    assert dirty.transaction_time == clean.transaction_time
    assert dirty.policy_to_publish.thresholds == pytest.approx(clean.policy_to_publish.thresholds)


def by_source(rows):
    two_in_five = pl.int_range(pl.len()) % 5 < 2
    return rows.with_columns(
        source=pl.when(two_in_five).then(pl.lit("bank")).otherwise(pl.lit("shop"))
    )


def without_reports(rows, lost):
    return rows.with_columns(label=pl.col("label") & ~lost.fill_null(False))


LATELY = NOW - timedelta(8)


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (without_reports(LIVE, pl.int_range(pl.len()) % 5 > 0), "reports_missing"),
        (without_reports(LIVE, LATELY < REPORTED), "reports_missing"),
        (
            without_reports(by_source(LIVE), (LATELY < REPORTED) & (pl.col("source") == "bank")),
            "source_silent",
        ),
        (
            LIVE.with_columns(score=pl.when(LATELY < TIME).then(0.2).otherwise(SCORE)),
            "constant_scores",
        ),
        (
            LIVE.with_columns(score=pl.when(LATELY < TIME).then(1 - SCORE).otherwise(SCORE)),
            "inverted_scores",
        ),
        (LIVE.with_columns(SCORE.shuffle(0)), "degenerate_fit"),
    ],
    ids=["lost", "stalled", "one source", "constant", "inverted", "noise"],
)
def test_outcomes_that_cannot_be_trusted_raise_an_alert(rows, kind):
    run = run_on(archived(rows))
    assert (run.status, kinds(run), run.policy_to_publish) == ("held", [kind], None)


def test_inverted_scores_hold_from_their_first_day():
    rows = BASE.rescored(lambda logit: -logit).rows.filter(BASE.start <= TIME)
    for days in (1, 3):
        outcomes = archived(rows, until=BASE.middle + timedelta(days))
        run = run_on(outcomes, limits=Limits(max_flag_rate=0.2))
        assert (run.status, kinds(run)) == ("held", ["inverted_scores"])


def test_a_jump_in_the_scores_holds_until_an_operator_accepts_it():
    outcomes = archived(drifted(6), until=BASE.middle + timedelta(2))
    run = run_on(outcomes)
    assert (run.status, kinds(run), run.needs_operator) == ("held", ["score_jump"], True)
    accepted = accept_proposal(TUNED, run.proposal.policy)
    assert moved(TUNED, accepted) == pytest.approx(6, abs=0.4)
    assert run_on(outcomes, accepted).alerts == ()


def test_the_flag_rate_keeps_to_its_limit_while_reports_are_missing():
    rows = without_reports(drifted(2), pl.int_range(pl.len()) % 5 > 0)
    outcomes, limits = archived(rows), Limits(max_flag_rate=0.05)
    run = run_on(outcomes, limits=limits)
    assert (run.status, kinds(run)) == ("published", ["reports_missing"])
    published = run.policy_to_publish
    flagged = flagged_by(published, rows.filter(LATELY < TIME))
    assert flagged.mean() == pytest.approx(0.05, rel=0.05)
    assert published.basis.anchor == pytest.approx(TUNED.thresholds)
    assert run_on(outcomes, published, limits).status == "held"
    assert run_on(outcomes, limits=limits, propose_only=True).status == "held"
    assert run_on(outcomes, limits=limits, lag=5000).status == "held"


def test_healthy_sources_of_different_speeds_raise_no_alert():
    quick = pl.when(pl.col("source") == "shop", "label").then(TIME).otherwise(REPORTED)
    rows = by_source(LIVE).with_columns(label_time=quick)
    for day in range(4, 40, 5):
        assert run_on(archived(rows, until=BASE.start + timedelta(day))).alerts == ()


def test_a_lagging_collector_holds_the_worker():
    run = run_on(archived(drifted(2)), lag=5000)
    assert (run.status, kinds(run)) == ("held", ["collector_lag"])


def test_a_paused_or_propose_only_worker_leaves_publishing_to_an_operator():
    outcomes = archived(drifted(2))
    for run in (run_on(outcomes, TUNED.replace(paused=True)), run_on(outcomes, propose_only=True)):
        assert (run.status, run.needs_operator, run.policy_to_publish) == ("waiting", True, None)
        assert moved(TUNED, run.proposal.policy) == pytest.approx(2, abs=0.4)


def test_overrides_are_never_touched():
    policy = TUNED.replace(overrides={"travel/*": Override(threshold=0.01)})
    assert run_on(archived(drifted(2)), policy).policy_to_publish.overrides == policy.overrides


@pytest.mark.parametrize("days", [2, 40], ids=["warming up", "with evidence"])
def test_new_costs_take_effect_in_full_at_the_next_run(days):
    outcomes = archived(until=BASE.start + timedelta(days))
    published = run_on(outcomes, with_costs(TUNED, CostMatrix("amount", 50))).policy_to_publish
    assert moved(TUNED, published) == pytest.approx(np.log(10), abs=0.5)
    assert run_on(outcomes, published).policy_to_publish is None


@pytest.mark.parametrize(
    ("limits", "measure", "bound"),
    [
        (Limits(max_flag_rate=0.02), lambda flags: len(flags) / len(LIVE), 0.02),
        (Limits(max_false_positives_per_day=50), lambda flags: (~flags["label"]).sum() / 40, 50),
        (Limits(min_precision=0.3), lambda flags: flags["label"].mean(), 0.3),
    ],
)
def test_a_policy_that_breaks_a_limit_is_brought_within_it(limits, measure, bound):
    published = run_on(archived(), limits=limits).policy_to_publish
    flags = LIVE.filter(flagged_by(published, LIVE))
    assert measure(flags) == pytest.approx(bound, rel=0.15)


def test_a_limit_that_cannot_be_met_holds_and_says_what_can():
    rows = LIVE.with_columns(SCORE.clip(upper_bound=0.6))
    run = run_on(archived(rows), limits=Limits(min_precision=0.9))
    assert kinds(run) == ["limits_unmet"] and "set min_precision to" in run.reason


ANY_ROW = st.fixed_dictionaries(
    {
        "time": st.floats(-40, 0).map(lambda days: NOW + timedelta(days)),
        "amount": st.sampled_from([0.0, 30.0, 1e9]),
        "score": st.sampled_from([0.0, 1.0, 0.5]) | st.floats(0, 1),
        "value": st.sampled_from([None, "a/b", "*"]),
        "label": st.sampled_from([None, True, False]),
        "label_time": st.none() | st.floats(-99, 99).map(lambda days: NOW + timedelta(days)),
        "final": st.booleans(),
        "blocked": st.booleans(),
        "weight": st.sampled_from([1.0, 300.0]),
    }
)


@settings(max_examples=120)
@given(
    rows=st.lists(ANY_ROW, min_size=1, max_size=25),
    policy=st.sampled_from([TUNED, Policy(default=None), Policy(default=0.0)]),
    costs=st.sampled_from([TUNED.costs, CostMatrix(0.0, 0.0)]),
    limits=st.sampled_from([Limits(), Limits(max_flag_rate=0), Limits(min_precision=0.5)]),
)
@pytest.mark.filterwarnings("error")
def test_any_archive_gives_a_valid_record(rows, policy, costs, limits):
    outcomes = count_outcomes(pl.DataFrame(rows), policy.segmentation)
    run = run_on(outcomes, with_costs(policy, costs), limits, min_fraud_labels=1)
    assert Run.model_validate_json(run.model_dump_json()) == run
    if set(kinds(run)) - {"surge"} and run.policy_to_publish:
        assert run.reason.startswith("the scores have shifted") or limits.max_flag_rate is not None
