"""Millions of scored rows as a few weighted ones, which calibrate almost exactly as they would."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from fraudgate.learning.traffic import MAX_VALUES, sums
from fraudgate.offline.scored import Scored
from fraudgate.policy.policy import Policy, Threshold
from fraudgate.types import Floats, Ints

MOST_UNPOOLED_ROWS = 500_000
_MOST_BINS, _LEAST_BINS, _MOST_CELLS = 2000, 250, 500_000


class ScoreBins(NamedTuple):
    """The lowest, median and highest score in each of some narrow ranges."""

    low: Floats
    middle: Floats
    high: Floats

    @classmethod
    def of(cls, rows: Scored, count: int) -> "ScoreBins":
        """Cut by rank, among all rows and among frauds, and most finely towards both ends."""
        scores, cuts = np.sort(rows.scores), []
        for ranked in (scores, np.sort(rows.scores[rows.is_fraud])):
            reach = -ndtri(0.5 / len(ranked))
            cuts.append(
                ranked[(ndtr(np.linspace(-reach, reach, count // 2)) * len(ranked)).astype(int)]
            )
        # A score that many rows share has a bin to itself, as have 0 and 1.
        edges, times_cut = np.unique(np.r_[*cuts, 0, 0, 1], return_counts=True)
        starts = np.r_[
            scores.searchsorted(edges), scores.searchsorted(edges[times_cut > 1], "right")
        ]
        starts = np.unique(starts[starts < len(scores)])
        ends = np.r_[starts[1:], len(scores)]
        return cls(scores[starts], scores[(starts + ends) // 2], scores[ends - 1])

    def whole(self, policy: Policy) -> Policy:
        """Move each threshold to the edge of a bin, so that limits hold on the real rows too."""

        def moved(threshold: Threshold) -> Threshold:
            if threshold is None or (at := self.low.searchsorted(threshold) - 1) < 0:
                return threshold
            if threshold <= self.middle[at]:
                return float(self.low[at])
            if threshold > self.high[at]:
                return threshold
            return float(self.low[at + 1]) if at + 1 < len(self.low) else None

        thresholds = {segment: moved(each) for segment, each in policy.thresholds.items()}
        return policy.replace(default=moved(policy.default), thresholds=thresholds)


def pooled(rows: Scored, policy: Policy) -> tuple[Scored, ScoreBins]:
    """A row for each class, segment and bin, with the bin's median score and the mean amount.

    Costs are linear in the amount, so any choice of bins costs what its rows do.
    """
    names, codes = _common_values(rows, policy)
    bands = len(policy.segmentation.bands)
    count = np.clip(_MOST_CELLS // (len(names) * bands), _LEAST_BINS, _MOST_BINS)
    bins = ScoreBins.of(rows, count)
    shape = len(bins.low), len(names), bands, 2
    cells = bins.low.searchsorted(rows.scores, "right") - 1
    places: tuple[Any, ...] = codes, policy.segmentation.band_of(rows.amounts), rows.is_fraud
    for size, place in zip(shape[1:], places, strict=True):
        cells *= size
        cells += place
    (filled,) = (counts := np.bincount(cells)).nonzero()
    bin_of, value, band, is_fraud = np.unravel_index(filled, shape)
    amounts = mean_amounts(sums(cells, rows.amounts)[filled], counts[filled], band, policy)
    values = pl.Series(names, dtype=pl.String).gather(value)
    weights = counts[filled].astype(float)
    return Scored(
        is_fraud == 1, bins.middle[bin_of], amounts, values, rows.rough_times, weights
    ), bins


def mean_amounts(totals: Floats, counts: Ints, band: Ints, policy: Policy) -> Floats:
    """Rounding must not carry a mean over the edge of its band."""
    edges = np.array([0, *policy.segmentation.band_edges, np.inf])
    return np.clip(totals / counts, edges[band], np.nextafter(edges[band + 1], 0))


def _common_values(rows: Scored, policy: Policy) -> tuple[list[str | None], Ints]:
    """As `value_codes`, with None for each value that is too rare for thresholds of its own."""
    names, codes = rows.value_codes
    if len(names) <= MAX_VALUES + 1:
        return names, codes
    is_kept = np.fromiter(map({None, *policy.known_values}.__contains__, names), bool)
    is_kept[1 + np.bincount(codes)[1:].argsort(kind="stable")[-MAX_VALUES:]] = True
    kept = [name for name, keep in zip(names, is_kept, strict=True) if keep]
    return kept, np.where(is_kept, is_kept.cumsum() - 1, 0)[codes]
