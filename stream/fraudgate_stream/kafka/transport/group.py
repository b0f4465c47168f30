"""The client that joins a Kafka consumer group, on the agent's own event loop.

Faust gives its client a thread, which costs two hand-overs of the GIL for every fetch.
"""

import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError
from faust.types import TP
from mode import Service

from fraudgate_stream.kafka.clients import REQUEST_TIMEOUT_MS, connected, new_consumer
from fraudgate_stream.kafka.reading import partitions_of
from fraudgate_stream.kafka.records import Records
from fraudgate_stream.kafka.transport.ledger import Partition
from fraudgate_stream.kafka.transport.unpack import unpack_in_bulk
from fraudgate_stream.settings import KafkaSettings

MAX_FETCH_BYTES = 2 * 2**20  # aiokafka copies a response several times, best within the cache


class GroupClient(Service):
    """Replaces Faust's consumer thread."""

    logger = logging.getLogger("faust.group")  # so that it logs at Faust's level

    def __init__(
        self, kafka: KafkaSettings, group: str, listener: ConsumerRebalanceListener, **options: Any
    ) -> None:
        super().__init__(**options)
        session_ms = int(kafka.session_timeout_seconds * 1000)
        self._listener = listener
        self._client = new_consumer(
            kafka,
            group_id=group,
            # Never skip ahead, even when retention deleted our offset or a partition is new.
            auto_offset_reset="earliest",
            session_timeout_ms=session_ms,
            # Consumers learn of a rebalance from their heartbeat, so this bounds a hand-over.
            heartbeat_interval_ms=min(500, session_ms // 4),
            rebalance_timeout_ms=session_ms,
            request_timeout_ms=session_ms + REQUEST_TIMEOUT_MS,
            metadata_max_age_ms=5000,
            fetch_max_bytes=MAX_FETCH_BYTES,
        )

    async def on_start(self) -> None:
        await self._client.start()
        unpack_in_bulk(self._client)

    async def on_stop(self) -> None:
        await self._client.stop()

    async def subscribe(self, topics: Iterable[str]) -> None:
        self._client.subscribe(set(topics), listener=self._listener)

    def assignment(self) -> set[TP]:
        return {TP(*partition) for partition in self._client.assignment()}

    def close(self) -> None:
        """Faust asks for this when a rebalance meets a shutdown; `on_stop` leaves the group."""

    @property
    def has_coordinator(self) -> bool:
        return getattr(self._client._coordinator, "coordinator_id", None) is not None

    async def fetch(self) -> list[Records]:
        results = await self._client.getmany(timeout_ms=1000)
        return [records for (records,) in results.values()]

    async def committed(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        wanted = [TopicPartition(*partition) for partition in partitions]
        found = await self._client._coordinator.fetch_committed_offsets(wanted)
        return {partition: at.offset for partition, at in found.items() if at.offset >= 0}

    async def commit_offsets(self, offsets: dict[Partition, int]) -> None:
        await self._client.commit({TopicPartition(*p): offset for p, offset in offsets.items()})

    def end_offset(self, partition: Partition) -> int | None:
        end: int | None = self._client.last_stable_offset(TopicPartition(*partition))
        return end


async def skip_to_latest(kafka: KafkaSettings, group: str, topics: Iterable[str]) -> None:
    """Start a new group at the end of its topics. Committing that keeps restarts from skipping."""
    async with connected(new_consumer(kafka, group_id=group)) as client:
        for topic in topics:
            partitions = await partitions_of(client, topic)
            client.assign(partitions)
            if all([await client.committed(partition) is None for partition in partitions]):
                with suppress(CommitFailedError):  # another process got there first
                    await client.commit(await client.end_offsets(partitions))
