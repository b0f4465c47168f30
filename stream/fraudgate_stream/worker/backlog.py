"""What the collectors have yet to archive. Thresholds must not be learned from half the story."""

import time
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from fraudgate_stream.kafka.clients import connected
from fraudgate_stream.kafka.lag import group_positions
from fraudgate_stream.kafka.reading import new_reader, read_range, run_blocking, within_deadline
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
    kafka, topics = settings.kafka, settings.topics
    positions = group_positions(kafka, "collect", [topics.decisions, topics.labels])
    offsets = {where: place.waiting for where, place in positions.items() if place.waiting}

    async def oldest() -> float:
        reader = new_reader(kafka, max_partition_fetch_bytes=1)
        async with within_deadline(), connected(reader):
            return max([await _age(reader, *each) for each in offsets.items()])

    return Backlog(offsets, run_blocking(oldest()) if offsets else 0.0)


async def _age(reader: AIOKafkaConsumer, partition: TopicPartition, waiting: range) -> float:
    reader.assign([partition])
    async for record in read_range(reader, partition, waiting.start, waiting.stop):
        return max(0.0, time.time() - float(record.timestamp) / 1000)
    return 0.0  # only transaction markers wait
