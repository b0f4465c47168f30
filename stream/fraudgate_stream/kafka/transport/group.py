"""The client that joins a Kafka consumer group, on the agent's own event loop.

Faust gives its client a thread, which costs two hand-overs of the GIL for every fetch.
"""

import asyncio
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
from fraudgate_stream.kafka.commit_note import CommitNote, read_note
from fraudgate_stream.kafka.reading import partitions_of, within_deadline
from fraudgate_stream.kafka.transport.decompress import BatchReader
from fraudgate_stream.kafka.transport.epochs import end_of_epoch
from fraudgate_stream.kafka.transport.fetch import Unread
from fraudgate_stream.kafka.transport.ledger import Partition
from fraudgate_stream.kafka.transport.time_order import TimeOrder
from fraudgate_stream.kafka.transport.unpack import unpack_in_bulk
from fraudgate_stream.settings import KafkaSettings, Settings
from fraudgate_stream.telemetry.activity import Findings

MAX_FETCH_BYTES = 2 * 2**20  # aiokafka copies a response several times, best within the cache
# A join may take a whole session. Waiting much longer only delays giving up on a frozen broker.
REQUEST_MARGIN_MS = 4000
EXTENTS_SECONDS = 1  # a silent leader must not hold up the partitions of the others
RETRY_SECONDS = 0.1
# How long aiokafka lets one partition's untaken records delay the next fetch, in seconds, and how
# long a broker may hold an empty one, in milliseconds. In a backlog, either would stall the rest.
STEADY_WAITS, BACKLOG_WAITS = (0.1, 500), (0, 20)
NO_PARTITION = TopicPartition("", 0)  # to aiokafka, an empty list means all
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
        findings: Findings,
        archive_version: Callable[[str], int],
        **options: Any,
    ) -> None:
        super().__init__(**options)
        kafka = settings.kafka
        session_ms = int(kafka.session_timeout_seconds * 1000)
        self._session_seconds = kafka.session_timeout_seconds
        self._listener = listener
        self._on_heartbeat = on_heartbeat
        self._findings = findings
        self._archive_version = archive_version
        self._is_screener = group == kafka.group("screen")
        self._epochs: dict[Partition, int] = {}  # of the last batch fetched under this assignment
        self._reader = BatchReader(max(WHOLE_MESSAGE_BYTES, settings.screen.max_message_bytes) + 1)
        self._member_until = 0.0
        self._assigned_at = self._polled_at = self._polled_before = 0.0
        self._full_at: dict[Partition, float] = {}  # when each was last left out of a poll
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

    async def fetch(self, *partitions: TopicPartition, timeout_ms: int = 1000) -> list[Unread]:
        results = await self._client.getmany(*partitions, timeout_ms=timeout_ms)
        self._polled_before, self._polled_at = self._polled_at, time.time()
        return [unread for (unread,) in results.values()]

    async def fetch_for(self, order: TimeOrder) -> tuple[list[Unread], set[Partition]]:
        """What `order` has room for, and the partitions that have more or have not answered.

        aiokafka keeps one fetch of each partition that is left out, and asks for no more of it.
        """
        if order.holds_records:
            wanted = self._client.assignment() - order.full or [NO_PARTITION]
            fetch = await self.fetch(*wanted, timeout_ms=50 if order.is_waiting else 0)
            self._full_at |= dict.fromkeys(order.full, time.time())
        else:
            fetch = await self.fetch()
        # Nothing is awaited from here on, or a later answer would make every partition look behind.
        behind = set(filter(self._is_behind, self._client.assignment()))
        fetcher, waits = self._client._fetcher, BACKLOG_WAITS if behind else STEADY_WAITS
        fetcher._prefetch_backoff, fetcher._fetch_max_wait_ms = waits
        return fetch, behind

    def _is_behind(self, partition: Partition) -> bool:
        state = self._client._subscription.subscription.assignment.state_value(partition)
        if state.highwater is None or not state.has_valid_position:
            return True
        return bool(state.position < (state.highwater if state.lso is None else state.lso))

    def silent_partitions(self) -> list[TopicPartition]:
        """Those for which no leader has answered a fetch lately, not even with nothing."""
        # Each poll sets off the next fetch, so one that is slow to poll gets old answers.
        since = min(self._polled_before - 1, time.time() - self._session_seconds)
        return [
            partition
            for partition in sorted(self._client.assignment())
            if max((self._client.last_poll_timestamp(partition) or 0) / 1000, self._assigned_at)
            < since
            and self._full_at.get(partition, 0) < since
        ]

    async def without_rewritten(self, fetch: list[Unread]) -> list[Unread]:
        """Go back in any log that lost records which we had read, and has others in their place."""
        kept, epochs = [], self._epochs
        assignment = self._client._subscription.subscription.assignment
        for unread in fetch:
            where = TopicPartition(unread.topic, unread.partition)
            known, start = epochs.get(where, -1), unread.start
            if unread.epochs and 0 <= known < unread.epochs[0]:
                end = await self._end_of_epoch(where, known, start)
                if not assignment.active:
                    return []
                if end is None or end < start:
                    self._client.seek(where, start if end is None else end)
                    continue
            if unread.epochs:
                epochs[where] = unread.epochs[-1]
            kept.append(unread)
        return kept

    async def _end_of_epoch(self, where: TopicPartition, epoch: int, default: int) -> int | None:
        """None if the leader must be asked again."""
        try:
            end = await end_of_epoch(self._client._client, where, epoch)
        except KafkaError as error:
            if not error.retriable:
                raise
            await asyncio.sleep(RETRY_SECONDS)
            return None
        return default if end is None else end

    async def starting_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Where reading goes on. Reports it if the last owner did not hand over there."""
        wanted = sorted(TopicPartition(*partition) for partition in partitions)
        found = await self._client._coordinator.fetch_committed_offsets(wanted)
        offsets = {partition: at.offset for partition, at in found.items()}
        notes = {p: note for p, at in found.items() if (note := read_note(at.metadata))}
        self._epochs = {partition: note.epoch for partition, note in notes.items()}
        if self._is_screener:  # a collector's repeats do no harm
            unclear = [p for p in wanted if p not in notes or notes[p].reading]
            starts, ends = await self._extents(unclear)
            offsets = starts | offsets
            self._report({p: offsets[p] for p in unclear if p in offsets}, notes, ends)
        return offsets

    async def _extents(
        self, partitions: list[TopicPartition]
    ) -> tuple[dict[Partition, int], dict[Partition, int]]:
        with suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(EXTENTS_SECONDS):
                starts = await self._client.beginning_offsets(partitions)
                return starts, await self._client.end_offsets(partitions)
        return {}, {}

    def _report(
        self,
        offsets: dict[Partition, int],
        notes: dict[Partition, CommitNote],
        ends: dict[Partition, int],
    ) -> None:
        cut_short = []
        for (topic, number), offset in offsets.items():
            end = ends.get((topic, number), offset + 1)
            if (topic, number) in notes:
                if offset < end:
                    cut_short.append(f"offset {offset:,} of partition {number}")
            elif offset <= end:  # past it, the partition is read again, and that is reported
                self._findings.add_foreign_offset(topic, number, offset)
        if cut_short:
            self._findings.add_incident(
                "a screener did not hand its partitions over, so payments may have "
                f"been decided twice from {', '.join(cut_short)}"
            )

    async def commit_offsets(self, offsets: dict[Partition, int], reading: bool) -> None:
        """`reading` is false in the last commit of an owner that has finished all it started."""

        def note(partition: Partition) -> str:
            epoch = self._epochs.get(partition, -1)
            return CommitNote(reading, epoch, self._archive_version(partition[0])).encode()

        await self._client.commit({TopicPartition(*p): (at, note(p)) for p, at in offsets.items()})
        if self._is_screener:
            self._findings.committed.update(offsets)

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
