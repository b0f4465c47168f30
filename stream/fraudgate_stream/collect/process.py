"""`fraudgate collect`: builds a collector's parts and runs them."""

import time
from functools import partial

from fraudgate_stream.archive.archive import Archive, layout_for
from fraudgate_stream.archive.maintenance import ArchiveMaintenance
from fraudgate_stream.collect.collector import Collector
from fraudgate_stream.collect.profile_upkeep import ProfileUpkeep
from fraudgate_stream.collect.review_upkeep import ReviewUpkeep
from fraudgate_stream.collect.writer import FLUSH_ROWS, Writer
from fraudgate_stream.kafka.dead_letters import DeadLetters
from fraudgate_stream.kafka.lag import archive_versions, group_positions, read_positions
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.kafka.topics import require_topics
from fraudgate_stream.kafka.transport.agent import BatchAgent
from fraudgate_stream.kafka.transport.runtime import first_to_end
from fraudgate_stream.kafka.transport.window import Pace
from fraudgate_stream.settings import Settings
from fraudgate_stream.telemetry.heartbeat import Heartbeat
from fraudgate_stream.telemetry.registry import ProcessState

BATCH_RECORDS = 3000  # as many as the processor's cache holds while they are parsed
LONGEST_PAUSE_SECONDS = 0.2


class CollectProcess:
    def __init__(self, settings: Settings, new_archive: bool = False) -> None:
        self._settings = settings
        self._new_archive = new_archive
        self._inputs = [settings.topics.decisions, settings.topics.labels]
        self._dead_letters = DeadLetters(settings.topics.dead_letters)
        archive = self._archive = Archive(settings.archive)
        layout = layout_for(settings.blank_policy(), settings.recalibrate.window_days)
        self._maintenance = ArchiveMaintenance(archive, layout)
        self._writer = Writer(archive, self._maintenance.wake)
        # Nothing waits on a collector, and a larger fetch costs far less for each record.
        pause = min(settings.archive.flush_seconds / 5, LONGEST_PAUSE_SECONDS)
        window = 2 * FLUSH_ROWS  # one buffer fills while the other is written
        pace = Pace(BATCH_RECORDS, window, window, pause)
        self._agent = BatchAgent(
            settings, "collect", self._inputs, pace, self._writer.held_until, self._archive_version
        )
        # Exactly one collector reads any given partition.
        is_in_charge = partial(self._agent.reads, settings.topics.labels, 0)
        self._upkeep = ProfileUpkeep(settings, archive, is_in_charge)
        self._reviews = ReviewUpkeep(settings, is_in_charge)

    async def run(self) -> None:
        settings = self._settings
        with Heartbeat(settings, "collect", self._state, self._agent.findings):
            await require_topics(settings.kafka, self._inputs)
            async with open_sender(settings.kafka, [settings.topics.dead_letters]) as sender:
                await read_positions(settings.kafka, "collect", self._inputs)  # fails if denied
                # Joining the group first would hold partitions that others could collect.
                await self._writer.open(self._check_archive)
                self._maintenance.start()
                collector = Collector(settings, self._writer, sender, self._dead_letters)
                if settings.profiles:
                    self._upkeep.start()
                self._reviews.start()
                await first_to_end(self._agent.run(collector), self._writer.run())

    def _check_archive(self) -> None:
        """The offsets are read at each try, since resetting them is one way to put things right."""
        if not self._new_archive:
            positions = group_positions(self._settings.kafka, "collect", self._inputs)
            self._archive.require_tables(archive_versions(positions, self._settings.topics))

    def _archive_version(self, topic: str) -> int:
        is_decisions = topic == self._settings.topics.decisions
        return (self._archive.decisions if is_decisions else self._archive.labels).version

    def _state(self) -> ProcessState:
        state = self._agent.state()
        seconds_writing = time.monotonic() - self._writer.held_until()
        state.stalled |= seconds_writing > self._settings.telemetry.stall_seconds
        state.stalled |= self._upkeep.is_stalled
        if problem := self._writer.problem:
            state.problems.insert(0, problem)
        parts = self._maintenance.warning, self._upkeep.warning, self._reviews.warning
        state.warnings += filter(None, parts)
        self._dead_letters.add_to(state)
        return state
