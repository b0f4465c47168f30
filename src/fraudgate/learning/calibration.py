"""The probability of fraud by score and segment, fitted by penalised logistic regression."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from fraudgate.errors import FraudgateError
from fraudgate.learning.outcomes import MIN_LOGIT
from fraudgate.learning.traffic import Grid, Traffic, dot, expit, normal_scores, sums
from fraudgate.policy.basis import Calibration
from fraudgate.types import Floats, Ints

_KNOTS = 25
_BELOW_LOWEST = 0.25  # logits, from the lowest other score to the knot for scores of 0
_MIN_RISE = 0.002  # of the log odds from knot to knot, so that the curve can be inverted
_FIT_BINS = 48
_MAX_GAP = 2  # logits; a longer stretch with no scores gets no more knots
WEEKS = 4


@dataclass(frozen=True)
class Curve:
    """A `Calibration` laid out on a grid. It is flat below its first knot, and rises on above."""

    knots: Floats
    heights: Floats
    offsets: Floats

    @classmethod
    def read(cls, calibration: Calibration, grid: Grid) -> "Curve":
        offsets = grid.read(calibration.offsets, 0.0)
        return cls(np.array(calibration.knots), np.array(calibration.heights), np.array(offsets))

    def write(self, grid: Grid) -> Calibration:
        return Calibration(
            knots=self.knots.tolist(),
            heights=self.heights.round(6).tolist(),
            offsets=grid.write(self.offsets.round(4).tolist()),
        )

    def probability(self, segment: Ints, logits: Floats) -> Floats:
        log_odds = _interpolate(self.knots, self.heights, np.maximum(logits, self.knots[0]))
        return expit(log_odds + self.offsets[segment])

    def logits_at(self, log_odds: Floats) -> Floats:
        """The logit at which each segment reaches the given log odds of fraud."""
        heights = log_odds - self.offsets
        logits = _interpolate(self.heights, self.knots, heights)
        return np.where(heights > self.heights[0], logits, MIN_LOGIT)


def _locate(knots: Floats, points: Floats) -> tuple[Ints, Floats]:
    """The interval that each point belongs to, and how far along it the point lies."""
    interval = np.clip(knots.searchsorted(points) - 1, 0, len(knots) - 2)
    return interval, (points - knots[interval]) / np.diff(knots)[interval]


def _interpolate(knots: Floats, heights: Floats, points: Floats) -> Floats:
    interval, along = _locate(knots, points)
    return heights[interval] + along * np.diff(heights)[interval]


class Penalties(NamedTuple):
    """Inverse variances, in log odds, of each departure from the prior."""

    height: float = 1e-4
    bend: float = 30
    band: float = 4
    value: float = 4
    week: float = 50
    shift: float = 10


_FROM_SCRATCH = Penalties()
_FROM_PRIOR = Penalties(height=0.25, bend=800, band=10, value=10)


class DegenerateFitError(FraudgateError):
    pass


class Sample(NamedTuple):
    """Binomial counts. `week` counts back from now, and `shift` was subtracted from `logit`."""

    segment: Ints
    logit: Floats
    week: Ints
    shift: Floats
    trials: Floats
    fraud: Floats

    @classmethod
    def of(
        cls, traffic: Traffic, knots: Floats, trials: Floats, week: Ints, shift: Floats
    ) -> "Sample":
        """Pool cells of one segment and week that have nearly the same logit and shift."""
        logits = np.maximum(traffic.logit, knots[0])
        bins = np.floor(np.add(*_locate(knots, logits)) * max(_FIT_BINS // (len(knots) - 1), 1))
        key = (traffic.segment * WEEKS + week) * (bins.max() + 1) + bins
        _, first, pool = np.unique(
            key * 1024 + np.round(shift * 2), return_index=True, return_inverse=True
        )
        trials = trials + 1e-9
        total, fraud = sums(pool, trials), sums(pool, traffic.fraud)
        logit, shift = (sums(pool, trials * x) / total for x in (logits, shift))
        return cls(traffic.segment[first], logit, week[first], shift, total, fraud)


@dataclass(frozen=True)
class Fit:
    curve: Curve
    grid: Grid
    shifts: Floats
    precision: sparse.csc_array

    def standard_error(self, segment: Ints, logits: Floats, weights: Floats) -> float:
        """Of the weighted sum of the fraud probabilities at the given points."""
        p = self.curve.probability(segment, logits)
        week = np.zeros_like(segment)
        design = _design(self.grid, self.curve.knots, segment, logits, week, self.shifts[segment])
        gradient = design.T @ (weights * p * (1 - p))
        return float(np.sqrt(gradient @ _solve(self.precision, gradient)))


def choose_knots(traffic: Traffic) -> Floats:
    """Evenly spread by rank, so that the fit is alike on any scale.

    Where blocks hide the outcomes of high scores, the curve must be extended to them. Most models'
    log odds are nearly straight in the logit, so then fewer knots are spread evenly over that.
    """
    seen = traffic.where(traffic.observed)
    logits, place = np.unique(seen.logit, return_inverse=True)
    if traffic.observed.all():
        # Ranks among frauds count too, or the scores above all good payments would lie as one.
        among_all, among_frauds = (normal_scores(sums(place, n)) for n in (seen.count, seen.fraud))
        axis, knots = among_all + among_frauds, np.arange(_KNOTS)
    else:
        axis = np.diff(logits, prepend=logits[0]).clip(max=_MAX_GAP).cumsum()
        knots = np.arange(_KNOTS // 2 + 1)
    if logits[0] <= MIN_LOGIT:
        # Drift turns zeros into low scores. Less the shift, those lie below all that were seen,
        # where the curve is flat, so they keep the risk of a zero.
        logits[0] = logits[1] - _BELOW_LOWEST
    # Each knot takes the nearest score. Ties leave some with none, and those lie in between.
    places = (axis - axis[0]) / np.ptp(axis) * knots[-1]
    nearest = np.rint(np.interp(knots, places, np.arange(len(places)))).astype(int)
    has_score = np.rint(places[nearest]) == knots
    return np.unique(np.interp(knots, knots[has_score], logits[nearest[has_score]]))


def fit_curve(sample: Sample, grid: Grid, start: Curve | Floats, shifts: Floats) -> Fit:
    """Fit the present curve, starting from an earlier one or from bare knots.

    The fraud rate may wander from week to week, and a shift in the scores may turn out to be a
    real change in risk; `shifts` holds each segment's present one.
    """
    if isinstance(start, Curve):
        # The change is as stiff however many knots the curve has, and wherever they lie.
        prior = start
        density = max((len(start.knots) - 1) / (_KNOTS - 1), 0.5)
        height, bend = _FROM_PRIOR.height / density, _FROM_PRIOR.bend * density**3
        penalties = _FROM_PRIOR._replace(height=height, bend=bend)
    else:
        base_rate = (sample.fraud.sum() + 1) / (sample.trials.sum() + 2)
        level = np.full(len(start), np.log(base_rate / abs(1 - base_rate)))
        prior, penalties = Curve(start, level, np.zeros(len(grid))), _FROM_SCRATCH
    knots = prior.knots
    design = _design(grid, knots, sample.segment, sample.logit, sample.week, sample.shift)
    prior_log_odds = design[:, : len(knots)] @ prior.heights + prior.offsets[sample.segment]
    penalty = _penalty(grid, len(knots), penalties)
    change, precision = _minimise(design, prior_log_odds, sample, penalty, np.diff(prior.heights))
    # A segment's offset changes by its whole change at the first knot, less the knot's own.
    at_first_knot, this_week = np.full(len(grid), knots[0]), np.zeros(len(grid), np.int64)
    now = _design(grid, knots, np.arange(len(grid)), at_first_knot, this_week, shifts)
    heights = prior.heights + change[: len(knots)]
    heights = heights[0] + np.r_[0, np.maximum(np.diff(heights), _MIN_RISE).cumsum()]
    offsets = prior.offsets + now @ change - change[0]
    return Fit(Curve(knots, heights, offsets), grid, shifts, precision)


def _design(
    grid: Grid, knots: Floats, segment: Ints, logits: Floats, week: Ints, shift: Floats
) -> sparse.csr_array:
    """Columns: knots, bands, values, weeks and the shift."""
    interval, along = _locate(knots, np.maximum(logits, knots[0]))
    bands, values, weeks, last = np.cumsum([len(knots), grid.band_count, len(grid.values), WEEKS])
    value = grid.value_of[segment]
    entries = [
        (interval, 1 - along),
        (interval + 1, along),
        (bands + grid.band_of[segment], 1.0),
        (values + value, value > 0),  # the pooled values stand for any, so they get no offset
        (weeks + week, 1.0),
        (last, shift),
    ]
    columns, weights = (
        np.column_stack(np.broadcast_arrays(*side)).ravel() for side in zip(*entries, strict=True)
    )
    rows = np.arange(len(segment) + 1) * len(entries)
    return sparse.csr_array((weights, columns, rows), shape=(len(segment), last + 1))


def _penalty(grid: Grid, knots: int, penalties: Penalties) -> sparse.csc_array:
    bends = np.diff(np.eye(knots), 2, axis=0)
    weekly_steps = np.diff(np.eye(WEEKS), axis=0, append=0)
    blocks = [
        penalties.height * np.eye(knots) + penalties.bend * bends.T @ bends,
        penalties.band * sparse.eye_array(grid.band_count),
        penalties.value * sparse.eye_array(len(grid.values)),
        penalties.week * weekly_steps.T @ weekly_steps,
        penalties.shift * sparse.eye_array(1),
    ]
    return sparse.block_diag(blocks, format="csc")


def _minimise(
    design: sparse.csr_array,
    prior_log_odds: Floats,
    sample: Sample,
    penalty: sparse.csc_array,
    prior_rises: Floats,
) -> tuple[Floats, sparse.csc_array]:
    """Newton's method. A steep extra penalty keeps the curve from falling."""
    shape = (len(prior_rises), design.shape[1])
    rises = sparse.eye_array(*shape, k=1, format="csr") - sparse.eye_array(*shape, format="csr")
    # Young transactions count as only part of a trial, so their frauds can outnumber the trials.
    trials = np.maximum(sample.trials, sample.fraud)
    stiffness = 1000 * (sample.fraud.sum() + 100)

    def shortfall(change: Floats) -> Floats:
        margins: Floats = prior_rises + rises @ change - _MIN_RISE
        return margins.clip(max=0)

    def loss(change: Floats) -> float:
        log_odds = prior_log_odds + design @ change
        misfit = dot(trials, np.logaddexp(0, log_odds)) - dot(sample.fraud, log_odds)
        falls = shortfall(change)
        return float(misfit + (change @ (penalty @ change) + stiffness * falls @ falls) / 2)

    change, transposed = np.zeros(design.shape[1]), design.T.tocsr()
    for _ in range(100):
        p, falls = expit(prior_log_odds + design @ change), shortfall(change)
        gradient = transposed @ (trials * p - sample.fraud) + penalty @ change
        gradient += stiffness * (rises.T @ falls)
        falling = rises[np.flatnonzero(falls)]
        precision = transposed @ _scaled(design, trials * p * (1 - p)) + penalty
        precision = (precision + stiffness * (falling.T @ falling)).tocsc()
        step = _solve(precision, gradient)
        if gradient @ step < 1e-4:
            return change - step, precision
        before = loss(change)
        while loss(change - step) > before and np.abs(step).max() > 1e-9:
            step /= 2
        change -= step
    raise DegenerateFitError("the calibration did not converge")


def _scaled(rows: sparse.csr_array, factors: Floats) -> sparse.csr_array:
    weights = rows.data * np.repeat(factors, np.diff(rows.indptr))
    return sparse.csr_array((weights, rows.indices, rows.indptr), shape=rows.shape)


def _solve(matrix: sparse.csc_array, vector: Floats) -> Floats:
    return np.asarray(spsolve(matrix, vector, permc_spec="MMD_AT_PLUS_A"))  # for symmetric matrices
