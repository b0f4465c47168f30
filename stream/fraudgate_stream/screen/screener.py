"""`fraudgate screen`: each fetch becomes decisions, flags and dead letters."""

import asyncio
import logging
import sys
from bisect import bisect_left
from collections import deque
from collections.abc import Awaitable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np
from prometheus_client import REGISTRY

from fraudgate_stream.kafka.dead_letters import DeadLetters
from fraudgate_stream.kafka.records import Record, Records
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.kafka.topics import require_topics
from fraudgate_stream.kafka.transport.agent import BatchAgent
from fraudgate_stream.screen.follower import Follower
from fraudgate_stream.screen.message_engine import Encoded, MessageEngine
from fraudgate_stream.screen.metrics import ScreenMetrics
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.heartbeat import Heartbeat
from fraudgate_stream.telemetry.registry import ProcessState

log = logging.getLogger(__name__)
MAX_UNCONFIRMED_RECORDS = 50_000
# Large enough to spread fixed costs; small enough to stay in cache and meet a new policy soon.
BATCH_RECORDS = 2048


class Piece(NamedTuple):
    source: Records
    items: Sequence[Record]


class Screener:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        topics = settings.topics
        self._agent = BatchAgent(settings, "screen", [topics.transactions], MAX_UNCONFIRMED_RECORDS)
        self._dead_letters = DeadLetters(topics.dead_letters)
        self._metrics = ScreenMetrics()
        self._heartbeat = Heartbeat(settings, "screen", self._state)
        self._follower = Follower(settings, self._on_policy_change)

    async def run(self) -> None:
        kafka, topics = self._settings.kafka, self._settings.topics
        REGISTRY.register(self._metrics)
        with self._heartbeat:
            await require_topics(kafka, [topics.transactions, topics.policies])
            outputs = [topics.decisions, topics.flags, topics.dead_letters]
            async with open_sender(kafka, outputs) as self._sender:
                await asyncio.to_thread(self._follower.start)
                await self._wait_for_engine()
                # The thread that adopts a policy waits this long for the GIL at each step.
                sys.setswitchinterval(0.001)
                await self._agent.run(self, start_at_latest=kafka.start_at == "latest")

    async def _wait_for_engine(self) -> None:
        """Joining the group without a policy would hold partitions that others could screen."""
        said = None
        while self._follower.engine is None:
            if (problems := self._follower.problems()) != said:
                log.warning("waiting", extra={"cause": "; ".join(said := problems)})
            await asyncio.sleep(0.02)

    async def process(self, fetch: list[Records]) -> Awaitable[None]:
        for number, batch in enumerate(_batches(fetch)):
            if number:
                await asyncio.sleep(0)  # lets the last batch leave, and heartbeats through
            await self._screen(batch)
        return self._sender.confirmation()

    def flush(self) -> None:
        """Nothing is ever held back."""

    async def _screen(self, batch: list[Piece]) -> None:
        engine, now = cast(MessageEngine, self._follower.engine), datetime.now(UTC)
        records = list(chain.from_iterable(piece.items for piece in batch))
        stamps_ms = np.fromiter(map(attrgetter("timestamp"), records), np.float64, len(records))
        if engine.model is None or engine.model.compiled:
            decided = engine.decide(records, stamps_ms, now)
        else:  # a model that runs as it is may take longer than a heartbeat can wait
            decided = await asyncio.to_thread(engine.decide, records, stamps_ms, now)

        start = 0
        for source, items in batch:
            end = start + len(items)
            await self._send(decided, start, end, source.partition)
            own = {row - start: why for row, why in decided.rejected.items() if start <= row < end}
            await self._dead_letters.set_aside(self._sender, source, items, own)
            start = end
        self._metrics.add(stamps_ms, len(decided.rows), int(decided.blocked.sum()))

    async def _send(self, decided: Encoded, start: int, end: int, partition: int) -> None:
        """Keeping to the input's partition keeps each key's order, with no hashing."""
        first, last = bisect_left(decided.rows, start), bisect_left(decided.rows, end)
        flagged = first + decided.blocked[first:last].nonzero()[0]
        topics = self._settings.topics
        # Flags go first, so that a crash between the two sends leaves no block without its flag.
        for topic, own in ((topics.flags, flagged), (topics.decisions, slice(first, last))):
            keys, messages = decided.keys.pick(own), decided.messages.pick(own)
            await self._sender.send(topic, keys, messages, partition)

    def _on_policy_change(self) -> None:
        if engine := self._follower.engine:
            self._metrics.policy_version = engine.policy.version
        self._heartbeat.announce()

    def _state(self) -> ProcessState:
        follower, metrics, engine = self._follower, self._metrics, self._follower.engine
        state = self._agent.state()
        if engine is None:
            state.problems = follower.problems() or state.problems
        else:
            state.warnings = follower.problems() + engine.input_gaps.warnings
            state.policy_version, state.model = engine.policy.version, engine.policy.model
        self._dead_letters.add_to(state)
        state.blocked, state.latency_p99_ms = metrics.blocked, metrics.latency_p99_ms()
        state.adoption_ms = follower.adoption_ms
        state.loaded_models, state.refused_models = follower.swap_state()
        return state


def _batches(fetch: list[Records]) -> Iterator[list[Piece]]:
    """Split large partitions and put small ones together. Partitions take turns."""
    sources = deque(fetch)
    while sources:
        batch, room = [], BATCH_RECORDS
        while sources and room:
            source = sources.popleft()
            if items := source.take(room):
                batch.append(Piece(source, items))
                room -= len(items)
        if not room:
            sources.append(source)
        if batch:
            yield batch
