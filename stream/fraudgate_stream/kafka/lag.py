"""How far a consumer group is behind, and what retention took before the group read it."""

from collections.abc import Sequence
from typing import NamedTuple

from fraudgate_stream.kafka.clients import connected
from fraudgate_stream.kafka.reading import new_reader, partitions_of, run_blocking, within_deadline
from fraudgate_stream.settings import KafkaSettings


class Lag(NamedTuple):
    waiting: int  # offsets still to be read
    lost: int  # offsets between the group's commit and the start of the log
    has_started: bool = True  # whether the group has ever committed


def group_lag(kafka: KafkaSettings, role: str, topics: Sequence[str]) -> dict[str, Lag]:
    """The lag of the "screen" or "collect" group in each topic. This blocks."""
    return run_blocking(_group_lag(kafka, role, topics))


async def _group_lag(kafka: KafkaSettings, role: str, topics: Sequence[str]) -> dict[str, Lag]:
    lags = {}
    # With no subscription the reader can ask for the group's offsets, and never joins it.
    async with (
        within_deadline(),
        connected(new_reader(kafka, group_id=kafka.group(role))) as reader,
    ):
        for topic in topics:
            partitions = await partitions_of(reader, topic)
            commits = [await reader.committed(partition) for partition in partitions]
            starts = await reader.beginning_offsets(partitions)
            ends = await reader.end_offsets(partitions)
            waiting = lost = 0
            for partition, commit in zip(partitions, commits, strict=True):
                start, end = starts[partition], ends[partition]
                if commit is None:
                    commit = start if kafka.start_at == "earliest" else end
                waiting += max(0, end - max(commit, start))
                lost += max(0, start - commit)
            lags[topic] = Lag(waiting, lost, any(commit is not None for commit in commits))
    return lags
