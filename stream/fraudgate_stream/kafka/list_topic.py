"""The `lists` topic: one compacted partition, which holds every list and its history.

- `NAME:VALUE` is the key of a value's expiry, or of a tombstone once the value is removed.
- `#ID` is the key of a `ListChange`, which is written before its values and again after them.

A finished change says which offsets its values took, so a reader can pass over them.
"""

import math
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition

from fraudgate.errors import FraudgateError
from fraudgate.io.packed import Packed
from fraudgate_stream.errors import Unavailable
from fraudgate_stream.kafka.bulk_reading import read_in_bulk
from fraudgate_stream.kafka.clients import connected
from fraudgate_stream.kafka.reading import extents, new_reader, run_blocking, within_deadline
from fraudgate_stream.kafka.records import Items
from fraudgate_stream.kafka.sender import open_sender
from fraudgate_stream.kafka.topics import require_kept
from fraudgate_stream.kafka.transport.decompress import BatchReader
from fraudgate_stream.kafka.transport.fetch import BATCH_BYTES
from fraudgate_stream.kafka.transport.unpack import unpack_in_bulk
from fraudgate_stream.settings import Settings

Result = TypeVar("Result")
ListAction: TypeAlias = Literal["add", "remove", "import", "replace", "delete"]
FORMAT = 1
CHANGE_MARK = b"#"
WORTH_SKIPPING = 20_000  # records, which is about one fetch
RECORDS_AT_ONCE = 2000  # so that no step holds the GIL for long
SENT_AT_ONCE = 50_000


class _Versioned(msgspec.Struct):
    format: int


class _Expiry(_Versioned, omit_defaults=True):
    expires_at: float | None = None  # epoch seconds


class ListChange(_Versioned, kw_only=True):
    list: str
    action: ListAction
    at: datetime
    author: str
    reason: str
    expires_at: datetime | None = None
    added: int = 0
    renewed: int = 0  # were on the list already, with another expiry
    removed: int = 0
    size: int | None = None  # afterwards, if the list was counted
    finished: bool = False
    first_offset: int = 0  # the topic's end before this change was written
    records: int = 0  # that it wrote before this one


Document = TypeVar("Document", bound=_Versioned)


def _decode(value: bytes, kind: type[Document]) -> Document | None:
    """None for a tombstone, and for a record that something else wrote."""
    with suppress(msgspec.DecodeError):
        if msgspec.json.decode(value, type=_Versioned).format > FORMAT:
            raise FraudgateError("the lists topic has records from a newer fraudgate; upgrade")
        return msgspec.json.decode(value, type=kind)
    return None


@lru_cache(maxsize=256)  # the values of one import share their expiry
def _expiry_in(value: bytes) -> float | None:
    if (record := _decode(value, _Expiry)) is None:
        return None
    return math.inf if record.expires_at is None else record.expires_at


@lru_cache(maxsize=256)
def _expiry_record(expiry: float | None) -> bytes | None:
    if expiry is None:
        return None
    return msgspec.json.encode(_Expiry(FORMAT, None if expiry == math.inf else expiry))


def _new_values() -> dict[str, float]:
    """A dict that has had a key other than text stores its hashes, which halves a lookup's time."""
    values: dict[Any, float] = {None: 0}
    del values[None]
    return values


@dataclass
class ListCopy:
    """One list, as the records before `offset` leave it. It exists from its first whole change."""

    values: dict[str, float] = field(default_factory=_new_values)
    exists: bool = False
    offset: int = 0


def apply_records(
    copies: Mapping[str, ListCopy], items: Items, only: Collection[str] | None = None
) -> None:
    """Bring these lists, or `only` some of their values, up to date."""
    by_name = {name.encode(): copy for name, copy in copies.items()}
    for offset, key, record in zip(items.offsets.tolist(), items.keys, items.values, strict=True):
        name, _, rest = key.partition(b":")
        if copy := by_name.get(name):
            value = rest.decode(errors="replace")
            if offset < copy.offset or (only is not None and value not in only):
                continue
            if not record:
                copy.values.pop(value, None)
            elif (expiry := _expiry_in(record)) is not None:
                copy.values[value] = expiry
        elif key.startswith(CHANGE_MARK) and (change := _decode(record, ListChange)):
            copy = copies.get(change.list)
            if copy and change.finished and offset >= copy.offset:
                copy.exists = change.action != "delete"


class ListTopic:
    """The topic as it stood when it was opened."""

    def __init__(self, settings: Settings, reader: AIOKafkaConsumer, end: int) -> None:
        self._settings, self.reader, self.end = settings, reader, end
        self.partition = TopicPartition(settings.topics.lists, 0)
        self._changes: list[ListChange] | None = None
        self._spans: list[tuple[range, str]] = []  # long runs of one list's records, newest first

    @classmethod
    async def open(cls, settings: Settings, reader: AIOKafkaConsumer) -> "ListTopic":
        unpack_in_bulk(reader, BatchReader(longest_field=BATCH_BYTES))
        async with within_deadline():
            found = await extents(reader, settings.topics.lists)
        # Asking about the topic by name would make the broker create it, were it deleted.
        reader._client.set_topics([])
        return cls(settings, reader, found[TopicPartition(settings.topics.lists, 0)][1])

    async def changes(self) -> list[ListChange]:
        """The history of all lists, oldest first. It is read from the end, past any long import."""
        if self._changes is not None:
            return self._changes
        found: dict[bytes, ListChange] = {}
        end, window = self.end, 1
        while end > 0:
            start, window = max(0, end - window), max(WORTH_SKIPPING, 2 * window)
            records = [x async for items in self._read(start, end) for x in _changes_in(items)]
            for offset, key, change in reversed(records):
                found.setdefault(key, change)
                span = range(change.first_offset, offset)
                # The span is longer if another writer's records came in between.
                if change.finished and len(span) == change.records >= WORTH_SKIPPING:
                    self._spans.append((span, change.list))
                    if span.start < start:
                        start, window = span.start, 1
            end = start
        self._changes = list(reversed(found.values()))
        return self._changes

    async def copies(
        self, names: Iterable[str], only: Collection[str] | None = None
    ) -> dict[str, ListCopy]:
        """These lists, with any values that have expired."""
        copies, start = {name: ListCopy() for name in names}, 0
        await self.changes()
        skipped = [span for span, name in reversed(self._spans) if name not in copies]
        for span in (*skipped, range(self.end, self.end)):
            async for items in self._read(start, span.start):
                apply_records(copies, items, only)
            start = span.stop
        for copy in copies.values():
            copy.offset = self.end
        return copies

    async def write(self, change: ListChange, expiries: Mapping[str, float | None]) -> None:
        """Write a change and its values, in order. An expiry of None removes its value."""
        topic, key = self.partition.topic, CHANGE_MARK + uuid.uuid4().hex.encode()
        with suppress(Unavailable):  # as for the policy, changes work without DescribeConfigs
            await require_kept(self.reader._client, topic, "lists")
        async with open_sender(self._settings.kafka, [topic]) as sender:

            async def send(keys: list[bytes], records: list[bytes | None]) -> None:
                await sender.send(topic, Packed.of(keys), Packed.of(records), 0)
                await sender.confirmation()

            async with within_deadline():
                (change.first_offset,) = (await self.reader.end_offsets([self.partition])).values()
            await send([key], [msgspec.json.encode(change)])
            entries = iter(expiries.items())
            while some := list(islice(entries, SENT_AT_ONCE)):
                keys = [f"{change.list}:{value}".encode() for value, _ in some]
                await send(keys, [_expiry_record(expiry) for _, expiry in some])
            change.finished, change.records = True, 1 + len(expiries)
            await send([key], [msgspec.json.encode(change)])

    async def _read(self, start: int, end: int) -> AsyncIterator[Items]:
        """Only each wait for Kafka is limited, since there may be a lot to read."""
        fetches = read_in_bulk(self.reader, self.partition, start, end)
        while True:
            async with within_deadline():
                if (items := await anext(fetches, None)) is None:
                    return
            count = int(items.offsets.searchsorted(end))
            for at in range(0, count, RECORDS_AT_ONCE):
                yield items.pick(slice(at, min(count, at + RECORDS_AT_ONCE)))


def _changes_in(items: Items) -> Iterable[tuple[int, bytes, ListChange]]:
    data, starts, ends = items.keys.arrays
    keyed = np.flatnonzero(ends > starts)
    for at in keyed[data[starts[keyed]] == ord(CHANGE_MARK)].tolist():
        offset, _, key, value = items[at]
        if key and (change := _decode(value or b"", ListChange)):
            yield offset, key, change


async def using_lists(settings: Settings, job: Callable[[ListTopic], Awaitable[Result]]) -> Result:
    async with connected(new_reader(settings.kafka)) as reader:
        return await job(await ListTopic.open(settings, reader))


def with_lists(settings: Settings, job: Callable[[ListTopic], Awaitable[Result]]) -> Result:
    """Open the topic for one job. This blocks."""
    return run_blocking(using_lists(settings, job))
