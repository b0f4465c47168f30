"""Make an aiokafka consumer return one `Unread` per partition instead of an object per record."""

from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.memory_records import MemoryRecords

from fraudgate_stream.kafka.record_batch import FORMAT, PREFIX, UNCOUNTED_BYTES
from fraudgate_stream.kafka.records import Items
from fraudgate_stream.kafka.transport.decompress import BatchReader
from fraudgate_stream.kafka.transport.fetch import Unread


def unpack_in_bulk(consumer: AIOKafkaConsumer, reader: BatchReader) -> None:
    """Call after `start()` and before subscribing."""
    fetcher.MemoryRecords = _FetchedBytes
    consumer._fetcher._records = _BulkResults(reader)


class _FetchedBytes:
    """Acts as aiokafka's `MemoryRecords` for other consumers, and also keeps the raw bytes."""

    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        reader = MemoryRecords(raw)
        self.has_next, self.next_batch = reader.has_next, reader.next_batch
        self.size_in_bytes = reader.size_in_bytes


class _BulkResults(dict[TopicPartition, Any]):
    def __init__(self, reader: BatchReader) -> None:
        self._reader = reader

    def __setitem__(self, partition: TopicPartition, result: Any) -> None:
        if isinstance(result, fetcher.FetchResult):
            source = result._partition_records
            source._records_iterator = _unpack(source, self._reader)
        super().__setitem__(partition, result)


def _unpack(source: fetcher.PartitionRecords, reader: BatchReader) -> Iterator[Unread]:
    start, wanted, epochs = source.next_fetch_offset, [], []
    for raw in _checked_batches(source._records.raw, source._tp):
        batch = DefaultRecordBatch(raw)
        epochs.append(PREFIX.unpack_from(raw)[2])
        if _is_committed_data(source, batch):
            wanted.append(raw)
        source.next_fetch_offset = batch.next_offset
    topic, partition = source._tp
    yield Unread(
        topic, partition, start, source.next_fetch_offset, _chunks(wanted, start, reader), epochs
    )


def _checked_batches(raw: bytes, partition: TopicPartition) -> Iterator[memoryview]:
    """Each whole batch. aiokafka's own checksum is ten times slower."""
    at = 0
    while at + PREFIX.size <= len(raw):
        offset, size, _, format_, checksum = PREFIX.unpack_from(raw, at)
        end = at + UNCOUNTED_BYTES + size
        if end > len(raw):
            return  # the broker truncated it, and sends it again
        checked = np.frombuffer(
            raw, np.uint8, size + UNCOUNTED_BYTES - PREFIX.size, at + PREFIX.size
        )
        if format_ != FORMAT or google_crc32c.value(checked) != checksum:
            raise CorruptRecordException(
                f"the batch at offset {offset} of {partition.topic}, partition "
                f"{partition.partition}, is damaged or was written before Kafka 0.11"
            )
        yield memoryview(raw)[at:end]
        at = end


def _chunks(batches: list[memoryview], start: int, reader: BatchReader) -> Iterator[Items]:
    for items in reader.chunks(batches):
        # The broker sends whole batches, so the first may begin before our position.
        is_early = len(items) and items.offsets[0] < start
        yield items.pick(slice(items.offsets.searchsorted(start), None)) if is_early else items


def _is_committed_data(source: fetcher.PartitionRecords, batch: Any) -> bool:
    if not batch.is_transactional:
        return True
    source._consume_aborted_up_to(batch.base_offset)
    if not batch.is_control_batch:
        return batch.producer_id not in source._aborted_producers
    # Any marker ends its producer's transaction. Compaction can leave one empty, so none is read.
    source._aborted_producers.discard(batch.producer_id)
    return False
