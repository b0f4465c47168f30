"""How far the scores have moved since they were calibrated, by day and segment.

Labels take weeks to show that scores have drifted, but the scores show it the same day. A change
in the mix of traffic moves their quantiles too, so where the volume is unusual, the scores are
counted from each end instead. An attack leaves the usual number of low scores where it was, and
low-risk traffic that joins or leaves does the same to the high ones. Only drift moves both.
"""

from typing import NamedTuple

import numpy as np

from fraudgate.learning.reference import LEVELS, WEEK, SortedLogits, groupings, read_quantiles
from fraudgate.learning.traffic import Traffic, sums
from fraudgate.policy.basis import Basis, ScoreDistribution
from fraudgate.policy.segments import EVERYTHING
from fraudgate.types import Bools, Floats, Ints

_MIN_ROWS = 20
_POOLED_ROWS = 300  # a group with fewer a day is measured over several days, up to a week
_SHAPE_ROWS = 200  # with fewer, chance can hide a new mix of traffic
_DAILY_VARIATION = 0.07  # as a share of the spread; smaller moves are learned from labels
_VOLUME_VARIATION = 0.1
_MAX_SHIFT_RATIO = 4  # of a shift to the smallest move of any quantile
_RESOLUTION = 0.1  # logits, of a quantile taken from binned scores
_NOISE = 2.5  # about three standard errors of a quantile, in units of spread / sqrt(rows)


class Drift(NamedTuple):
    """Arrays have a row for each day from the first to the last."""

    shifts: Floats  # in logits, with a column for each segment
    is_ordinary: Bools  # the scores were spread as usual, so the day's volume is to be believed
    volumes: Floats  # the transactions to expect, had no kind of traffic joined or left
    weekday_volumes: tuple[float, ...]  # as of the last day

    def usual_shares(self, counts: Floats, approved: Floats) -> Floats:
        """Each column's share of a day's volume: on ordinary days, or else as approved."""
        shares = counts / np.maximum(self.volumes, 1)[:, None]
        if self.is_ordinary.sum() >= WEEK:
            return np.asarray(np.median(shares[self.is_ordinary], axis=0))
        return np.where(np.isnan(approved), np.median(shares, axis=0), approved)


def measure_drift(traffic: Traffic, basis: Basis, share_of_last_day: float) -> Drift:
    """The shift of all traffic, and then what remains in ever narrower groups of segments."""
    day = traffic.day - traffic.day.min()
    drift = _overall_drift(traffic, basis, share_of_last_day)
    # A whole group may lie among the scores that joined or left, so then it keeps its shift.
    has_usual_mix = ~_is_unusual(sums(day, traffic.count), drift.volumes)
    for names, group_of in list(groupings(traffic.grid))[1:]:
        remaining = traffic.shifted(-drift.shifts[day, traffic.segment])
        groups = _Groups(remaining, names, group_of, basis)
        usual = drift.usual_shares(groups.daily_rows, groups.shares)
        expected = groups.pooled(drift.volumes[:, None] * np.ones(len(names)))
        moves = groups.moves(np.arange(groups.rows.size), expected.ravel(), usual)
        moves = moves.less(groups.since_pooled(drift.shifts).ravel())
        shift = sure = np.zeros(len(names))
        for today, indices in enumerate(np.arange(groups.rows.size).reshape(groups.rows.shape)):
            if has_usual_mix[today]:
                shift, sure = moves.settle(sure, indices)
            drift.shifts[today] += shift[group_of]
    return drift._replace(shifts=drift.shifts[_last_day_with_enough_volume(day, traffic.count)])


def _overall_drift(traffic: Traffic, basis: Basis, share_of_last_day: float) -> Drift:
    """Day by day, since each ordinary day sets the volume to expect a week later."""
    first = traffic.day.min()
    totals = sums(traffic.day - first, traffic.count)
    everything = _Groups(traffic, *next(groupings(traffic.grid)), basis)
    share = np.nan_to_num(everything.shares, nan=everything.daily_rows.sum() / totals.sum())
    usual, span = np.array(basis.weekday_volumes), everything.spans[0]
    shifts, due, volumes = np.zeros((3, len(totals)))
    is_ordinary = np.zeros(len(totals), bool)
    shift = sure = np.zeros(1)
    for day, total in enumerate(totals):
        weekday, is_last = (first + day) % WEEK, day == len(totals) - 1
        volumes[day] = usual[weekday] * (share_of_last_day if is_last else 1)
        days = slice(max(day + 1 - span, 0), day + 1)
        moves = everything.moves(np.array([day]), volumes[days].sum(keepdims=True), share)
        # Scores of exactly 0 or 1 have no quantiles, so their share must be as usual too.
        inner = totals[days].sum(keepdims=True) * share
        is_ordinary[day] = (moves.fit(shift) & ~_is_unusual(everything.rows[day], inner))[0]
        shift, sure = moves.settle(sure, slice(None))
        shifts[day] = shift[0]
        # Pooled days vouch for today's volume only if theirs was as far from the usual.
        due[day] = volumes[day]
        alike = due[day] * totals[days].sum(keepdims=True) / max(due[days].sum(), 1e-9)
        alike = alike if everything.rows[day, 0] >= _SHAPE_ROWS else due[day : day + 1]
        is_ordinary[day] &= ~_is_unusual(totals[day : day + 1], alike)[0]
        if is_ordinary[day] or EVERYTHING not in basis.score_distribution:
            volumes[day] = total
            if day and not is_last:  # the others may be partial
                usual[weekday] = total
    by_segment = np.repeat(shifts[:, None], len(traffic.grid), axis=1)
    return Drift(by_segment, is_ordinary, volumes, tuple(usual.tolist()))


class _Moves(NamedTuple):
    """How far some groups' logits lie from the calibrated ones."""

    quantiles: Floats  # a column for each level
    ends: Floats  # two columns: the usual numbers of low and of high scores
    least: Floats  # the range of shifts that would explain these
    most: Floats
    noise: Floats
    is_known: Bools

    def settle(self, sure: Floats, chosen: Ints | slice) -> tuple[Floats, Floats]:
        """The shift nearest to the last sure one that explains the moves, and the next sure one.

        A shift is sure when the moves allow only one, as they do at the usual volume.
        """
        least, most = self.least[chosen], self.most[chosen]
        shift = np.minimum(np.maximum(sure, least), most)
        clear = np.where(np.abs(shift) > self.noise[chosen], shift, 0)
        shift = np.where(self.is_known[chosen], clear, sure)
        return shift, np.where(least == most, shift, sure)

    def less(self, followed: Floats) -> "_Moves":
        """Without what a wider group has since followed, which may be the same move seen late."""
        low, high = np.minimum(followed, 0), np.maximum(followed, 0)
        least, most = (each - each.clip(low, high) for each in (self.least, self.most))
        return self._replace(least=least, most=most)

    def fit(self, shift: Floats) -> Bools:
        """Whether the same traffic, in any volume, explains the scores better than a new mix."""
        error = np.abs(self.quantiles - shift[:, None]).max(axis=1)
        error_of_new_mix = np.abs(self.ends - shift[:, None]).min(axis=1)
        fits: Bools = self.is_known & (error <= np.maximum(self.noise, error_of_new_mix / 2))
        return fits


class _Groups:
    """The scores of some groups of segments. Arrays have a row a day and a column a group."""

    def __init__(self, traffic: Traffic, names: list[str], group_of: Ints, basis: Basis) -> None:
        day, group = traffic.day - traffic.day.min(), group_of[traffic.segment]
        days, width = day.max() + 1, len(names)
        self._group_of, self._segment_rows = group_of, traffic.by_segment(traffic.count)
        self.reference = read_quantiles(basis.score_distribution, names)
        shares = [basis.shares.get(name, (np.nan, 0)) for name in names]
        self.shares, self._zero_shares = np.array(shares).T

        def daily(counts: Floats) -> Floats:
            return sums(day * width + group, counts, days * width).reshape(days, width)

        self.daily_rows = daily(traffic.count * traffic.is_inner)
        per_day = np.maximum(np.median(self.daily_rows, axis=0), 1)
        self.spans = np.minimum(np.ceil(_POOLED_ROWS / per_day), WEEK).astype(int)
        self.rows = self.pooled(self.daily_rows) * ~np.isnan(self.reference[:, 0])
        self._zeros = self.pooled(daily(traffic.count * traffic.is_zero))

        # A cell counts on its own day and on each later one that pools it.
        reach = np.minimum(self.spans[group], days - day)
        reach *= traffic.is_inner & ~np.isnan(self.reference[group, 0])
        later, cell = np.nonzero(np.arange(self.spans.max())[:, None] < reach)
        keys = (day[cell] + later) * width + group[cell]
        self._sorted = (
            SortedLogits(traffic.take(cell), keys, self.rows.ravel()) if len(cell) else None
        )

    def pooled(self, daily: Floats) -> Floats:
        so_far = np.vstack([np.zeros(daily.shape[1]), daily.cumsum(axis=0)])
        since = np.maximum(np.arange(1, len(so_far))[:, None] - self.spans, 0)
        return np.asarray(so_far[1:] - np.take_along_axis(so_far, since, axis=0))

    def since_pooled(self, shifts: Floats) -> Floats:
        """How far each group's shift lies from its mean over the days pooled, given segments'."""
        group, weights = self._group_of, self._segment_rows + 1e-9
        mean = np.array([sums(group, weights * day) for day in shifts]) / sums(group, weights)
        rows = self.daily_rows + 1e-9
        return np.asarray(mean - self.pooled(mean * rows) / self.pooled(rows))

    def moves(self, chosen: Ints, volumes: Floats, shares: Floats) -> _Moves:
        """For some days and groups, counted row by row, given all traffic's expected volume."""
        group = chosen % len(self.reference)
        rows, zeros = self.rows.ravel()[chosen], self._zeros.ravel()[chosen]
        reference, expected = self.reference[group], volumes * shares[group]
        # A forest's drift turns zeros into low scores, or back. An attack removes no zeros.
        usual_zeros = volumes * self._zero_shares[group]
        new_zeros, new_rows = zeros - usual_zeros, rows - expected
        crossed = _is_unusual(zeros, usual_zeros) & (abs(new_zeros + new_rows) < abs(new_zeros) / 2)
        counted = np.where(crossed, (rows + zeros) * expected / (expected + usual_zeros + 1), rows)

        top = np.where(np.isnan(reference[:, -1]), -2, -1)
        from_top = rows[:, None] - counted[:, None] * (1 - LEVELS)
        ranks = np.column_stack(
            [from_top, expected * LEVELS[0], rows - expected * (1 - LEVELS[top])]
        )
        usual = np.column_stack([reference, reference[:, 0], reference[range(len(top)), top]])
        moves = (self._sorted.at(ranks, chosen) if self._sorted else 0) - usual
        quantiles, ends = moves[:, :-2], np.nan_to_num(moves[:, -2:])
        # A quantile that has sunk to a score of 0, or that was not stored, follows the top one.
        is_seen = (from_top > 0) & ~np.isnan(quantiles)
        highest = quantiles[range(len(top)), top]
        quantiles = np.nan_to_num(np.where(is_seen, quantiles, highest[:, None]))

        noise = _noise(reference, np.minimum(rows, np.maximum(expected, _MIN_ROWS)))
        common = _common_rise(quantiles, noise) - _common_rise(-quantiles, noise)
        witnesses = np.column_stack([ends, quantiles[:, 2]])
        least, most = witnesses.min(axis=1) - noise / 2, witnesses.max(axis=1) + noise / 2
        # Where both ends and all quantiles agree on a shift, the change in volume hides nothing.
        agree = (least * most > 0) & (np.ptp(np.hstack([quantiles, ends]), axis=1) < noise)
        agree &= rows >= _SHAPE_ROWS
        is_usual = crossed | ~_is_unusual(rows, expected) | agree
        least, most = np.where(is_usual, common, least), np.where(is_usual, common, most)
        return _Moves(quantiles, ends, least, most, noise, rows >= _MIN_ROWS)


def _is_unusual(count: Floats, expected: Floats) -> Bools:
    variation: Floats = _VOLUME_VARIATION * expected + 2 * np.sqrt(expected + 1)
    return np.abs(count - expected) > variation


def _noise(reference: Floats, rows: Floats) -> Floats:
    spread = reference[:, 3] - reference[:, 0]
    return np.asarray(spread * (_DAILY_VARIATION + _NOISE / np.sqrt(rows + 1)) + _RESOLUTION)


def _common_rise(rises: Floats, noise: Floats) -> Floats:
    """The rise that all quantiles share, sized by the upper ones: models compress low scores."""
    least, upper = rises.min(axis=1), rises[:, 2:4].mean(axis=1)
    # A rise that fades towards the high scores is a new scale, and may be gone at a threshold.
    fade = rises[:, 0] - rises[:, -1]
    upper = np.where(fade > noise, np.maximum(rises[:, -1] - fade, 0), upper)
    return np.where(least > noise, np.minimum(upper, _MAX_SHIFT_RATIO * least), 0)


def looks_inverted(traffic: Traffic, calibrated: ScoreDistribution) -> bool:
    """Whether one minus the latest scores would look as the calibrated scores did."""
    day = traffic.day - traffic.day.min()
    age = _last_day_with_enough_volume(day, traffic.count)[-1] - day
    inner = (age >= 0) & traffic.is_inner
    oldest = sums(age[inner], traffic.count[inner]).cumsum().searchsorted(_POOLED_ROWS)
    latest = traffic.where(inner & (age <= oldest))
    if EVERYTHING not in calibrated or not len(latest.count):
        return False
    rows, reference = latest.count.sum(keepdims=True), read_quantiles(calibrated, [EVERYTHING])
    from_the_top = SortedLogits(latest, 0 * latest.day, rows).at(rows[:, None] * (1 - LEVELS))
    return bool(np.nanmax(np.abs(from_the_top + reference)) < _noise(reference, rows)[0])


def _last_day_with_enough_volume(day: Ints, count: Floats) -> Ints:
    """For each day, the latest one up to it that has a third of the usual volume."""
    volumes = sums(day, count)
    usual = np.median(volumes[volumes > 0])
    is_enough = volumes >= usual / 3
    # A quiet day that has ended is measured like any other, since the drop may last.
    is_enough[:-1] |= volumes[:-1] >= _POOLED_ROWS
    return np.maximum.accumulate(np.where(is_enough, np.arange(len(volumes)), 0))
