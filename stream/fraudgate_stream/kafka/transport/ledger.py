"""Which offsets are safe to commit. No I/O happens here."""

from collections import deque
from dataclasses import dataclass

from fraudgate_stream.kafka.records import Records

Partition = tuple[str, int]


@dataclass(eq=False)
class Entry:
    """One batch on its way through the agent."""

    ends: dict[Partition, int]
    size: int
    opened_at: float
    finished: bool = False


class Ledger:
    """Batches in order of arrival. An offset counts once every batch up to it has finished."""

    def __init__(self) -> None:
        self._entries: deque[Entry] = deque()
        self._expected: dict[Partition, int] = {}
        self.finished_up_to: dict[Partition, int] = {}
        self.finished_records = 0  # since the last reset

    def reset(self, committed: dict[Partition, int]) -> None:
        """Forget all work, as reading starts again from the committed offsets."""
        self._entries.clear()
        self._expected = dict(committed)
        self.finished_up_to, self.finished_records = {}, 0

    def jump_before(self, records: Records) -> int:
        """How far from where reading should have gone on these records start.

        Above 0, the broker deleted offsets unread. Below 0, its log no longer reaches that far.
        """
        return records.start - self._expected.get((records.topic, records.partition), records.start)

    def open(self, batch: list[Records], now: float) -> Entry:
        ends = {(records.topic, records.partition): records.end for records in batch}
        entry = Entry(ends, sum(len(records.items) for records in batch), now)
        self._expected.update(ends)
        self._entries.append(entry)
        return entry

    def finish(self, entry: Entry) -> None:
        entry.finished = True
        while self._entries and self._entries[0].finished:
            first = self._entries.popleft()
            self.finished_up_to.update(first.ends)
            self.finished_records += first.size

    @property
    def is_settled(self) -> bool:
        return not self._entries
