"""Kafka's record batch (format 2), written or read in one compiled pass.

aiokafka takes a call and several objects for each record, and checksums without the processor's
CRC instruction. Together that was a fifth of a screener's time.
"""

import struct
import time
from collections.abc import Iterator, Sequence

import google_crc32c
import numpy as np
from aiokafka.errors import CorruptRecordException

from fraudgate.io.packed import Packed, put_bytes
from fraudgate.jit import kernel
from fraudgate.types import Bytes, Ints
from fraudgate_stream.kafka.records import Items

# Base offset, size of all that follows it, leader epoch, format, checksum of all that follows it
PREFIX = struct.Struct(">qiibI")
# Attributes, last offset, first and last timestamp, producer id and epoch, sequence, record count
HEADER = struct.Struct(">hiqqqhii")
UNCOUNTED_BYTES = 12  # of the prefix, which its size leaves out
RECORDS_AT = PREFIX.size + HEADER.size
FORMAT = 2
LOG_APPEND_TIME = 0x08  # an attribute: every record has the batch's last timestamp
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
        room = limit - BATCH_OVERHEAD_BYTES
        records, count = _write_records(*keys.arrays, *values.arrays, done, room)
        yield RecordBatch(records, count)
        done += count


def read_records(batches: Sequence[memoryview]) -> Items:
    """The records of batches that are not compressed."""
    heads, at = [], 0
    for batch in batches:
        attributes, _, first_time, last_time, *_, count = HEADER.unpack_from(batch, PREFIX.size)
        is_appended = bool(attributes & LOG_APPEND_TIME)
        time = last_time if is_appended else first_time
        offset = PREFIX.unpack_from(batch)[0]
        heads.append((at + RECORDS_AT, at := at + len(batch), count, offset, time, is_appended))
    data = b"".join(batches)
    table, is_whole = _read_records(np.frombuffer(data, np.uint8), np.array(heads, np.int64))
    if not is_whole:
        raise CorruptRecordException(f"a record at or after offset {heads[0][3]} is damaged")
    return Items.within(data, table)


@kernel
def _read_records(data: Bytes, heads: Ints) -> tuple[Ints, bool]:
    table, row = np.empty((6, heads[:, 2].sum()), np.int64), 0
    for head in range(len(heads)):
        at, batch_end, count, first_offset, time, is_appended = heads[head]
        for _ in range(count):
            size, at = _get_varint(data, at)
            if not 0 < size <= batch_end - at:
                return table, False
            end = at + size
            later, at = _get_varint(data, at + 1)  # past the attributes, of which there are none
            offset, at = _get_varint(data, at)
            table[0, row], table[1, row] = first_offset + offset, time + later * (1 - is_appended)
            for field in (2, 4):  # the key, then the value
                size, at = _get_varint(data, at)
                if not -1 <= size <= end - at:
                    return table, False
                table[field, row], table[field + 1, row] = at, at + size
                at += max(size, 0)
            at, row = end, row + 1  # past the headers
    return table, True


@kernel
def _get_varint(data: Bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while at < len(data) and shift < 64:
        byte = int(data[at])
        number, shift, at = number | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            break
    return (number >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(number & 1), at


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
        key_bytes, value_size = max(key_ends[row] - key_starts[row], 0), ends[row] - starts[row]
        key_size = key_bytes or -1
        sizes = _varint_size(offset) + _varint_size(key_size) + _varint_size(value_size)
        at = _put_varint(out, at, 3 + sizes + key_bytes + max(value_size, 0))
        out[at] = out[at + 1] = 0  # no attributes, and the batch's own timestamp
        at = _put_varint(out, at + 2, offset)
        at = put_bytes(out, _put_varint(out, at, key_size), keys, key_starts[row], key_ends[row])
        at = put_bytes(out, _put_varint(out, at, value_size), values, starts[row], ends[row])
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
