"""Many byte strings in one buffer, so that none needs a Python object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fraudgate.types import Bytes, Ints


class Packed(NamedTuple):
    data: Bytes
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, items: Sequence[bytes]) -> "Packed":
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        ends = sizes.cumsum()
        return cls(np.frombuffer(b"".join(items), np.uint8), ends - sizes, ends)

    @classmethod
    def of_lines(cls, text: bytes) -> "Packed":
        """Each line, without the newline that ends it."""
        data = np.frombuffer(text, np.uint8)
        (ends,) = (data == ord("\n")).nonzero()
        starts = np.zeros_like(ends)
        starts[1:] = ends[:-1] + 1
        return cls(data, starts, ends)

    def pick(self, which: slice | Ints) -> "Packed":
        return Packed(self.data, self.starts[which], self.ends[which])
