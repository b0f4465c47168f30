"""Kafka records as they are fetched, and as they are set aside."""

from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

import msgspec

MAX_KEY_BYTES = 1024


class Record(Protocol):
    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None


@dataclass(frozen=True, slots=True)
class Records:
    """Offsets from `start` up to `end`. Markers and aborted records leave gaps among them."""

    topic: str
    partition: int
    start: int
    end: int
    items: list[Record]


class DeadLetter(msgspec.Struct):
    reason: str
    cause: str  # one of `fraudgate.records.batch.Cause`
    topic: str
    partition: int
    offset: int
    time: datetime  # the source record's Kafka timestamp
    key: bytes | None
    value: bytes | None
    truncated: bool = False
