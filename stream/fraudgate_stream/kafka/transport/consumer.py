"""Faust's consumer, with one message per fetch and a ledger in place of acknowledgements."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage, Message
from mode import Service, ServiceT
from prometheus_client import Counter as CounterMetric
from prometheus_client import Gauge

from fraudgate_stream.kafka.records import Records
from fraudgate_stream.kafka.transport.fetch import Unread, batches
from fraudgate_stream.kafka.transport.group import GroupClient
from fraudgate_stream.kafka.transport.ledger import Entry, Ledger, Partition
from fraudgate_stream.kafka.transport.time_order import TimeOrder
from fraudgate_stream.kafka.transport.window import Pace, Window
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.activity import Findings

log = logging.getLogger(__name__)
LAG = Gauge("fraudgate_lag_records", "Records waiting in this process's partitions", ["topic"])
LOST = CounterMetric(
    "fraudgate_lost_to_retention", "Records that Kafka deleted before they were read", ["topic"]
)
DRAIN_SECONDS = 3
COMMIT_SECONDS = 1.5
# A crash repeats what is not committed, but each commit costs as much as a few hundred records.
COMMIT_EVERY_SECONDS = 0.1
COMMIT_WHEN_IDLE_RECORDS = 500


class Fetch(NamedTuple):
    generation: int  # of the assignment under which it was fetched
    partitions: list[Unread]
    behind: set[Partition]  # those that had more than this, if the order matters


class Intake(NamedTuple):
    """The agent's settings and callbacks, as its consumer needs them."""

    settings: Settings
    topics: Sequence[str]
    pace: Pace
    flush: Callable[[], None]
    fail: Callable[[BaseException], None]
    findings: Findings
    archive_version: Callable[[str], int]


class BatchConsumer(driver.Consumer):
    def __init__(self, transport: "BatchTransport", *arguments: Any, **options: Any) -> None:
        self._intake = transport.intake
        super().__init__(transport, *arguments, **options)
        self.lost_to_retention = 0
        self.replays: dict[Partition, str] = {}
        self._ledger = Ledger()
        self._window = Window(self._intake.pace)
        self._order = TimeOrder()
        self._committed: dict[Partition, int] = {}
        self._committed_records = 0  # of the ledger's finished ones
        self._commit_due, self._committing = asyncio.Event(), asyncio.Lock()
        self._is_commit_failing = False
        self._unfinished: dict[Entry, None] = {}  # oldest first; outlives a reset of the ledger
        self._unfinished_records = 0
        self._is_agent_busy = False
        self._progress = asyncio.Event()
        self._assigned = asyncio.Event()
        for topic in self._intake.topics:
            LOST.labels(topic)

    def _new_consumer_thread(self) -> Any:
        self.group = GroupClient(
            self._intake.settings,
            self.app.conf.id,
            _Listener(self),
            lambda: self._progress.set(),
            self._intake.findings,
            self._intake.archive_version,
            loop=self.loop,
            beacon=self.beacon,
        )
        return self.group

    # Fetching

    async def _drain_messages(self, fetcher: ServiceT) -> None:
        try:
            while not (self.should_stop or fetcher.should_stop):
                # While the agent is busy the next fetch grows at the broker, so batches follow
                # the load. Poll even with no assignment: only a poll makes aiokafka rejoin.
                await self._until(lambda: not self._is_agent_busy and self._has_room())
                if self._intake.pace.in_time_order:
                    await self._hand_to_agent(*await self.group.fetch_for(self._order))
                else:
                    await self._hand_to_agent(await self.group.fetch(), set())
        except Exception as error:
            self._intake.fail(error)

    def _has_room(self) -> bool:
        uncommitted = self._unfinished_records + self._records_to_commit
        if uncommitted >= self._window.records:
            self._intake.flush()
            return False
        return True

    async def _hand_to_agent(self, fetch: list[Unread], behind: set[Partition]) -> None:
        if not (fetch or self._order.holds_records):
            return  # with no wait for an assignment, which only another poll may bring
        # A fetch that waited out a rebalance can return before the ledger knows the new offsets.
        generation = self.app.rebalancing_count
        await self._assigned.wait()
        if generation == self.app.rebalancing_count:
            fetch = await self.group.without_rewritten(fetch)
        if not (fetch or self._order.holds_records):
            return
        self._is_agent_busy = True
        where = (fetch[0].topic, fetch[0].partition) if fetch else min(self.assignment())
        message = ConsumerMessage(
            *(*where, 0, 0.0, 0, None, None),
            value=Fetch(generation, fetch, behind),  # type: ignore[arg-type]
            checksum=None,
            serialized_key_size=0,
            serialized_value_size=0,
            generation_id=self.app.consumer_generation_id,
        )
        await self.callback(message)

    # The agent's side

    async def open_batches(self, fetch: Fetch) -> AsyncIterator[tuple[Entry, list[Records]]]:
        """Each batch of a fetch, as soon as it may start. A rebalance drops those that have not."""

        def is_revoked() -> bool:
            return fetch.generation != self.app.rebalancing_count or not self._assigned.is_set()

        pace = self._intake.pace
        self._window.update(time.monotonic())
        is_small = sum(unread.offsets for unread in fetch.partitions) < pace.batch_records
        most = self._window.batch_records
        if pace.in_time_order and not is_revoked():
            cut = self._order.batches(fetch.partitions, fetch.behind, most, time.time)
        else:
            cut = batches(fetch.partitions, most)
        for number, batch in enumerate(cut):
            if number:
                is_small = False
                await asyncio.sleep(0)  # lets the last batch leave, and heartbeats through
            # A process that was frozen or cut off must not repeat the work of its successor.
            await self._until(lambda: is_revoked() or (self.group.is_member and self._has_room()))
            if is_revoked():
                break
            yield self._open(batch), batch
        if is_small and pace.pause_seconds:
            await asyncio.sleep(pace.pause_seconds)
        self._is_agent_busy = False
        self._progress.set()

    def _open(self, batch: list[Records]) -> Entry:
        for records in batch:
            if jump := self._ledger.jump_before(records):
                self._report_jump(records, jump)
        entry = self._ledger.open(batch, time.monotonic())
        self._window.update(entry.opened_at, entry.size)
        self._unfinished[entry] = None
        self._unfinished_records += entry.size
        return entry

    def _report_jump(self, records: Records, jump: int) -> None:
        topic, partition = records.topic, records.partition
        if jump > 0:
            self.lost_to_retention += jump
            LOST.labels(topic).inc(jump)
            where = {"topic": topic, "partition": partition, "records": jump}
            log.error("Kafka deleted records before they were read", extra=where)
        else:
            # Which records are new cannot be known, and a repeat does less harm than a loss.
            cause = self.replays[topic, partition] = (
                f"partition {partition} of {topic} was read again from offset {records.start:,}, "
                f"because its log ended before the group's offset, {records.start - jump:,}"
            )
            log.error("reading a partition again", extra={"cause": cause})
            self._intake.findings.incidents.append(cause)

    def finish(self, entry: Entry) -> None:
        self._ledger.finish(entry)
        del self._unfinished[entry]
        self._unfinished_records -= entry.size
        enough = self._window.commit_records() if self._unfinished else COMMIT_WHEN_IDLE_RECORDS
        if self._records_to_commit >= enough:
            self._commit_due.set()
        self._progress.set()

    def seconds_unfinished(self) -> float:
        """The age of the oldest unfinished batch. Safe to call from any thread."""
        return next((time.monotonic() - entry.opened_at for entry in list(self._unfinished)), 0)

    def ack(self, message: Message) -> bool:
        """Faust calls this whether or not the agent succeeded, so it means nothing."""
        return True

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.clear()
            await self._progress.wait()

    # Committing

    @property
    def _records_to_commit(self) -> int:
        return self._ledger.finished_records - self._committed_records

    @Service.task
    async def _commit_handler(self) -> None:
        while not self.should_stop:
            timer = self.loop.call_later(COMMIT_EVERY_SECONDS, self._commit_due.set)
            await self._commit_due.wait()
            timer.cancel()
            self._commit_due.clear()
            await self.force_commit()

    async def force_commit(self, *_: Any, **__: Any) -> bool:
        async with self._committing:
            finished, records = self._ledger.finished_up_to, self._ledger.finished_records
            offsets = {p: end for p, end in finished.items() if end != self._committed.get(p)}
            if offsets and not await self._try_to_commit(offsets):
                return False
            self._committed.update(offsets)
            self._committed_records, self._is_commit_failing = records, False
            self._progress.set()
            return bool(offsets)

    async def _try_to_commit(self, offsets: dict[Partition, int], reading: bool = True) -> bool:
        try:
            async with asyncio.timeout(COMMIT_SECONDS):
                await self.group.commit_offsets(offsets, reading)
        except (CommitFailedError, IllegalStateError, TimeoutError) as error:
            if not self._is_commit_failing:
                log.warning("offsets were not committed", extra={"cause": type(error).__name__})
            self._is_commit_failing = True
            return False
        except Exception as error:
            self._intake.fail(error)
            return False
        return True

    async def _start_from(self, committed: dict[Partition, int]) -> None:
        async with self._committing:
            self._ledger.reset(committed)
            self._committed, self._committed_records = committed, 0
        self._progress.set()

    async def wait_empty(self) -> None:
        """Give work in progress a moment to finish, commit what did, and abandon the rest."""

        def is_settled() -> bool:
            self._intake.flush()
            return self._ledger.is_settled

        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(is_settled), DRAIN_SECONDS)
        await (self._hand_over() if self.group.is_member else self.force_commit())
        await self._start_from({})

    async def _hand_over(self) -> None:
        """Tell the next owner whether any work was started past the offsets."""
        async with self._committing:
            if offsets := self._committed | self._ledger.finished_up_to:
                await self._try_to_commit(offsets, reading=not self._ledger.is_settled)

    def stop_flow(self) -> None:
        """Faust calls this before it drains, for a rebalance or a shutdown."""
        self._assigned.clear()
        self._progress.set()
        super().stop_flow()

    # Rebalancing

    async def give_up(self, partitions: set[TP]) -> None:
        self._assigned.clear()
        self._order = TimeOrder()
        self.app.on_rebalance_start()
        await self.on_partitions_revoked(partitions)

    async def take_over(self, partitions: set[TP]) -> None:
        self.group.note_assignment()
        committed = await self.group.starting_offsets(partitions)
        await self._start_from(committed)
        if committed:  # so that a crash before the first commit shows too
            await self._try_to_commit(committed)
        await self.on_partitions_assigned(partitions)
        self._assigned.set()
        log.info("partitions assigned", extra={"partitions": len(partitions)})

    async def perform_seek(self) -> None:
        """Each new assignment already starts from the committed offsets."""

    async def verify_all_partitions_active(self) -> None:
        """The `Watchdog` judges liveness."""

    # Health

    @property
    def is_in_group(self) -> bool:
        return self._assigned.is_set() and self.group.is_member

    def fetch_problem(self) -> str | None:
        """What keeps a member of the group from going on, if anything."""
        if self._is_commit_failing:
            return "cannot commit its offsets"
        if self._assigned.is_set() and (silent := self.group.silent_partitions()):
            return f"gets no answer for partition {silent[0].partition} of {silent[0].topic}"
        return None

    def measure_lag(self) -> None:
        lag = Counter(dict.fromkeys(self._intake.topics, 0))
        for partition in self.assignment() if self._assigned.is_set() else ():
            lag[partition.topic] += self.group.lag(partition, self._committed.get(partition))
        for topic, records in lag.items():
            LAG.labels(topic).set(records)


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """aiokafka only logs a listener's failure, which would leave the consumer stuck."""

    def __init__(self, consumer: BatchConsumer) -> None:
        self._consumer = consumer

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        await self._run(self._consumer.give_up, revoked)

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        await self._run(self._consumer.take_over, assigned)

    async def _run(self, step: Callable[..., Any], partitions: Iterable[TopicPartition]) -> None:
        try:
            await step({TP(*partition) for partition in partitions})
        except Exception as error:
            self._consumer._intake.fail(error)


class BatchTransport(driver.Transport):
    Consumer = BatchConsumer
    intake: Intake
