"""One profile's payments and frauds, by key, and the inputs that they give."""

from typing import TypeAlias

import numpy as np

from fraudgate.policy.profiles import DAY, FRAUD_AGE_SECONDS, FRAUD_WINDOWS, Profile, seconds_in
from fraudgate.profiles import kernels
from fraudgate.profiles.rows import PAYMENT, TIME, VALUE, KeyHasher, ProfileRows
from fraudgate.types import Floats, Ints

LATENESS_SECONDS = DAY  # a payment that is later than this may find the far end of its past gone
PARTS = 30  # of the longest window, by which its coverage is measured
ROW_BITS = 24  # so a call takes up to 16 million rows
FRAUDS_SHARE_OF_MEMORY = 0.1
_FRAUD_WINDOWS = np.array([seconds_in(window) for window in FRAUD_WINDOWS])
_NOT_MEASURED = np.empty(0, np.int64), np.empty((0, 0)), (0, 0)

_Wanted: TypeAlias = tuple[Ints, Floats, tuple[int, int]]  # windows, inputs, and their columns


class History:
    """Rows must be given in time order. `clock` is the time from which old entries expire."""

    def __init__(
        self, profile: Profile, hasher: KeyHasher, most_bytes: int, first_column: int
    ) -> None:
        self.key = hasher.field(profile.key)
        middle = first_column + len(profile.payment_inputs)
        self._payment_columns = first_column, middle
        self._fraud_columns = middle, middle + len(profile.fraud_inputs)
        self._distinct = [hasher.field([name]) for name in profile.distinct]
        self._windows = np.array(profile.window_seconds)
        self.longest = profile.window_seconds[-1]
        for_frauds = int(most_bytes * FRAUDS_SHARE_OF_MEMORY)
        self._payments = _Store(len(self._distinct), most_bytes - for_frauds, are_amounts=True)
        self._frauds = _Store(0, for_frauds, are_amounts=False)
        self._part_seconds = -(-self.longest // PARTS)
        self._parts = np.full(2 * PARTS, -1)  # the latest that had payments, in a ring

    def add_payments(
        self, rows: ProfileRows, clock: int, now: float, inputs: Floats | None = None
    ) -> None:
        """This profile's columns of `inputs` are filled in, for each row that has the key."""
        keys, times = rows.hashes(self.key), rows.table[:, TIME].copy()
        order, cutoff = _by_key(keys), clock - self.longest - LATENESS_SECONDS
        parts = times[(keys != 0) & (times <= now + LATENESS_SECONDS)] // self._part_seconds
        np.maximum.at(self._parts, parts % len(self._parts), parts)
        wanted = _NOT_MEASURED if inputs is None else (self._windows, inputs, self._payment_columns)
        self._payments.add(keys, _entries(rows, self._distinct), order, cutoff, wanted)
        if inputs is not None:
            counts = inputs[:, self._payment_columns[0] + len(self._windows) - 1].copy()
            tables, stores = self._frauds.shards
            kernels.count_frauds(
                tables,
                stores,
                keys,
                times,
                order,
                _FRAUD_WINDOWS,
                self.longest,
                max(self.longest, FRAUD_AGE_SECONDS),
                counts,
                inputs,
                self._fraud_columns,
            )

    def add_frauds(self, rows: ProfileRows, clock: int) -> None:
        keys, cutoff = rows.hashes(self.key), clock - int(_FRAUD_WINDOWS[-1]) - LATENESS_SECONDS
        self._frauds.add(keys, _entries(rows, []), _by_key(keys), cutoff, _NOT_MEASURED)

    def coverage(self, clock: int) -> float:
        """The share of the longest window in which there were payments with this key."""
        ages = clock // self._part_seconds - self._parts[self._parts >= 0]
        parts = -(-self.longest // self._part_seconds)
        return int(np.count_nonzero((ages >= 0) & (ages < parts))) / parts

    @property
    def shed_until(self) -> int:
        """The newest payment that had to be forgotten to save memory, or 0."""
        return int(self._payments.usage[:, kernels.SHED_UNTIL].max())

    @property
    def bytes(self) -> int:
        return int((self._payments.usage + self._frauds.usage)[:, kernels.BYTES].sum())


class _Store:
    def __init__(self, distinct_fields: int, most_bytes: int, are_amounts: bool) -> None:
        self.shards = kernels.new_shards(kernels.DISTINCT + distinct_fields)
        self.usage = np.zeros((1 << kernels.SHARD_BITS, kernels.SHED_UNTIL + 1), np.int64)
        self._settings = most_bytes, are_amounts

    def add(self, keys: Ints, entries: Ints, order: Ints, cutoff: int, wanted: _Wanted) -> None:
        (tables, stores), (most_bytes, are_amounts) = self.shards, self._settings
        kernels.add(
            tables,
            stores,
            self.usage,
            keys,
            entries,
            order,
            cutoff,
            most_bytes,
            are_amounts,
            *wanted,
        )


def _entries(rows: ProfileRows, distinct: list[int]) -> Ints:
    table, entries = rows.table, np.empty((len(rows), kernels.DISTINCT + len(distinct)), np.int64)
    number = table[:, PAYMENT] & (1 << kernels.NUMBER_BITS) - 1
    entries[:, kernels.STAMP] = table[:, TIME] << kernels.NUMBER_BITS | number
    entries[:, kernels.VALUE] = table[:, VALUE]
    for column, field in enumerate(distinct, kernels.DISTINCT):
        entries[:, column] = rows.hashes(field)
    return entries


def _by_key(keys: Ints) -> Ints:
    """The rows that have a key, with equal keys together. A plain sort is by far the quickest."""
    (rows,) = keys.nonzero()
    order = keys[rows] >> ROW_BITS << ROW_BITS | rows
    order.sort()
    return order & (1 << ROW_BITS) - 1
