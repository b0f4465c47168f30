"""Kafka's record batch (format 2), written in one compiled pass.

aiokafka's builder costs a call and an object for each record, and checksums without the processor's
CRC instruction. Together that was a tenth of a screener's time.
"""

import struct
import time
from collections.abc import Iterator

import google_crc32c
import numpy as np

from fraudgate.jit import kernel
from fraudgate.types import Bytes, Ints
from fraudgate_stream.kafka.packed import Packed

# Base offset, size of all that follows it, leader epoch, format, checksum of all that follows it
PREFIX = struct.Struct(">qiibI")
# Attributes, last offset, first and last timestamp, producer id and epoch, sequence, record count
HEADER = struct.Struct(">hiqqqhii")
UNCOUNTED_BYTES = 12  # of the prefix, which its size leaves out
FORMAT = 2
BATCH_OVERHEAD_BYTES = 128
RECORD_OVERHEAD_BYTES = 24  # at most


class RecordBatch:
    """Replaces the closed `BatchBuilder` that aiokafka's producer expects."""

    def __init__(self, records: Bytes, count: int) -> None:
        self._records = records
        self._count = count

    def record_count(self) -> int:
        return self._count

    def closed(self) -> bool:
        return True

    def _set_producer_state(self, producer_id: int, epoch: int, sequence: int) -> None:
        count, now_ms = self._count, int(time.time() * 1000)
        header = HEADER.pack(0, count - 1, now_ms, now_ms, producer_id, epoch, sequence, count)
        size = PREFIX.size - UNCOUNTED_BYTES + len(header) + len(self._records)
        checksum = google_crc32c.extend(google_crc32c.value(header), self._records)
        prefix = PREFIX.pack(0, size, -1, FORMAT, checksum)
        self._built = b"".join((prefix, header, self._records.data))

    def _build(self) -> bytes:
        return self._built


def record_batches(keys: Packed, values: Packed, limit: int) -> Iterator[RecordBatch]:
    """Batches of up to `limit` bytes, in order. An empty key is sent as none."""
    done = 0
    while done < len(values.ends):
        records, count = _write_records(*keys, *values, done, limit - BATCH_OVERHEAD_BYTES)
        yield RecordBatch(records, count)
        done += count


@kernel
def _write_records(
    keys: Bytes,
    key_starts: Ints,
    key_ends: Ints,
    values: Bytes,
    starts: Ints,
    ends: Ints,
    first: int,
    room: int,
) -> tuple[Bytes, int]:
    """Write as many records from `first` on as fit, and at least one."""
    count = needed = 0
    for row in range(first, len(ends)):
        size = key_ends[row] - key_starts[row] + ends[row] - starts[row] + RECORD_OVERHEAD_BYTES
        if count and needed + size > room:
            break
        count, needed = count + 1, needed + size
    out, at = np.empty(needed, np.uint8), 0
    for offset in range(count):
        row = first + offset
        key, value = keys[key_starts[row] : key_ends[row]], values[starts[row] : ends[row]]
        key_size = len(key) or -1
        sizes = _varint_size(offset) + _varint_size(key_size) + _varint_size(len(value))
        at = _put_varint(out, at, 3 + sizes + len(key) + len(value))
        out[at] = out[at + 1] = 0  # no attributes, and the batch's own timestamp
        at = _put_varint(out, at + 2, offset)
        at = _put_bytes(out, _put_varint(out, at, key_size), key)
        at = _put_bytes(out, _put_varint(out, at, len(value)), value)
        at = _put_varint(out, at, 0)  # no headers
    return out[:at], count


@kernel
def _varint_size(number: int) -> int:
    size, rest = 1, number >> 6
    while rest > 0:
        size, rest = size + 1, rest >> 7
    return size


@kernel
def _put_varint(out: Bytes, at: int, number: int) -> int:
    rest = (number << 1) ^ (number >> 63)
    while rest > 0x7F:
        out[at] = rest & 0x7F | 0x80
        at, rest = at + 1, rest >> 7
    out[at] = rest
    return at + 1


@kernel
def _put_bytes(out: Bytes, at: int, source: Bytes) -> int:
    target = out[at:]
    for index in range(len(source)):  # this becomes a block copy, which slice assignment does not
        target[index] = source[index]
    return at + len(source)
