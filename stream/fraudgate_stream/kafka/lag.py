"""How far a consumer group is behind, and what retention took before the group read it."""

from collections.abc import Sequence
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from fraudgate_stream.kafka.reading import partitions_of, with_reader
from fraudgate_stream.settings import KafkaSettings


class Position(NamedTuple):
    """A group's place in one partition."""

    committed: int | None  # None until the group first commits
    start: int
    end: int

    @property
    def waiting(self) -> range:
        return range(max(self.committed or 0, self.start), self.end)

    @property
    def lost(self) -> int:
        """How many offsets lie between the commit and the start of the log."""
        return 0 if self.committed is None else max(0, self.start - self.committed)


def group_positions(
    kafka: KafkaSettings, role: str, topics: Sequence[str]
) -> dict[TopicPartition, Position]:
    """Where the "screen" or "collect" group stands. This blocks."""

    async def read(reader: AIOKafkaConsumer) -> dict[TopicPartition, Position]:
        partitions = [each for topic in topics for each in await partitions_of(reader, topic)]
        commits = [await reader.committed(partition) for partition in partitions]
        starts = await reader.beginning_offsets(partitions)
        ends = await reader.end_offsets(partitions)
        return {
            partition: Position(commit, starts[partition], ends[partition])
            for partition, commit in zip(partitions, commits, strict=True)
        }

    # With no subscription the reader can ask for the group's offsets, and never joins it.
    return with_reader(kafka, read, group_id=kafka.group(role))
