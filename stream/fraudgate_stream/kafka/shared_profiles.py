"""A screener's copy of the profiles: loaded from Kafka, and kept in step with the others."""

import asyncio
import logging
import secrets
import time
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from aiokafka import AIOKafkaConsumer
from prometheus_client import Gauge

from fraudgate.errors import FraudgateError
from fraudgate.policy.profiles import used_by
from fraudgate.profiles.history import LATENESS_SECONDS
from fraudgate.profiles.profiles import Profiles
from fraudgate.profiles.rows import ProfileRows
from fraudgate_stream.errors import Denied, Unavailable
from fraudgate_stream.kafka.bulk_reading import all_of
from fraudgate_stream.kafka.clients import connected, new_consumer
from fraudgate_stream.kafka.profile_topic import (
    FRAUDS,
    LOG,
    PACKS,
    READER_OPTIONS,
    ProfileTopic,
    decode,
    profile_secret,
    send_rows,
)
from fraudgate_stream.kafka.reading import DEADLINE_SECONDS, new_reader, within_deadline
from fraudgate_stream.kafka.records import Items
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.kafka.transport.fetch import Unread
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
COVERAGE = Gauge(
    "fraudgate_profile_coverage", "The share of its longest window that has payments", ["profile"]
)
BYTES = Gauge("fraudgate_profile_bytes", "The memory that a profile takes", ["profile"])
REST_SECONDS = 0.01  # between fetches, or each batch of its own would cost one
BEHIND_SECONDS = 10  # from which a screener that has not read all of the topic says so
STRANGERS_SECONDS = 60  # for which rows that lack a key of ours are reported
RETRY_SECONDS = 1


class SharedProfiles:
    def __init__(self, settings: Settings) -> None:
        """This blocks."""
        self._settings, self._topic = settings, settings.topics.profiles
        most_bytes = settings.screen.profile_memory_mb * 10**6
        self.profiles = Profiles(settings.profiles, profile_secret(settings), most_bytes)
        field = self.profiles.hasher.field
        self._fields = {
            name: {field(profile.key), *(field([each]) for each in profile.distinct)}
            for name, profile in settings.profiles.items()
        }
        self._own_key = secrets.token_bytes(8)  # by which it passes over its own rows
        self._offsets: dict[int, int] = {}
        self._was_warning = False
        self._caught_up_at = time.time()
        self._strangers_at: dict[str, float] = {}  # by profile
        self._was_rewound = False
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
                        self._apply(number, decode(items.values))
                        patience.reschedule(loop.time() + DEADLINE_SECONDS)
        except TimeoutError:
            raise Unavailable(f"cannot read topic {self._topic}: Kafka does not answer") from None
        self._offsets = {number: topic.ends[number] for number in (LOG, FRAUDS)}
        self._caught_up_at = time.time()
        log.info("profiles loaded", extra={"seconds": round(time.monotonic() - started, 1)})

    async def follow(self) -> None:
        """Apply what others write, until cancelled. A reader that gets nowhere is replaced."""
        kafka = self._settings.kafka
        while True:
            try:
                async with connected(new_consumer(kafka, auto_offset_reset="earliest")) as reader:
                    await self._follow_while_it_works(reader)
            except Denied:
                raise
            except Unavailable as error:
                log.warning("cannot follow the profiles", extra={"cause": str(error)})
                await asyncio.sleep(RETRY_SECONDS)

    async def _follow_while_it_works(self, reader: AIOKafkaConsumer) -> None:
        async with within_deadline():
            topic = await ProfileTopic.open(reader, self._topic)
        for number, offset in self._offsets.items():
            reader.seek(topic.partitions[number], offset)
            reader.resume(topic.partitions[number])
        moved_at = dict.fromkeys(self._offsets, time.time())
        caught_up_at = dict.fromkeys(self._offsets, self._caught_up_at)
        while time.time() - min(moved_at.values()) < self._settings.telemetry.stall_seconds / 2:
            await asyncio.sleep(REST_SECONDS)
            for where, (unread,) in (await reader.getmany(timeout_ms=1000)).items():
                self._take(unread)
                moved_at[where.partition] = time.time()
            for number, offset in self._offsets.items():
                where = topic.partitions[number]
                if (end := reader.highwater(where)) is not None and offset >= end:
                    caught_up_at[number] = reader.last_poll_timestamp(where) / 1000
                    moved_at[number] = max(moved_at[number], caught_up_at[number])
            self._caught_up_at = min(caught_up_at.values())
        raise Unavailable(f"topic {self._topic} gives no rows, so connecting anew")

    def _take(self, unread: Unread) -> None:
        number = unread.partition
        if unread.start > self._offsets[number]:
            raise FraudgateError(
                f"Kafka deleted rows of topic {self._topic} before this screener read them; "
                "it must start again, to load what is left"
            )
        self._was_rewound |= unread.start < self._offsets[number]
        for items in all_of(unread):
            found = list(decode(self._from_others(items)))
            self._apply(number, found)
            if number == LOG:
                self._note_strangers(found)
        self._offsets[number] = unread.start

    def _apply(self, number: int, found: Iterable[ProfileRows]) -> None:
        for rows in found:
            if number == FRAUDS:
                self.profiles.add_frauds(rows)
            else:
                self.profiles.add_payments(rows, time.time())

    def _note_strangers(self, found: list[ProfileRows]) -> None:
        for name, fields in self._fields.items():
            if any(not fields <= set(rows.fields) for rows in found):
                self._strangers_at[name] = time.time()

    def _from_others(self, items: Items) -> Iterator[bytes]:
        pairs = zip(items.keys, items.values, strict=True)
        return (value for key, value in pairs if key != self._own_key)

    def warnings(self, inputs: Collection[str]) -> list[str]:
        """About the profiles behind these inputs of a model. Safe to call from any thread."""
        used, now = used_by(inputs, self._settings.profiles), time.time()
        warnings = self.profiles.warnings(used)
        warnings += [
            f"profile {name} misses payments that another screener or an import writes under "
            "other [profiles] or another secret; give them all the same"
            for name in used
            if now - self._strangers_at.get(name, 0) < STRANGERS_SECONDS
        ]
        if used and (seconds := now - self._caught_up_at) > BEHIND_SECONDS:
            warnings.append(f"its profiles are {seconds:,.0f} s behind topic {self._topic}")
        if self._was_rewound:
            warnings.append(
                f"topic {self._topic} was made anew or lost its end, so other screeners may lack "
                "its rows; run `fraudgate profiles import FILE`, and restart this one"
            )
        if warnings and not self._was_warning:
            log.warning("profiles are incomplete", extra={"cause": "; ".join(warnings)})
        self._was_warning = bool(warnings)
        return warnings
