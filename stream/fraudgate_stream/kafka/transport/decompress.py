"""Reading a record batch in chunks of bounded size, however far it expands."""

import io
from collections.abc import Iterable, Iterator

import cramjam
from aiokafka.codec import snappy_decode

from fraudgate_stream.kafka.record_batch import (
    HEADER,
    LOG_APPEND_TIME,
    PREFIX,
    RECORDS_AT,
    read_records,
)
from fraudgate_stream.kafka.records import Items, Record

CHUNK_BYTES = 4 * 2**20
GATHERED_BYTES = 2**20  # small batches are read together, up to about here
_OBJECT_BYTES = 200  # of a record as a Python object
_CODEC_AT, _CODEC_MASK = PREFIX.size + 1, 0x07
_SNAPPY = 2  # it expands about twentyfold at most, so it is always decompressed whole
_UNBOUNDED_CODECS = {1: "gzip", 3: "lz4", 4: "zstd"}


class BatchReader:
    def __init__(self, longest_field: int) -> None:
        """A key or value that is longer than `longest_field` may be cut to that length."""
        self._longest_field = longest_field
        self._buffer = memoryview(bytearray(CHUNK_BYTES))
        read_records([memoryview(bytes(RECORDS_AT))])  # warm up the numba JIT

    def chunks(self, batches: Iterable[memoryview]) -> Iterator[Items]:
        gathered, size = list[memoryview](), 0
        for raw in batches:
            if (plain := self._decompressed(raw)) is not None:
                gathered.append(plain)
                size += len(plain)
            if gathered and (plain is None or size >= GATHERED_BYTES):
                yield read_records(gathered)
                gathered, size = [], 0
            if plain is None:
                yield from self._streamed(raw)
        if gathered:
            yield read_records(gathered)

    def _decompressed(self, raw: memoryview) -> memoryview | None:
        """The same batch with its records plain, or None if they outgrow the buffer."""
        codec, body = raw[_CODEC_AT] & _CODEC_MASK, raw[RECORDS_AT:]
        if not codec:
            return raw
        if codec == _SNAPPY:
            plain = snappy_decode(bytes(body))
        else:
            decompress = getattr(cramjam, _UNBOUNDED_CODECS[codec]).decompress_into
            try:
                plain = self._buffer[: decompress(body, self._buffer)]
            except cramjam.DecompressionError:
                return None
        return memoryview(b"".join((raw[:RECORDS_AT], plain)))

    def _streamed(self, raw: memoryview) -> Iterator[Items]:
        """A record at a time, which is many times slower."""
        import pyarrow  # most processes never get here, and it takes tens of megabytes

        codec = _UNBOUNDED_CODECS[raw[_CODEC_AT] & _CODEC_MASK]
        source = pyarrow.CompressedInputStream(pyarrow.BufferReader(raw[RECORDS_AT:]), codec)
        base_offset = PREFIX.unpack_from(raw)[0]
        attributes, _, first_time, last_time, *_, count = HEADER.unpack_from(raw, PREFIX.size)
        stream = _Stream(io.BufferedReader(source))
        records: list[Record] = []
        size = 0
        for _ in range(count):
            length = stream.varint()
            end = stream.position + length
            stream.read(1)  # attributes, of which there are none
            timestamp, offset = first_time + stream.varint(), base_offset + stream.varint()
            key, value = stream.field(self._longest_field), stream.field(self._longest_field)
            stream.skip_to(end)  # past the headers
            timestamp = last_time if attributes & LOG_APPEND_TIME else timestamp
            records.append(Record(offset, timestamp, key, value))
            size += length + _OBJECT_BYTES
            if size >= CHUNK_BYTES:
                yield Items.of(records)
                records, size = [], 0
        yield Items.of(records)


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
