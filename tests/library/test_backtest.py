import json
from datetime import timedelta

import polars as pl
import pytest
from typer.testing import CliRunner

from benchmarks.scenarios import LABEL, REPORTED, SCORE, TIME, Scenario, generated
from fraudgate.errors import FraudgateError
from fraudgate.offline.backtest import LOOP, NEVER_UPDATED
from fraudgate.offline.report_delays import with_simulated_reports
from fraudgate_stream.cli.main import app

BASE = generated(per_day=3000, history_days=20, days=40, median_delay_days=10)
SHORT = generated(per_day=2000, history_days=10, days=12, median_delay_days=2).drift(-2)


def excess(scenario):
    """The loop's cost, relative to the table never updated."""
    totals = scenario.run().totals
    return totals[LOOP].cost / totals[NEVER_UPDATED].cost - 1


@pytest.mark.parametrize(
    ("scenario", "at_most"),
    [
        pytest.param(BASE, 0.02, id="no drift"),
        pytest.param(BASE.drift(2), -0.15, id="drift up"),
        pytest.param(BASE.drift(-2), -0.1, id="drift down"),
        pytest.param(BASE.drift(2, pl.col("value") == "grocery"), -0.03, id="one segment"),
        pytest.param(BASE.gradual_drift(2), -0.04, id="gradual"),
        pytest.param(BASE.slower_reports(4.5), 0.02, id="slow reports"),
        pytest.param(BASE.lost_reports(0.8), 0.02, id="lost reports"),
        pytest.param(BASE.stall(20, after_days=0, catch_up_days=5), 0.02, id="stall"),
    ],
)
def test_cost_against_the_table_never_updated(scenario, at_most):
    assert excess(scenario) <= at_most


def test_a_drift_that_spares_the_lowest_scores_is_corrected_without_an_alert():
    result = BASE.rescored(lambda logit: logit + (2.5 + 0.4 * logit).clip(0.5, 2.5)).run()
    flag_rate = result.daily[LOOP]["flag_rate"]
    assert flag_rate.tail(5).mean() < 1.4 * flag_rate.head(15).mean()
    assert "held" not in result.statuses


@pytest.fixture(scope="module")
def decided():
    result = SHORT.run()
    assert "published" in result.statuses
    return result.decisions


def thresholds(rows):
    return Scenario(rows, SHORT.start).run().decisions["threshold"].fill_null(2)


def test_later_rows_change_no_earlier_decision(decided):
    turn = SHORT.end - timedelta(days=3.5)
    changed = SHORT.rows.with_columns(
        score=pl.when(turn <= TIME).then(SCORE**3).otherwise(SCORE),
        label=LABEL | (turn <= TIME) & (SCORE > 0.1),
        label_time=pl.when(turn <= TIME).then(TIME - timedelta(5)).otherwise(REPORTED),
    )
    same = thresholds(changed) == decided["threshold"].fill_null(2)
    assert same.filter(decided["time"] < turn).all() and not same.all()


def test_labels_that_are_blocked_or_not_yet_due_change_no_decision(decided):
    blocked = pl.col("id").is_in(decided.filter(action="block")["id"].implode())
    not_due = (SHORT.start <= TIME) & (SHORT.end < REPORTED).fill_null(False)
    changed = SHORT.rows.with_columns(
        label=LABEL ^ (blocked | not_due),
        label_time=pl.when(blocked).then(TIME).otherwise(REPORTED),
    )
    assert thresholds(changed).equals(decided["threshold"].fill_null(2))


def test_early_good_labels_that_are_later_reversed_change_no_decision(decided):
    assert SHORT.early_good_labels().run().decisions.equals(decided)


def test_rows_may_come_in_any_order_and_keep_it(decided):
    backwards = Scenario(SHORT.rows.reverse(), SHORT.start).run().decisions
    assert backwards.select("id", "action").equals(decided.select("id", "action").reverse())


def test_a_simulated_report_does_not_depend_on_later_rows():
    whole, part = (with_simulated_reports(rows, 10) for rows in (SHORT.rows, SHORT.rows.head(5000)))
    assert whole.head(5000).equals(part)
    delays = whole.select(REPORTED - TIME).to_series()
    assert delays.median() / timedelta(1) == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("days", [-100, 100])
def test_a_start_outside_the_file_names_its_span(days):
    with pytest.raises(FraudgateError, match="choose one between 2026-01-01"):
        Scenario(SHORT.rows, SHORT.start + timedelta(days)).run()


def test_the_command_writes_decisions_and_a_report(tmp_path):
    file, out = tmp_path / "<b>.csv", tmp_path / "out" / "decisions.parquet"
    SHORT.rows.drop("label_time").rename({"label": "is_fraud"}).write_csv(file)
    command = ["backtest", str(file), "--start", "2026-01-11", "--out", str(out)]

    printed = CliRunner().invoke(app, command, catch_exceptions=False)
    result = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)

    later = SHORT.rows.filter(SHORT.start <= TIME)
    decisions = pl.read_parquet(out)
    assert decisions["id"].equals(later["id"])
    blocked = decisions["action"] == "block"
    declined = later.filter(blocked, ~LABEL)["amount"]
    cost = later.filter(~blocked, LABEL)["amount"].sum() + (0.1 * declined + 5).sum()
    assert result["totals"][LOOP]["good_declined"] == pytest.approx(declined.sum())
    assert result["totals"][LOOP]["cost"] == pytest.approx(cost)
    assert "simulated" in printed.stderr
    page = out.with_suffix(".html").read_text()
    assert f"{cost:,.0f}" in printed.stdout and f"{cost:,.0f}" in page
    assert "&lt;b&gt;.csv" in page
