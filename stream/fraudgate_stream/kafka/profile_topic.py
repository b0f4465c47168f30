"""The `profiles` topic, from which every screener builds the same profiles.

It has three partitions:

- `LOG` has a row for each payment, written by whoever decided or imported it.
- `PACKS` has the log again in large records, since a month of small ones is slow to read. A
  collector writes them, each with the offset of the log up to which it reaches.
- `FRAUDS` has a row for each reported fraud, and another if the report is taken back.

A value is `FORMAT`, a count of fields, each field's hash and then the rows, all in 8-byte integers.
"""

import secrets
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition

from fraudgate.errors import FraudgateError
from fraudgate.io.packed import Packed
from fraudgate.profiles.rows import HASHES, PAYMENT, ProfileRows
from fraudgate.types import Ints
from fraudgate_stream.kafka.bulk_reading import read_in_bulk
from fraudgate_stream.kafka.clients import connected, new_producer, writing
from fraudgate_stream.kafka.reading import extents, read_range, with_reader
from fraudgate_stream.kafka.records import Items
from fraudgate_stream.kafka.sender import Sender
from fraudgate_stream.kafka.topics import PROFILE_PARTITIONS, require_kept
from fraudgate_stream.kafka.transport.decompress import BatchReader
from fraudgate_stream.kafka.transport.fetch import BATCH_BYTES
from fraudgate_stream.kafka.transport.unpack import unpack_in_bulk
from fraudgate_stream.settings import Settings

LOG, PACKS, FRAUDS = range(PROFILE_PARTITIONS)
FORMAT = b"fgprof\0\1"  # the last byte is the version
MOST_ROWS = 2**15  # in a record
SECRET_KEY = b"fraudgate profile secret 1"
READER_OPTIONS = {"max_partition_fetch_bytes": 8 * 2**20}


def encode(rows: ProfileRows, most_bytes: int) -> list[bytes]:
    header = FORMAT + np.array([len(rows.fields), *rows.fields], "<i8").tobytes()
    step = min(MOST_ROWS, max(1, (most_bytes - len(header)) // (8 * rows.table.shape[1])))
    table = rows.table.astype("<i8", copy=False)
    return [header + table[at : at + step].tobytes() for at in range(0, len(rows), step)]


def decode(values: Iterable[bytes]) -> Iterator[ProfileRows]:
    """The rows of these records, joined for as long as their fields stay the same."""
    for header, group in groupby(values, _header):
        if header:
            fields = tuple(np.frombuffer(header, "<i8")[2:].tolist())
            cells = np.frombuffer(b"".join([value[len(header) :] for value in group]), "<i8")
            yield ProfileRows(fields, cells.reshape(-1, HASHES + len(fields)))


def placed_rows(items: Items) -> Iterator[tuple[ProfileRows, Ints]]:
    """Each row with its place: its record's offset times `MOST_ROWS`, plus its position there."""
    records = zip(items.values, items.offsets.tolist(), strict=True)
    for header, group in groupby(records, lambda record: _header(record[0])):
        if header:
            values, offsets = zip(*group, strict=True)
            (rows,) = decode(values)
            counts = (np.array(list(map(len, values))) - len(header)) // (8 * rows.table.shape[1])
            firsts = np.array(offsets) * MOST_ROWS - (counts.cumsum() - counts)
            yield rows, firsts.repeat(counts) + np.arange(len(rows))


def _header(value: bytes) -> bytes | None:
    """None for a record that something else wrote."""
    if not value.startswith(FORMAT):
        if value.startswith(FORMAT[:-1]):
            raise FraudgateError("the profiles topic has rows from a newer fraudgate; upgrade")
        return None
    fields = int.from_bytes(value[8:16], "little")
    size = 16 + 8 * fields
    is_whole = len(value) > size and (len(value) - size) % (8 * (HASHES + fields)) == 0
    return value[:size] if is_whole else None


async def send_rows(
    sender: Sender, topic: str, partition: int, rows: ProfileRows, key: bytes = b""
) -> None:
    values = encode(rows, sender.room(topic) - len(key))
    await sender.send(topic, Packed.of([key] * len(values)), Packed.of(values), partition)


class LastRow(NamedTuple):
    """The newest row that the archive has of the log."""

    place: int
    number: int

    @property
    def next_offset(self) -> int:
        return max(0, self.place // MOST_ROWS + 1)


class ProfileTopic:
    """A reader of the topic, whose `ends` are those at the time when it was opened."""

    def __init__(self, reader: AIOKafkaConsumer, found: dict[TopicPartition, tuple[int, int]]):
        self.reader, self.partitions = reader, list(found)
        self.starts, self.ends = zip(*found.values(), strict=True)

    @classmethod
    async def open(cls, reader: AIOKafkaConsumer, topic: str) -> "ProfileTopic":
        unpack_in_bulk(reader, BatchReader(longest_field=BATCH_BYTES))
        if len(found := await extents(reader, topic)) < PROFILE_PARTITIONS:
            raise FraudgateError(f"topic {topic} needs {PROFILE_PARTITIONS} partitions; add some")
        return cls(reader, found)

    def read(self, number: int, start: int = 0) -> AsyncIterator[Items]:
        """A partition's records from an offset on. The last may lie past its end."""
        start = max(start, self.starts[number])
        return read_in_bulk(self.reader, self.partitions[number], start, self.ends[number])

    async def packed_until(self) -> int:
        """The offset of the log from which no pack has its rows."""
        until = 0
        async for items in self.read(PACKS, self.ends[PACKS] - 1):
            until = int.from_bytes(next(iter(items.keys)))
        return min(until, self.ends[LOG])

    async def continues(self, last: LastRow) -> bool:
        """False if the log has another row in that place, or has yet to reach it."""
        if last.next_offset <= self.starts[LOG]:
            return True
        async for items in self.read(LOG, last.next_offset - 1):
            self.reader.pause(self.partitions[LOG])
            return any(
                last.number in rows.table[places == last.place, PAYMENT]
                for rows, places in placed_rows(items.pick(slice(1)))
            )
        return False

    async def age_at(self, number: int, offset: int) -> float:
        """The seconds since a partition's first record from there on was written, or else 0."""
        async for items in self.read(number, offset):
            self.reader.pause(self.partitions[number])
            return time.time() - int(items.timestamps[0]) / 1000
        return 0

    async def first_within(self, number: int, seconds: float) -> int:
        """An offset before which all of a partition was written longer ago than this."""
        since = {self.partitions[number]: int((time.time() - seconds) * 1000)}
        (found,) = (await self.reader.offsets_for_times(since)).values()
        return found.offset if found else 0


def profile_secret(settings: Settings) -> bytes:
    """The configured secret, or else the first in its topic, which is made if need be. Blocks."""
    if configured := settings.screen.profile_secret:
        return configured.get_secret_value().encode()
    topic = settings.topics.profile_secret

    async def first(reader: AIOKafkaConsumer) -> bytes | None:
        partition = TopicPartition(topic, 0)
        async for record in read_range(
            reader, partition, *(await extents(reader, topic))[partition]
        ):
            if record.key == SECRET_KEY:
                return bytes(record.value)
        return None

    async def read_or_make(reader: AIOKafkaConsumer) -> bytes:
        while (secret := await first(reader)) is None:
            await require_kept(reader._client, topic, "profile_secret")
            async with connected(new_producer(settings.kafka)) as writer:
                with writing():
                    await writer.send_and_wait(topic, secrets.token_bytes(), SECRET_KEY, 0)
        return secret

    return with_reader(settings.kafka, read_or_make)
