"""`fraudgate screen`: each batch becomes decisions, flags, cases and dead letters."""

import asyncio
from bisect import bisect_left
from collections.abc import Awaitable
from datetime import UTC, datetime
from itertools import accumulate, pairwise

from fraudgate_stream.kafka.dead_letters import DeadLetters
from fraudgate_stream.kafka.records import Items, Records
from fraudgate_stream.kafka.schema_registry import SchemaRegistry
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.kafka.topics import require_topics
from fraudgate_stream.kafka.transport.agent import BatchAgent
from fraudgate_stream.kafka.transport.window import Pace
from fraudgate_stream.screen.live_engine import LiveEngine
from fraudgate_stream.screen.outputs import Outputs
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.heartbeat import Heartbeat
from fraudgate_stream.telemetry.registry import ProcessState

# A batch is large enough to spread fixed costs, and small enough to stay in cache and meet a new
# policy soon. Several must be under way, since flags, decisions and commit each take a round trip.
PACE = Pace(batch_records=2048, smallest_window=1024, largest_window=20_480)


class Screener:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        topics = settings.topics
        self._registry = SchemaRegistry(settings.schema_registry)
        # A payment's profiles need the earlier payments of every partition.
        pace = PACE._replace(in_time_order=bool(settings.profiles))
        self._agent = BatchAgent(
            settings, "screen", [topics.transactions], pace, self._registry.held_until
        )
        self._dead_letters = DeadLetters(topics.dead_letters)
        self._heartbeat = Heartbeat(settings, "screen", self._state, self._agent.findings)
        self._live = LiveEngine(settings, self._heartbeat.announce)

    async def run(self) -> None:
        kafka, topics = self._settings.kafka, self._settings.topics
        with self._heartbeat:
            await require_topics(kafka, [topics.transactions, topics.policies])
            outputs = [*self._live.output_topics, topics.dead_letters]
            async with open_sender(kafka, outputs) as self._sender:
                self._outputs = Outputs(self._live, self._sender)
                # Joining the group without a policy would hold partitions that others could screen.
                await self._live.run(lambda: self._agent.run(self, kafka.start_at == "latest"))

    def flush(self) -> None:
        """Nothing is ever held back."""

    async def process(self, batch: list[Records]) -> Awaitable[None]:
        records = Items.joined([piece.items for piece in batch])
        if not records:  # only transaction markers and aborted records
            return asyncio.sleep(0)
        schemas = await self._registry.schemas_for(records.values)
        engine, now = self._live.engine, datetime.now(UTC)
        decided = await self._live.call(engine, engine.decide, records, now, schemas)

        await self._outputs.share(decided.profile_rows)
        spans = []
        bounds = pairwise(accumulate((len(piece.items) for piece in batch), initial=0))
        for piece, (start, end) in zip(batch, bounds, strict=True):
            span = slice(bisect_left(decided.rows, start), bisect_left(decided.rows, end))
            spans.append((piece.partition, span))
            await self._outputs.announce(decided, spans[-1:], engine.policy)
            own = {row - start: why for row, why in decided.rejected.items() if start <= row < end}
            await self._dead_letters.set_aside(self._sender, piece, own)
        self._live.metrics.add(
            records.timestamps, len(decided.rows), int(decided.blocked.sum()), decided.unscored
        )
        return self._outputs.send_decisions(decided, spans)

    def _state(self) -> ProcessState:
        state = self._agent.state()
        self._live.add_to(state)
        state.problems = self._registry.problems or state.problems
        self._dead_letters.add_to(state)
        return state
