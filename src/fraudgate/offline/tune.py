"""Thresholds from scored and labelled transactions, for `tune` and `train` alike."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.learning.outcomes import days_covered
from fraudgate.learning.thresholds import LimitError
from fraudgate.learning.traffic import without_outliers
from fraudgate.learning.tuning import calibrated_policy
from fraudgate.optimise.limits import optimal_threshold_within_limits
from fraudgate.optimise.rows import Details, price
from fraudgate.policy.decider import Decider
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy, infinity_as_none
from fraudgate.records.values import EPOCH
from fraudgate.types import Bools, Floats

LEAST_ROWS_TO_JUDGE = 100
_FOLDS = 3
_LARGE_AMOUNT = 25  # times the median; no amount up to this is an outlier


@dataclass(frozen=True, eq=False)
class Scored:
    """Transactions that have both a score and a label."""

    is_fraud: Bools
    scores: Floats
    amounts: Floats
    segment_values: pl.Series | None = None
    times: pl.Series | None = None  # of the rows that have one

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Scored":
        """From `label`, `score`, `amount`, `value` and `time`. A row with no label is good."""
        is_fraud, times = rows["label"].fill_null(False).to_numpy(), rows["time"].drop_nulls()
        scores, amounts = rows["score"].to_numpy(), rows["amount"].to_numpy()
        return cls(is_fraud, scores, amounts, rows["value"], times if len(times) else None)

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def days(self) -> float | None:
        return None if self.times is None else days_covered(self.times)

    def where(self, mask: Bools) -> "Scored":
        """A sample of the rows. It keeps all the times, which say what period it is drawn from."""
        values = None if self.segment_values is None else self.segment_values.filter(mask)
        return Scored(
            self.is_fraud[mask], self.scores[mask], self.amounts[mask], values, self.times
        )

    def details(self, policy: Policy) -> Details:
        """What the optimisers need to price these rows under a policy's costs."""
        return Details(
            amounts=self.amounts, segments=self.segment_values, segmentation=policy.segmentation
        )


def tune(
    rows: Scored,
    blank: Policy,
    limits: Limits | None = None,
    method: Literal["calibrated", "sweep"] = "calibrated",
) -> Policy:
    """Fill in the thresholds of `blank`, which gives the costs, segments and model.

    "calibrated" gives each segment a threshold, unless a single one clearly costs less on held-out
    rows or alone meets the limits. The policy's `reason` says which won. "sweep" finds the single
    threshold that is best on these rows.
    """
    limits = limits or Limits()
    blank.require_sound_costs()
    _refuse_what_teaches_nothing(rows)
    if limits.max_false_positives_per_day is not None and rows.days is None:
        raise FraudgateError("a limit per day needs a time column")
    if limits.max_false_positives_per_day is not None:
        _refuse_steps_read_as_seconds(rows)
    policy = _chosen(rows, blank, limits, method)
    if limits.max_flag_rate is None:
        _refuse_blocking_most(rows, policy)
    return policy


def _chosen(rows: Scored, blank: Policy, limits: Limits, method: str) -> Policy:
    large = _LARGE_AMOUNT * float(np.median(rows.amounts))
    rows = replace(rows, amounts=without_outliers(rows.amounts, np.ones(len(rows)), large))
    if method == "sweep":
        return _swept(rows, blank, limits)
    try:
        by_segment = _calibrated(rows, blank, limits)
    except LimitError:
        with suppress(FraudgateError):
            return _because(_swept(rows, blank, limits), "only one threshold meets the limits")
        raise
    try:
        return _better_of(by_segment, rows, blank, limits)
    except FraudgateError:
        return _because(by_segment, "one threshold could not be compared on held-out rows")


def _better_of(by_segment: Policy, rows: Scored, blank: Policy, limits: Limits) -> Policy:
    segmented, single = _held_out_costs(rows, blank, limits)
    figures = f"{segmented.sum():,.0f} by segment, and {single.sum():,.0f} with one threshold"
    lead = segmented - single
    # A few large frauds can decide the contest, so a lead within its standard error is none.
    if lead.sum() <= np.sqrt((lead**2).sum()):
        verdict = "won" if lead.sum() < 0 else "drew, and are kept,"
        return _because(by_segment, f"thresholds by segment {verdict} on held-out rows: {figures}")
    assert by_segment.basis
    basis = by_segment.basis.model_copy(update={"single_threshold": True})
    swept = _swept(rows, blank, limits).replace(basis=basis)
    return _because(swept, f"one threshold won on held-out rows: {figures}")


def _held_out_costs(rows: Scored, blank: Policy, limits: Limits) -> Floats:
    """Each row's cost under thresholds tuned on the other folds: by segment, and a single one."""
    fold = np.empty(len(rows), int)
    fold[np.lexsort((rows.amounts, rows.scores, rows.is_fraud))] = np.arange(len(rows)) % _FOLDS
    if (per_day := limits.max_false_positives_per_day) is not None:
        share = {"max_false_positives_per_day": per_day * (1 - 1 / _FOLDS)}
        limits = limits.model_copy(update=share)
    costs = np.empty((2, len(rows)))
    for is_held_out in (fold == each for each in range(_FOLDS)):
        known, held_out = rows.where(~is_held_out), rows.where(is_held_out)
        values = None if held_out.segment_values is None else held_out.segment_values.to_list()
        prices = price(held_out.is_fraud, blank.costs, held_out.details(blank))
        for cost, method in zip(costs, (_calibrated, _swept), strict=True):
            decider = Decider(method(known, blank, limits).replace(overrides={}))
            decisions = decider.decide(held_out.scores, held_out.amounts, values, EPOCH)
            cost[is_held_out] = prices.costs(decisions.blocked)
    return costs


def _because(policy: Policy, verdict: str) -> Policy:
    return policy.replace(reason="; ".join(filter(None, [policy.reason, verdict])))


def _calibrated(rows: Scored, blank: Policy, limits: Limits) -> Policy:
    return calibrated_policy(
        rows.is_fraud,
        rows.scores,
        rows.amounts,
        blank,
        values=rows.segment_values,
        times=rows.times,
        limits=limits,
    )


def _swept(rows: Scored, blank: Policy, limits: Limits) -> Policy:
    threshold = infinity_as_none(best_single_threshold(rows, blank, limits))
    return blank.replace(default=threshold, thresholds={}, basis=None)


def best_single_threshold(rows: Scored, policy: Policy, limits: Limits) -> float:
    return optimal_threshold_within_limits(
        rows.is_fraud,
        rows.scores,
        policy.costs,
        limits=limits,
        days=rows.days,
        **rows.details(policy),
    ).threshold


def _refuse_steps_read_as_seconds(rows: Scored) -> None:
    last = None if rows.times is None else rows.times.max()
    if isinstance(last, datetime) and abs(last - EPOCH) < timedelta(hours=6):
        raise FraudgateError(
            f"all times fall before {last:%H:%M:%S} on 1 January 1970, so a limit per day would "
            'mean nothing; if they count hours or days, set [fields] time_unit = "h" or "d"'
        )


def _refuse_blocking_most(rows: Scored, policy: Policy) -> None:
    values = None if rows.segment_values is None else rows.segment_values.to_list()
    blocked = Decider(policy).decide(rows.scores, rows.amounts, values, EPOCH).blocked
    if len(rows) < LEAST_ROWS_TO_JUDGE or blocked[~rows.is_fraud].mean() <= 0.5:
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
    raise FraudgateError(
        f"these thresholds would block {blocked.mean():.0%} of all payments. {cause}. To accept "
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
