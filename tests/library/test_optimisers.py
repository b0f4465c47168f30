"""The optimisers against brute force. Whole-number inputs keep the arithmetic exact."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.metrics import fbeta_score, precision_score, recall_score

from fraudgate import (
    CostMatrix,
    FraudgateError,
    Limits,
    best_recall_at_precision,
    cost_ratio_range,
    expected_cost,
    optimal_threshold_by_cost,
    optimal_threshold_within_limits,
    optimal_thresholds_by_segment,
    threshold_sweep,
)

DAYS = 2
CELLS = ("cost_fn", "cost_fp", "cost_tn", "cost_tp")


class Row(NamedTuple):
    fraud: bool
    score: float
    amount: int
    weight: int
    segment: str


class Case(NamedTuple):
    rows: list
    cells: dict  # name: (rate, fee)
    cells_in_a: dict

    @property
    def arguments(self):
        def written(cells):
            return {n: f"{rate} * amount {fee:+}" if rate else fee for n, (rate, fee) in cells}

        in_a = {"a": written(self.cells_in_a.items())} if self.cells_in_a else {}
        cost = CostMatrix(**written(self.cells.items()), segments=in_a)
        return [row.fraud for row in self.rows], [row.score for row in self.rows], cost

    @property
    def details(self):
        _, _, amounts, weights, segments = zip(*self.rows, strict=True)
        weights = None if set(weights) == {1} else weights
        return {"amounts": amounts, "weights": weights, "segments": segments}

    def thresholds(self, segment=None):
        scores = {row.score for row in self.rows if segment in (None, row.segment)}
        return sorted({*scores, math.inf})

    def apply(self, threshold):
        """Cost, frauds caught and false alarms, under one threshold or one for each segment."""
        cost = caught = false_alarms = 0
        for row in self.rows:
            flagged = row.score >= (
                threshold[row.segment] if isinstance(threshold, dict) else threshold
            )
            cell = [["cost_tn", "cost_fp"], ["cost_fn", "cost_tp"]][row.fraud][flagged]
            rate, fee = (self.cells | (self.cells_in_a if row.segment == "a" else {}))[cell]
            cost += row.weight * (rate * row.amount + fee)
            caught += row.weight * (flagged and row.fraud)
            false_alarms += row.weight * (flagged and not row.fraud)
        return cost, caught, false_alarms

    def meets(self, threshold, limits):
        _, caught, false_alarms = self.apply(threshold)
        flagged, total = caught + false_alarms, sum(row.weight for row in self.rows)
        return (
            (not flagged or caught / flagged >= (limits.min_precision or 0))
            and (limits.max_flag_rate is None or flagged / total <= limits.max_flag_rate)
            and (
                limits.max_false_positives_per_day is None
                or false_alarms / DAYS <= limits.max_false_positives_per_day
            )
        )


def rows(weights=st.integers(0, 3), min_size=1):  # noqa: B008
    scores = st.integers(0, 8).map(lambda eighths: eighths / 8)  # few values, so many ties
    row = st.builds(Row, st.booleans(), scores, st.integers(0, 50), weights, st.sampled_from("abc"))
    return st.lists(row, min_size=min_size, max_size=20).filter(lambda r: any(x.weight for x in r))


flat = st.tuples(st.just(0), st.integers(-5, 40))
formulas = flat | st.tuples(st.integers(0, 2), st.integers(-5, 40))
usual = {"cost_fn": (1, 10), "cost_fp": (0, 2), "cost_tn": (0, 0), "cost_tp": (0, 1)}
cases = st.one_of(
    st.builds(
        Case, rows(st.just(1)), st.fixed_dictionaries(dict.fromkeys(CELLS, flat)), st.just({})
    ),
    st.builds(Case, rows(min_size=8), st.just(usual), st.just({})),
    st.builds(
        Case,
        rows(),
        st.fixed_dictionaries(dict.fromkeys(CELLS, formulas)),
        st.dictionaries(st.sampled_from(CELLS), formulas),
    ),
)
tenths = st.integers(1, 10).map(lambda count: count / 10)
any_limits = st.builds(
    Limits,
    min_precision=st.none() | tenths,
    max_flag_rate=st.none() | tenths | st.just(0),
    max_false_positives_per_day=st.none() | st.integers(0, 3),
)


@given(cases)
@settings(max_examples=250)
def test_the_optimum_is_the_highest_of_the_cheapest_thresholds(case):
    y, scores, cost = case.arguments
    threshold, total = optimal_threshold_by_cost(y, scores, cost, **case.details)

    assert (total, -threshold) == min((case.apply(each)[0], -each) for each in case.thresholds())
    assert expected_cost(y, np.array(scores) >= threshold, cost, **case.details) == total


def check_against_every_choice(case, limits, choices, optimise):
    allowed = [threshold for threshold in choices if case.meets(threshold, limits)]
    if limits.min_precision and not any(case.apply(threshold)[1] for threshold in allowed):
        with pytest.raises(FraudgateError, match="no threshold reaches a precision"):
            optimise(*case.arguments, limits=limits, days=DAYS, **case.details)
        return
    chosen, total = optimise(*case.arguments, limits=limits, days=DAYS, **case.details)
    assert case.meets(chosen, limits)
    assert total == case.apply(chosen)[0] == min(case.apply(threshold)[0] for threshold in allowed)


@given(cases, any_limits)
@settings(max_examples=250)
def test_one_threshold_within_limits(case, limits):
    check_against_every_choice(case, limits, case.thresholds(), optimal_threshold_within_limits)


def every_combination(case):
    return [
        dict(zip("abc", each, strict=True))
        for each in itertools.product(*map(case.thresholds, "abc"))
    ]


@given(cases, any_limits)
@settings(max_examples=200)
def test_segments_share_one_budget(case, limits):
    check_against_every_choice(case, limits, every_combination(case), optimal_thresholds_by_segment)


@pytest.mark.parametrize("seed", range(8))
def test_a_shared_budget_among_many_thresholds(seed):
    random = np.random.default_rng(seed)
    drawn = zip(random.random(48).tolist(), random.random(48), itertools.cycle("abc"), strict=False)
    amounts = iter(random.integers(1, 300, 48).tolist())
    many = [Row(bool(luck < score + 0.2), score, next(amounts), 1, s) for score, luck, s in drawn]
    case, limits = Case(many, usual, {}), Limits(max_flag_rate=0.45, min_precision=0.9)

    check_against_every_choice(case, limits, every_combination(case), optimal_thresholds_by_segment)


@given(cases, tenths)
def test_best_recall_at_a_precision(case, precision):
    y, scores, cost = case.arguments
    limits = Limits(min_precision=precision)
    most, highest = max((case.apply(c)[1], c) for c in case.thresholds() if case.meets(c, limits))
    assume(most)

    point = best_recall_at_precision(y, scores, precision, cost, **case.details)

    assert point.threshold == highest
    assert point.precision >= precision


@given(cases)
@settings(max_examples=25)
@pytest.mark.filterwarnings("ignore:A single label")
def test_the_sweep_agrees_with_scikit_learn(case):
    y, scores, _ = case.arguments
    options = {"sample_weight": case.details["weights"], "zero_division": 0}

    sweep = threshold_sweep(*case.arguments, **case.details)

    assert sweep.thresholds.tolist() == case.thresholds()
    for point in sweep:
        flagged = np.array(scores) >= point.threshold
        assert point[1:] == pytest.approx(
            (
                precision_score(y, flagged, **options),
                recall_score(y, flagged, **options),
                fbeta_score(y, flagged, beta=1, **options),
                fbeta_score(y, flagged, beta=2, **options),
                np.average(flagged, weights=options["sample_weight"]),
                case.apply(point.threshold)[0],
            )
        )


def test_key_points_on_a_grid_in_any_order():
    y, scores = [1, 0, 0, 0, 1, 0, 1, 1], [0.25, 0.3, 0.35, 0.4, 0.6, 0.7, 0.85, 0.95]

    sweep = threshold_sweep(y, scores, CostMatrix(1, 2), thresholds=[0.9, 0.1, 0.5, 0.8, 0.2])

    assert sweep.thresholds.tolist() == [0.9, 0.1, 0.5, 0.8, 0.2]
    assert sweep.best_recall.threshold == 0.2
    assert sweep.best_precision.threshold == 0.8
    assert sweep.best_f1.threshold == 0.5
    assert (sweep.least_cost.threshold, sweep.least_cost.cost) == (0.8, 2)


@given(rows(st.just(1), min_size=4), st.integers(1, 9), st.integers(1, 9))
def test_the_optimum_holds_over_exactly_its_range_of_cost_ratios(drawn, miss, alarm):
    y, scores = [row.fraud for row in drawn], np.array([row.score for row in drawn])
    assume(len(set(y)) == 2)
    threshold, ratio, low, high = cost_ratio_range(y, scores, CostMatrix(miss + 1, alarm, 0, 1))

    def is_optimal(at_ratio):
        cost = CostMatrix(at_ratio, 1)
        best = optimal_threshold_by_cost(y, scores, cost).total_cost
        return expected_cost(y, scores >= threshold, cost) <= best + 1e-9

    assert ratio == pytest.approx(miss / alarm)
    assert low - 1e-9 <= ratio <= high + 1e-9
    assert is_optimal(low) and is_optimal(min(high, 1000))
    assert low == 0 or not is_optimal(low * 0.99)
    assert high == math.inf or not is_optimal(high * 1.01)
