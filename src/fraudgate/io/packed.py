"""Many byte strings in one buffer, so that none needs a Python object until it is read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fraudgate.jit import kernel
from fraudgate.types import Bytes, Ints


@dataclass(slots=True)
class Packed:
    data: bytes
    starts: Ints
    ends: Ints  # one less than the start where there is no string, as in a tombstone

    @classmethod
    def of(cls, items: Sequence[bytes | None]) -> "Packed":
        sizes = np.array([-1 if item is None else len(item) for item in items], np.int64)
        starts = (taken := np.maximum(sizes, 0)).cumsum() - taken
        return cls(b"".join(filter(None, items)), starts, starts + sizes)

    @property
    def sizes(self) -> Ints:
        return self.ends - self.starts

    @property
    def arrays(self) -> tuple[Bytes, Ints, Ints]:
        """As kernels take it."""
        return np.frombuffer(self.data, np.uint8), self.starts, self.ends

    def pick(self, which: slice | Ints) -> "Packed":
        return Packed(self.data, self.starts[which], self.ends[which])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, at: int) -> bytes | None:
        start, end = self.starts[at], self.ends[at]
        return self.data[start:end] if start <= end else None

    def __iter__(self) -> Iterator[bytes]:
        """An absent string is empty here."""
        data, starts = self.data, self.starts.tolist()
        ends = np.maximum(self.starts, self.ends).tolist()
        return (data[start:end] for start, end in zip(starts, ends, strict=True))


@kernel
def put_bytes(out: Bytes, at: int, source: Bytes, start: int, end: int) -> int:
    """Copy a string in, and return where it ends. Slices would each count a reference."""
    for index in range(end - start):  # unsigned indices let this become a block copy
        out[np.uint64(at + index)] = source[np.uint64(start + index)]
    return at + max(end - start, 0)
