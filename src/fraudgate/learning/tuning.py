"""Calibrated thresholds for fully labelled scores."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fraudgate.errors import FraudgateError
from fraudgate.learning.calibration import Curve, Sample, choose_knots, fit_curve
from fraudgate.learning.outcomes import LARGEST_AMOUNT, days_covered
from fraudgate.learning.reference import describe_scores, weekday_volumes
from fraudgate.learning.thresholds import ThresholdSolver
from fraudgate.learning.traffic import (
    CLEAR_SEPARATION,
    Traffic,
    dot,
    normal_scores,
    scores_are_constant,
    separation,
    sums,
)
from fraudgate.optimise.rows import binary, distinct, non_negative
from fraudgate.policy.basis import Basis
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.types import Bools, Floats

_RANK_KNOTS = 61  # enough that straight lines between them can follow any scale
_RANK_LEAD = 2  # in log likelihood: ranks are worked out from the labels, which flatters their fit


def calibrated_policy(
    labels: ArrayLike,
    scores: ArrayLike,
    amounts: ArrayLike,
    blank: Policy,
    *,
    values: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    times: pl.Series | None = None,
    limits: Limits | None = None,
) -> Policy:
    """`blank` with the cheapest thresholds for its costs that meet the limits on these rows."""
    blank.require_sound_costs()
    rows = _rows(blank, scores, amounts, values, binary("labels", labels), weights)
    traffic = Traffic.of(rows.filter(pl.col("count") > 0), blank.segmentation, blank.costs.segments)
    _refuse_unusable(traffic)

    grid, no_shifts = traffic.grid, np.zeros(len(traffic.grid))
    curve = _calibrate(traffic)
    limits = limits or Limits()
    needs_days = limits.max_false_positives_per_day is not None
    days = days_covered(times) if needs_days and times is not None else None
    solver = ThresholdSolver(traffic, traffic.fraud, days, curve, no_shifts, blank.costs)
    thresholds = grid.write_thresholds(solver.within(limits, solver.cheapest()))
    distribution, shares = describe_scores(traffic)
    basis = Basis(
        costs=blank.costs,
        calibration=curve.write(grid),
        score_distribution=distribution,
        shares=shares,
        weekday_volumes=None if times is None else _volumes(times, traffic.count.sum()),
    )
    # Every band has a threshold, so the default is only shown: make it the busiest band's.
    typical = np.bincount(grid.band_of[traffic.segment], traffic.count).argmax()
    return blank.replace(
        default=thresholds[grid.names[typical]], thresholds=thresholds, basis=basis
    )


def with_review_bands(
    policy: Policy,
    scores: ArrayLike,
    amounts: ArrayLike,
    days: float | None,
    values: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Policy:
    """With the bands that save the most on traffic like this, which came over so many days."""
    rows = _rows(policy, scores, amounts, values, weights=weights)
    traffic, curve, shifts = _as_calibrated(policy, rows)
    solver = ThresholdSolver(traffic, traffic.fraud, days, curve, shifts, policy.costs)
    thresholds = traffic.grid.read_thresholds(policy.thresholds, policy.default)
    bands = solver.review_bands(thresholds, policy.review, policy.review.max_per_day)
    return policy.replace(review_bands=traffic.grid.write_bands(*bands))


def calibrated_probability(
    policy: Policy, scores: ArrayLike, amounts: ArrayLike, values: ArrayLike | None = None
) -> Floats:
    """The probability of fraud behind each score, as of the policy's last approval."""
    traffic, curve, shifts = _as_calibrated(policy, _rows(policy, scores, amounts, values))
    return curve.probability(traffic.segment, traffic.logit - shifts[traffic.segment])


def _as_calibrated(policy: Policy, rows: pl.DataFrame) -> tuple[Traffic, Curve, Floats]:
    if policy.basis is None or policy.basis.calibration is None:
        raise FraudgateError("these thresholds carry no calibration; make them with `tune`")
    calibration = policy.basis.calibration
    traffic = Traffic.of(rows, policy.segmentation, (*calibration.offsets, *policy.thresholds))
    shifts = np.array(traffic.grid.read(policy.basis.shifts, 0.0))
    return traffic, Curve.read(calibration, traffic.grid), shifts


def _calibrate(traffic: Traffic) -> Curve:
    """Most models' log odds are nearly straight in the logit. Ranks serve for any other scale."""
    logits, place = np.unique(traffic.logit, return_inverse=True)
    good, fraud = sums(place, traffic.count - traffic.fraud), sums(place, traffic.fraud)
    # Ranks among frauds count too, or the scores above all good payments would lie as one.
    ranks = normal_scores(good) + normal_scores(fraud)
    curve, likelihood = _fit(traffic)
    by_rank, rank_likelihood = _fit(replace(traffic, low=ranks[place], high=ranks[place]))
    if rank_likelihood <= likelihood + _RANK_LEAD:
        return curve
    points = np.linspace(ranks[0], ranks[-1], _RANK_KNOTS)
    knots, kept = np.unique(np.interp(points, ranks, logits), return_index=True)
    heights = np.interp(points[kept], by_rank.knots, by_rank.heights)
    return Curve(knots, heights + 1e-5 * kept, by_rank.offsets)  # still rising once rounded


def _fit(traffic: Traffic) -> tuple[Curve, float]:
    """The curve, and the log likelihood of the labels under it."""
    knots = choose_knots(traffic)
    sample = Sample.of(traffic, knots, traffic.count, traffic.day, 0 * traffic.count)
    curve = fit_curve(sample, traffic.grid, knots, np.zeros(len(traffic.grid))).curve
    p = curve.probability(traffic.segment, traffic.logit).clip(1e-12, 1 - 1e-12)
    return curve, dot(traffic.fraud, np.log(p)) + dot(traffic.count - traffic.fraud, np.log1p(-p))


def _volumes(times: pl.Series, total: float) -> tuple[float, ...]:
    days, counts = times.dt.epoch("d").alias("day").value_counts()
    return weekday_volumes(days.to_numpy(), counts.to_numpy() * (total / len(times)))


def _rows(
    policy: Policy,
    scores: ArrayLike,
    amounts: ArrayLike,
    values: ArrayLike | None,
    is_fraud: Bools | None = None,
    weights: ArrayLike | None = None,
) -> pl.DataFrame:
    """A cell for each row, so that limits are checked on exact scores."""
    score = non_negative("scores", scores, None if is_fraud is None else len(is_fraud))
    if score.max() > 1:
        raise FraudgateError(f"scores must lie between 0 and 1, but one is {score.max():g}")
    amount = np.minimum(non_negative("amounts", amounts, len(score)), LARGEST_AMOUNT)
    count = np.ones(len(score)) if weights is None else non_negative("weights", weights, len(score))
    return pl.select(
        low=score,
        high=score,
        count=count,
        settled=count,
        amount=count * amount,
        fraud=0.0 if is_fraud is None else count * is_fraud,
        value=pl.lit(None, pl.String) if values is None else _as_text(values, len(score), policy),
        band=policy.segmentation.band_of(amount),
        day=0,
        blocked=False,
        enforced=False,
        route=0,
    )


def _as_text(values: ArrayLike, rows: int, policy: Policy) -> pl.Series:
    names, codes = distinct(values, rows, policy.known_values)
    return pl.Series(names).gather(codes)


def _refuse_unusable(traffic: Traffic) -> None:
    if not 0 < traffic.fraud.sum() < traffic.count.sum():
        raise FraudgateError("a calibration needs both fraud and good transactions")
    if scores_are_constant(traffic):
        raise FraudgateError("every score is the same, so no threshold can separate fraud")
    if separation(traffic, traffic.count) < -CLEAR_SEPARATION:
        raise FraudgateError(
            "fraud has lower scores than good payments; check that the score is the "
            "probability of fraud and that 1 labels fraud"
        )
