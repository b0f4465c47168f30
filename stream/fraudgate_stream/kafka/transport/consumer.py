"""Faust's consumer, with one message per fetch and a ledger in place of acknowledgements."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage, Message
from mode import ServiceT
from prometheus_client import Counter as CounterMetric
from prometheus_client import Gauge

from fraudgate_stream.kafka.records import Records
from fraudgate_stream.kafka.transport.group import GroupClient
from fraudgate_stream.kafka.transport.ledger import Entry, Ledger, Partition
from fraudgate_stream.settings import KafkaSettings

log = logging.getLogger(__name__)
LAG = Gauge("fraudgate_lag_records", "Records waiting in this process's partitions", ["topic"])
LOST = CounterMetric(
    "fraudgate_lost_to_retention", "Records that Kafka deleted before they were read", ["topic"]
)
DRAIN_SECONDS = 3
COMMIT_SECONDS = 1.5


class Fetch(NamedTuple):
    entry: Entry
    records: list[Records]


class Intake(NamedTuple):
    """The agent's settings and callbacks, as its consumer needs them."""

    kafka: KafkaSettings
    topics: Sequence[str]
    max_unfinished_records: int
    flush: Callable[[], None]
    fail: Callable[[BaseException], None]


class BatchConsumer(driver.Consumer):
    def __init__(self, transport: "BatchTransport", *arguments: Any, **options: Any) -> None:
        self._intake = transport.intake
        super().__init__(transport, *arguments, **options)
        self.lost_to_retention = 0
        self._ledger = Ledger()
        self._committed: dict[Partition, int] = {}
        self._unfinished: dict[Entry, None] = {}  # oldest first; outlives a reset of the ledger
        self._unfinished_records = 0
        self._is_agent_busy = False
        self._progress = asyncio.Event()
        self._assigned = asyncio.Event()
        for topic in self._intake.topics:
            LOST.labels(topic)

    def _new_consumer_thread(self) -> Any:
        self.group = GroupClient(
            self._intake.kafka,
            self.app.conf.id,
            _Listener(self),
            loop=self.loop,
            beacon=self.beacon,
        )
        return self.group

    # Fetching

    async def _drain_messages(self, fetcher: ServiceT) -> None:
        try:
            while not (self.should_stop or fetcher.should_stop):
                await self._until(self._has_room)
                await self._assigned.wait()
                if fetch := await self.group.fetch():
                    await self._hand_to_agent(fetch)
        except Exception as error:
            self._intake.fail(error)

    def _has_room(self) -> bool:
        # While the agent is busy the next fetch grows at the broker, so batches follow the load.
        if self._unfinished_records >= self._intake.max_unfinished_records:
            self._intake.flush()
            return False
        return not self._is_agent_busy

    async def _hand_to_agent(self, fetch: list[Records]) -> None:
        # A fetch that waited out a rebalance can return before the ledger knows the new offsets.
        generation = self.app.rebalancing_count
        await self._assigned.wait()
        if generation != self.app.rebalancing_count:
            return
        for records in fetch:
            self._count_loss(records)
        entry = self._ledger.open(fetch, time.monotonic())
        self._is_agent_busy = True
        self._unfinished[entry] = None
        self._unfinished_records += entry.size
        first = fetch[0]
        message = ConsumerMessage(
            *(first.topic, first.partition, first.start, 0.0, 0, None, None),
            value=Fetch(entry, fetch),  # type: ignore[arg-type]
            checksum=None,
            serialized_key_size=0,
            serialized_value_size=0,
            generation_id=self.app.consumer_generation_id,
        )
        await self.callback(message)

    def _count_loss(self, records: Records) -> None:
        if lost := self._ledger.skipped_before(records):
            self.lost_to_retention += lost
            LOST.labels(records.topic).inc(lost)
            where = {"topic": records.topic, "partition": records.partition, "records": lost}
            log.error("Kafka deleted records before they were read", extra=where)

    # The agent's side

    def taken(self) -> None:
        self._is_agent_busy = False
        self._progress.set()

    def finish(self, entry: Entry) -> None:
        self._ledger.finish(entry)
        del self._unfinished[entry]
        self._unfinished_records -= entry.size
        self._progress.set()

    def seconds_unfinished(self) -> float:
        """The age of the oldest unfinished fetch. Safe to call from any thread."""
        return next((time.monotonic() - entry.fetched_at for entry in list(self._unfinished)), 0)

    def ack(self, message: Message) -> bool:
        """Faust calls this whether or not the agent succeeded, so it means nothing."""
        return True

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._progress.clear()
            await self._progress.wait()

    # Committing

    async def force_commit(self, *_: Any, **__: Any) -> bool:
        finished = self._ledger.finished_up_to
        offsets = {p: end for p, end in finished.items() if end != self._committed.get(p)}
        try:
            if offsets:
                await asyncio.wait_for(self.group.commit_offsets(offsets), COMMIT_SECONDS)
        except (CommitFailedError, IllegalStateError, TimeoutError) as error:
            log.warning("offsets were not committed", extra={"cause": type(error).__name__})
            return False
        except Exception as error:
            self._intake.fail(error)
            return False
        self._committed.update(offsets)
        self._measure_lag()
        return bool(offsets)

    def _measure_lag(self) -> None:
        lag = Counter(dict.fromkeys(self._intake.topics, 0))
        for partition in self.assignment() if self._assigned.is_set() else ():
            done = self._committed.get(partition)
            if done is not None and (end := self.group.end_offset(partition)):
                lag[partition.topic] += max(0, end - done)
        for topic, records in lag.items():
            LAG.labels(topic).set(records)

    async def wait_empty(self) -> None:
        """Give work in progress a moment to finish, commit what did, and abandon the rest."""

        def is_settled() -> bool:
            self._intake.flush()
            return self._ledger.is_settled

        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(is_settled), DRAIN_SECONDS)
        await self.force_commit()
        self._ledger.reset({})
        self._progress.set()

    def stop_flow(self) -> None:
        """Faust calls this before it drains, for a rebalance or a shutdown."""
        self._assigned.clear()
        super().stop_flow()

    # Rebalancing

    async def give_up(self, partitions: set[TP]) -> None:
        self._assigned.clear()
        self.app.on_rebalance_start()
        await self.on_partitions_revoked(partitions)

    async def take_over(self, partitions: set[TP]) -> None:
        self._committed = await self.group.committed(partitions)
        self._ledger.reset(self._committed)
        await self.on_partitions_assigned(partitions)
        self._assigned.set()
        log.info("partitions assigned", extra={"partitions": len(partitions)})

    @property
    def is_in_group(self) -> bool:
        return self._assigned.is_set() and self.group.has_coordinator

    async def perform_seek(self) -> None:
        """Each new assignment already starts from the committed offsets."""

    async def verify_all_partitions_active(self) -> None:
        """Liveness is judged from `seconds_unfinished`."""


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
