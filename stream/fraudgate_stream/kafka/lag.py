"""How far a consumer group is behind, and what retention took before the group read it."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition

from fraudgate_stream.kafka.clients import connected
from fraudgate_stream.kafka.commit_note import CommitNote, read_note
from fraudgate_stream.kafka.reading import (
    new_reader,
    partitions_of,
    run_blocking,
    with_reader,
    within_deadline,
)
from fraudgate_stream.kafka.transport.decompress import BatchReader
from fraudgate_stream.kafka.transport.unpack import unpack_in_bulk
from fraudgate_stream.settings import KafkaSettings, Topics

# Records behind an open transaction wait too, though a reader of committed ones cannot see them.
_ALL_RECORDS = {"isolation_level": "read_uncommitted"}
_MOST_PASSED_OVER = 1000  # a longer wait shows in its count


class Position(NamedTuple):
    """A group's place in one partition."""

    committed: int | None  # None until the group first commits
    start: int
    end: int  # the high watermark
    note: CommitNote | None = None

    @property
    def waiting(self) -> range:
        done = 0 if self.is_past_end else self.committed or 0
        return range(max(done, self.start), self.end)

    @property
    def is_past_end(self) -> bool:
        """If so, the group will read the partition again from its start."""
        return (self.committed or 0) > self.end

    @property
    def lost(self) -> int:
        """How many offsets lie between the commit and the start of the log."""
        return 0 if self.committed is None else max(0, self.start - self.committed)


def group_positions(
    kafka: KafkaSettings, role: str, topics: Sequence[str]
) -> dict[TopicPartition, Position]:
    """Where the "screen" or "collect" group stands. This blocks."""
    return run_blocking(read_positions(kafka, role, topics))


async def read_positions(
    kafka: KafkaSettings, role: str, topics: Sequence[str]
) -> dict[TopicPartition, Position]:
    # With no subscription the reader can ask for the group's offsets, and never joins it.
    reader = new_reader(kafka, group_id=kafka.group(role), **_ALL_RECORDS)
    async with within_deadline(), connected(reader):
        partitions = [each for topic in topics for each in await partitions_of(reader, topic)]
        commits = await reader._coordinator.fetch_committed_offsets(partitions)
        starts = await reader.beginning_offsets(partitions)
        ends = await reader.end_offsets(partitions)
    positions = {}
    for partition in partitions:
        offset, metadata = commits.get(partition, (None, None))
        note = read_note(metadata)
        positions[partition] = Position(offset, starts[partition], ends[partition], note)
    return positions


def archive_versions(
    positions: Mapping[TopicPartition, Position], topics: Topics
) -> dict[str, int]:
    """By table, the version that the collectors' offsets vouch for. Empty until they have any."""
    if not any(position.committed for position in positions.values()):
        return {}
    return {
        table: max(
            (
                at.note.archive
                for where, at in positions.items()
                if where.topic == topic and at.note
            ),
            default=0,
        )
        for table, topic in (("decisions", topics.decisions), ("labels", topics.labels))
    }


def seconds_waited(
    kafka: KafkaSettings, waiting: Mapping[TopicPartition, range]
) -> dict[TopicPartition, float]:
    """The age of the first record in each range, by its Kafka timestamp. This blocks.

    Records dated in the future are passed over, or one of them would hide those behind it.
    """

    async def age(reader: AIOKafkaConsumer, partition: TopicPartition, offsets: range) -> float:
        reader.assign([partition])
        reader.seek(partition, offsets.start)
        stop = min(offsets.stop, offsets.start + _MOST_PASSED_OVER)
        while await reader.position(partition) < stop:
            for (unread,) in (await reader.getmany(timeout_ms=200)).values():
                while unread.offsets and unread.start < stop:
                    for timestamp in unread.take(1, 1)[0].items.timestamps.tolist():
                        if (seconds := time.time() - int(timestamp) / 1000) >= 0:
                            return seconds
        return 0.0  # only these and transaction markers wait

    async def read(reader: AIOKafkaConsumer) -> dict[TopicPartition, float]:
        unpack_in_bulk(reader, BatchReader(longest_field=0))  # reads whatever a screener can
        return {where: await age(reader, where, offsets) for where, offsets in waiting.items()}

    return with_reader(kafka, read, max_partition_fetch_bytes=1, **_ALL_RECORDS) if waiting else {}
