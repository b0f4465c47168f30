"""Cutting a backlog into batches in the order of its Kafka timestamps. No I/O happens here."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from fraudgate.types import Ints
from fraudgate_stream.kafka.records import NO_ITEMS, Items, Records
from fraudgate_stream.kafka.transport.fetch import BATCH_BYTES, Unread, batches
from fraudgate_stream.kafka.transport.ledger import Partition

PATIENCE_SECONDS = 1  # after this, a partition that sends nothing holds no other up
CLOCK_SKEW_SECONDS = 60  # a timestamp that is further ahead is wrong, and delays nothing
BATCHES_A_FETCH = 8  # a member that does not poll loses its partitions


class _Queue:
    """One partition's fetched records. Only `head` is unpacked."""

    def __init__(self) -> None:
        self.head = Records("", 0, 0, 0, NO_ITEMS)
        self.rest: deque[Unread] = deque()

    @property
    def has_head(self) -> bool:
        return self.head.start < self.head.end

    @property
    def holds_records(self) -> bool:
        return self.has_head or bool(self.rest)

    def fills_a_batch(self, most: int) -> bool:
        items = self.head.items
        return len(items) > most or items.values.sizes.sum() >= BATCH_BYTES

    def top_up(self, most: int) -> None:
        while self.rest and not self.fills_a_batch(most):
            head, unread = self.head, self.rest[0]
            more, _ = unread.take(2 * most, BATCH_BYTES)
            if self.has_head:
                more = replace(more, start=head.start, items=Items.joined([head.items, more.items]))
            self.head = more
            if not unread.offsets:
                self.rest.popleft()

    def due_times(self, most: int, latest: int) -> Ints:
        """A record cannot go before those that are ahead of it in its partition."""
        times = self.head.items.timestamps[: most + 1]
        return np.maximum.accumulate(np.where(times > latest, 0, times))

    def take(self, count: int) -> Records:
        head, items = self.head, self.head.items
        end = int(items.offsets[count]) if count < len(items) else head.end
        left = items.pick(slice(count, None)) if count < len(items) else NO_ITEMS
        self.head = replace(head, start=end, items=left)
        return replace(head, end=end, items=items.pick(slice(count)))


class TimeOrder:
    """Holds records back while another partition may have earlier ones that are not fetched yet.

    If `full` partitions are left out of each fetch, it holds a batch and one fetch of each at most.
    """

    def __init__(self) -> None:
        self._queues: defaultdict[Partition, _Queue] = defaultdict(_Queue)
        self._fetched_until: dict[Partition, int] = {}
        self._awaited_since: dict[Partition, float] = {}
        self.full: set[Partition] = set()
        self.is_waiting = False  # for a fetch, before it can go on

    @property
    def holds_records(self) -> bool:
        return any(queue.holds_records for queue in self._queues.values())

    def batches(
        self,
        fetch: list[Unread],
        behind: Collection[Partition],
        most_records: Callable[[], int],
        now: Callable[[], float],
    ) -> Iterator[list[Records]]:
        """The batches that can go now. Kafka has more for those `behind`, or has not said yet."""
        arrived = {(unread.topic, unread.partition): unread for unread in fetch if unread.offsets}
        self._awaited_since = {
            p: since for p, since in self._awaited_since.items() if p in behind and p not in arrived
        }
        jumped = [p for p, unread in arrived.items() if unread.start != self._fetched_until.get(p)]
        self._fetched_until |= {p: unread.start + unread.offsets for p, unread in arrived.items()}
        is_one_batch = sum(unread.offsets for unread in fetch) <= most_records()
        if is_one_batch and not behind and not self.holds_records:  # as in steady traffic
            yield from batches(fetch, most_records)
            return
        for partition in jumped:
            yield from self._move(partition, arrived[partition].start, most_records())
        for partition, unread in arrived.items():
            self._queues[partition].rest.append(unread)
        for _ in range(BATCHES_A_FETCH):
            most = most_records()
            for queue in self._queues.values():
                queue.top_up(most)
            self.is_waiting = self._must_wait(behind, most, now())
            if self.is_waiting or not self.holds_records:
                break
            yield self._cut(most, int((now() + CLOCK_SKEW_SECONDS) * 1000))
        self.full = {partition for partition in self._queues if self._is_full(partition, most)}

    def _move(self, partition: Partition, start: int, most: int) -> Iterator[list[Records]]:
        """Tell the ledger at once where reading goes on.

        If the log was cut, the old offset would be committed past the new records while they wait.
        """
        queue = self._queues[partition]
        while queue.holds_records:
            queue.top_up(most)
            yield [queue.take(most)]
        yield [Records(*partition, start, start, NO_ITEMS)]

    def _is_full(self, partition: Partition, most: int) -> bool:
        queue = self._queues[partition]
        return bool(queue.rest) or queue.fills_a_batch(most)

    def _must_wait(self, behind: Collection[Partition], most: int, now: float) -> bool:
        short = [partition for partition in behind if not self._is_full(partition, most)]
        waits = [now - self._awaited_since.setdefault(partition, now) for partition in short]
        return any(0 <= seconds < PATIENCE_SECONDS for seconds in waits)

    def _cut(self, most: int, latest: int) -> list[Records]:
        queues = [queue for _, queue in sorted(self._queues.items()) if queue.has_head]
        each = [queue.due_times(most, latest) for queue in queues]
        times = np.concatenate(each)
        sizes = np.concatenate([queue.head.items.values.sizes[: most + 1] for queue in queues])
        order = times.argsort(kind="stable")[: most + 1]
        count = min(most, int(np.maximum(sizes[order], 0).cumsum().searchsorted(BATCH_BYTES)) + 1)
        if count < len(order):  # the order within a millisecond is unknown, so keep it together
            count = int(times[order].searchsorted(times[order[count]])) or count
        owners = np.arange(len(queues)).repeat(list(map(len, each)))
        counts = np.bincount(owners[order[:count]], minlength=len(queues)).tolist()
        pairs = zip(queues, counts, strict=True)
        return [queue.take(count) for queue, count in pairs if count or not queue.head.items]
