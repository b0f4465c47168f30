"""The compiled short cuts agree with the libraries that they stand in for."""

from types import SimpleNamespace

import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import example, given
from hypothesis import strategies as st

from fraudgate.io.compiled import as_matrix
from fraudgate_stream.kafka.packed import Packed
from fraudgate_stream.kafka.record_batch import record_batches
from fraudgate_stream.kafka.transport.decompress import CHUNK_BYTES, BatchReader
from fraudgate_stream.kafka.transport.fetch import Unread, batches
from fraudgate_stream.kafka.transport.unpack import _checked_batches

# Around the sizes at which a varint takes another byte
blobs = st.sampled_from([0, 1, 57, 63, 64, 8185, 8191, 8192]).map(lambda size: b"\xfe" * size)


def encode(records, limit):
    keys, values = map(Packed.of, zip(*records, strict=True))
    for batch in record_batches(keys, values, limit):
        batch._set_producer_state(7, 1, 40)
        yield batch._build()


@given(st.lists(st.tuples(blobs | st.binary(), blobs | st.binary()), min_size=1))
@example([(b"", b"")] * 9000)
def test_aiokafka_reads_our_batches(records):
    limit = 20_000 if len(records) < 9000 else 10**6
    read = []
    for raw in encode(records, limit):
        batch = MemoryRecords(raw).next_batch()
        assert len(raw) <= limit and batch.validate_crc()
        assert (batch.producer_id, batch.producer_epoch, batch.base_sequence) == (7, 1, 40)
        items = list(batch)
        assert [item.offset for item in items] == list(range(batch.next_offset))
        read += [(item.key, item.value) for item in items]

    assert read == [(key or None, value) for key, value in records]


def test_a_cut_batch_waits_and_a_damaged_one_is_refused():
    (raw,) = encode([(b"k", b"v")] * 3, 1000)
    where = TopicPartition("t", 0)

    for cut in range(len(raw)):
        assert list(_checked_batches(raw + raw[:cut], where)) == [raw]
    with pytest.raises(CorruptRecordException):
        list(_checked_batches(raw[:-2] + b"w\0", where))


@pytest.mark.parametrize("codec", range(5), ids=["none", "gzip", "snappy", "lz4", "zstd"])
@pytest.mark.parametrize("size", [10, 500_000], ids=["small", "larger than a chunk"])
def test_a_batch_is_read_in_bounded_chunks(codec, size):
    sent = [(n, 1000 - n, b"k" * n or None, b"v" * size if n != 3 else None) for n in range(30)]
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, 0, 10**8)
    for offset, timestamp, key, value in sent:
        builder.append(offset, timestamp, key, value, [("name", b"header")])

    chunks = list(BatchReader(longest_field=size + 30).chunks(memoryview(builder.build())))

    assert [(r.offset, r.timestamp, r.key, r.value) for rs, _ in chunks for r in rs] == sent
    if codec not in (0, 2):  # the broker's limit on a batch bounds those two
        assert all(len(records) * size < CHUNK_BYTES + 2 * size for records, _ in chunks)


@given(
    st.lists(st.lists(st.lists(st.booleans(), min_size=1), min_size=1), min_size=1, max_size=4),
    st.integers(1, 6),
    st.sampled_from([1, CHUNK_BYTES // 2, CHUNK_BYTES]),
)
def test_batches_cover_each_offset_once_and_in_order(partitions, most, chunk_bytes):
    fetch, expected = [], {}
    for number, layout in enumerate(partitions):
        chunks, end = [], 0
        for has_record in layout:
            offsets = [at for at, is_data in enumerate(has_record, end) if is_data]
            chunks.append(([SimpleNamespace(offset=at) for at in offsets], chunk_bytes))
            end += len(has_record)
        expected[number] = end, [record.offset for records, _ in chunks for record in records]
        fetch.append(Unread("t", number, 0, end, iter(chunks)))

    read = dict.fromkeys(expected, (0, []))
    for batch in batches(fetch, lambda: most):
        assert sum(len(records.items) for records in batch) <= most
        for records in batch:
            (end, before), offsets = read[records.partition], [r.offset for r in records.items]
            assert records.start == end and all(end <= at < records.end for at in offsets)
            read[records.partition] = records.end, before + offsets

    assert read == expected


@given(
    st.lists(st.none() | st.booleans() | st.floats(), min_size=1),
    st.sampled_from([(0, 3), (1, 0), (15, 16), (16, 15), (1, 2**16)]),
)
def test_the_matrix_is_numpys(values, shape):
    width, rows = shape
    cells = np.resize(np.array(values, object), shape)

    matrix = as_matrix(cells.tolist(), rows)

    np.testing.assert_array_equal(matrix, cells.astype(float).T.reshape(rows, width))
