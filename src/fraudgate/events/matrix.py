"""Columns of Python numbers as one array.

numpy converts such objects one call at a time. msgspec writes them as MessagePack six times
faster, and that is little more than the floats' own bytes.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from fraudgate.jit import kernel
from fraudgate.types import Bytes, Floats

_pack = msgspec.msgpack.Encoder().encode
NIL, TRUE, FLOAT, ARRAY_16, ARRAY_32 = 0xC0, 0xC3, 0xCB, 0xDC, 0xDD


def as_matrix(columns: Sequence[Sequence[float | bool | None]], rows: int) -> Floats:
    """A row for each event, with NaN for None. The columns may hold no integers."""
    matrix = np.empty((rows, len(columns)))
    _unpack(np.frombuffer(_pack(columns), np.uint8), matrix)
    return matrix


@kernel
def _header_size(tag: int) -> int:
    return 3 if tag == ARRAY_16 else 5 if tag == ARRAY_32 else 1


@kernel
def _unpack(packed: Bytes, matrix: Floats) -> None:
    bits = matrix.view(np.uint64)
    at = _header_size(packed[0])
    for column in range(matrix.shape[1]):
        at += _header_size(packed[at])
        for row in range(matrix.shape[0]):
            tag = packed[at]
            at += 1
            if tag == FLOAT:
                value = np.uint64(0)
                for byte in range(8):
                    value = (value << np.uint64(8)) | packed[np.uint64(at + byte)]
                bits[row, column] = value
                at += 8
            else:
                matrix[row, column] = np.nan if tag == NIL else tag == TRUE
