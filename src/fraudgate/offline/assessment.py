"""What a policy does on labelled transactions, beside the obvious alternatives."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.offline.tune import Scored, best_single_threshold
from fraudgate.optimise.rows import price
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.decider import Decider
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy, Threshold, infinity_as_none
from fraudgate.policy.segments import join_segment
from fraudgate.types import Bools, Document

_ANY_TIME = datetime.fromtimestamp(0, UTC)


class Effect(Document):
    """The outcome of flagging some rows. A ratio with nothing to divide by is None."""

    transactions: int
    frauds: int
    flagged: int
    flag_rate: float
    precision: float | None
    recall: float | None
    false_positives_per_day: float | None
    fraud_amount_stopped: float
    good_amount_declined: float
    share_of_fraud_amount_stopped: float | None
    share_of_good_amount_declined: float | None
    cost: float


class SegmentEffect(Effect):
    segment: str
    threshold: Threshold
    cost_at_half: float


class Assessment(Document):
    held_out: bool  # the thresholds were chosen on other rows than these
    days: float | None
    costs: CostMatrix
    limits: Limits
    tuned: Effect
    at_half: Effect
    single_threshold: Threshold
    at_single_threshold: Effect
    flagging_nothing: Effect
    segments: list[SegmentEffect]

    @property
    def alternatives(self) -> dict[str, Effect]:
        return {
            "One global threshold": self.at_single_threshold,
            "Threshold 0.5": self.at_half,
            "Flagging nothing": self.flagging_nothing,
        }

    def saving_against(self, other: Effect) -> float | None:
        """The share of the other's cost that the tuned thresholds save."""
        return _ratio(other.cost - self.tuned.cost, abs(other.cost))


def assess(
    policy: Policy, rows: Scored, tuned_on: Scored | None = None, limits: Limits | None = None
) -> Assessment:
    """Judge a policy's learned thresholds on `rows`.

    For a fair comparison, the single threshold is chosen on the same rows and within the same
    limits as the policy was. If no single threshold can meet them, it flags nothing.
    """
    single = math.inf
    with suppress(FraudgateError):
        single = best_single_threshold(tuned_on or rows, policy, limits or Limits())
    values = None if rows.segment_values is None else rows.segment_values.to_list()
    decider = Decider(policy.replace(overrides={}))
    decisions = decider.decide(rows.scores, rows.amounts, values, _ANY_TIME)
    priced = price(rows.is_fraud, policy.costs, rows.details(policy))

    def outcomes(flagged: Bools) -> pl.DataFrame:
        caught = flagged & rows.is_fraud
        return pl.DataFrame(
            {
                "frauds": rows.is_fraud,
                "flagged": flagged,
                "caught": caught,
                "fraud_amount_stopped": rows.amounts * caught,
                "good_amount_declined": rows.amounts * (flagged & ~caught),
                "fraud_amount": rows.amounts * rows.is_fraud,
                "good_amount": rows.amounts * ~rows.is_fraud,
                "cost": priced.costs(flagged),
            }
        ).with_columns(transactions=1)

    def effect(outcome: pl.DataFrame) -> Effect:
        return Effect(**_figures(outcome.sum().row(0, named=True), rows.days))

    tuned, at_half = outcomes(decisions.blocked), outcomes(rows.scores >= 0.5)
    by_segment = (
        tuned.with_columns(
            value=rows.segment_values,
            band=pl.Series(decisions.band),
            threshold=pl.Series(decisions.threshold),
            cost_at_half=at_half["cost"],
        )
        .group_by("value", "band", "threshold")
        .sum()
        .sort("value", "band")
    )
    segments = [
        SegmentEffect(
            segment=join_segment(sums["value"], policy.segmentation.bands[sums["band"]]),
            threshold=infinity_as_none(sums["threshold"]),
            cost_at_half=round(sums["cost_at_half"], 6),
            **_figures(sums, rows.days),
        )
        for sums in by_segment.iter_rows(named=True)
    ]
    return Assessment(
        held_out=tuned_on is not None,
        days=rows.days,
        costs=policy.costs,
        limits=limits or Limits(),
        tuned=effect(tuned),
        at_half=effect(at_half),
        single_threshold=infinity_as_none(single),
        at_single_threshold=effect(outcomes(rows.scores >= single)),
        flagging_nothing=effect(outcomes(np.zeros(len(rows), bool))),
        segments=segments,
    )


def _figures(sums: Mapping[str, float], days: float | None) -> dict[str, Any]:
    # Money is rounded, or its last digits would depend on the order of the additions.
    stopped, declined, fraud, good = (
        round(sums[name], 6)
        for name in ("fraud_amount_stopped", "good_amount_declined", "fraud_amount", "good_amount")
    )
    return {
        "transactions": sums["transactions"],
        "frauds": sums["frauds"],
        "flagged": sums["flagged"],
        "flag_rate": sums["flagged"] / sums["transactions"],
        "precision": _ratio(sums["caught"], sums["flagged"]),
        "recall": _ratio(sums["caught"], sums["frauds"]),
        "false_positives_per_day": _ratio(sums["flagged"] - sums["caught"], days),
        "fraud_amount_stopped": stopped,
        "good_amount_declined": declined,
        "share_of_fraud_amount_stopped": _ratio(stopped, fraud),
        "share_of_good_amount_declined": _ratio(declined, good),
        "cost": round(sums["cost"], 6),
    }


def _ratio(part: float, whole: float | None) -> float | None:
    return part / whole if whole else None
