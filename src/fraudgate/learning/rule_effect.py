"""What a rule gains or loses on the payments that it matches.

A rule knows something that the score does not. So the calibration's probabilities are scaled by how
much fraud has been reported on the matches, against how much the calibration expected by now.
"""

from contextlib import suppress
from datetime import datetime

import numpy as np
import polars as pl
from pydantic import Field
from scipy.special import gammaincinv

from fraudgate.errors import FraudgateError
from fraudgate.learning.delays import Delay
from fraudgate.learning.money import Pricing
from fraudgate.learning.outcomes import DAY_SECONDS, LARGEST_AMOUNT
from fraudgate.learning.risk import Estimate
from fraudgate.learning.traffic import dot
from fraudgate.learning.tuning import calibrated_probability
from fraudgate.policy.policy import Policy
from fraudgate.records.decisions import Action
from fraudgate.types import Document, Floats

_PRIOR_REPORTS = 0.5
_ENOUGH_REPORTS = 3  # made or expected. With fewer, the matches could be all fraud or all good
_UNCALIBRATED_RISK = 0.01


class RuleEffect(Document):
    """Against the same payments with no such rule. Money is negative for a rule that allows."""

    matches: int
    changed: int = Field(description="Decisions that differ")
    amount_changed: float
    known_frauds: int = Field(description="Among the matches")
    has_evidence: bool = Field(description="Enough fraud was reported, or was due, to judge by")
    fraud_stopped: Estimate
    good_declined: Estimate
    gain: Estimate = Field(description="At the costs in force. A loss is negative")


def rule_effect(
    rows: pl.DataFrame, policy: Policy, delay_days: float, now: datetime, weight: float = 1
) -> RuleEffect:
    """Each row is a match, and stands for `weight` of them.

    It has a `time`, `amount`, `score` and segment `value`, its action `before` and `after`,
    whether it really `went_through`, its `label` if any, and whether that is `final`.
    """
    before, after = (rows[name].to_numpy() for name in ("before", "after"))
    amounts, review = np.minimum(rows["amount"].to_numpy(), LARGEST_AMOUNT), policy.review
    caught, declined = (
        weight * (review.declined(after, is_fraud) - review.declined(before, is_fraud))
        for is_fraud in (True, False)
    )
    fees = weight * review.cost * ((after == Action.REVIEW) * 1.0 - (before == Action.REVIEW))
    (likely, *bounds), has_evidence, is_calibrated = _risks(rows, policy, delay_days, now)

    def estimate(if_fraud: Floats | float, if_good: Floats | float) -> Estimate:
        value, *ends = (float(np.sum(p * if_fraud + (1 - p) * if_good)) for p in (likely, *bounds))
        is_known = has_evidence or is_calibrated or ends[0] == ends[1]
        return Estimate(value=value if is_known else None, low=min(ends), high=max(ends))

    gain = harm = np.zeros(0)
    if len(rows):
        priced = rows.select("value", amount=amounts, count=1.0)
        _, _, gain, harm = Pricing(policy.costs, policy.segmentation).of(priced)
    return RuleEffect(
        matches=round(weight * len(rows)),
        changed=round(weight * np.count_nonzero(before != after)),
        amount_changed=weight * dot(amounts, before != after),
        known_frauds=round(weight * int(rows["label"].sum())),
        has_evidence=has_evidence,
        fraud_stopped=estimate(caught * amounts, 0),
        good_declined=estimate(0, declined * amounts),
        gain=estimate(caught * gain - fees, -declined * harm - fees),
    )


def _risks(
    rows: pl.DataFrame, policy: Policy, delay_days: float, now: datetime
) -> tuple[list[Floats], bool, bool]:
    """Each row's chance of being fraud: the likeliest, and at either end of a 90% interval."""
    risk, is_calibrated = np.full(len(rows), _UNCALIBRATED_RISK), False
    with suppress(FraudgateError):  # thresholds that were written by hand
        if len(rows):
            risk = calibrated_probability(policy, rows["score"], rows["amount"], rows["value"])
            is_calibrated = True
    is_fraud = rows["label"].fill_null(False).to_numpy()
    is_good = (rows["final"] & ~rows["label"]).fill_null(False).to_numpy()
    went_through = rows["went_through"].to_numpy()
    ages = (now.timestamp() - rows["time"].dt.epoch("s").to_numpy()) / DAY_SECONDS
    due = went_through * np.where(is_good, 1, Delay.around(delay_days).share_reported(ages))
    reported, expected = float(np.sum(is_fraud & went_through)), dot(risk, due)
    shape, rate = reported + _PRIOR_REPORTS, expected + _PRIOR_REPORTS
    has_evidence = bool(max(reported, expected) >= _ENOUGH_REPORTS)
    ends = gammaincinv(shape, [0.05, 0.95]) / rate if has_evidence else (0, 1e300)

    def scaled(by: float) -> Floats:
        p = np.minimum(by * risk, 1)
        still_to_come = p * (1 - due) / np.maximum(1 - p * due, 1e-12)
        return np.where(is_fraud | is_good, is_fraud, still_to_come)

    return [scaled(by) for by in (shape / rate, *ends)], has_evidence, is_calibrated
