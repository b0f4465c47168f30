"""Reading a record batch in chunks of bounded size, however far it expands."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import cramjam
from aiokafka.codec import snappy_decode
from aiokafka.record.default_records import DefaultRecordBatch

from fraudgate_stream.kafka.record_batch import HEADER, PREFIX
from fraudgate_stream.kafka.records import Record

Chunk: TypeAlias = tuple[list[Record], int]  # records, and their size in bytes
CHUNK_BYTES = 4 * 2**20
_RECORDS_AT = PREFIX.size + HEADER.size
_CODEC_AT, _CODEC_MASK = PREFIX.size + 1, 0x07
_LOG_APPEND_TIME = 0x08
_SNAPPY = 2  # it expands about twentyfold at most, so it is always decompressed whole
_UNBOUNDED_CODECS = {1: "gzip", 3: "lz4", 4: "zstd"}


class BatchReader:
    def __init__(self, longest_field: int) -> None:
        """A key or value that is longer than `longest_field` may be cut to that length."""
        self._longest_field = longest_field
        self._buffer = memoryview(bytearray(_RECORDS_AT + CHUNK_BYTES))

    def chunks(self, raw: memoryview) -> Iterator[Chunk]:
        try:
            plain = self._decompressed(raw) if raw[_CODEC_AT] & _CODEC_MASK else raw
            records = list(DefaultRecordBatch(plain))
        except (cramjam.DecompressionError, UnicodeDecodeError):
            # It outgrew the buffer, or a header's name is not text, which only aiokafka minds.
            return self._streamed(raw)
        return iter([(records, len(plain))])

    def _decompressed(self, raw: memoryview) -> memoryview:
        """The same batch with no compression. The next call overwrites it."""
        codec, body, plain = raw[_CODEC_AT] & _CODEC_MASK, raw[_RECORDS_AT:], self._buffer
        if codec == _SNAPPY:
            plain = memoryview(bytearray(_RECORDS_AT) + snappy_decode(bytes(body)))
        else:
            decompress = getattr(cramjam, _UNBOUNDED_CODECS[codec]).decompress_into
            plain = plain[: _RECORDS_AT + decompress(body, plain[_RECORDS_AT:])]
        plain[:_RECORDS_AT] = raw[:_RECORDS_AT]
        plain[_CODEC_AT] &= ~_CODEC_MASK
        return plain

    def _streamed(self, raw: memoryview) -> Iterator[Chunk]:
        """A record at a time, which is many times slower."""
        base_offset = PREFIX.unpack_from(raw)[0]
        attributes, _, first_time, last_time, *_, count = HEADER.unpack_from(raw, PREFIX.size)
        stream = _Stream(self._open(raw))
        records: list[Record] = []
        size = 0
        for _ in range(count):
            length = stream.varint()
            end = stream.position + length
            stream.read(1)  # attributes, of which there are none
            timestamp, offset = first_time + stream.varint(), base_offset + stream.varint()
            key, value = stream.field(self._longest_field), stream.field(self._longest_field)
            stream.skip_to(end)  # past the headers
            timestamp = last_time if attributes & _LOG_APPEND_TIME else timestamp
            records.append(_StreamedRecord(offset, timestamp, key, value))
            size += length + _StreamedRecord.BYTES
            if size >= CHUNK_BYTES:
                yield records, size
                records, size = [], 0
        yield records, size

    def _open(self, raw: memoryview) -> io.BufferedIOBase:
        codec = _UNBOUNDED_CODECS.get(raw[_CODEC_AT] & _CODEC_MASK)
        if codec is None:
            plain = self._decompressed(raw) if raw[_CODEC_AT] & _CODEC_MASK else raw
            return io.BytesIO(plain[_RECORDS_AT:])
        import pyarrow  # most processes never get here, and it takes tens of megabytes

        body = pyarrow.BufferReader(raw[_RECORDS_AT:])
        return io.BufferedReader(pyarrow.CompressedInputStream(body, codec))


@dataclass(slots=True)
class _StreamedRecord:
    BYTES = 200  # of Python's objects

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None


class _Stream:
    def __init__(self, source: io.BufferedIOBase) -> None:
        self._source = source
        self.position = 0

    def read(self, size: int) -> bytes:
        data = self._source.read(size)
        if len(data) < size:
            raise EOFError("a record batch ends early")
        self.position += size
        return data

    def varint(self) -> int:
        number = shift = 0
        while (byte := self.read(1)[0]) & 0x80:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        number |= byte << shift
        return (number >> 1) ^ -(number & 1)

    def field(self, longest: int) -> bytes | None:
        if (size := self.varint()) < 0:
            return None
        end = self.position + size
        data = self.read(min(size, longest))
        self.skip_to(end)
        return data

    def skip_to(self, position: int) -> None:
        while self.position < position:
            self.read(min(position - self.position, CHUNK_BYTES))
