"""Kafka records as they are fetched, and as they are set aside."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import msgspec
import numpy as np

from fraudgate.io.packed import Packed
from fraudgate.types import Ints

MAX_KEY_BYTES = 1024


class Record(NamedTuple):
    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None


@dataclass(slots=True)
class Items:
    """Records as columns. Keys and values stay where they lie in one buffer."""

    offsets: Ints
    timestamps: Ints
    keys: Packed
    values: Packed

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Items":
        offsets, timestamps = (np.array([each[at] for each in records], np.int64) for at in (0, 1))
        both = Packed.of([field for each in records for field in (each.key, each.value)])
        key_at = np.arange(0, len(both), 2)
        return cls(offsets, timestamps, both.pick(key_at), both.pick(key_at + 1))

    @classmethod
    def joined(cls, parts: Sequence["Items"]) -> "Items":
        if len(parts := [part for part in parts if len(part)]) < 2:
            return parts[0] if parts else NO_ITEMS
        pieces, columns, size = [], [], 0
        for part in parts:
            keys, values = part.keys, part.values
            start, end = keys.starts[0], max(values.starts[-1], values.ends[-1])
            pieces.append(memoryview(keys.data)[start:end])
            places = np.array([keys.starts, keys.ends, values.starts, values.ends]) + (size - start)
            columns.append([part.offsets, part.timestamps, *places])
            size += end - start
        return cls.within(b"".join(pieces), np.concatenate(columns, axis=1))

    @classmethod
    def within(cls, data: bytes, table: Ints) -> "Items":
        """From six rows: offsets, timestamps, and where the keys and the values start and end."""
        return cls(table[0], table[1], Packed(data, *table[2:4]), Packed(data, *table[4:]))

    def pick(self, which: slice) -> "Items":
        columns = self.offsets[which], self.timestamps[which]
        return Items(*columns, self.keys.pick(which), self.values.pick(which))

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, at: int) -> Record:
        return Record(
            int(self.offsets[at]), int(self.timestamps[at]), self.keys[at], self.values[at]
        )


NO_ITEMS = Items.of([])


@dataclass(frozen=True, slots=True)
class Records:
    """Offsets from `start` up to `end`. Markers and aborted records leave gaps among them."""

    topic: str
    partition: int
    start: int
    end: int
    items: Items


class DeadLetter(msgspec.Struct):
    reason: str
    cause: str  # one of `fraudgate.records.batch.Cause`
    topic: str
    partition: int
    offset: int
    time: datetime  # the source record's Kafka timestamp
    key: bytes | None
    value: bytes | None
    truncated: bool = False
