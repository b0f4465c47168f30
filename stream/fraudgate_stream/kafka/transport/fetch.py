"""Cutting a fetch into batches that are small in records and in bytes. No I/O happens here."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from fraudgate_stream.kafka.records import NO_ITEMS, Items, Records

BATCH_BYTES = 4 * 2**20  # decompressed; the last chunk of a batch may go past it


class Unread:
    """What is left of one partition's part of a fetch.

    Records are decompressed and unpacked only as they are taken, so they are in cache when used.
    """

    def __init__(
        self,
        topic: str,
        partition: int,
        start: int,
        end: int,
        chunks: Iterator[Items],
        epochs: Sequence[int] = (),
    ) -> None:
        self.topic, self.partition = topic, partition
        self.start, self._end = start, end
        self.epochs = epochs  # of the leader that wrote each of its batches
        self._chunks = chunks
        self._left_over = NO_ITEMS

    @property
    def offsets(self) -> int:
        return self._end - self.start

    def take(self, most_records: int, most_bytes: int) -> tuple[Records, int]:
        """The next records, and their size in bytes."""
        parts, count, size, end = [self._left_over], len(self._left_over), 0, self._end
        while count <= most_records and (chunk := next(self._chunks, None)) is not None:
            parts.append(chunk)
            count, size = count + len(chunk), size + len(chunk.values.data)
            if chunk and size >= most_bytes:
                end = int(chunk.offsets[-1]) + 1
                break
        items, self._left_over = Items.joined(parts), NO_ITEMS
        if count > most_records:
            end, self._left_over = (
                int(items.offsets[most_records]),
                items.pick(slice(most_records, None)),
            )
            items = items.pick(slice(most_records))
        start, self.start = self.start, end
        return Records(self.topic, self.partition, start, end, items), size


def batches(fetch: Iterable[Unread], most_records: Callable[[], int]) -> Iterator[list[Records]]:
    """Split large partitions and put small ones together. Partitions take turns."""
    sources = deque(fetch)
    while sources:
        batch, records_left, bytes_left = [], most_records(), BATCH_BYTES
        for _ in range(len(sources)):
            source = sources.popleft()
            records, size = source.take(records_left, bytes_left)
            batch.append(records)
            if source.offsets:
                sources.append(source)
            records_left, bytes_left = records_left - len(records.items), bytes_left - size
            if records_left <= 0 or bytes_left <= 0:
                break
        yield batch
