"""How much work may be under way and uncommitted, which is what a crash would repeat."""

import math
from typing import NamedTuple

RECENT_SECONDS = 4
RECENT_SHARE = 1 / 8  # so half a second's work, which is more than a commit's round trips take


class Pace(NamedTuple):
    batch_records: int
    smallest_window: int  # in records
    largest_window: int
    pause_seconds: float = 0  # after a fetch that does not fill a batch, to let the next one grow
    in_time_order: bool = False  # across partitions, by Kafka's timestamps


class Window:
    """Small in quiet times and bursts. Only a sustained load, which needs it, widens it."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._recent_records = self._counted_at = 0.0
        self.records = pace.smallest_window

    def update(self, now: float, started_records: int = 0) -> None:
        self._recent_records *= math.exp((self._counted_at - now) / RECENT_SECONDS)
        self._recent_records += started_records
        self._counted_at = now
        wanted = int(self._recent_records * RECENT_SHARE)
        self.records = min(max(wanted, self._pace.smallest_window), self._pace.largest_window)

    def batch_records(self) -> int:
        return min(self._pace.batch_records, self.records // 2)

    def commit_records(self) -> int:
        """A commit starts early enough that the window does not fill meanwhile."""
        return self.records * 2 // 5
