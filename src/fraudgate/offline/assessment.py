"""What a policy does on labelled transactions, beside the obvious alternatives."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from fraudgate.errors import FraudgateError
from fraudgate.offline.pooling import mean_amounts
from fraudgate.offline.scored import Scored
from fraudgate.offline.tune import best_single_threshold
from fraudgate.optimise.rows import Details, price
from fraudgate.policy.costs import CostMatrix
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy, Threshold, infinity_as_none
from fraudgate.policy.review import Review
from fraudgate.policy.segments import join_segment
from fraudgate.types import Document

_NONE = pl.lit(False)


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
    reviews: int = 0  # each counts above as the share of a flag that it is expected to become
    reviews_per_day: float | None = None


class SegmentEffect(Effect):
    segment: str
    threshold: Threshold
    cost_at_half: float


class Assessment(Document):
    held_out: bool  # the thresholds were chosen on other rows than these
    days: float | None
    costs: CostMatrix
    limits: Limits
    review: Review | None = None  # this and the next are only for a policy with review bands
    without_review: Effect | None = None
    tuned: Effect
    at_half: Effect
    single_threshold: Threshold
    at_single_threshold: Effect
    flagging_nothing: Effect
    segments: list[SegmentEffect]

    @property
    def alternatives(self) -> dict[str, Effect]:
        return {
            **({"With no review": self.without_review} if self.without_review else {}),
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
    groups, review = _like_rows(policy.replace(overrides={}), rows, single), policy.review

    def outcomes(blocked: pl.Expr, reviewed: pl.Expr = _NONE) -> pl.DataFrame:
        is_fraud, count, amount = pl.col("is_fraud"), pl.col("count"), pl.col("amount")
        declined = pl.when(is_fraud).then(review.catch_rate).otherwise(review.false_decline_rate)
        flagged = pl.when(reviewed).then(declined).otherwise(blocked.cast(pl.Float64))
        cost = flagged * pl.col("if_flagged") + (1 - flagged) * pl.col("if_allowed")
        return groups.select(
            transactions=count,
            frauds=count * is_fraud,
            flagged=count * flagged,
            reviews=count * reviewed,
            caught=count * flagged * is_fraud,
            fraud_amount_stopped=amount * flagged * is_fraud,
            good_amount_declined=amount * flagged * ~is_fraud,
            fraud_amount=amount * is_fraud,
            good_amount=amount * ~is_fraud,
            cost=cost + review.cost * count * reviewed,
        )

    def effect(outcome: pl.DataFrame) -> Effect:
        return Effect(**_figures(outcome.sum().row(0, named=True), rows.days))

    tuned, at_half = outcomes(pl.col("blocked"), pl.col("reviewed")), outcomes(pl.col("at_half"))
    by_segment = (
        tuned.with_columns(*groups["value", "band", "threshold"], cost_at_half=at_half["cost"])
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
        review=review if policy.review_bands else None,
        without_review=effect(outcomes(pl.col("blocked"))) if policy.review_bands else None,
        tuned=effect(tuned),
        at_half=effect(at_half),
        single_threshold=infinity_as_none(single),
        at_single_threshold=effect(outcomes(pl.col("at_single"))),
        flagging_nothing=effect(outcomes(_NONE)),
        segments=segments,
    )


def _like_rows(policy: Policy, rows: Scored, single: float) -> pl.DataFrame:
    """Totals of the rows that share a segment, a label and every decision that is compared."""
    names, codes = rows.value_codes
    shape = len(names), len(policy.segmentation.bands), 2, 2, 2, 2, 2
    parts = []
    for part, decided in rows.decisions(policy):
        scores, is_fraud = decided.scores, rows.is_fraud[part]
        flags = (
            is_fraud,
            decided.reviewed,
            *(scores >= x for x in (decided.thresholds, 0.5, single)),
        )
        group = np.ravel_multi_index((codes[part], decided.bands, *flags), shape)
        each = pl.select(group=group, amount=rows.amounts[part], threshold=decided.thresholds)
        parts.append(each.group_by("group").agg(pl.sum("amount"), pl.first("threshold"), pl.len()))
    totals = pl.sum("amount"), pl.first("threshold"), pl.sum("len").alias("count")
    groups = pl.concat(parts).group_by("group").agg(totals).sort("group")
    value, band, *flag_codes = np.unravel_index(groups["group"].to_numpy(), shape)
    is_fraud, reviewed, blocked, at_half, at_single = (each == 1 for each in flag_codes)
    values, counts = pl.Series(names, dtype=pl.String).gather(value), groups["count"].to_numpy()
    # Costs are linear in the amount, so a group costs as much as its mean would.
    means = mean_amounts(groups["amount"].to_numpy(), counts, band, policy)
    details = Details(
        amounts=means, weights=counts, segments=values, segmentation=policy.segmentation
    )
    priced = price(is_fraud, policy.costs, details)
    return groups.with_columns(
        value=values,
        band=band,
        is_fraud=is_fraud,
        reviewed=reviewed,
        blocked=blocked,
        at_half=at_half,
        at_single=at_single,
        if_flagged=priced.costs(np.ones(len(groups), bool)),
        if_allowed=priced.costs(np.zeros(len(groups), bool)),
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
        "flagged": round(sums["flagged"]),
        "reviews": sums["reviews"],
        "reviews_per_day": _ratio(sums["reviews"], days),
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
