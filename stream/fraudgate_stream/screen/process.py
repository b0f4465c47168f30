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
from fraudgate_stream.screen.gate import Gate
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
                await self._wait_for_gate()
                # The thread that adopts a policy waits this long for the GIL at each step.
                sys.setswitchinterval(0.001)
                screener = Screener(self._gate, sender, topics, self._dead_letters, self._metrics)
                await self._agent.run(screener, start_at_latest=kafka.start_at == "latest")

    async def _wait_for_gate(self) -> None:
        """Joining the group without a policy would hold partitions that others could screen."""
        said = None
        while self._follower.gate is None:
            if (troubles := self._follower.troubles()) != said:
                log.warning("waiting", extra={"cause": "; ".join(said := troubles)})
            await asyncio.sleep(0.02)

    def _gate(self) -> Gate:
        return cast(Gate, self._follower.gate)

    def _on_policy_change(self) -> None:
        if gate := self._follower.gate:
            self._metrics.policy_version = gate.policy.version
        self._heartbeat.announce()

    def _state(self) -> ProcessState:
        follower, metrics, gate = self._follower, self._metrics, self._follower.gate
        state = self._agent.state()
        if gate is None:
            state.problems = follower.troubles() or state.problems
        else:
            state.warnings = follower.troubles()
            state.policy_version, state.model = gate.policy.version, gate.model_name
        self._dead_letters.add_to(state)
        state.blocked, state.latency_p99_ms = metrics.blocked, metrics.latency_p99_ms()
        state.adoption_ms = follower.adoption_ms
        state.loaded_models = [model.hash for model in list(follower.models.loaded.values())]
        state.refused_models = {h: why for h, why in dict(follower.models.refused).items() if h}
        return state
