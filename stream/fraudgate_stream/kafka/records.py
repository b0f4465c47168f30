"""What one fetch brought from one partition."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Protocol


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
    count: int
    unread: Iterator[Record]

    def take(self, most: int) -> list[Record]:
        """Records are decompressed and unpacked only now, so they are in cache when used."""
        return list(islice(self.unread, most))
