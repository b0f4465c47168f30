"""Limits on the size and nesting of a message, checked before it is parsed."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np

from fraudgate.events.rejection import Rejection

MAX_DEPTH = 128
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_CASE_BIT = 0x20  # all that tells `[` from `{`, and `]` from `}`


def over_limits(messages: Sequence[bytes | None], max_bytes: int) -> dict[int, Rejection]:
    """The messages that are absent, too large or too deep, by position."""
    rejected: dict[int, Rejection] = {}
    if not all(messages):
        tombstone = Rejection("tombstone", "the message has no value (a tombstone)")
        rejected = {row: tombstone for row, message in enumerate(messages) if message is None}
        messages = [message or b"" for message in messages]
    present = cast(Sequence[bytes], messages)
    if max(map(len, present), default=0) <= min(max_bytes, 2 * MAX_DEPTH):
        return rejected

    sizes = np.fromiter(map(len, present), np.int64, len(present))
    for row in np.flatnonzero(sizes > max_bytes).tolist():
        reason = f"the message has {sizes[row]} bytes; the limit is {max_bytes}"
        rejected[row] = Rejection("too_large", reason)
    opening_at = np.flatnonzero(_folded(b"".join(present)) == ord("{"))
    openings = np.diff(opening_at.searchsorted(sizes.cumsum()), prepend=0)
    for row in np.flatnonzero(openings > MAX_DEPTH).tolist():
        if row not in rejected and _depth(present[row]) > MAX_DEPTH:
            rejected[row] = Rejection("too_deep", f"the message nests deeper than {MAX_DEPTH}")
    return rejected


def _folded(text: bytes) -> np.ndarray:
    return np.frombuffer(text, np.uint8) | _CASE_BIT


def _depth(message: bytes) -> int:
    symbols = _folded(_STRINGS.sub(b"", message))
    return int(((symbols == ord("{")).cumsum() - (symbols == ord("}")).cumsum()).max(initial=0))
