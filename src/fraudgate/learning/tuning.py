"""The calibrated table for fully labelled scores."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from fraudgate.errors import FraudgateError
from fraudgate.learning.calibration import Curve, Sample, choose_knots, fit_curve
from fraudgate.learning.drift import profile_of
from fraudgate.learning.outcomes import days_covered
from fraudgate.learning.thresholds import Tables
from fraudgate.learning.traffic import CLEAR_SIGNAL, Traffic, are_constant, signal
from fraudgate.optimise.rows import binary, distinct, finite
from fraudgate.policy.basis import Basis
from fraudgate.policy.limits import Limits
from fraudgate.policy.policy import Policy
from fraudgate.policy.segments import split_segment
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
    """`blank` with the thresholds that its costs call for. The labels given meet the limits."""
    costed = [split_segment(segment)[0] for segment in blank.costs.segments]
    rows = _rows(blank, scores, amounts, values, binary("labels", labels), weights)
    traffic = Traffic.of(rows.filter(pl.col("count") > 0), blank.segmentation, costed)
    _refuse_unsound(traffic)

    grid, no_shifts = traffic.grid, np.zeros(len(traffic.grid))
    sample = Sample.of(traffic, traffic.count, traffic.day, 0 * traffic.count)
    curve = fit_curve(sample, grid, choose_knots(traffic), no_shifts).curve
    days = None if times is None else days_covered(times)
    tables = Tables(traffic, traffic.fraud, days, curve, no_shifts, blank.costs)
    thresholds = grid.write_cuts(tables.within(limits or Limits(), tables.cheapest()))
    basis = Basis(costs=blank.costs, calibration=curve.write(grid), profile=profile_of(traffic))
    # Every band has a threshold, so the default only stands in for a typical transaction.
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
    known = [split_segment(segment)[0] for segment in calibration.offsets]
    traffic = Traffic.of(_rows(policy, scores, amounts, values), policy.segmentation, known)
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
    score = _sizes("scores", scores, None if is_fraud is None else len(is_fraud))
    if score.max() > 1:
        raise FraudgateError(f"scores must lie between 0 and 1, but one is {score.max():g}")
    amount = _sizes("amounts", amounts, len(score))
    count = np.ones(len(score)) if weights is None else _sizes("weights", weights, len(score))
    return pl.select(
        low=score,
        high=score,
        count=count,
        settled=count,
        amount=count * amount,
        fraud=0.0 if is_fraud is None else count * is_fraud,
        value=pl.lit(None, pl.String) if values is None else _as_text(values, len(score)),
        band=policy.segmentation.band_of(amount),
        day=0,
        blocked=False,
        enforced=False,
    )


def _sizes(name: str, given: ArrayLike, rows: int | None) -> Floats:
    numbers = finite(name, given, rows)
    if numbers.min() < 0:
        raise FraudgateError(f"{name} must not be negative, but one is {numbers.min():g}")
    return numbers


def _as_text(values: ArrayLike, rows: int) -> pl.Series:
    if isinstance(values, pl.Series) and values.dtype == pl.String and len(values) == rows:
        return values
    names, codes = distinct(values, rows)
    return pl.Series(names).gather(codes)


def _refuse_unsound(traffic: Traffic) -> None:
    if not 0 < traffic.fraud.sum() < traffic.count.sum():
        raise FraudgateError("a calibration needs both fraud and good transactions")
    if are_constant(traffic):
        raise FraudgateError("every score is the same, so no threshold can separate fraud")
    if signal(traffic, traffic.count) < -CLEAR_SIGNAL:
        raise FraudgateError(
            "fraud has lower scores than good payments; check that the score is the "
            "probability of fraud and that 1 labels fraud"
        )
