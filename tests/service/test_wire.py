"""The compiled short cuts agree with the libraries that they stand in for."""

import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import example, given
from hypothesis import strategies as st

from fraudgate.io.compiled import as_matrix
from fraudgate_stream.kafka.packed import Packed
from fraudgate_stream.kafka.record_batch import record_batches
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
        assert [count for _, count in _checked_batches(raw + raw[:cut], where)] == [3]
    with pytest.raises(CorruptRecordException):
        list(_checked_batches(raw[:-2] + b"w\0", where))


@given(
    st.lists(st.none() | st.booleans() | st.floats(), min_size=1),
    st.sampled_from([(0, 3), (1, 0), (15, 16), (16, 15), (1, 2**16)]),
)
def test_the_matrix_is_numpys(values, shape):
    width, rows = shape
    cells = np.resize(np.array(values, object), shape)

    matrix = as_matrix(cells.tolist(), rows)

    np.testing.assert_array_equal(matrix, cells.astype(float).T.reshape(rows, width))
