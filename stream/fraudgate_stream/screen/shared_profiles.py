"""A screener's copy of the profiles: loaded from Kafka, and kept in step with the others."""

import asyncio
import logging
import secrets
import time
from collections.abc import Collection, Iterator
from functools import partial

from prometheus_client import Gauge

from fraudgate.policy.profiles import used_by
from fraudgate.profiles.history import LATENESS_SECONDS
from fraudgate.profiles.profiles import Profiles
from fraudgate.profiles.rows import ProfileRows
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.clients import connected, new_consumer
from fraudgate_stream.kafka.profile_topic import (
    FRAUDS,
    LOG,
    PACKS,
    READER_OPTIONS,
    ProfileTopic,
    all_of,
    decode,
    profile_secret,
    send_rows,
)
from fraudgate_stream.kafka.reading import DEADLINE_SECONDS, new_reader, within_deadline
from fraudgate_stream.kafka.records import Items
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
COVERAGE = Gauge(
    "fraudgate_profile_coverage", "The share of its longest window that has payments", ["profile"]
)
BYTES = Gauge("fraudgate_profile_bytes", "The memory that a profile takes", ["profile"])


class SharedProfiles:
    def __init__(self, settings: Settings) -> None:
        """This blocks."""
        self._settings, self._topic = settings, settings.topics.profiles
        most_bytes = settings.screen.profile_memory_mb * 10**6
        self.profiles = Profiles(settings.profiles, profile_secret(settings), most_bytes)
        self._own_key = secrets.token_bytes(8)  # by which it passes over its own rows
        self._offsets: dict[int, int] = {}
        self._was_warning = False
        for name, history in self.profiles.histories.items():
            COVERAGE.labels(name).set_function(partial(self.profiles.coverage, name))
            BYTES.labels(name).set_function(partial(getattr, history, "bytes"))

    async def share(self, sender: Sender, rows: ProfileRows) -> None:
        await send_rows(sender, self._topic, LOG, rows, self._own_key)

    async def load(self) -> None:
        """Read all that still counts. Only a wait for Kafka is limited, since this may be a lot."""
        started, loop = time.monotonic(), asyncio.get_running_loop()
        longest = max(history.longest for history in self.profiles.histories.values())
        age = longest + 2 * LATENESS_SECONDS
        try:
            async with (
                connected(new_reader(self._settings.kafka, **READER_OPTIONS)) as reader,
                asyncio.timeout(DEADLINE_SECONDS) as patience,
            ):
                topic = await ProfileTopic.open(reader, self._topic)
                starts = {number: await topic.first_within(number, age) for number in (PACKS, LOG)}
                starts[LOG] = max(starts[LOG], await topic.packed_until())
                for number, start in (starts | {FRAUDS: 0}).items():
                    async for items in topic.read(number, start):
                        self._apply(number, items)
                        patience.reschedule(loop.time() + DEADLINE_SECONDS)
        except TimeoutError:
            raise Unavailable(f"cannot read topic {self._topic}: Kafka does not answer") from None
        self._offsets = {number: topic.ends[number] for number in (LOG, FRAUDS)}
        log.info("profiles loaded", extra={"seconds": round(time.monotonic() - started, 1)})

    async def follow(self) -> None:
        """Apply what others write, until cancelled."""
        kafka = self._settings.kafka
        async with connected(new_consumer(kafka, auto_offset_reset="earliest")) as reader:
            async with within_deadline():
                topic = await ProfileTopic.open(reader, self._topic)
            for number, offset in self._offsets.items():
                reader.seek(topic.partitions[number], offset)
                reader.resume(topic.partitions[number])
            while True:
                for where, (unread,) in (await reader.getmany(timeout_ms=1000)).items():
                    for items in all_of(unread):
                        self._apply(where.partition, items)

    def _apply(self, number: int, items: Items) -> None:
        for rows in decode(self._from_others(items)):
            if number == FRAUDS:
                self.profiles.add_frauds(rows)
            else:
                self.profiles.add_payments(rows, time.time())

    def _from_others(self, items: Items) -> Iterator[bytes]:
        pairs = zip(items.keys, items.values, strict=True)
        return (value for key, value in pairs if key != self._own_key)

    def warnings(self, inputs: Collection[str]) -> list[str]:
        """About the profiles behind these inputs of a model. Safe to call from any thread."""
        warnings = self.profiles.warnings(used_by(inputs, self._settings.profiles))
        if warnings and not self._was_warning:
            log.warning("profiles are incomplete", extra={"cause": "; ".join(warnings)})
        self._was_warning = bool(warnings)
        return warnings
