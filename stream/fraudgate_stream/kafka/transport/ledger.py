"""Which offsets are safe to commit. No I/O happens here."""

from collections import deque
from dataclasses import dataclass

from fraudgate_stream.kafka.records import Records

Partition = tuple[str, int]


@dataclass(eq=False)
class Entry:
    """One fetch on its way through the agent."""

    ends: dict[Partition, int]
    size: int
    fetched_at: float
    finished: bool = False
    abandoned: bool = False  # its partitions were revoked, so their next owner reads it again


class Ledger:
    """Fetches in order of arrival. An offset counts once every fetch up to it has finished."""

    def __init__(self) -> None:
        self._entries: deque[Entry] = deque()
        self._expected: dict[Partition, int] = {}
        self.finished_up_to: dict[Partition, int] = {}

    def reset(self, committed: dict[Partition, int]) -> None:
        """Forget all work, as reading starts again from the committed offsets."""
        for entry in self._entries:
            entry.abandoned = True
        self._entries.clear()
        self._expected = dict(committed)
        self.finished_up_to = {}

    def skipped_before(self, records: Records) -> int:
        """How many offsets the broker deleted before they could be read."""
        expected = self._expected.get((records.topic, records.partition), records.start)
        return max(0, records.start - expected)

    def open(self, fetch: list[Records], now: float) -> Entry:
        ends = {(records.topic, records.partition): records.end for records in fetch}
        entry = Entry(ends, sum(records.count for records in fetch), now)
        self._expected.update(ends)
        self._entries.append(entry)
        return entry

    def finish(self, entry: Entry) -> None:
        entry.finished = True
        while self._entries and self._entries[0].finished:
            self.finished_up_to.update(self._entries.popleft().ends)

    @property
    def is_settled(self) -> bool:
        return not self._entries
