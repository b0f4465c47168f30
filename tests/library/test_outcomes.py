from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from benchmarks.scenarios import generated
from fraudgate.learning.delays import Delay
from fraudgate.learning.outcomes import (
    Outcomes,
    count_outcomes,
    days_covered,
    in_days,
    transaction_now,
)
from fraudgate.policy.segments import Segmentation

START = datetime(2026, 1, 1, tzinfo=UTC)
ROWS = generated(per_day=500, history_days=0, days=10).rows


def count(rows):
    return count_outcomes(rows, Segmentation())


def now_of(*buckets):
    """Each bucket is (days from the start, events)."""
    times = pl.Series([START + timedelta(days) for days, _ in buckets])
    return (transaction_now(times, pl.Series([events for _, events in buckets])) - START).days


def test_counts_add_up_in_any_order_and_can_be_taken_back():
    shuffled = ROWS.sample(fraction=1, shuffle=True, seed=0)
    mistaken = ROWS.head(100).with_columns(label=True, label_time=pl.col("time"))
    parts = [shuffled[2000:], mistaken.with_columns(weight=-1), shuffled[:2000], mistaken]
    merged = Outcomes.concat(map(count, parts)).merged()
    for name, frame in vars(count(ROWS)).items():
        assert_frame_equal(getattr(merged, name), frame, check_row_order=False)


def test_bands_are_those_that_decisions_use():
    amounts = np.array([0, 9.99, 10, 999.99, 1000, 1e9])
    cells = count(ROWS.head(6).with_columns(amount=amounts, value="id")).cells.sort("amount")
    assert cells["band"].to_list() == Segmentation().band_of(amounts).tolist()


def test_an_enforced_block_yields_no_report_and_an_advisory_one_does():
    assert count(ROWS.with_columns(blocked=True)).fraud_reports.is_empty()
    advisory = count(ROWS.with_columns(blocked=True, enforced=False))
    assert advisory.fraud_reports["count"].sum() == ROWS["label"].sum()


@given(st.integers(-20_000, 20_000), st.integers(1, 5000))
def test_one_wrongly_dated_event_cannot_move_the_clock(wrong_day, per_day):
    days = [(day, per_day + 1) for day in range(10)]
    assert now_of(*days, (wrong_day, 1)) == now_of(*days) == 9


def test_traffic_after_a_gap_moves_the_clock_once_it_fills_a_day():
    days = [(day, 1000) for day in range(10)]
    assert now_of(*days, (400, 900)) == 9
    assert now_of(*days, (400, 900), (401, 900)) == 401


def test_an_empty_archive_has_no_clock():
    assert Outcomes.concat([]).now is None


@pytest.mark.parametrize(("median", "days"), [(2, 30), (10, 60), (30, 150)])
def test_the_delay_is_learned_from_reports_that_are_still_arriving(median, days):
    rows = generated(1000, history_days=0, days=days, median_delay_days=median).rows
    end = rows["time"].max()
    reports = count(rows.filter(pl.col("label_time") < end)).fraud_reports
    assert Delay.estimate(reports, in_days(end), 10).median_days == pytest.approx(median, 0.15)


def test_labels_with_no_time_leave_the_configured_delay():
    reports = count(ROWS.drop("label_time")).fraud_reports
    assert Delay.estimate(reports, 1e6, 7).median_days == pytest.approx(7, abs=0.1)


FOUR_WEEKS = pl.Series(
    [datetime(2026, 1, 5, tzinfo=UTC) + timedelta(n / 500) for n in range(14_000)]
)


@pytest.mark.parametrize(
    "strays", [[], [datetime(1970, 1, 1, tzinfo=UTC)], [START - timedelta(20)]]
)
@pytest.mark.parametrize(
    ("days", "rounded_to"), [(28, "1s"), (28, "1h"), (28, "1w"), (7, "1d"), (3, "1d"), (1, "1d")]
)
def test_days_are_counted_however_times_are_rounded_and_whatever_strays(days, rounded_to, strays):
    times = FOUR_WEEKS.head(500 * days).dt.truncate(rounded_to)
    times = pl.concat([times, pl.Series(strays, dtype=times.dtype)])
    assert days_covered(times) == pytest.approx(days, abs=0.05)
