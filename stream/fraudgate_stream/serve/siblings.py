"""Learning the answers of other `serve` processes, and of earlier ones, from the `served` topic.

A record's key is its writer's name and then the number of the write. A writer sends a batch's
record beside its decisions, and begins its next write only once Kafka has confirmed both. So a
record is known to have its decisions in Kafka when a later one of the same writer follows.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Iterable, Iterator
from itertools import count

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from fraudgate_stream.errors import Denied, Unavailable
from fraudgate_stream.kafka import served_topic
from fraudgate_stream.kafka.clients import connected, new_consumer
from fraudgate_stream.kafka.reading import (
    DEADLINE_SECONDS,
    extents,
    new_reader,
    read_range,
    within_deadline,
)
from fraudgate_stream.serve.memory import AnswerMemory, Fate, Receipt
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
PROCESS_BYTES, WRITER_BYTES = 8, 12  # the start of a key that names each
PAUSE_SECONDS = 0.025  # between fetches, or each of its own writes would cost one
BEHIND_SECONDS = 10
RETRY_SECONDS = 1
MOST_WRITERS = 1000


class Siblings:
    def __init__(self, settings: Settings, memory: AnswerMemory) -> None:
        self._kafka, self._memory = settings.kafka, memory
        self._partition = TopicPartition(settings.topics.served, 0)
        self._process = secrets.token_bytes(PROCESS_BYTES)
        self._last_writes: dict[bytes, tuple[bytes, list[Receipt]]] = {}  # by writer
        self._offset = 0
        self._heard_at = time.time()

    def keys_for_a_writer(self) -> Iterator[bytes]:
        writer = self._process + secrets.token_bytes(WRITER_BYTES - PROCESS_BYTES)
        return (writer + number.to_bytes(8) for number in count())

    def warnings(self) -> list[str]:
        if (seconds := time.time() - self._heard_at) < BEHIND_SECONDS:
            return []
        return [f"it has not heard other processes' answers for {seconds:,.0f} s"]

    async def load(self) -> None:
        """Only a wait for Kafka is limited, since there may be a lot to read."""
        where, memory, loop = self._partition, self._memory, asyncio.get_running_loop()
        try:
            async with (
                connected(new_reader(self._kafka)) as reader,
                asyncio.timeout(DEADLINE_SECONDS) as patience,
            ):
                start, end = (await extents(reader, where.topic))[where]
                since = {where: int(time.time() * 1000) - memory.span_ms}
                found = (await reader.offsets_for_times(since))[where]
                # At most every other record is empty.
                start = max(found.offset if found else end, start, end - 2 * memory.most_payments)
                async for record in read_range(reader, where, start, end):
                    self._take([record])
                    if record.offset % 64 == 0:
                        patience.reschedule(loop.time() + DEADLINE_SECONDS)
        except TimeoutError:
            raise Unavailable(f"cannot read topic {where.topic}: Kafka does not answer") from None
        self._offset, self._heard_at = end, time.time()

    async def follow(self) -> None:
        """Until cancelled. A reader that gets nowhere is replaced."""
        while True:
            try:
                reader = new_consumer(self._kafka, auto_offset_reset="earliest")
                async with connected(reader):
                    await self._follow_while_it_works(reader)
            except Denied:
                raise
            except Unavailable as error:
                log.warning("cannot follow other processes' answers", extra={"cause": str(error)})
                await asyncio.sleep(RETRY_SECONDS)

    async def _follow_while_it_works(self, reader: AIOKafkaConsumer) -> None:
        where, connected_at = self._partition, time.time()
        async with within_deadline():
            await extents(reader, where.topic)
        reader.seek(where, self._offset)
        reader.resume(where)
        while time.time() - max(connected_at, self._heard_at) < DEADLINE_SECONDS:
            if records := (await reader.getmany(timeout_ms=1000)).get(where):
                self._take(records)
                self._offset = records[-1].offset + 1
            if (end := reader.highwater(where)) is not None:
                self._heard_at = max(self._heard_at, reader.last_poll_timestamp(where) / 1000)
            if end is None or self._offset >= end:
                await asyncio.sleep(PAUSE_SECONDS)
        raise Unavailable(f"topic {where.topic} does not answer, so connecting anew")

    def _take(self, records: Iterable[ConsumerRecord]) -> None:
        now_ms, last_writes = int(time.time() * 1000), self._last_writes
        for record in records:
            if not (key := record.key) or key.startswith(self._process):
                continue
            last_key, receipts = last_writes.pop(writer := key[:WRITER_BYTES], (key, []))
            if key != last_key:
                for receipt in receipts:
                    receipt.fate = Fate.RECORDED
                receipts = []
            if answers := served_topic.decode(record.value):
                receipts.append(Receipt(Fate.UNSURE))
                self._memory.add(answers, receipts[-1], now_ms)
                last_writes[writer] = key, receipts
            if len(last_writes) > MOST_WRITERS:
                del last_writes[next(iter(last_writes))]
