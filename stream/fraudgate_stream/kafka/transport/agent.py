"""A Faust app with one agent, which passes batches of records to a processor.

The order of side effects is what makes delivery at least once:

1. The processor starts its writes and returns something to wait on.
2. Only when that completes is the batch finished in the ledger.
3. Only finished batches at the head of the ledger are committed.

Any failure on the way ends the process, and the next owner reads the unfinished batches again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from typing import Any, Protocol, cast

import faust
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from mode.utils.queues import FlowControlEvent, ThrowableQueue

from fraudgate_stream.kafka.lag import read_positions
from fraudgate_stream.kafka.records import Records
from fraudgate_stream.kafka.transport.consumer import BatchConsumer, BatchTransport, Fetch, Intake
from fraudgate_stream.kafka.transport.group import group_failure, skip_to_latest
from fraudgate_stream.kafka.transport.ledger import Entry
from fraudgate_stream.kafka.transport.runtime import tune_for_batches
from fraudgate_stream.kafka.transport.watchdog import TICK_SECONDS, Watchdog
from fraudgate_stream.kafka.transport.window import Pace
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.activity import Findings
from fraudgate_stream.telemetry.recent import Recent
from fraudgate_stream.telemetry.registry import ProcessState, Role

STOP_SECONDS = 8


class Processor(Protocol):
    async def process(self, batch: list[Records]) -> Awaitable[object]:
        """Start a batch's writes, and return what completes once they are durable.

        Heartbeats share this event loop, so work that may take a second belongs in a thread.
        """

    def flush(self) -> None:
        """Stop holding work back: a rebalance, a shutdown or the next batch is waiting on it."""


class BatchAgent:
    def __init__(
        self,
        settings: Settings,
        role: Role,
        topics: Sequence[str],
        pace: Pace,
        held_until: Callable[[], float] = lambda: 0,
        archive_version: Callable[[str], int] = lambda _: 0,
    ) -> None:
        """`held_until` gives the last monotonic time at which work was held back on purpose.

        `archive_version` gives that of a topic's table, to be stored with the topic's offsets.
        """
        self._settings = settings
        self._role = role
        self._group = settings.kafka.group(role)
        self._topics = topics
        self._pace = pace
        self._held_until = held_until
        self._archive_version = archive_version
        self.findings = Findings()
        self._watchdog: Watchdog | None = None
        self._processed = 0
        self._recent = Recent(0)

    def state(self) -> ProcessState:
        """The transport's part of a process's state. Safe to call from any thread."""
        if (watchdog := self._watchdog) is None:
            return ProcessState(problems=["not reading from Kafka yet"])
        consumer, problem = self._consumer, watchdog.problem
        recently, seconds = self._recent.growth(self._processed)
        return ProcessState(
            processed=self._processed,
            per_second=recently / seconds,
            stalled=watchdog.is_stalled,
            problems=[problem] if problem else [],
            warnings=[*consumer.replays.values(), *self.findings.skips],
            lost_to_retention=consumer.lost_to_retention,
        )

    def reads(self, topic: str, partition: int) -> bool:
        """Safe to call from any thread."""
        is_member = self._watchdog is not None and self._consumer.is_in_group
        return is_member and (topic, partition) in self._consumer.assignment()

    async def run(self, processor: Processor, start_at_latest: bool = False) -> None:
        """Process batches until cancelled, or raise the first failure."""
        if start_at_latest:
            await skip_to_latest(self._settings.kafka, self._group, self._topics)
        tune_for_batches()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        app = self._build_app(processor)
        self._consumer = cast(BatchConsumer, app.consumer)
        watchdog = self._watchdog = Watchdog(
            self._consumer,
            self._settings.telemetry.stall_seconds,
            partial(read_positions, self._settings.kafka, self._role, self._topics),
            self._held_until,
        )
        starting, timing = map(asyncio.ensure_future, (app.start(), watchdog.time_cut_off()))
        for task in (starting, timing):
            task.add_done_callback(self._fail_if_failed)
        try:
            while not (await asyncio.wait([self._failure], timeout=TICK_SECONDS))[0]:
                if app.crashed:
                    self._fail(app.crash_reason or RuntimeError("Faust crashed"))
                try:
                    watchdog.tick()
                except KafkaError as error:
                    self._fail(error)
            await self._failure
        finally:
            timing.cancel()
            await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=STOP_SECONDS)

    def _build_app(self, processor: Processor) -> faust.App:
        app = _App(
            self._group,
            broker="kafka://unused",  # GroupClient connects with our own settings
            stream_recovery_delay=0.0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        transport = app.transport = BatchTransport(app.conf.broker, app)
        transport.intake = Intake(
            self._settings,
            self._topics,
            self._pace,
            processor.flush,
            self._fail,
            self.findings,
            self._archive_version,
        )

        @app.agent(app.topic(*self._topics, schema=_AsFetched()), name=self._group)
        async def process_fetches(fetches: faust.StreamT[Fetch]) -> None:
            try:
                async for fetch in fetches:
                    await self._process(processor, fetch)
            except Exception as error:
                self._fail(error)  # Faust's supervisor would carry on with the next fetch

        return app

    async def _process(self, processor: Processor, fetch: Fetch) -> None:
        async for entry, batch in self._consumer.open_batches(fetch):
            durable = asyncio.ensure_future(await processor.process(batch))
            durable.add_done_callback(partial(self._settle, entry))
            self._processed += entry.size

    def _settle(self, entry: Entry, durable: asyncio.Future[Any]) -> None:
        if durable.cancelled():
            self._fail(RuntimeError("a write was cancelled"))
        elif error := durable.exception():
            self._fail(error)
        else:
            self._consumer.finish(entry)

    def _fail_if_failed(self, task: asyncio.Future[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, KafkaError):
            error = group_failure(error, self._settings.kafka)
        if not self._failure.done():
            self._failure.set_exception(error)


class _WithoutProducer(BootStrategy):
    enable_kafka_producer = False  # Faust's only warns when a delivery fails


class _App(faust.App):
    BootStrategy = _WithoutProducer

    async def on_first_start(self) -> None:
        """Faust makes folders for its state here, and this app keeps none."""

    @cached_property
    def flow_control(self) -> FlowControlEvent:
        return _NeverDropping(loop=self.loop)

    def FlowControlQueue(self, maxsize: int | None = None, **_: Any) -> ThrowableQueue[Any]:
        """A queue that a rebalance does not empty, since the consumer waits on its events."""
        return super().FlowControlQueue(maxsize, clear_on_resume=False)


class _NeverDropping(FlowControlEvent):
    def is_active(self) -> bool:
        """Faust would drop events during a rebalance, and the consumer would wait for ever."""
        return True


class _AsFetched(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value
