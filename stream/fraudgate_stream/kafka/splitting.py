"""Sending a batch again in parts when Kafka refuses it as too large.

A topic's limit may be hidden by ACLs, or lowered while a process runs. aiokafka would fail the
batch and leave a gap in the partition's sequence numbers, which fails every later batch too.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError
from aiokafka.producer.message_accumulator import MessageBatch
from aiokafka.record.default_records import DefaultRecordBatch

from fraudgate.io.packed import Packed
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.record_batch import RecordBatch, record_batches

Shorten = Callable[[bytes], bytes | None]


class Splitter:
    """`limits` holds each topic's batch size, which falls with every refusal.

    `shorten` may hold, for a topic, what makes a smaller value of one that is too large alone.
    """

    def __init__(self, producer: AIOKafkaProducer, limits: dict[str, int]) -> None:
        self.limits = dict(limits)
        self.shorten: dict[str, Shorten] = {}
        self._queues = producer._message_accumulator
        append = self._queues._append_batch
        self._queues._append_batch = lambda *arguments: self._watch(append(*arguments))

    def _watch(self, batch: MessageBatch) -> MessageBatch:
        batch.__class__, batch.splitter = _Splittable, self
        return batch

    def split(self, batch: MessageBatch) -> None:
        """Put the parts at the head of the queue. Nothing else is in flight to this partition."""
        partition: TopicPartition = batch.tp
        refused = batch.get_data_buffer()
        decoded = DefaultRecordBatch(refused)
        self._queues._txn_manager._sequence_numbers[partition] = decoded.base_sequence
        parts = [
            self._watch(MessageBatch(partition, part, batch._ttl, 0))
            for part in self._parts(partition.topic, list(decoded), len(refused))
        ]
        self._queues._batches[partition].extendleft(reversed(parts))
        deliveries = asyncio.gather(*(part.future for part in parts))
        deliveries.add_done_callback(partial(_settle, batch.future))

    def _parts(self, topic: str, records: list[Any], size: int) -> list[RecordBatch]:
        keys, values = [r.key or b"" for r in records], [r.value for r in records]
        if len(records) > 1:
            self.limits[topic] = min(self.limits[topic], size // 2)
        elif topic in self.shorten and (shorter := self.shorten[topic](values[0])):
            values = [shorter]
        else:
            raise Unavailable(
                f"a record of {size:,} bytes is too large for topic {topic}; "
                "raise the topic's max.message.bytes"
            )
        return list(record_batches(Packed.of(keys), Packed.of(values), self.limits[topic]))


class _Splittable(MessageBatch):  # type: ignore[misc]
    splitter: Splitter

    def failure(self, exception: BaseException) -> None:
        if not isinstance(exception, MessageSizeTooLargeError | RecordListTooLargeError):
            super().failure(exception)
            return
        try:
            self.splitter.split(self)
        except Unavailable as error:
            super().failure(error)


def _settle(whole: asyncio.Future[Any], parts: asyncio.Future[Any]) -> None:
    error = parts.exception()
    if whole.done():
        return
    if error:
        whole.set_exception(error)
    else:
        whole.set_result(None)
