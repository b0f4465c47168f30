"""Limits on the size and nesting of a message, checked before it is parsed."""

import re
from collections.abc import Sequence
from typing import cast

import numpy as np

from fraudgate.records.batch import Rejection

MAX_DEPTH = 128
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_BYTES_IN_CACHE = 120_000
_CASE_BIT = 0x20  # all that tells `[` from `{`, and `]` from `}`


def over_limits(messages: Sequence[bytes | None], max_bytes: int) -> dict[int, Rejection]:
    """The messages that are absent, too large or too deep, by position."""
    rejected: dict[int, Rejection] = {}
    present = cast(Sequence[bytes], messages)
    if not all(messages) or (longest := max(map(len, present), default=0)) > max_bytes:
        for row, message in enumerate(messages):
            if message is None:
                rejected[row] = Rejection("tombstone", "the message has no value (a tombstone)")
            elif len(message) > max_bytes:
                reason = f"the message has {len(message)} bytes; the limit is {max_bytes}"
                rejected[row] = Rejection("too_large", reason)
        present = [b"" if row in rejected else message for row, message in enumerate(present)]
        longest = max(map(len, present))
    too_deep = Rejection("too_deep", f"the message nests deeper than {MAX_DEPTH}")
    return rejected | {
        row: too_deep
        for row in _with_many_brackets(present, longest)
        if _depth(present[row]) > MAX_DEPTH
    }


def _with_many_brackets(messages: Sequence[bytes], longest: int) -> list[int]:
    """Only these can be too deep, and nearly every batch is cleared without looking at each."""
    if longest <= MAX_DEPTH:
        return []
    found, step = [], _BYTES_IN_CACHE // longest + 1
    for start in range(0, len(messages), step):
        part = messages[start : start + step]
        (opening_at,) = (_folded(b"".join(part)) == ord("{")).nonzero()
        if (opening_at[MAX_DEPTH:] - opening_at[:-MAX_DEPTH] < longest).any():
            ends = np.fromiter(map(len, part), np.int64, len(part)).cumsum()
            counts = np.diff(opening_at.searchsorted(ends), prepend=0)
            found += (start + np.flatnonzero(counts > MAX_DEPTH)).tolist()
    return found


def _folded(text: bytes) -> np.ndarray:
    return np.frombuffer(text, np.uint8) | _CASE_BIT


def _depth(message: bytes) -> int:
    symbols = _folded(_STRINGS.sub(b"", message))
    return int(((symbols == ord("{")).cumsum() - (symbols == ord("}")).cumsum()).max(initial=0))
