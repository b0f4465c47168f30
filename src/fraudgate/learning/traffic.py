"""Counted outcomes as arrays, which is the form that the statistics work on."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import polars as pl

from fraudgate.learning.grid import Grid, logit
from fraudgate.policy.segments import ANY, Segmentation
from fraudgate.types import Bools, Floats, Ints

MAX_VALUES = 500
_TIE = 1e-7  # what rounding a threshold can do to its logit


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
