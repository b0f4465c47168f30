"""Calibrated thresholds for fully labelled scores."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fraudgate.errors import FraudgateError
from fraudgate.learning.calibration import Curve, Sample, choose_knots, fit_curve
from fraudgate.learning.drift import score_distribution
from fraudgate.learning.outcomes import days_covered
from fraudgate.learning.thresholds import ThresholdSolver
from fraudgate.learning.traffic import CLEAR_SEPARATION, Traffic, scores_are_constant, separation
from fraudgate.optimise.rows import binary, distinct, non_negative
from fraudgate.policy.basis import Basis
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.types import Bools, Floats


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
    sample = Sample.of(traffic, traffic.count, traffic.day, 0 * traffic.count)
    curve = fit_curve(sample, grid, choose_knots(traffic), no_shifts).curve
    days = None if times is None else days_covered(times)
    solver = ThresholdSolver(traffic, traffic.fraud, days, curve, no_shifts, blank.costs)
    thresholds = grid.write_thresholds(solver.within(limits or Limits(), solver.cheapest()))
    calibration, distribution = curve.write(grid), score_distribution(traffic)
    basis = Basis(costs=blank.costs, calibration=calibration, score_distribution=distribution)
    # Every band has a threshold, so the default is only shown: make it the busiest band's.
    typical = np.bincount(grid.band_of[traffic.segment], traffic.count).argmax()
    return blank.replace(
        default=thresholds[grid.names[typical]], thresholds=thresholds, basis=basis
    )


def calibrated_probability(
    policy: Policy, scores: ArrayLike, amounts: ArrayLike, values: ArrayLike | None = None
) -> Floats:
    """The probability of fraud behind each score, as of the policy's last approval."""
    if policy.basis is None or policy.basis.calibration is None:
        raise FraudgateError("these thresholds carry no calibration; make them with `tune`")
    calibration = policy.basis.calibration
    rows = _rows(policy, scores, amounts, values)
    traffic = Traffic.of(rows, policy.segmentation, calibration.offsets)
    shifts = np.array(traffic.grid.read(policy.basis.shifts, 0.0))
    curve = Curve.read(calibration, traffic.grid)
    return curve.probability(traffic.segment, traffic.logit - shifts[traffic.segment])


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
    amount = non_negative("amounts", amounts, len(score))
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
