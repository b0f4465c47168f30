"""Thresholds from scored and labelled transactions, for `tune` and `train` alike."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal

import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.learning.thresholds import LimitError
from fraudgate.learning.traffic import without_outliers
from fraudgate.learning.tuning import calibrated_policy, with_review_bands
from fraudgate.offline import pooling
from fraudgate.offline.scored import Scored
from fraudgate.optimise.limits import cheapest_within
from fraudgate.optimise.rows import price
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy, infinity_as_none
from fraudgate.records.values import EPOCH
from fraudgate.types import Floats

LEAST_ROWS_TO_JUDGE = 100
_FOLDS = 3
_LARGE_AMOUNT = 25  # times the median; no amount up to this is an outlier


def tune(
    rows: Scored,
    blank: Policy,
    limits: Limits | None = None,
    method: Literal["calibrated", "sweep"] = "calibrated",
) -> Policy:
    """Fill in the thresholds of `blank`, which gives the costs, segments and model.

    "calibrated" gives each segment a threshold, unless a single one clearly costs less on held-out
    rows or alone meets the limits. The policy's `reason` says which won. "sweep" finds the single
    threshold that is best on these rows. A capacity for reviews adds their bands.
    """
    limits = limits or Limits()
    blank.require_sound_costs()
    _refuse_what_teaches_nothing(rows)
    if limits.max_false_positives_per_day is not None and rows.days is None:
        raise FraudgateError("a limit per day needs a time column")
    if limits.max_false_positives_per_day is not None:
        _refuse_steps_read_as_seconds(rows)
    large = _LARGE_AMOUNT * float(np.median(rows.amounts))
    capped = replace(rows, amounts=without_outliers(rows.amounts, np.ones(1), large))
    few, bins = capped, None
    if len(rows) > pooling.MOST_UNPOOLED_ROWS:
        few, bins = pooling.pooled(capped, blank)
    if method == "sweep":
        policy = _swept(capped, blank, limits)
    else:
        policy = _chosen(capped, few, bins, blank, limits)
    if limits.max_flag_rate is None:
        _refuse_blocking_most(rows, few, policy)
    if not blank.review.max_per_day:
        return policy
    if method == "sweep":
        raise FraudgateError("review bands need a calibration, so [review] cannot go with a sweep")
    traffic = few.scores, few.amounts, rows.days, few.segment_values, few.weights
    if policy.basis is None:  # only a sweep met the limits
        policy = policy.replace(basis=_calibrated(few, blank, Limits()).basis)
    return with_review_bands(policy, *traffic)


def _chosen(
    rows: Scored, few: Scored, bins: pooling.ScoreBins | None, blank: Policy, limits: Limits
) -> Policy:
    """`few` stand for the rows, except in the sweep that gives a final threshold."""
    try:
        by_segment = _calibrated(few, blank, limits)
    except LimitError:
        with suppress(FraudgateError):
            return _because(_swept(rows, blank, limits), "only one threshold meets the limits")
        raise
    by_segment = bins.whole(by_segment) if bins else by_segment
    try:
        return _better_of(by_segment, rows, few, blank, limits)
    except FraudgateError:
        return _because(by_segment, "one threshold could not be compared on held-out rows")


def _better_of(
    by_segment: Policy, rows: Scored, few: Scored, blank: Policy, limits: Limits
) -> Policy:
    segmented, single, counts = _held_out_costs(few, blank, limits)
    figures = f"{segmented.sum():,.0f} by segment, and {single.sum():,.0f} with one threshold"
    lead = segmented - single
    # A few large frauds can decide the contest, so a lead within its standard error is none.
    if lead.sum() <= np.sqrt((lead**2 / counts).sum()):
        verdict = "won" if lead.sum() < 0 else "drew, and are kept,"
        return _because(by_segment, f"thresholds by segment {verdict} on held-out rows: {figures}")
    assert by_segment.basis
    basis = by_segment.basis.model_copy(update={"single_threshold": True})
    swept = _swept(rows, blank, limits).replace(basis=basis)
    return _because(swept, f"one threshold won on held-out rows: {figures}")


def _held_out_costs(rows: Scored, blank: Policy, limits: Limits) -> Floats:
    """Each row's cost under thresholds tuned on the other folds: by segment, and a single one.

    The third line of the result says how many transactions bear each cost.
    """
    if (per_day := limits.max_false_positives_per_day) is None:
        rows = replace(rows, times=None)
    else:
        share = {"max_false_positives_per_day": per_day * (1 - 1 / _FOLDS)}
        limits = limits.model_copy(update=share)
    folds, results = _folds(rows), []
    for fold in folds:
        known, held_out = rows.sample(folds.sum(axis=0) - fold), rows.sample(fold)
        prices = price(held_out.is_fraud, blank.costs, held_out.details(blank))
        policies = (method(known, blank, limits) for method in (_calibrated, _swept))
        costs = (prices.costs(held_out.blocked(each.replace(overrides={}))) for each in policies)
        results.append([*costs, fold[fold > 0]])
    return np.hstack(results)


def _folds(rows: Scored) -> Floats:
    """How many of each row's transactions fall in each fold, whatever the order of the file."""
    if rows.weights is not None:
        random = np.random.default_rng(0)
        return random.multinomial(rows.weights.astype(int), [1 / _FOLDS] * _FOLDS).T.astype(float)
    folds = np.zeros((_FOLDS, len(rows)))
    order = np.lexsort((rows.amounts, rows.scores, rows.is_fraud))
    folds[np.arange(len(rows)) % _FOLDS, order] = 1
    return folds


def _because(policy: Policy, verdict: str) -> Policy:
    return policy.replace(reason="; ".join(filter(None, [policy.reason, verdict])))


def _calibrated(rows: Scored, blank: Policy, limits: Limits) -> Policy:
    return calibrated_policy(
        rows.is_fraud,
        rows.scores,
        rows.amounts,
        blank,
        values=rows.segment_values,
        weights=rows.weights,
        times=rows.times,
        limits=limits,
    )


def _swept(rows: Scored, blank: Policy, limits: Limits) -> Policy:
    threshold = infinity_as_none(best_single_threshold(rows, blank, limits))
    return blank.replace(default=threshold, thresholds={}, basis=None)


def best_single_threshold(rows: Scored, policy: Policy, limits: Limits) -> float:
    days = None if limits.max_false_positives_per_day is None else rows.days
    return cheapest_within(rows.ranking(policy), limits, days).threshold


def _refuse_steps_read_as_seconds(rows: Scored) -> None:
    last = None if rows.times is None else rows.times.max()
    if isinstance(last, datetime) and abs(last - EPOCH) < timedelta(hours=6):
        raise FraudgateError(
            f"all times fall before {last:%H:%M:%S} on 1 January 1970, so a limit per day would "
            'mean nothing; if they count hours or days, set [fields] time_unit = "h" or "d"'
        )


def _refuse_blocking_most(rows: Scored, few: Scored, policy: Policy) -> None:
    if len(rows) < LEAST_ROWS_TO_JUDGE:
        return
    blocked, counts = few.blocked(policy), 1 if few.weights is None else few.weights
    if np.average(blocked, weights=counts * ~few.is_fraud) <= 0.5:
        return
    typical = float(np.median(rows.amounts))
    if rows.scores[rows.is_fraud].mean() < rows.scores[~rows.is_fraud].mean():
        cause = "Frauds score lower than good payments, so the scores or labels may be reversed"
    elif not policy.money.minor_units and typical >= 500 and not (rows.amounts % 1).any():
        cause = (
            f"All amounts are whole, and their median is {typical:,.0f}, so they may be in cents; "
            "if so, set [money] minor_units = true"
        )
    elif rows.is_fraud.mean() > 0.2:
        cause = f"{rows.is_fraud.mean():.0%} of the rows are fraud, so good ones may be missing"
    else:
        cause = (
            f"The median amount is {typical:,.2f}, so check that amounts and [costs] are in one "
            "currency, and that a false alarm does not cost too little"
        )
    share = np.average(blocked, weights=few.weights)
    raise FraudgateError(
        f"these thresholds would block {share:.0%} of all payments. {cause}. To accept "
        "or to cap that share, set [limits] max_flag_rate"
    )


def _refuse_what_teaches_nothing(rows: Scored) -> None:
    if rows.is_fraud.all() or not rows.is_fraud.any():
        only = "fraud" if rows.is_fraud.any() else "good"
        raise FraudgateError(
            f"all {len(rows):,} labelled transactions are {only}, which is only one class; "
            "a threshold needs both frauds and good payments"
        )
    if rows.scores.min() == rows.scores.max():
        raise FraudgateError(
            f"the scores are constant, all {rows.scores[0]:g}, "
            "so no threshold can tell frauds from good payments"
        )
