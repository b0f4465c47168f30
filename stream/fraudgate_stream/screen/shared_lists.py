"""A screener's copy of the lists that its rules name: loaded from Kafka, and kept in step."""

import asyncio
import logging
import threading
import time
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime

from aiokafka import AIOKafkaConsumer

from fraudgate.errors import FraudgateError
from fraudgate.policy.policy import Policy
from fraudgate.policy.rules import Lists
from fraudgate.rules.conditions import lists_named
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.bulk_reading import all_of
from fraudgate_stream.kafka.clients import connected, new_consumer
from fraudgate_stream.kafka.list_topic import (
    RECORDS_AT_ONCE,
    ListCopy,
    ListTopic,
    apply_records,
    using_lists,
)
from fraudgate_stream.settings import Settings

log = logging.getLogger(__name__)
BEHIND_SECONDS = 10  # from which a screener that has not read all of the topic says so
RECONNECT_SECONDS = 30  # without an answer
RETRY_SECONDS = 1
POLL_MS = 50  # how soon a newly named list is noticed; a record ends the wait at once


def lists_needed(policy: Policy) -> set[str]:
    """Those of the rules that have not expired."""
    try:
        return lists_named(
            policy.model_copy(update={"rules": policy.active_rules(datetime.now(UTC))})
        )
    except FraudgateError:  # the engine refuses such a policy, and says why
        return set()


class SharedLists:
    """Has a thread of its own, and leaves Kafka alone while no list is wanted."""

    def __init__(self, settings: Settings, on_loaded: Callable[[], None]) -> None:
        self._settings, self._on_loaded = settings, on_loaded
        self._wanted: frozenset[str] = frozenset()
        self._is_wanted = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lists", daemon=True)
        self._copies: dict[str, ListCopy] = {}  # replaced whole, since other threads read it
        self._lists: dict[str, Mapping[str, float]] = {}
        self._caught_up_at = time.time()
        self._failure: str | None = None

    def want(self, names: Collection[str]) -> None:
        """Load these in the background, and drop any others. For one thread at a time."""
        self._wanted = frozenset(names)
        if names:
            self._is_wanted.set()
            if self._thread.ident is None:
                self._thread.start()

    def loaded(self, names: Collection[str]) -> Lists | None:
        """A live view for an engine, or None until all these lists have been read to their end."""
        held = self._lists.copy()
        # An engine that is being replaced may still need a list after it has been dropped here.
        return ChainMap(self._lists, held) if held.keys() >= set(names) else None

    def failure_to_load(self, names: Collection[str]) -> str | None:
        is_waiting = self._failure and not self._copies.keys() >= set(names)
        return f"cannot load its lists: {self._failure}" if is_waiting else None

    def warnings(self, names: Collection[str]) -> list[str]:
        copies = self._copies
        warnings = [
            f"a rule names list {name}, which does not exist and so matches nothing"
            for name in sorted(names)
            if name in copies and not copies[name].exists
        ]
        if names and (seconds := time.time() - self._caught_up_at) > BEHIND_SECONDS:
            cause = f": {self._failure}" if self._failure else ""
            topic = self._settings.topics.lists
            warnings.append(f"its lists are {seconds:,.0f} s behind topic {topic}{cause}")
        return warnings

    def _run(self) -> None:
        while self._is_wanted.wait():
            self._is_wanted.clear()
            while self._wanted:
                try:
                    asyncio.run(self._follow())
                except FraudgateError as error:
                    if str(error) != self._failure:
                        log.warning("cannot follow the lists", extra={"cause": str(error)})
                    self._failure = str(error)
                    time.sleep(RETRY_SECONDS)
            self._share({})

    async def _follow(self) -> None:
        """Each connection loads the lists anew, since compaction may have dropped a removal."""
        async with connected(
            new_consumer(self._settings.kafka, auto_offset_reset="none")
        ) as reader:
            topic = await ListTopic.open(self._settings, reader)
            reader.seek(topic.partition, offset := topic.end)
            reader.resume(topic.partition)
            copies: dict[str, ListCopy] = {}
            heard_at = time.time()
            while wanted := self._wanted:
                if wanted != copies.keys():
                    copies = {name: copies[name] for name in wanted & copies.keys()}
                    self._share(copies := copies | await self._load(wanted - copies.keys()))
                    self._failure, heard_at = None, time.time()
                    self._on_loaded()
                if fetched := await _apply_next_fetch(reader, copies):
                    offset, heard_at = fetched, time.time()
                    self._share(copies)
                if (end := reader.highwater(topic.partition)) is not None and offset >= end:
                    polled_at = reader.last_poll_timestamp(topic.partition) / 1000
                    self._caught_up_at = max(self._caught_up_at, polled_at)
                if time.time() - max(heard_at, self._caught_up_at) > RECONNECT_SECONDS:
                    raise Unavailable(f"topic {topic.partition.topic} does not answer")

    async def _load(self, names: Collection[str]) -> dict[str, ListCopy]:
        if not names:
            return {}
        started = time.time()
        copies = await using_lists(self._settings, lambda topic: topic.copies(names))
        if self._copies.keys() <= copies.keys():
            self._caught_up_at = started
        values = sum(len(copy.values) for copy in copies.values())
        seconds = round(time.time() - started, 1)
        log.info("lists loaded", extra={"values": values, "seconds": seconds})
        return copies

    def _share(self, copies: dict[str, ListCopy]) -> None:
        """A list whose first import is still under way matches nothing."""
        self._copies = copies
        self._lists.update({name: x.values if x.exists else {} for name, x in copies.items()})
        for name in self._lists.keys() - copies.keys():
            del self._lists[name]


async def _apply_next_fetch(reader: AIOKafkaConsumer, copies: dict[str, ListCopy]) -> int | None:
    """Returns the offset after it, if one came."""
    for (unread,) in (await reader.getmany(timeout_ms=POLL_MS)).values():
        for items in all_of(unread, RECORDS_AT_ONCE):
            apply_records(copies, items)
        return int(unread.start)
    return None
