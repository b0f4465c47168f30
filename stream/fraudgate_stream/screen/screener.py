"""`fraudgate screen`: each batch becomes decisions, flags, cases and dead letters."""

import asyncio
import logging
import sys
from bisect import bisect_left
from collections.abc import Awaitable
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import cast

from prometheus_client import REGISTRY

from fraudgate.types import Ints
from fraudgate_stream.kafka.dead_letters import DeadLetters
from fraudgate_stream.kafka.records import Items, Records
from fraudgate_stream.kafka.schema_registry import SchemaRegistry
from fraudgate_stream.kafka.sender import Sender, open_sender
from fraudgate_stream.kafka.shared_profiles import SharedProfiles
from fraudgate_stream.kafka.topics import require_topics
from fraudgate_stream.kafka.transport.agent import BatchAgent
from fraudgate_stream.kafka.transport.runtime import first_to_end
from fraudgate_stream.kafka.transport.window import Pace
from fraudgate_stream.review_store.opener import CaseOpener
from fraudgate_stream.screen.follower import Follower
from fraudgate_stream.screen.message_engine import Encoded, MessageEngine
from fraudgate_stream.screen.metrics import ScreenMetrics
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.heartbeat import Heartbeat
from fraudgate_stream.telemetry.registry import ProcessState

log = logging.getLogger(__name__)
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
        self._in_order = asyncio.Lock()
        self._metrics = ScreenMetrics()
        self._heartbeat = Heartbeat(settings, "screen", self._state, self._agent.findings)
        self._cases = CaseOpener(settings)
        self._follower = Follower(settings, self._on_policy_change, self._cases.require_for)
        self._shared: SharedProfiles | None = None

    async def run(self) -> None:
        kafka, topics = self._settings.kafka, self._settings.topics
        REGISTRY.register(self._metrics)
        with self._heartbeat:
            await require_topics(kafka, [topics.transactions, topics.policies])
            outputs = [topics.decisions, topics.flags, topics.dead_letters]
            outputs += [topics.profiles] if self._settings.profiles else []
            async with open_sender(kafka, outputs) as self._sender:
                self._decision_sender = self._sender.fork()
                shared = None
                if self._settings.profiles:
                    shared = await asyncio.to_thread(SharedProfiles, self._settings)
                    await shared.load()
                self._shared = shared
                await first_to_end(self._screen(), *([shared.follow()] if shared else []))

    async def _screen(self) -> None:
        await asyncio.to_thread(
            self._follower.start, self._shared.profiles if self._shared else None
        )
        await self._wait_for_engine()
        # The thread that adopts a policy waits this long for the GIL at each step.
        sys.setswitchinterval(0.001)
        await self._agent.run(self, start_at_latest=self._settings.kafka.start_at == "latest")

    async def _wait_for_engine(self) -> None:
        """Joining the group without a policy would hold partitions that others could screen."""
        said = None
        while self._follower.engine is None:
            if (problems := self._follower.problems()) != said:
                log.warning("waiting", extra={"cause": "; ".join(said := problems)})
            await asyncio.sleep(0.02)

    def flush(self) -> None:
        """Nothing is ever held back."""

    async def process(self, batch: list[Records]) -> Awaitable[None]:
        records = Items.joined([piece.items for piece in batch])
        if not records:  # only transaction markers and aborted records
            return asyncio.sleep(0)
        schemas = await self._registry.schemas_for(records.values)
        engine, now = cast(MessageEngine, self._follower.engine), datetime.now(UTC)
        if engine.model is None or engine.model.compiled:
            decided = engine.decide(records, now, schemas)
        else:  # a model that runs as it is may take longer than a heartbeat can wait
            decided = await asyncio.to_thread(engine.decide, records, now, schemas)

        if self._shared and decided.profile_rows:
            await self._shared.share(self._sender, decided.profile_rows)
        spans = []
        bounds = pairwise(accumulate((len(piece.items) for piece in batch), initial=0))
        for piece, (start, end) in zip(batch, bounds, strict=True):
            span = slice(bisect_left(decided.rows, start), bisect_left(decided.rows, end))
            spans.append((piece.partition, span))
            if len(flagged := span.start + decided.blocked[span].nonzero()[0]):
                flags = self._settings.topics.flags
                await _send(self._sender, flags, decided, flagged, piece.partition)
            if len(reviewed := span.start + decided.reviewed[span].nonzero()[0]):
                keys, reviews = decided.keys.pick(reviewed), decided.messages.pick(reviewed)
                await self._cases.open(self._sender, engine.policy, keys, reviews, piece.partition)
            own = {row - start: why for row, why in decided.rejected.items() if start <= row < end}
            await self._dead_letters.set_aside(self._sender, piece, own)
        self._metrics.add(
            records.timestamps, len(decided.rows), int(decided.blocked.sum()), decided.unscored
        )
        return self._send_decisions(decided, spans, after=self._sender.confirmation())

    async def _send_decisions(
        self, decided: Encoded, spans: list[tuple[int, slice]], after: Awaitable[None]
    ) -> None:
        """Kafka must have the flags and cases first, or a crash could leave a decision with none.

        It must have the profiles' rows first too, or a payment could be decided and never count.
        The next batches are decided meanwhile, and their decisions queue behind these.
        """
        sender = self._decision_sender
        async with self._in_order:
            await after
            for partition, span in spans:
                await _send(sender, self._settings.topics.decisions, decided, span, partition)
            confirmed = sender.confirmation()
        await confirmed

    def _on_policy_change(self) -> None:
        if engine := self._follower.engine:
            self._metrics.policy_version = engine.policy.version
        self._heartbeat.announce()

    def _state(self) -> ProcessState:
        follower, metrics, engine = self._follower, self._metrics, self._follower.engine
        state = self._agent.state()
        if self._settings.profiles and self._shared is None:
            state.problems = ["loading the profiles"]
        elif engine is None:
            state.problems = follower.problems() or state.problems
        else:
            state.warnings += follower.problems() + engine.input_gaps.warnings
            if self._shared and engine.model:
                state.warnings += self._shared.warnings([x.name for x in engine.model.inputs])
            state.policy_version, state.model = engine.policy.version, engine.policy.model
        state.problems = self._registry.problems or state.problems
        self._dead_letters.add_to(state)
        state.blocked, state.latency_p99_ms = metrics.blocked, metrics.latency_p99_ms()
        state.adoption_ms = follower.adoption_ms
        state.loaded_models, state.refused_models = follower.swap_state()
        return state


async def _send(
    sender: Sender, topic: str, decided: Encoded, which: slice | Ints, partition: int
) -> None:
    """Keeping to the input's partition keeps each key's order, with no hashing."""
    await sender.send(topic, decided.keys.pick(which), decided.messages.pick(which), partition)
