"""What the collectors have yet to archive. Thresholds must not be learned from half the story."""

import asyncio
import time
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from fraudgate_stream.kafka.clients import connected
from fraudgate_stream.kafka.reading import new_reader, partitions_of, read_range, within_deadline
from fraudgate_stream.settings import Settings


class Backlog(NamedTuple):
    offsets: dict[TopicPartition, range]  # those that wait
    seconds: float  # the age of the oldest waiting record

    def records(self, topic: str) -> int:
        return sum(len(waiting) for where, waiting in self.offsets.items() if where.topic == topic)

    def has_cleared(self, earlier: "Backlog") -> bool:
        """Whether all that was waiting earlier is now archived."""
        return all(
            waiting.start >= earlier.offsets.get(where, range(0)).stop
            for where, waiting in self.offsets.items()
        )


def collector_backlog(settings: Settings) -> Backlog:
    return asyncio.run(_measure(settings))


async def _measure(settings: Settings) -> Backlog:
    kafka, topics = settings.kafka, settings.topics
    async with within_deadline():
        # With no partitions assigned, a reader can ask for the group's offsets and never joins.
        async with connected(new_reader(kafka, group_id=kafka.group("collect"))) as reader:
            partitions = await partitions_of(reader, topics.decisions)
            partitions += await partitions_of(reader, topics.labels)
            commits = await asyncio.gather(*map(reader.committed, partitions))
            starts = await reader.beginning_offsets(partitions)
            ends = await reader.end_offsets(partitions)
        offsets = {
            where: range(max(commit or 0, starts[where]), ends[where])
            for where, commit in zip(partitions, commits, strict=True)
        }
        offsets = {where: waiting for where, waiting in offsets.items() if waiting}
        if not offsets:
            return Backlog({}, 0.0)
        async with connected(new_reader(kafka, max_partition_fetch_bytes=1)) as reader:
            return Backlog(offsets, max([await _age(reader, *each) for each in offsets.items()]))


async def _age(reader: AIOKafkaConsumer, partition: TopicPartition, waiting: range) -> float:
    reader.assign([partition])
    async for record in read_range(reader, partition, waiting.start, waiting.stop):
        return max(0.0, time.time() - float(record.timestamp) / 1000)
    return 0.0  # only transaction markers wait
