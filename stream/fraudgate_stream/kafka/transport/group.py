"""The client that joins a Kafka consumer group, on the agent's own event loop.

Faust gives its client a thread, which costs two hand-overs of the GIL for every fetch.
"""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, InvalidSessionTimeoutError, KafkaError
from faust.types import TP
from mode import Service

from fraudgate.errors import FraudgateError
from fraudgate_stream.kafka.clients import connected, new_consumer, start, unavailable
from fraudgate_stream.kafka.reading import partitions_of, within_deadline
from fraudgate_stream.kafka.transport.decompress import BatchReader
from fraudgate_stream.kafka.transport.fetch import Unread
from fraudgate_stream.kafka.transport.ledger import Partition
from fraudgate_stream.kafka.transport.unpack import unpack_in_bulk
from fraudgate_stream.settings import KafkaSettings, Settings

MAX_FETCH_BYTES = 2 * 2**20  # aiokafka copies a response several times, best within the cache
# A join may take a whole session. Waiting much longer only delays giving up on a frozen broker.
REQUEST_MARGIN_MS = 4000
WHOLE_MESSAGE_BYTES = 16 * 2**20  # up to here, even a message that is refused may be read in full


class GroupClient(Service):
    """Replaces Faust's consumer thread."""

    logger = logging.getLogger("faust.group")  # so that it logs at Faust's level

    def __init__(
        self,
        settings: Settings,
        group: str,
        listener: ConsumerRebalanceListener,
        on_heartbeat: Callable[[], None],
        **options: Any,
    ) -> None:
        super().__init__(**options)
        kafka = settings.kafka
        session_ms = int(kafka.session_timeout_seconds * 1000)
        self._session_seconds = kafka.session_timeout_seconds
        self._listener = listener
        self._on_heartbeat = on_heartbeat
        self._reader = BatchReader(max(WHOLE_MESSAGE_BYTES, settings.screen.max_message_bytes) + 1)
        self._member_until = 0.0
        self._assigned_at = self._polled_at = self._polled_before = 0.0
        self._client = new_consumer(
            kafka,
            group_id=group,
            # Never skip ahead, even when retention deleted our offset or a partition is new.
            auto_offset_reset="earliest",
            session_timeout_ms=session_ms,
            # Consumers learn of a rebalance from their heartbeat, so this bounds a hand-over.
            heartbeat_interval_ms=min(500, session_ms // 4),
            rebalance_timeout_ms=session_ms,
            request_timeout_ms=session_ms + REQUEST_MARGIN_MS,
            # A member that has no room for this long leaves its partitions to the others.
            max_poll_interval_ms=max(session_ms, settings.telemetry.stall_seconds * 1000),
            metadata_max_age_ms=5000,
            fetch_max_bytes=MAX_FETCH_BYTES,
        )

    async def on_start(self) -> None:
        await start(self._client)
        unpack_in_bulk(self._client, self._reader)
        coordinator = self._client._coordinator
        send_heartbeat = coordinator._do_heartbeat

        async def heartbeat() -> bool:
            sent_at = time.monotonic()
            if is_answered := await send_heartbeat():
                self._member_until = sent_at + self._session_seconds
                self._on_heartbeat()
            return bool(is_answered)

        coordinator._do_heartbeat = heartbeat

    async def on_stop(self) -> None:
        await self._client.stop()

    async def subscribe(self, topics: Iterable[str]) -> None:
        self._client.subscribe(set(topics), listener=self._listener)

    def assignment(self) -> set[TP]:
        return {TP(*partition) for partition in self._client.assignment()}

    def close(self) -> None:
        """Faust asks for this when a rebalance meets a shutdown; `on_stop` leaves the group."""

    def note_assignment(self) -> None:
        self._member_until = time.monotonic() + self._session_seconds
        self._assigned_at = time.time()

    @property
    def is_member(self) -> bool:
        """False once the broker may have ended our session, and given our partitions away."""
        return time.monotonic() < self._member_until

    def raise_errors(self) -> None:
        """aiokafka keeps a failure to join until the next poll, and stops trying meanwhile."""
        if coordinator := self._client._coordinator:
            coordinator.check_errors()
            if self._client._fetcher.error_future.done():
                self._client._fetcher.error_future.result()

    async def fetch(self) -> list[Unread]:
        results = await self._client.getmany(timeout_ms=1000)
        self._polled_before, self._polled_at = self._polled_at, time.time()
        return [unread for (unread,) in results.values()]

    def silent_partitions(self) -> list[TopicPartition]:
        """Those for which no leader has answered a fetch lately, not even with nothing."""
        # Each poll sets off the next fetch, so one that is slow to poll gets old answers.
        since = min(self._polled_before - 1, time.time() - self._session_seconds)
        return [
            partition
            for partition in sorted(self._client.assignment())
            if max((self._client.last_poll_timestamp(partition) or 0) / 1000, self._assigned_at)
            < since
        ]

    async def committed(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        wanted = [TopicPartition(*partition) for partition in partitions]
        found = await self._client._coordinator.fetch_committed_offsets(wanted)
        return {partition: at.offset for partition, at in found.items() if at.offset >= 0}

    async def commit_offsets(self, offsets: dict[Partition, int]) -> None:
        await self._client.commit({TopicPartition(*p): offset for p, offset in offsets.items()})

    def lag(self, partition: Partition, committed: int | None) -> int:
        """Up to the high watermark, so that records behind an open transaction count."""
        state = self._client._subscription.subscription.assignment.state_value(partition)
        if state is None or state.highwater is None or not state.has_valid_position:
            return 0
        return int(max(0, state.highwater - (state.position if committed is None else committed)))


def group_failure(error: KafkaError, kafka: KafkaSettings) -> FraudgateError:
    if isinstance(error, InvalidSessionTimeoutError):
        return FraudgateError(
            f"Kafka refuses [kafka] session_timeout_seconds = {kafka.session_timeout_seconds:g}; "
            "it must lie between the brokers' group.min.session.timeout.ms (6 s by default) and "
            "group.max.session.timeout.ms"
        )
    return unavailable(error)


async def skip_to_latest(kafka: KafkaSettings, group: str, topics: Iterable[str]) -> None:
    """Start a new group at the end of its topics. Committing that keeps restarts from skipping."""
    async with within_deadline(), connected(new_consumer(kafka, group_id=group)) as client:
        for topic in topics:
            partitions = await partitions_of(client, topic)
            client.assign(partitions)
            if all([await client.committed(partition) is None for partition in partitions]):
                with suppress(CommitFailedError):  # another process got there first
                    await client.commit(await client.end_offsets(partitions))
