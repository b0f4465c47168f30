"""Kernels that turn columns of Python values into arrays, several times faster than numpy does."""

import re
from collections.abc import Sequence

import msgspec
import numpy as np

from fraudgate.jit import kernel
from fraudgate.records.values import NO_TIME
from fraudgate.types import Bytes, Floats, Ints

_pack = msgspec.msgpack.Encoder().encode
NIL, TRUE, FLOAT, ARRAY_16, ARRAY_32 = 0xC0, 0xC3, 0xCB, 0xDC, 0xDD
_ZONE_NAME = re.compile(r"\[(?:(?<=[+-]\d\d:\d\d\[)|(?<=Z\[))[\w/+:-]+](?=\n)", re.ASCII)
_DAYS_BEFORE_MONTH = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])


def as_matrix(columns: Sequence[Sequence[float | bool | None]], rows: int) -> Floats:
    """A row for each event, with NaN for None. The columns may hold no integers.

    msgspec writes them as MessagePack, which is little more than the floats' own bytes.
    """
    matrix = np.empty((rows, len(columns)))
    if columns:
        _unpack(np.frombuffer(_pack(columns), np.uint8), matrix)
    return matrix


def iso_times(texts: Sequence[str]) -> Ints:
    """Times such as 2026-03-01T12:00:00.5+01:00, and `NO_TIME` for any other spelling."""
    times = np.full(len(texts), NO_TIME)
    text = "\n".join([*texts, " " * 32])
    if "[" in text:
        text = _ZONE_NAME.sub("", text)
    lines = np.frombuffer(text.encode(errors="replace"), np.uint8)
    if _read_lines(lines, times) != len(texts):  # some text holds a line break
        times[:] = NO_TIME
    return times


def warm_up() -> None:
    """Have numba compile the kernels now, and not on the first batch."""
    as_matrix([[0.0]], 1)
    iso_times([""])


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


@kernel
def _read_lines(text: Bytes, times: Ints) -> int:
    row = start = 0
    for end in range(len(text)):
        if text[end] == ord("\n"):
            if row < len(times) and end - start >= len("2026-03-01T12:00:00"):
                times[row] = _read_time(text, start, end)
            row, start = row + 1, end + 1
    return row


@kernel
def _two_digits(text: Bytes, at: int) -> int:
    """9999, which is out of every range, unless both are digits."""
    tens, ones = int(text[at]) - ord("0"), int(text[at + 1]) - ord("0")
    return 10 * tens + ones if 0 <= tens <= 9 and 0 <= ones <= 9 else 9999


@kernel
def _read_time(text: Bytes, at: int, end: int) -> int:
    year = 100 * _two_digits(text, at) + _two_digits(text, at + 2)
    month, day = _two_digits(text, at + 5), _two_digits(text, at + 8)
    hour, minute = _two_digits(text, at + 11), _two_digits(text, at + 14)
    second = _two_digits(text, at + 17)
    if not (
        text[at + 4] == text[at + 7] == ord("-")
        and (text[at + 10] == ord("T") or text[at + 10] == ord(" "))
        and text[at + 13] == text[at + 16] == ord(":")
        and 1900 < year < 2100  # in which every fourth year is a leap year
        and (1 <= month <= 12 and hour < 24 and minute < 60 and second < 60)
    ):
        return NO_TIME
    is_leap = year % 4 == 0
    days_before = _DAYS_BEFORE_MONTH[month - 1] + (is_leap and month > 2)
    if not 1 <= day <= _DAYS_BEFORE_MONTH[month] + (is_leap and month > 1) - days_before:
        return NO_TIME
    days = (year - 1970) * 365 + (year - 1969) // 4 + days_before + day - 1
    time: int = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1_000_000
    at += 19
    if text[at] == ord(".") and ord("0") <= text[at + 1] <= ord("9"):
        at, place = at + 1, 100_000
        while ord("0") <= text[at] <= ord("9") and at < end:
            time += (int(text[at]) - ord("0")) * place
            at, place = at + 1, place // 10
    if at == end or (at + 1 == end and text[at] == ord("Z")):
        return time
    at += text[at] == ord(" ")
    if end - at == 3 and text[at] == ord("U") and text[at + 1] == ord("T"):
        return time if text[at + 2] == ord("C") else NO_TIME
    hours, minutes = _two_digits(text, at + 1), _two_digits(text, end - 2)
    sign = 1 if text[at] == ord("+") else -1 if text[at] == ord("-") else 0
    if sign and end - at == 5 + (text[at + 3] == ord(":")) and hours < 24 and minutes < 60:
        return time - sign * (hours * 60 + minutes) * 60_000_000
    return NO_TIME
