"""The numba kernels that store each key's entries in time order, and measure windows of them.

They share one file because numba's cache notices changes only in a function's own file.

Keys are spread over shards. A shard is a hash table of keys, and one array in which each key has a
run of entries. A run that is full moves to the array's end. A shard that is full is rebuilt without
its gaps and its expired entries, which takes milliseconds and little spare memory.
"""

from typing import Any, TypeAlias

import numpy as np
from numba.typed import List
from numpy.typing import NDArray

from fraudgate.jit import inner_kernel, kernel
from fraudgate.policy.profiles import DAY
from fraudgate.profiles.rows import UNITS_PER_AMOUNT
from fraudgate.types import Floats, Ints

Table: TypeAlias = NDArray[Any]
SLOT = np.dtype([("key", "i8"), ("start", "i4"), ("size", "i4"), ("room", "i4")])
SHARD_BITS = 8
# An entry's columns. Its stamp is its time, above some bits of its payment's number. A hash for
# each distinct field follows its value.
STAMP, VALUE, DISTINCT = range(3)
NUMBER_BITS = 31
KEYS, ENTRIES, BYTES, SHED_UNTIL = range(4)  # the columns of `usage`, which has a row a shard
MOST_PAYMENTS = 1_000_000  # of one key that count
MOST_FOR_DISTINCT = 500
MOST_FRAUDS = 10_000


@kernel
def new_shards(width: int) -> tuple[list[Table], list[Ints]]:
    tables, stores = List(), List()
    for _ in range(1 << SHARD_BITS):
        tables.append(np.zeros(1, SLOT))
        stores.append(np.empty((0, width), np.int64))
    return tables, stores


@kernel
def add(
    tables: list[Table],
    stores: list[Ints],
    usage: Ints,
    keys: Ints,
    entries: Ints,
    rows: Ints,
    cutoff: int,
    most_bytes: int,
    are_amounts: bool,
    windows: Ints,
    inputs: Floats,
    columns: tuple[int, int],
) -> None:
    """Store these `rows`, which come key by key, each key's in time order.

    An entry that is there already stays where it is. Amounts are stored as running totals, and any
    other value replaces the one before. With `windows`, those `columns` of `inputs` are filled in.
    """
    width, out = entries.shape[1], inputs[:, columns[0] : columns[1]]
    places = np.empty(len(rows), np.int64)
    later, seen = np.empty((16, width), np.int64), np.empty(64, np.int64)
    values = np.zeros((2048 if width > DISTINCT else 0, 2), np.int64)
    first, shard, table, store = 0, 0, tables[0], stores[0]
    while first < len(rows):
        key, end = keys[rows[first]], first + 1
        while end < len(rows) and keys[rows[end]] == key:
            end += 1
        if _shard_of(key) != shard:
            shard = _shard_of(key)
            table, store = tables[shard], stores[shard]
        at = _make_room(table, store, usage, shard, key, end - first)
        if at < 0:
            _rebuild(
                tables, stores, usage, shard, key, end - first, cutoff, most_bytes, are_amounts
            )
            table, store = tables[shard], stores[shard]
            at = _make_room(table, store, usage, shard, key, end - first)
        start = table[at].start
        stop = start + table[at].size
        split = _after(store, start, stop, (entries[rows[first], STAMP] >> NUMBER_BITS) - 1)
        if stop - split > len(later):
            later = np.empty((2 * (stop - split), width), np.int64)
        if 4 * (stop - split + end - first) > len(seen):
            seen = np.empty(8 * (stop - split + end - first), np.int64)
        stop = _merge(
            store, start, split, stop, entries, rows, first, end, are_amounts, later, seen, places
        )
        table[at].size = stop - start
        for turn in range(first, end if len(windows) else first):
            _measure(store, start, places[turn], windows, values, out, rows[turn])
        first = end


@kernel
def count_frauds(
    tables: list[Table],
    stores: list[Ints],
    keys: Ints,
    times: Ints,
    rows: Ints,
    windows: Ints,
    share_window: int,
    age_window: int,
    payments: Floats,
    inputs: Floats,
    columns: tuple[int, int],
) -> None:
    """The frauds in each window, their share of `payments`, and the newest and oldest one's age."""
    out = inputs[:, columns[0] : columns[1]]
    shard, table, store = 0, tables[0], stores[0]
    for row in rows:
        if _shard_of(keys[row]) != shard:
            shard = _shard_of(keys[row])
            table, store = tables[shard], stores[shard]
        slot, now = table[_find(table, keys[row])], times[row]
        start = slot.start
        at = _after(store, start, start + slot.size, now) - 1
        start = max(start, at + 1 - MOST_FRAUDS)
        frauds = shared = 0
        newest = oldest = np.nan
        for column in range(len(windows)):
            while at >= start and now - _time(store, at) < windows[column]:
                age, known = now - _time(store, at), store[at, VALUE]
                if known >> 32 & 0xFFFF_FFFF <= now < known & 0xFFFF_FFFF:
                    if age < age_window:
                        oldest = age / DAY
                        newest = newest if frauds else oldest
                    frauds, shared = frauds + 1, shared + (age < share_window)
                at -= 1
            out[row, column] = frauds
        out[row, -3] = shared / payments[row] if payments[row] else np.nan
        out[row, -2], out[row, -1] = newest, oldest


@kernel
def _shard_of(key: int) -> int:
    return key >> 64 - SHARD_BITS & (1 << SHARD_BITS) - 1


@inner_kernel
def _time(store: Ints, at: int) -> int:
    return int(store[np.uint64(at), STAMP] >> NUMBER_BITS)


@inner_kernel
def _after(store: Ints, low: int, high: int, time: int) -> int:
    """The first entry that is later than `time`."""
    if low == high or _time(store, high - 1) <= time:
        return high
    if _time(store, low) > time:
        return low
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if _time(store, middle) <= time else (low, middle)
    return low


@inner_kernel
def _find(table: Table, key: int) -> int:
    """The key's slot, or the empty one that it would take."""
    at = (key & 0xFFFF_FFFF) * len(table) >> 32
    while table[at].key != key and table[at].key != 0:
        at = at + 1 if at + 1 < len(table) else 0
    return at


@inner_kernel
def _copy(source: Ints, start: int, target: Ints, at: int, count: int) -> None:
    for row in range(count):
        for column in range(source.shape[1]):
            target[np.uint64(at + row), column] = source[np.uint64(start + row), column]


@kernel
def _grown(size: int) -> int:
    return size + size // 4 + 1


@inner_kernel
def _make_room(table: Table, store: Ints, usage: Ints, shard: int, key: int, count: int) -> int:
    """The key's slot, with room for `count` more entries, or -1 if the shard is full."""
    at = _find(table, key)
    slot, free = table[at], usage[shard, ENTRIES]
    if slot.size + count > slot.room:
        room, is_new = _grown(slot.size + count), slot.key == 0
        if free + room > len(store) or (is_new and usage[shard, KEYS] + 1 > 0.8 * len(table)):
            return -1
        _copy(store, slot.start, store, free, slot.size)
        slot.key, slot.start, slot.room = key, free, room
        usage[shard, KEYS] += is_new
        usage[shard, ENTRIES] += room
    return at


@inner_kernel
def _merge(
    store: Ints,
    start: int,
    split: int,
    stop: int,
    entries: Ints,
    rows: Ints,
    turn: int,
    end: int,
    are_amounts: bool,
    later: Ints,
    seen: Ints,
    places: Ints,
) -> int:
    """Merge `rows[turn:end]` with a run's entries from `split` on, and return its new end.

    Within a second, those that were there come first. `later` and `seen` are working space.
    """
    count, taken, mask = stop - split, 0, 1
    _copy(store, split, later, 0, count)
    total = before = store[split - 1, VALUE] if split > start else 0
    while mask < 2 * (count + end - turn):
        mask = 2 * mask + 1
    for at in range(mask + 1):
        seen[at] = -1
    place = split
    while taken < count or turn < end:
        is_old = turn == end or (
            taken < count and _time(later, taken) <= _time(entries, rows[turn])
        )
        if is_old:
            _copy(later, taken, store, place, 1)
            amount, before = later[taken, VALUE] - before, later[taken, VALUE]
            taken += 1
        else:
            _copy(entries, rows[turn], store, place, 1)
            amount, places[turn] = store[place, VALUE], place
            turn += 1
        at = store[place, STAMP] * 0x2545_F491_4F6C_DD1D >> 32 & mask
        while seen[at] >= 0 and store[seen[at], STAMP] != store[place, STAMP]:
            at = at + 1 & mask
        if seen[at] >= 0:
            places[turn - 1] = seen[at]
            if not are_amounts:
                store[seen[at], VALUE] = amount
            continue
        if are_amounts:
            store[place, VALUE] = total = total + amount
        seen[at], place = place, place + 1
    return place


@inner_kernel
def _measure(
    store: Ints, start: int, place: int, windows: Ints, values: Ints, out: Floats, row: int
) -> None:
    """Describe the entries before `place`, in the order of `Profile.payment_inputs`."""
    now, count, floor = _time(store, place), len(windows), max(start, place - MOST_PAYMENTS)
    so_far = store[place - 1, VALUE] if place > start else 0
    amount, low = store[place, VALUE] - so_far, place
    for at in range(count):
        low = _after(store, floor, low, now - windows[at])
        total = so_far - (store[low - 1, VALUE] if low > start else 0)
        out[row, at], out[row, count + at] = place - low, total / UNITS_PER_AMOUNT
        out[row, 2 * count + at] = amount / total * (place - low) if total else np.nan
    out[row, -2] = now - _time(store, place - 1) if low < place else np.nan
    out[row, -1] = now - _time(store, low) if low < place else np.nan
    for column in range(DISTINCT, store.shape[1]):
        # `values` is a hash set whose members carry this mark, so that it never needs emptying.
        mark, found, looked_at = row * store.shape[1] + column, 0, 0
        for at in range(count):
            while looked_at < min(out[row, at], MOST_FOR_DISTINCT):
                looked_at += 1
                value = store[place - looked_at, column]
                slot = value & len(values) - 1
                while values[slot, 0] == mark and values[slot, 1] != value:
                    slot = slot + 1 & len(values) - 1
                found += value != 0 and values[slot, 0] != mark
                values[slot, 0], values[slot, 1] = mark, value
            out[row, (column + 1) * count + at] = found


@kernel
def _rebuild(
    tables: list[Table],
    stores: list[Ints],
    usage: Ints,
    shard: int,
    key: int,
    count: int,
    cutoff: int,
    most_bytes: int,
    are_amounts: bool,
) -> None:
    """Keep what is later than `cutoff`, and leave room for `count` more entries of a key."""
    old, store = tables[shard], stores[shard]
    if usage[:, BYTES].sum() > most_bytes and usage[shard, KEYS]:
        cutoff = max(cutoff, _time_to_shed(old, store))
        usage[shard, SHED_UNTIL] = max(usage[shard, SHED_UNTIL], cutoff)
    firsts, keys, needed = np.empty(len(old), np.int64), 0, 0
    for at in range(len(old)):
        stop = old[at].start + old[at].size
        start = max(old[at].start, stop - _grown(MOST_PAYMENTS))
        firsts[at] = _after(store, start, stop, cutoff)
        size = stop - firsts[at]
        if size:
            keys, needed = keys + 1, needed + size + size // 8 + 1
    needed += needed // 6 + _grown(old[_find(old, key)].size + count) + 64
    table = tables[shard] = np.zeros(keys * 7 // 4 + 16, SLOT)
    kept = stores[shard] = np.empty((needed, store.shape[1]), np.int64)
    free = 0
    for at in range(len(old)):
        size = old[at].start + old[at].size - firsts[at]
        if size:
            slot = table[_find(table, old[at].key)]
            slot.key, slot.start, slot.size, slot.room = (
                old[at].key,
                free,
                size,
                size + size // 8 + 1,
            )
            _copy(store, firsts[at], kept, free, size)
            if are_amounts and firsts[at] > old[at].start:  # totals start again from 0
                for row in range(free, free + size):
                    kept[row, VALUE] -= store[firsts[at] - 1, VALUE]
            free += slot.room
    usage[shard, KEYS], usage[shard, ENTRIES] = keys, free
    usage[shard, BYTES] = table.nbytes + kept.nbytes


@kernel
def _time_to_shed(table: Table, store: Ints) -> int:
    """A quarter of a shard's entries are no later than this."""
    times, count = np.empty(len(store), np.int64), 0
    for slot in table:
        for at in range(slot.start, slot.start + slot.size):
            times[count], count = _time(store, at), count + 1
    low, high = 0, 2**32
    while low < high:
        middle = (low + high) >> 1
        low, high = (
            (middle + 1, high) if 4 * (times[:count] <= middle).sum() < count else (low, middle)
        )
    return low
