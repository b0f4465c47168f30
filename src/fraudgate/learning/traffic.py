"""Segments and counted outcomes as arrays, which is the form that the statistics work on."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import polars as pl

from fraudgate.learning.outcomes import MAX_LOGIT
from fraudgate.policy.segments import ANY, EVERYTHING, Segmentation, join_segment
from fraudgate.types import Bools, Floats, Ints

T = TypeVar("T")
MAX_VALUES = 500
_TIE = 1e-7  # what rounding a threshold can do to its logit
CLEAR_SIGNAL = 3.0


def logit(scores: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        logits: Floats = np.log(scores) - np.log1p(-scores)
    return logits.clip(-MAX_LOGIT, MAX_LOGIT)


def expit(logits: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -logits))


def cuts_from(thresholds: Floats) -> Floats:
    """Infinity, which flags nothing, stays as it is."""
    return np.where(thresholds > 1, np.inf, logit(np.minimum(thresholds, 1)))


def threshold_from(cut: float) -> float | None:
    if cut > MAX_LOGIT:
        return None
    # Rounding moves the logit by under 1e-8, and hides the order in which sums were taken.
    digits = 9 + int(abs(cut) / math.log(10))
    return 0.0 if cut <= -MAX_LOGIT else round(1 / (1 + math.exp(-cut)), digits)


@dataclass(frozen=True)
class Grid:
    """Segments numbered value by value, then band by band. The first value, `*`, is all others."""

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

    def read(self, table: Mapping[str, T], default: T) -> list[T]:
        """Each segment's most specific entry."""
        entries = [table.get(EVERYTHING, default)] * self.band_count
        by_band = [table.get(*pair) for pair in zip(self.names, entries, strict=False)]
        for value in self.values[1:]:
            whole = join_segment(value, ANY)
            entries += [table[whole]] * self.band_count if whole in table else by_band
        return [table.get(*pair) for pair in zip(self.names, entries, strict=True)]

    def write(self, entries: list[T]) -> dict[str, T]:
        """The reverse of `read`. An entry that repeats its band's is left out."""
        bands = self.band_count
        return {
            name: entry
            for at, (name, entry) in enumerate(zip(self.names, entries, strict=True))
            if at < bands or entry != entries[at % bands]
        }

    def read_cuts(self, table: Mapping[str, float | None], default: float | None) -> Floats:
        thresholds = np.array(self.read(table, default), dtype=float)
        return cuts_from(np.nan_to_num(thresholds, nan=np.inf))

    def write_cuts(self, cuts: Floats) -> dict[str, float | None]:
        return self.write([threshold_from(cut) for cut in cuts.tolist()])


def sums(groups: Ints, values: Floats, size: int = 0) -> Floats:
    return np.bincount(groups, values, size).astype(float, copy=False)


def dot(left: Floats, right: Floats | Bools) -> float:
    # `@` would wake the BLAS threads, which costs far more than the sum when cores are busy.
    return float(np.einsum("i,i", left, right))


@dataclass(frozen=True)
class Traffic:
    """Cells of transactions in one segment, whose logits spread evenly from `low` to `high`."""

    grid: Grid
    segment: Ints
    day: Ints
    observed: Bools  # went through, so has an outcome
    low: Floats
    high: Floats
    count: Floats
    amount: Floats
    fraud: Floats
    settled: Floats

    @classmethod
    def of(
        cls, cells: pl.DataFrame, segmentation: Segmentation, keep: Iterable[str] = ()
    ) -> "Traffic":
        """Values beyond the `MAX_VALUES` commonest and those in `keep` are pooled under `*`."""
        volumes = cells.group_by("value").agg(pl.col("count").sum()).drop_nulls()
        common = volumes.sort("count", "value", descending=True)["value"].head(MAX_VALUES)
        grid = Grid(segmentation, (ANY, *sorted({*common, *keep} - {ANY, ""})))
        value = pl.col("value").cast(pl.Enum(grid.values), strict=False).to_physical()
        columns = cells.select(
            pl.col("count", "amount", "fraud", "settled").cast(pl.Float64),
            pl.col("day").cast(pl.Int64),
            segment=value.cast(pl.Int64).fill_null(0) * grid.band_count + pl.col("band"),
            observed=~(pl.col("blocked") & pl.col("enforced")),
        )
        return cls(
            grid,
            low=logit(cells["low"].to_numpy()),
            high=logit(cells["high"].to_numpy()),
            **{column.name: column.to_numpy() for column in columns},
        )

    @cached_property
    def logit(self) -> Floats:
        return (self.low + self.high) / 2

    def where(self, mask: Bools) -> "Traffic":
        if mask.all():
            return self
        chosen = np.flatnonzero(mask)
        arrays = (field.name for field in fields(self) if field.name != "grid")
        return replace(self, **{name: getattr(self, name).take(chosen) for name in arrays})

    def shifted(self, logits: Floats) -> "Traffic":
        return replace(self, low=self.low + logits, high=self.high + logits)

    def by_segment(self, per_cell: Floats) -> Floats:
        return sums(self.segment, per_cell, len(self.grid))

    def flagged(self, cuts: Floats) -> Floats:
        """The share of each cell that a table flags."""
        above = self.high - cuts[self.segment] + _TIE
        return np.clip(above / (self.high - self.low + _TIE / 100), 0, 1)

    @cached_property
    def mean_amounts(self) -> Floats:
        """Each segment's mean amount, leaning on its band's where it has little traffic."""
        edges = self.grid.segmentation.band_edges
        overall = self.amount.sum() / self.count.sum()
        middles = np.convolve([0, *edges, 2 * edges[-1]], [0.5, 0.5], "valid") if edges else overall
        amounts, counts = self.by_segment(self.amount), self.by_segment(self.count)
        band = self.grid.band_of
        band_means = (np.bincount(band, amounts) + middles) / (np.bincount(band, counts) + 1)
        return (amounts + 10 * band_means[band]) / (counts + 10)


def are_constant(traffic: Traffic) -> bool:
    return bool(traffic.high.max() - traffic.low.min() < 1e-9)


def signal(traffic: Traffic, trials: Floats) -> float:
    """By how many standard errors fraud scores above the rest of its segment. Below 0: inverted."""
    totals = traffic.by_segment(trials) + 1e-12
    rate = np.minimum(traffic.by_segment(traffic.fraud) / totals, 1)[traffic.segment]
    mean = (traffic.by_segment(trials * traffic.logit) / totals)[traffic.segment]
    above = traffic.logit - mean
    variance = dot(trials * rate * (1 - rate), above**2)
    return float(dot(traffic.fraud, above) / np.sqrt(variance + 1e-9))
