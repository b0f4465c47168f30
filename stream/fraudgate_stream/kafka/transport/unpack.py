"""Make an aiokafka consumer return one `Records` per partition instead of an object per record."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import google_crc32c
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

from fraudgate_stream.kafka.record_batch import FORMAT, HEADER, PREFIX, UNCOUNTED_BYTES
from fraudgate_stream.kafka.records import Record, Records


def unpack_in_bulk(consumer: AIOKafkaConsumer) -> None:
    """Call after `start()` and before subscribing."""
    fetcher.MemoryRecords = _FetchedBytes
    consumer._fetcher._records = _BulkResults()


class _FetchedBytes:
    """Acts as aiokafka's `MemoryRecords` for other consumers, and also keeps the raw bytes."""

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        reader = MemoryRecords(raw)
        self.has_next, self.next_batch = reader.has_next, reader.next_batch
        self.size_in_bytes = reader.size_in_bytes


class _BulkResults(dict[TopicPartition, Any]):
    def __setitem__(self, partition: TopicPartition, result: Any) -> None:
        if isinstance(result, fetcher.FetchResult):
            source = result._partition_records
            source._records_iterator = _unpack(source)
        super().__setitem__(partition, result)


def _unpack(source: fetcher.PartitionRecords) -> Iterator[Records]:
    start, total, wanted = source.next_fetch_offset, 0, []
    for raw, count in _checked_batches(source._records.raw, source._tp):
        batch = DefaultRecordBatch(raw)
        if _is_committed_data(source, batch):
            wanted.append(raw)
            total += min(count, batch.next_offset - start)
        source.next_fetch_offset = batch.next_offset
    unread = chain.from_iterable(_records_in(raw, start) for raw in wanted)
    topic, partition = source._tp
    yield Records(topic, partition, start, source.next_fetch_offset, total, unread)


def _checked_batches(raw: bytes, partition: TopicPartition) -> Iterator[tuple[memoryview, int]]:
    """Each whole batch and its record count. aiokafka's own checksum is ten times slower."""
    at = 0
    while at + PREFIX.size <= len(raw):
        offset, size, _, format_, checksum = PREFIX.unpack_from(raw, at)
        end = at + UNCOUNTED_BYTES + size
        if end > len(raw):
            return  # the broker truncated it, and sends it again
        checked = raw[at + PREFIX.size : end]
        if format_ != FORMAT or google_crc32c.value(checked) != checksum:
            raise CorruptRecordException(
                f"the batch at offset {offset} of {partition.topic}, partition "
                f"{partition.partition}, is damaged or was written before Kafka 0.11"
            )
        yield memoryview(raw)[at:end], HEADER.unpack_from(checked)[-1]
        at = end


def _records_in(raw: memoryview, start: int) -> list[Record]:
    batch = DefaultRecordBatch(raw)
    try:
        records = list(batch)
    except UnicodeDecodeError:  # Kafka lets any bytes be a header's name, and aiokafka does not
        batch = _DefaultRecordBatchPy(raw)
        batch._maybe_uncompress()
        batch._buffer = _AnyText(batch._buffer)
        records = list(batch)
    # The broker sends whole batches, so the first may begin before our position.
    return records if batch.base_offset >= start else [r for r in records if r.offset >= start]


class _AnyText(bytearray):
    def __getitem__(self, where: Any) -> Any:
        part = super().__getitem__(where)
        return _AnyText(part) if isinstance(where, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


def _is_committed_data(source: fetcher.PartitionRecords, batch: Any) -> bool:
    if not batch.is_transactional:
        return True
    source._consume_aborted_up_to(batch.base_offset)
    if not batch.is_control_batch:
        return batch.producer_id not in source._aborted_producers
    # Any marker ends its producer's transaction. Compaction can leave one empty, so none is read.
    source._aborted_producers.discard(batch.producer_id)
    return False
