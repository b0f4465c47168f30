"""What the processes did lately. It is kept in Redis, so that a restart does not forget it."""

import logging
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import msgspec

from fraudgate_stream.redis_client import redis_errors
from fraudgate_stream.telemetry.registry import ProcessRegistry, ProcessState, Role

log = logging.getLogger(__name__)
RECENT_MINUTES = 5
MOST_ENTRIES = 30_000  # a hundred busy processes write as many in that time


class Activity(msgspec.Struct, omit_defaults=True):
    """One process's, between two of its heartbeats."""

    role: Role
    processed: int = 0
    dead_letters: int = 0
    incidents: list[str] = []


class ForeignOffset(NamedTuple):
    """Where a screener began to read, though no screener had committed that offset."""

    topic: str
    partition: int
    offset: int
    found_at: float


@dataclass
class Findings:
    """The transport adds to these, and the heartbeat's thread takes from them."""

    incidents: deque[str] = field(default_factory=lambda: deque(maxlen=1000))
    foreign_offsets: deque[ForeignOffset] = field(default_factory=lambda: deque(maxlen=1000))
    committed: dict[tuple[str, int], int] = field(default_factory=dict)
    skips: list[str] = field(default_factory=list)  # these last as long as the process
    changed: threading.Event = field(default_factory=threading.Event)

    def add_incident(self, text: str) -> None:
        log.error("payments may be repeated or skipped", extra={"cause": text})
        self.incidents.append(text)
        self.changed.set()

    def add_foreign_offset(self, topic: str, partition: int, offset: int) -> None:
        self.foreign_offsets.append(ForeignOffset(topic, partition, offset, time.time()))
        self.changed.set()


class ActivityLog:
    def __init__(self, registry: ProcessRegistry) -> None:
        self._client, settings = registry.client, registry.settings
        self._entries, self._offsets = settings.key("activity:1"), settings.key("screened:1")
        self._processed = self._dead_letters = 0
        self._stored: dict[tuple[str, int], int] = {}

    def recent(self) -> list[Activity]:
        """Newest first."""
        since_ms = int((time.time() - 60 * RECENT_MINUTES) * 1000)
        with redis_errors():
            entries = cast(list[Any], self._client.xrevrange(self._entries, min=since_ms))
        return [msgspec.json.decode(fields[b"json"], type=Activity) for _, fields in entries]

    def record(self, role: Role, state: ProcessState, findings: Findings) -> None:
        """Store what is new since the last call that succeeded."""
        # In this order, an offset is compared with the stored one before it can replace it.
        committed = dict(findings.committed)
        while findings.foreign_offsets:
            self._compare(findings.foreign_offsets[0], findings)
            findings.foreign_offsets.popleft()
        dead_letters, incidents = sum(state.dead_letters.values()), list(findings.incidents)
        new = Activity(
            role, state.processed - self._processed, dead_letters - self._dead_letters, incidents
        )
        with redis_errors(), self._client.pipeline() as pipeline:
            if new != Activity(role):
                entry = msgspec.json.encode(new)
                pipeline.xadd(self._entries, {"json": entry}, maxlen=MOST_ENTRIES)
            for (topic, partition), offset in committed.items() - self._stored.items():
                pipeline.hset(self._offsets, f"{topic}/{partition}", f"{offset} {time.time()}")
            pipeline.execute()
        self._processed, self._dead_letters, self._stored = state.processed, dead_letters, committed
        for _ in incidents:
            findings.incidents.popleft()

    def _compare(self, found: ForeignOffset, findings: Findings) -> None:
        topic, partition, offset, found_at = found
        with redis_errors():
            stored = cast(bytes | None, self._client.hget(self._offsets, f"{topic}/{partition}"))
        if stored is None:
            return
        reached, stored_at = int(stored.split()[0]), float(stored.split()[1])
        if reached == offset or stored_at > found_at:  # the partition's next owner stored it
            return
        moved = (
            f"the screeners' offset in partition {partition} of {topic} was moved from "
            f"{reached:,} to {offset:,}, so up to {abs(offset - reached):,} payments"
        )
        if offset < reached:
            findings.add_incident(f"{moved} are decided twice")
        else:
            findings.skips.append(f"{moved} were skipped; to decide them, reset it to {reached}")
            findings.add_incident(findings.skips[-1])
