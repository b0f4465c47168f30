"""Limits on the size and nesting of a message, checked before it is parsed."""

import re

import numpy as np

from fraudgate.io.packed import Packed
from fraudgate.jit import kernel
from fraudgate.records.batch import Rejection
from fraudgate.types import Bytes, Ints

MAX_DEPTH = 128
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_CASE_BIT = 0x20  # all that tells `[` from `{`, and `]` from `}`


def over_limits(messages: Packed, max_bytes: int) -> dict[int, Rejection]:
    """The messages that are absent, too large or too deep, by position."""
    rejected: dict[int, Rejection] = {}
    for row in _doubtful(*messages.arrays, max_bytes).tolist():
        if (message := messages[row]) is None:
            rejected[row] = Rejection("tombstone", "the message has no value (a tombstone)")
        elif len(message) > max_bytes:
            reason = f"the message has {len(message)} bytes; the limit is {max_bytes}"
            rejected[row] = Rejection("too_large", reason)
        elif _depth(message) > MAX_DEPTH:
            rejected[row] = Rejection("too_deep", f"the message nests deeper than {MAX_DEPTH}")
    return rejected


@kernel
def _doubtful(data: Bytes, starts: Ints, ends: Ints, max_bytes: int) -> Ints:
    """Those that are absent or too large, or have brackets enough to be too deep."""
    is_doubtful = (ends < starts) | (ends - starts > max_bytes)
    for row in range(len(starts)):
        message, brackets = data[starts[row] : ends[row]], np.int32(0)
        if len(message) > MAX_DEPTH:
            for at in range(len(message)):  # narrow types make for wide vectors
                is_bracket = np.uint8(message[at] | _CASE_BIT) == np.uint8(ord("{"))
                brackets = np.int32(brackets + is_bracket)
        is_doubtful[row] |= brackets > MAX_DEPTH
    return np.flatnonzero(is_doubtful)


def _depth(message: bytes) -> int:
    symbols = np.frombuffer(_STRINGS.sub(b"", message), np.uint8) | _CASE_BIT
    return int(((symbols == ord("{")).cumsum() - (symbols == ord("}")).cumsum()).max(initial=0))
