"""Tables of thresholds as arrays: one cut per segment, on the logit scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from fraudgate.learning.outcomes import MAX_LOGIT
from fraudgate.policy.segments import ANY, EVERYTHING, Segmentation, join_segment
from fraudgate.types import Floats, Ints

T = TypeVar("T")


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
