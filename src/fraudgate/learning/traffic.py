"""Segments and counted outcomes as arrays, which is the form that the statistics work on."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import polars as pl
from scipy.special import ndtri

from fraudgate.learning.outcomes import LARGEST_AMOUNT, MAX_LOGIT, MIN_LOGIT
from fraudgate.policy.policy import ReviewBands
from fraudgate.policy.segments import ANY, EVERYTHING, Segmentation, join_segment, split_segment
from fraudgate.types import Bools, Floats, Ints

T = TypeVar("T")
MAX_VALUES = 500  # of the segment field, that get thresholds of their own
_TIE = 1e-7  # what rounding a threshold can do to its logit
CLEAR_SEPARATION = 3.0  # standard errors
_OUTLIERS = 10  # the amounts that may be too large to believe


def logit(scores: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        logits: Floats = np.log(scores) - np.log1p(-scores)
    return logits.clip(MIN_LOGIT, MAX_LOGIT)


def expit(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))


def shift_logits(logits: Floats, by: Floats) -> Floats:
    """Scores of exactly 0 and 1 have no logit to shift, and no other score becomes one of them."""
    moved = np.clip(logits + by, MIN_LOGIT + 0.1, MAX_LOGIT - 0.1)
    return np.where((logits > MIN_LOGIT) & (logits < MAX_LOGIT), moved, logits)


def normal_scores(weights: Floats) -> Floats:
    """The normal quantile of each rank, for weighted points in rising order."""
    return np.asarray(ndtri((weights.cumsum() - weights / 2 + 0.5) / (weights.sum() + 1)))


def without_outliers(amounts: Floats, counts: Floats, least: float) -> Floats:
    """Cells' total amounts, capped so that no payment counts as more than a few large ones."""
    totals = np.minimum(amounts, LARGEST_AMOUNT * counts)
    rank = max(len(totals) - min(_OUTLIERS, 2 + len(totals) // 100), 0)
    large = max(np.partition(totals / np.maximum(counts, 1e-300), rank)[rank], least)
    return np.minimum(totals, large * (counts + 3))


def to_logit_thresholds(thresholds: Floats) -> Floats:
    """Infinity, which flags nothing, stays as it is."""
    return np.where(thresholds > 1, np.inf, logit(np.minimum(thresholds, 1)))


def _to_threshold(logit_threshold: float) -> float | None:
    if not MIN_LOGIT < logit_threshold <= MAX_LOGIT:
        return None if logit_threshold > 0 else 0.0
    # Rounding moves the logit by under 1e-8, and hides the order in which sums were taken.
    digits = 9 + int(abs(logit_threshold) / math.log(10))
    return round(1 / (1 + math.exp(-logit_threshold)), digits)


@dataclass(frozen=True)
class Grid:
    """Numbers the segments, by value and then by band. The first value, `*`, pools the rest."""

    segmentation: Segmentation
    values: tuple[str, ...]

    @property
    def band_count(self) -> int:
        return len(self.segmentation.bands)

    def __len__(self) -> int:
        return len(self.values) * self.band_count

    @cached_property
    def names(self) -> list[str]:
        return [join_segment(v, band) for v in self.values for band in self.segmentation.bands]

    @cached_property
    def value_of(self) -> Ints:
        return np.arange(len(self)) // self.band_count

    @cached_property
    def band_of(self) -> Ints:
        return np.arange(len(self)) % self.band_count

    def read(self, named: Mapping[str, T], default: T) -> list[T]:
        """An entry for each segment, from the most specific pattern that matches it."""
        entries = [named.get(EVERYTHING, default)] * self.band_count
        by_band = [named.get(*pair) for pair in zip(self.names, entries, strict=False)]
        for value in self.values[1:]:
            whole = join_segment(value, ANY)
            entries += [named[whole]] * self.band_count if whole in named else by_band
        return [named.get(*pair) for pair in zip(self.names, entries, strict=True)]

    def write(self, entries: list[T]) -> dict[str, T]:
        """The reverse of `read`. An entry that repeats its band's is left out."""
        bands = self.band_count
        return {
            name: entry
            for at, (name, entry) in enumerate(zip(self.names, entries, strict=True))
            if at < bands or entry != entries[at % bands]
        }

    def read_thresholds(self, named: Mapping[str, float | None], default: float | None) -> Floats:
        """A policy's thresholds as a logit threshold for each segment."""
        thresholds = np.array(self.read(named, default), dtype=float)
        return to_logit_thresholds(np.nan_to_num(thresholds, nan=np.inf))

    def write_thresholds(self, logit_thresholds: Floats) -> dict[str, float | None]:
        return self.write(list(map(_to_threshold, logit_thresholds.tolist())))

    def read_bands(self, named: ReviewBands, logit_thresholds: Floats) -> tuple[Floats, Floats]:
        """Where each segment's reviews begin and end. They reach its threshold from both sides."""
        bands = self.read(named, None)
        ends = np.array([band or (0, 0) for band in bands], float)
        logits = to_logit_thresholds(np.nan_to_num(ends, nan=np.inf))
        low, high = np.where(list(map(bool, bands)), logits.T, logit_thresholds)
        return np.minimum(low, logit_thresholds), np.maximum(high, logit_thresholds)

    def write_bands(self, low: Floats, high: Floats) -> ReviewBands:
        ends = zip(low.tolist(), high.tolist(), strict=True)
        bands = [(_to_threshold(a), _to_threshold(b)) if a < b else None for a, b in ends]
        return self.write(bands) if any(bands) else {}


def sums(groups: Ints, values: Floats, size: int = 0) -> Floats:
    return np.bincount(groups, values, size).astype(float, copy=False)


def dot(left: Floats, right: Floats | Bools) -> float:
    # `@` would wake the BLAS threads, which costs far more than the sum when cores are busy.
    return float(np.einsum("i,i", left, right))


@dataclass(frozen=True)
class Traffic:
    """Cells of like transactions. A cell's logits are taken as even from `low` to `high`."""

    grid: Grid
    segment: Ints
    day: Ints
    observed: Bools  # went through, so has an outcome
    route: Ints
    low: Floats
    high: Floats
    count: Floats
    amount: Floats
    fraud: Floats
    settled: Floats  # have a final label

    @classmethod
    def of(
        cls, cells: pl.DataFrame, segmentation: Segmentation, keep: Iterable[str] = ()
    ) -> "Traffic":
        """The commonest values, and those of the segments in `keep`, stay. The rest become `*`."""
        named = (split_segment(segment)[0] for segment in keep)
        volumes = cells.group_by("value").agg(pl.col("count").sum()).drop_nulls()
        common = volumes.sort("count", "value", descending=True)["value"].head(MAX_VALUES)
        grid = Grid(segmentation, (ANY, *sorted({*common, *named} - {ANY, ""})))
        value = pl.col("value").cast(pl.Enum(grid.values), strict=False).to_physical()
        columns = cells.select(
            pl.col("count", "amount", "fraud", "settled").cast(pl.Float64),
            pl.col("day", "route").cast(pl.Int64),
            segment=value.cast(pl.Int64).fill_null(0) * grid.band_count + pl.col("band"),
            observed=~(pl.col("blocked") & pl.col("enforced")),
        )
        arrays = {column.name: column.to_numpy() for column in columns}
        last_edge = max(segmentation.band_edges, default=0)
        arrays["amount"] = without_outliers(arrays["amount"], arrays["count"], last_edge)
        low, high = (logit(cells[name].to_numpy()) for name in ("low", "high"))
        return cls(grid, low=low, high=high, **arrays)

    @cached_property
    def logit(self) -> Floats:
        return (self.low + self.high) / 2

    @cached_property
    def is_zero(self) -> Bools:
        return self.high <= MIN_LOGIT

    @cached_property
    def is_inner(self) -> Bools:
        """The score is neither exactly 0 nor exactly 1."""
        return ~self.is_zero & (self.low < MAX_LOGIT)

    @cached_property
    def logit_range(self) -> tuple[float, float]:
        """The logit thresholds that flag all and none of the scores between 0 and 1."""
        inner = self.where(self.is_inner) if self.is_inner.any() else self
        return inner.low.min(), inner.high.max() + 0.01

    def where(self, mask: Bools) -> "Traffic":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def take(self, cells: Ints) -> "Traffic":
        arrays = (field.name for field in fields(self) if field.name != "grid")
        return replace(self, **{name: getattr(self, name).take(cells) for name in arrays})

    def shifted(self, logits: Floats) -> "Traffic":
        if not logits.any():
            return self
        low, high = shift_logits(self.low, logits), shift_logits(self.high, logits)
        return replace(self, low=low, high=high)

    def by_segment(self, per_cell: Floats) -> Floats:
        return sums(self.segment, per_cell, len(self.grid))

    def flagged(self, logit_thresholds: Floats) -> Floats:
        """The share of each cell that the thresholds flag."""
        above = self.high - logit_thresholds[self.segment] + _TIE
        return np.clip(above / (self.high - self.low + _TIE / 100), 0, 1)

    def between(self, low: Floats, high: Floats) -> Floats:
        return self.flagged(low) - self.flagged(high)

    @cached_property
    def mean_amounts(self) -> Floats:
        """Each segment's mean amount, shrunk towards its band's where it has little traffic."""
        edges = self.grid.segmentation.band_edges
        overall = self.amount.sum() / self.count.sum()
        middles = np.convolve([0, *edges, 2 * edges[-1]], [0.5, 0.5], "valid") if edges else overall
        amounts, counts = self.by_segment(self.amount), self.by_segment(self.count)
        band = self.grid.band_of
        band_means = (np.bincount(band, amounts) + middles) / (np.bincount(band, counts) + 1)
        return (amounts + 10 * band_means[band]) / (counts + 10)


def scores_are_constant(traffic: Traffic) -> bool:
    return bool(traffic.high.max() - traffic.low.min() < 1e-9)


def separation(traffic: Traffic, trials: Floats) -> float:
    """By how many standard errors fraud scores above the rest of its segment. Below 0: inverted."""
    totals = traffic.by_segment(trials) + 1e-12
    rate = np.minimum(traffic.by_segment(traffic.fraud) / totals, 1)[traffic.segment]
    _, place = np.unique(traffic.logit, return_inverse=True)
    rank = normal_scores(sums(place, trials))[place]
    above = rank - (traffic.by_segment(trials * rank) / totals)[traffic.segment]
    variance = dot(trials * rate * (1 - rate), above**2)
    return float(dot(traffic.fraud, above) / np.sqrt(variance + 1e-9))
