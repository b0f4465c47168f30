"""The screener's processor: each fetch becomes decisions, flags and dead letters."""

import asyncio
from bisect import bisect_left
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fraudgate_stream.kafka.dead_letters import DeadLetters
from fraudgate_stream.kafka.records import Record, Records
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.screen.message_engine import Encoded, MessageEngine
from fraudgate_stream.screen.metrics import ScreenMetrics
from fraudgate_stream.settings import Topics

# Large enough to spread fixed costs; small enough to stay in cache and meet a new policy soon.
BATCH_RECORDS = 2048


class Piece(NamedTuple):
    source: Records
    items: Sequence[Record]


class Screener:
    def __init__(
        self,
        engine: Callable[[], MessageEngine],
        sender: Sender,
        topics: Topics,
        dead_letters: DeadLetters,
        metrics: ScreenMetrics,
    ) -> None:
        self._engine = engine
        self._sender = sender
        self._topics = topics
        self._dead_letters = dead_letters
        self._metrics = metrics

    async def process(self, fetch: list[Records]) -> Awaitable[None]:
        for number, batch in enumerate(_batches(fetch)):
            if number:
                await asyncio.sleep(0)  # lets the last batch leave, and heartbeats through
            await self._screen(batch)
        return self._sender.confirmation()

    def flush(self) -> None:
        """Nothing is ever held back."""

    async def _screen(self, batch: list[Piece]) -> None:
        engine, now = self._engine(), datetime.now(UTC)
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
        # Flags go first, so that a crash between the two sends leaves no block without its flag.
        for topic, own in (
            (self._topics.flags, flagged),
            (self._topics.decisions, slice(first, last)),
        ):
            keys, messages = decided.keys.pick(own), decided.messages.pick(own)
            await self._sender.send(topic, keys, messages, partition)


def _batches(fetch: list[Records]) -> Iterator[list[Piece]]:
    """Cut large partitions up and put small ones together. Partitions take turns."""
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
