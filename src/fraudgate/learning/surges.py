"""Traffic far above its usual volume. It may be an attack, so its risk is unknown.

Estimates leave every surge out. A large one also raises an alert, and must loosen nothing.
"""

from functools import cached_property

import numpy as np

from fraudgate.learning.drift import Drift
from fraudgate.learning.reference import LEVELS, WEEK, read_quantiles
from fraudgate.learning.traffic import Traffic, sums
from fraudgate.policy.basis import Basis
from fraudgate.policy.segments import EVERYTHING
from fraudgate.types import Bools, Floats

_MULTIPLIED, _DOUBLED, _MORE_VOLUME, _MORE_FLAGS = 3, 2, 1.5, 1.25  # times the usual number
_LEAST_EXCESS, _LEAST_FOR_ALERT = 10, 30  # transactions a day
_LEAST_SHARE = 0.1  # of all traffic, for an alert: small segments often multiply for a day
_LATEST = slice(-2, None)  # days, since the last may only have begun


class Surges:
    """`aligned` is the traffic less each day's shift, and `flagged` is each cell's share.

    `volume` and `flags` name the segments that are now above their usual, worst first. `is_calm`
    marks the days when none was. Private arrays have a row a day and a column a segment.
    """

    def __init__(self, aligned: Traffic, flagged: Floats, drift: Drift, basis: Basis) -> None:
        self._traffic, self._flagged, self._basis = aligned, flagged, basis
        self._day, self._volumes = aligned.day - aligned.day.min(), drift.volumes[:, None]
        self._counts, self._flags = self._daily(aligned.count), self._daily(aligned.count * flagged)
        # With other values in the grid, a stored `*` stands for all of them, not for those pooled.
        pooled = aligned.grid.band_count if len(aligned.grid.values) > 1 else 0
        self._names = [""] * pooled + aligned.grid.names[pooled:]
        self._usual = self._volumes * self._usual_shares(drift)

        self._is_large = self._find_large()
        is_calm = np.asarray(self._counts.any(axis=1) & ~self._is_large.any(axis=1))
        # A smaller attack is lost in the volume, but still adds flags.
        self._usual_flags = self._flags_on_a_median_day(is_calm)
        many_flags = _exceeds(_total(self._flags), _total(self._usual_flags), _MORE_FLAGS, least=0)
        self.is_calm: Bools = is_calm & ~many_flags[:, 0]
        self.volume = self._worst_first((self._counts - self._usual) * self._is_large)
        self.flags = self._worst_first((self._flags - self._usual_flags) * many_flags)

    @cached_property
    def excess(self) -> Floats:
        """How many of each cell's payments belong to a surge, large or small."""
        count = self._traffic.count
        usual = np.where(self._is_large, self._usual, self._usual_or_lasting(self._counts))
        more_volume = self._is_large | self._is_up(self._counts, usual, _MORE_VOLUME)
        more_flags = self._is_up(self._flags, self._usual_flags, _DOUBLED)
        return np.maximum(
            self._by_cell(count, usual, more_volume),
            self._by_cell(count * self._flagged, self._usual_flags, more_flags),
        )

    def _usual_shares(self, drift: Drift) -> Floats:
        approved = np.array([sum(self._basis.shares.get(name, [np.nan])) for name in self._names])
        shares, is_small = drift.usual_shares(self._counts, approved), np.isnan(approved)
        # Segments too small to be stored share what the others leave, however long they surge.
        left, taken = max(1 - np.nansum(approved), 0), shares[is_small].sum()
        scale = left / taken if taken > left else 1
        return np.where(is_small, scale * shares, np.fmax(shares, approved))

    def _find_large(self) -> Bools:
        """High scores that multiply are an attack that the model sees.

        A segment that outgrows all the others may be one that it does not see. Low-risk traffic
        that joins everywhere is neither.
        """
        counts, usual, volumes = self._counts, self._usual, self._volumes
        # Allowed traffic that stays becomes usual. Flagged traffic never does, or an attacker
        # would only have to wait.
        lasting = self._usual_or_lasting(counts - self._flags)
        others = (_total(counts) - counts + 1) / (_total(lasting) - lasting + 1)
        outgrows = _exceeds(counts, lasting * np.maximum(others, 1), _MULTIPLIED)
        excess = np.maximum(counts - usual, 0)
        outgrows &= _total(excess * outgrows) > _total(excess) / 2
        is_riskier = self._high_scores_multiplied(self._names, usual)
        is_large = _exceeds(counts, usual, _MORE_VOLUME) & (is_riskier | outgrows)
        is_large &= _total(excess * is_large) > _LEAST_SHARE * volumes
        # A small merchant's segments are too thin to judge alone.
        inner = volumes * self._basis.shares.get(EVERYTHING, (1, 0))[0]
        everywhere = _exceeds(_total(counts), volumes, _MORE_VOLUME)
        everywhere &= self._high_scores_multiplied([EVERYTHING], inner)
        return np.asarray(is_large | (everywhere & (counts > _MORE_VOLUME * usual)))

    def _high_scores_multiplied(self, names: list[str], usual: Floats) -> Bools:
        """For each name, in the count above its highest stored quantile."""
        traffic, quantiles = self._traffic, read_quantiles(self._basis.score_distribution, names)
        top = np.where(np.isnan(quantiles[:, -1]), -2, -1)
        level = np.nan_to_num(quantiles[range(len(names)), top], nan=np.inf)
        high = self._daily(traffic.count * traffic.flagged(np.resize(level, len(traffic.grid))))
        return _exceeds(high if names[1:] else _total(high), usual * (1 - LEVELS[top]), _MULTIPLIED)

    def _usual_or_lasting(self, counts: Floats) -> Floats:
        """The usual volume or, where it is higher, the level of more than half of the days."""
        shares = (counts / np.maximum(self._volumes, 1))[self._counts.any(axis=1)]
        lasting = self._volumes * np.quantile(shares, 0.5, axis=0, method="lower")
        return np.asarray(np.maximum(self._usual, lasting))

    def _flags_on_a_median_day(self, is_calm: Bools) -> Floats:
        """Among the calm days that fall on the same day of the week, if there are enough."""
        rates, usual = self._flags / np.maximum(self._volumes, 1), self._flags.copy()
        for weekday in range(min(WEEK, len(usual))):
            alike = np.arange(weekday, len(usual), WEEK)
            calm = alike[is_calm[alike] & (self._volumes[alike, 0] > 0)]
            if len(calm) < 2:
                calm = np.flatnonzero(is_calm)
            if len(calm):
                median_day = calm[np.argsort(rates[calm].sum(axis=1))[(len(calm) - 1) // 2]]
                usual[alike] = self._volumes[alike] * rates[median_day]
        return usual

    def _is_up(self, counts: Floats, usual: Floats, times: float) -> Bools:
        """An attack that is spread over small segments shows only in their band."""
        grid = self._traffic.grid
        in_band, usual_in_band = (
            each.reshape(len(each), -1, grid.band_count).sum(axis=1) for each in (counts, usual)
        )
        band_is_up = _exceeds(in_band, usual_in_band, times, _LEAST_EXCESS)[:, grid.band_of]
        return _exceeds(counts, usual, times, _LEAST_EXCESS) | band_is_up

    def _by_cell(self, count: Floats, usual: Floats, is_up: Bools) -> Floats:
        """Each segment's excess, placed on the scores that are commoner than on its other days."""
        day, segment = self._day, self._traffic.segment
        kind = np.unique(segment * 1000 + np.floor(2 * self._traffic.logit), return_inverse=True)[1]
        calm = count * ~is_up[day, segment]
        mix = sums(kind, calm)[kind] / np.maximum(sums(segment, calm), 1)[segment]
        kind_today = np.unique(kind * len(usual) + day, return_inverse=True)[1]
        seen = np.maximum(sums(kind_today, count), 1e-9)[kind_today]
        excess = (count - calm) * (1 - mix * usual[day, segment] / seen).clip(min=0)
        # Chance alone puts some scores above their usual, so scale down to the segment's excess.
        scale = ((self._daily(count) - usual) / np.maximum(self._daily(excess), 1)).clip(0, 1)
        return np.asarray(excess * scale[day, segment])

    def _daily(self, per_cell: Floats) -> Floats:
        days, width = len(self._volumes), len(self._traffic.grid)
        keys = self._day * width + self._traffic.segment
        return sums(keys, per_cell, days * width).reshape(days, width)

    def _worst_first(self, excess: Floats) -> list[str]:
        latest, names = excess[_LATEST].sum(axis=0), self._traffic.grid.names
        return [names[at] for at in np.argsort(-latest, kind="stable") if latest[at] > 0]


def _exceeds(count: Floats, usual: Floats, times: float, least: float = _LEAST_FOR_ALERT) -> Bools:
    """By a given factor, and by more than chance."""
    bound: Floats = times * usual + 4 * np.sqrt(usual + 1) + least
    return count > bound


def _total(by_segment: Floats) -> Floats:
    return np.asarray(by_segment.sum(axis=1, keepdims=True))
