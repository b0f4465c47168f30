"""A Faust app with one agent, which passes whole fetches to a processor.

The order of side effects is what makes delivery at least once:

1. The processor starts its writes and returns something to wait on.
2. Only when that completes is the fetch finished in the ledger.
3. Only finished fetches at the head of the ledger are committed.

Any failure on the way ends the process, and the next owner reads the unfinished fetches again.
"""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from functools import cached_property, partial
from typing import Any, Protocol, cast

import faust
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from mode.utils.queues import FlowControlEvent, ThrowableQueue

from fraudgate_stream.kafka.clients import unavailable
from fraudgate_stream.kafka.records import Records
from fraudgate_stream.kafka.transport.consumer import BatchConsumer, BatchTransport, Fetch, Intake
from fraudgate_stream.kafka.transport.group import skip_to_latest
from fraudgate_stream.kafka.transport.ledger import Entry
from fraudgate_stream.kafka.transport.runtime import tune_for_batches
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.recent import Recent
from fraudgate_stream.telemetry.registry import ProcessState, Role

STOP_SECONDS = 8


class Processor(Protocol):
    async def process(self, fetch: list[Records]) -> Awaitable[object]:
        """Start a fetch's writes, and return what completes once they are durable.

        Heartbeats share this event loop, so work that may take a second belongs in a thread.
        """

    def flush(self) -> None:
        """Stop holding work back: a rebalance, a shutdown or the next fetch is waiting on it."""


class BatchAgent:
    def __init__(
        self, settings: Settings, role: Role, topics: Sequence[str], max_unfinished_records: int
    ) -> None:
        self._settings = settings
        self._group = settings.kafka.group(role)
        self._topics = topics
        self._max_unfinished_records = max_unfinished_records
        self._consumer: BatchConsumer | None = None
        self._loop_seen_at = 0.0
        self._processed = 0
        self._recent = Recent(0)

    def state(self) -> ProcessState:
        """The transport's part of a process's state. Safe to call from any thread."""
        consumer = self._consumer
        if consumer is None:
            return ProcessState(problems=["not reading from Kafka yet"])
        waited = max(consumer.seconds_unfinished(), time.monotonic() - self._loop_seen_at)
        recently, seconds = self._recent.growth(self._processed)
        return ProcessState(
            processed=self._processed,
            per_second=recently / seconds,
            stalled=waited > self._settings.telemetry.stall_seconds,
            problems=[] if consumer.is_in_group else ["not in its Kafka consumer group"],
            lost_to_retention=consumer.lost_to_retention,
        )

    async def run(self, processor: Processor, start_at_latest: bool = False) -> None:
        """Process fetches until cancelled, or raise the first failure."""
        if start_at_latest:
            await skip_to_latest(self._settings.kafka, self._group, self._topics)
        tune_for_batches()
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        app = self._build_app(processor)
        starting = asyncio.ensure_future(app.start())
        starting.add_done_callback(self._fail_if_failed)
        self._loop_seen_at = time.monotonic()
        self._consumer = cast(BatchConsumer, app.consumer)
        try:
            while not self._failure.done():
                self._loop_seen_at = time.monotonic()
                await asyncio.wait([self._failure], timeout=1)
                if app.crashed:
                    self._fail(app.crash_reason or RuntimeError("Faust crashed"))
            await self._failure
        finally:
            await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=STOP_SECONDS)

    def _build_app(self, processor: Processor) -> faust.App:
        app = _App(
            self._group,
            broker="kafka://unused",  # GroupClient connects with our own settings
            broker_commit_interval=1.0,
            stream_recovery_delay=0.0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        transport = app.transport = BatchTransport(app.conf.broker, app)
        transport.intake = Intake(
            self._settings.kafka,
            self._topics,
            self._max_unfinished_records,
            processor.flush,
            self._fail,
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
        consumer = cast(BatchConsumer, self._consumer)
        if fetch.entry.abandoned:
            consumer.finish(fetch.entry)
        else:
            durable = asyncio.ensure_future(await processor.process(fetch.records))
            durable.add_done_callback(partial(self._settle, consumer, fetch.entry))
            self._processed += fetch.entry.size
        consumer.taken()

    def _settle(self, consumer: BatchConsumer, entry: Entry, durable: asyncio.Future[Any]) -> None:
        if durable.cancelled():
            self._fail(RuntimeError("a write was cancelled"))
        elif error := durable.exception():
            self._fail(error)
        else:
            consumer.finish(entry)

    def _fail_if_failed(self, task: asyncio.Future[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, KafkaError):
            error = unavailable(error)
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
        """A queue that a rebalance does not empty, since the ledger still expects its events."""
        return super().FlowControlQueue(maxsize, clear_on_resume=False)


class _NeverDropping(FlowControlEvent):
    def is_active(self) -> bool:
        """Faust would drop events during a rebalance, and the ledger would never finish them."""
        return True


class _AsFetched(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value
