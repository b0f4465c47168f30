"""What every deciding process keeps up to date: its policy, model, lists and profiles."""

import asyncio
import logging
import sys
from collections.abc import Callable, Coroutine
from typing import Any, cast

from prometheus_client import REGISTRY

from fraudgate.policy.profiles import input_names
from fraudgate.rules.conditions import profile_inputs_named
from fraudgate_stream.kafka.shared_profiles import SharedProfiles
from fraudgate_stream.kafka.transport.runtime import first_to_end
from fraudgate_stream.review_store.opener import CaseOpener
from fraudgate_stream.screen.follower import Follower
from fraudgate_stream.screen.message_engine import Encoded, MessageEngine
from fraudgate_stream.screen.metrics import ScreenMetrics
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.registry import ProcessState

log = logging.getLogger(__name__)


class LiveEngine:
    def __init__(self, settings: Settings, on_change: Callable[[], None]) -> None:
        self.settings, self._on_change = settings, on_change
        self.metrics = ScreenMetrics()
        self.cases = CaseOpener(settings)
        self.shared: SharedProfiles | None = None
        self._follower = Follower(settings, self._on_policy_change, self.cases.require_for)
        topics = settings.topics
        self.output_topics = [topics.decisions, topics.flags]
        self.output_topics += [topics.profiles] if settings.profiles else []
        REGISTRY.register(self.metrics)

    @property
    def engine(self) -> MessageEngine:
        """For the work that `run` has begun. Read it once for each batch."""
        return cast(MessageEngine, self._follower.engine)

    async def run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Begin the work once there is an engine, and keep that up to date until the work ends."""
        if self.settings.profiles:
            shared = await asyncio.to_thread(SharedProfiles, self.settings)
            await shared.load()
            self.shared = shared
        await first_to_end(self._begin(work), *([self.shared.follow()] if self.shared else []))

    async def _begin(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        await asyncio.to_thread(self._follower.start, self.shared.profiles if self.shared else None)
        said = None
        while self._follower.engine is None:
            if (problems := self._follower.problems()) != said:
                log.warning("waiting", extra={"cause": "; ".join(said := problems)})
            await asyncio.sleep(0.02)
        # The thread that adopts a policy waits this long for the GIL at each step.
        sys.setswitchinterval(0.001)
        await work()

    @staticmethod
    async def call(engine: MessageEngine, decide: Callable[..., Encoded], *given: Any) -> Encoded:
        """A model that runs as it is may take longer than the event loop can wait."""
        if engine.model is None or engine.model.compiled:
            return decide(*given)
        return await asyncio.to_thread(decide, *given)

    def _on_policy_change(self) -> None:
        if engine := self._follower.engine:
            self.metrics.policy_version = engine.policy.version
        self._on_change()

    def _profile_warnings(self, engine: MessageEngine) -> list[str]:
        for_rules = profile_inputs_named(engine.policy)
        warnings = [
            f"a rule names {name}, which no configured profile gives"
            for name in sorted(for_rules.difference(input_names(self.settings.profiles)))
        ]
        if self.shared and engine.model:
            warnings += self.shared.warnings([each.name for each in engine.model.inputs])
        return warnings

    def add_to(self, state: ProcessState) -> None:
        """Safe to call from any thread."""
        follower, metrics, engine = self._follower, self.metrics, self._follower.engine
        if self.settings.profiles and self.shared is None:
            state.problems = ["loading the profiles"]
        elif engine is None:
            state.problems = follower.problems() or state.problems
        else:
            state.warnings += follower.problems() + engine.input_gaps.warnings
            state.warnings += self._profile_warnings(engine)
            state.policy_version, state.model = engine.policy.version, engine.policy.model
        state.blocked, state.latency_p99_ms = metrics.blocked, metrics.latency_p99_ms()
        state.adoption_ms = follower.adoption_ms
        state.loaded_models, state.refused_models = follower.swap_state()
