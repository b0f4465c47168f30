"""What one fetch brought from one partition."""

from dataclasses import dataclass
from typing import Protocol


class Record(Protocol):
    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None


@dataclass(frozen=True, slots=True)
class Records:
    """Offsets from `start` up to `end`. Markers and aborted records leave gaps in `items`."""

    topic: str
    partition: int
    start: int
    end: int
    items: list[Record]
