"""The `policies` topic: every version in one order, which settles races between writers.

The first record of a version wins, and any later one is ignored. Each record names the offset of
the winner that it was based on, so a reader can start anywhere and never needs the whole topic.
No two records share a key, so that compaction cannot put a loser in the place of its winner.
"""

import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import MessageSizeTooLargeError
from pydantic import ValidationError

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.policy.file import MAX_FILE_BYTES
from fraudgate.policy.policy import Policy
from fraudgate_stream.kafka.clients import connected, new_producer, writing
from fraudgate_stream.kafka.reading import extents, read_range, with_reader
from fraudgate_stream.kafka.topics import require_kept
from fraudgate_stream.settings import KafkaSettings, Settings

Result = TypeVar("Result")
FETCH_BYTES = 64 * 1024  # a larger record still arrives, alone


class Entry(NamedTuple):
    offset: int
    version: int
    parent_offset: int
    document: bytes

    def policy(self) -> Policy:
        try:
            return Policy.model_validate_json(self.document)
        except ValidationError as error:
            raise FraudgateError(
                f"cannot read version {self.version} in the journal: {describe_invalid(error)}"
            ) from None


@dataclass
class Journal:
    """The topic as it stood when opened."""

    _kafka: KafkaSettings
    _reader: AIOKafkaConsumer
    _partition: TopicPartition
    _start: int
    _end: int

    async def check(self) -> None:
        """Raise if Kafka would remove versions, or `Denied` if it will not say."""
        await require_kept(self._reader._client, self._partition.topic, "policies")

    async def head(self, end: int | None = None) -> Entry | None:
        """The newest winner below an offset."""
        return next(iter(await self.newest(1, end)), None)

    async def newest(self, count: int, end: int | None = None) -> list[Entry]:
        """The last winners below an offset, newest first."""
        end = self._end if end is None else end
        found: list[Entry] = []
        while len(found) < count and end > self._start:
            start = max(self._start, end - (count - len(found)))
            entries = await self._entries(start, end)
            if entries:
                anchor = max(self._start, entries[0].parent_offset)
                entries = await self._entries(anchor, start) + entries
                found += reversed(_winners(entries))
                start = min(start, anchor)
            end = start
        return found[:count]

    async def find(self, version: int) -> Entry | None:
        """The winner of a version, by bisection that starts from the newest."""
        low, above = self._start, await self.head()
        while above and above.version > version and low < above.offset:
            probe = max(above.offset - (above.version - version), (low + above.offset) // 2)
            entry = await self.head(probe + 1)
            if entry and entry.version >= version:
                above = entry
            else:
                low = probe + 1
        return above if above and above.version == version else None

    async def append(self, policy: Policy, parent: Entry | None) -> Entry:
        """Write a version, and return the newest winner up to and including that record."""
        numbers = {"version": policy.version, "parent_offset": parent.offset if parent else -1}
        document = policy.model_dump_json().encode()
        writer = new_producer(self._kafka, compression_type="gzip", max_request_size=MAX_FILE_BYTES)
        async with connected(writer):
            try:
                with writing():
                    written = await writer.send_and_wait(
                        self._partition.topic,
                        document,
                        key=f"{policy.version}-{uuid.uuid4().hex}".encode(),
                        partition=0,
                        headers=[(name, b"%d" % number) for name, number in numbers.items()],
                    )
            except MessageSizeTooLargeError:
                raise FraudgateError(
                    f"the policy is too large for topic {self._partition.topic!r}; "
                    "use fewer segments, or raise the topic's max.message.bytes"
                ) from None
        if written.offset == self._end:  # nobody came in between
            return Entry(written.offset, policy.version, numbers["parent_offset"], document)
        since = await self._entries(self._end, written.offset + 1)
        return _winners([parent, *since] if parent else since)[-1]

    async def _entries(self, start: int, end: int) -> list[Entry]:
        entries = []
        async for record in read_range(self._reader, self._partition, start, end):
            headers = dict(record.headers)
            if "parent_offset" in headers:  # anything else was not written by fraudgate
                version, parent_offset = int(headers["version"]), int(headers["parent_offset"])
                entries.append(Entry(record.offset, version, parent_offset, record.value))
        return entries


def _winners(entries: list[Entry]) -> list[Entry]:
    """Drop the records that lost a race. The first entry must be a winner."""
    winners = entries[:1]
    for entry in entries:
        if entry.version > winners[-1].version:
            winners.append(entry)
    return winners


def with_journal(settings: Settings, use: Callable[[Journal], Awaitable[Result]]) -> Result:
    """Open the journal for one job. This blocks, so async code calls it in a thread."""

    async def run(reader: AIOKafkaConsumer) -> Result:
        partition = TopicPartition(settings.topics.policies, 0)
        start, end = (await extents(reader, partition.topic))[partition]
        return await use(Journal(settings.kafka, reader, partition, start, end))

    return with_reader(settings.kafka, run, max_partition_fetch_bytes=FETCH_BYTES)


def latest_journalled(settings: Settings) -> Policy | None:
    """The newest policy, read without Redis."""
    head = with_journal(settings, Journal.head)
    return head.policy() if head else None
