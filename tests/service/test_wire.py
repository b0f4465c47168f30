"""The compiled short cuts agree with the libraries that they stand in for."""

import math
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import example, given
from hypothesis import strategies as st

from fraudgate.io.compiled import as_matrix
from fraudgate.io.decision_messages import encode_decisions
from fraudgate.io.frames import as_frame
from fraudgate.io.packed import Packed
from fraudgate.records.batch import Batch
from fraudgate.records.decisions import Decision, DecisionBatch
from fraudgate.records.values import EARLIEST_TIME, LATEST_TIME
from fraudgate_stream.kafka.record_batch import RECORDS_AT, read_records, record_batches
from fraudgate_stream.kafka.records import Items, Record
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


maybe_blobs = st.none() | blobs | st.binary()
batches_sent = st.lists(st.tuples(st.integers(0, 2**50), maybe_blobs, maybe_blobs), min_size=1)


@given(st.lists(st.tuples(st.integers(0, 4), st.booleans(), batches_sent), min_size=1, max_size=4))
def test_we_read_batches_as_aiokafka_does(sent):
    raws, expected = [], []
    for number, (codec, has_append_time, records) in enumerate(sent):
        builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, 0, 10**8)
        for offset, record in enumerate(records):
            builder.append(2 * offset, *record, [("name", b"header")] * (offset % 2))
        raws.append(raw := builder.build())
        raw[:8] = (number << 40).to_bytes(8)
        raw[22] |= 8 * has_append_time
        batch = MemoryRecords(bytes(raw)).next_batch()
        expected += [(each.offset, each.timestamp, each.key, each.value) for each in batch]

    chunks = list(BatchReader(longest_field=10**6).chunks(map(memoryview, raws)))

    assert list(Items.joined([*chunks, *chunks])) == expected * 2


@given(st.binary(max_size=40))
def test_damaged_records_are_never_read_past_their_end(body):
    (raw,) = encode([(b"k", b"v")] * 2, 1000)

    with suppress(CorruptRecordException):
        items = read_records([memoryview(raw[:RECORDS_AT] + body)])
        assert (items.keys.ends <= items.values.starts).all()
        assert (items.values.ends <= RECORDS_AT + len(body)).all()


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

    chunks = list(BatchReader(longest_field=size + 30).chunks([memoryview(builder.build())]))

    assert [record for chunk in chunks for record in chunk] == sent
    if codec not in (0, 2):  # the broker's limit on a batch bounds those two
        assert all(len(chunk) * size < CHUNK_BYTES + 2 * size for chunk in chunks)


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
            chunks.append(Items.of([Record(at, 0, None, b"%d" % at) for at in offsets]))
            chunks[-1].values.data += bytes(chunk_bytes)
            end += len(has_record)
        expected[number] = end, [record.offset for chunk in chunks for record in chunk]
        fetch.append(Unread("t", number, 0, end, iter(chunks)))

    read = dict.fromkeys(expected, (0, []))
    for batch in batches(fetch, lambda: most):
        assert sum(len(records.items) for records in batch) <= most
        for records in batch:
            (end, before), offsets = read[records.partition], [r.offset for r in records.items]
            assert records.start == end and all(end <= at < records.end for at in offsets)
            assert list(map(int, records.items.values)) == offsets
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


decided_rows = st.tuples(
    st.text(min_size=1),
    st.integers(EARLIEST_TIME, LATEST_TIME)
    | st.integers(-(10**4), 10**4).map(lambda n: n * 10**11),
    st.floats(),
    st.sampled_from([None, "a", 'b"\0\n']),
    st.sampled_from([None, "scorer"]),
    st.floats(0, 1) | st.just(math.nan),
    st.integers(0, 1),
)


@given(st.lists(decided_rows, min_size=1))
@example([("leap day", 951_782_400 * 10**6, 1.0, None, None, 0.5, 0)])
def test_decisions_are_written_as_msgspec_writes_them(rows):
    ids, times, amounts, segments, models, scores, bands = map(list, zip(*rows, strict=True))
    times, amounts, scores, bands = map(np.array, (times, amounts, scores, bands))
    thresholds = np.where([each is None for each in segments], np.inf, 0.3 + bands / 7) + 0 * scores
    given = {"id": ids, "time": times, "amount": amounts, "segment": segments, "model": models}
    decisions = DecisionBatch(
        Batch(range(len(rows)), given, np.empty((len(rows), 0))),
        *(scores, thresholds, (scores >= thresholds).view(np.uint8), bands, ("low", "high")),
        *(True, 3, "abc", datetime(2026, 1, 1, tzinfo=UTC)),
    )

    expected = [Decision(*row) for row in as_frame(Decision, decisions.columns()).rows()]
    assert list(encode_decisions(decisions)) == list(map(msgspec.json.encode, expected))
