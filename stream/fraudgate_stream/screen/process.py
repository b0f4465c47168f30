"""`fraudgate screen`: the parts of a screener, put together."""

import asyncio
import logging
import sys
from typing import cast

from prometheus_client import REGISTRY

from fraudgate_stream.kafka.dead_letters import DeadLetters
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.kafka.topics import require_topics
from fraudgate_stream.kafka.transport.agent import BatchAgent
from fraudgate_stream.screen.follower import Follower
from fraudgate_stream.screen.message_engine import MessageEngine
from fraudgate_stream.screen.metrics import ScreenMetrics
from fraudgate_stream.screen.screener import Screener
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.heartbeat import Heartbeat
from fraudgate_stream.telemetry.registry import ProcessState

log = logging.getLogger(__name__)
MAX_UNCONFIRMED_RECORDS = 50_000


class ScreenProcess:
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
            async with open_sender(kafka, outputs) as sender:
                await asyncio.to_thread(self._follower.start)
                await self._wait_for_engine()
                # The thread that adopts a policy waits this long for the GIL at each step.
                sys.setswitchinterval(0.001)
                screener = Screener(self._engine, sender, topics, self._dead_letters, self._metrics)
                await self._agent.run(screener, start_at_latest=kafka.start_at == "latest")

    async def _wait_for_engine(self) -> None:
        """Joining the group without a policy would hold partitions that others could screen."""
        said = None
        while self._follower.engine is None:
            if (problems := self._follower.problems()) != said:
                log.warning("waiting", extra={"cause": "; ".join(said := problems)})
            await asyncio.sleep(0.02)

    def _engine(self) -> MessageEngine:
        return cast(MessageEngine, self._follower.engine)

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
        state.loaded_models = [model.hash for model in list(follower.models.loaded.values())]
        state.refused_models = {
            key.hash: why for key, why in dict(follower.models.refused).items() if key.hash
        }
        return state
