"""The `served` topic: the events that came over HTTP, each with its answer.

`serve` processes read it to know each other's answers, and rules are tried on its events.
Screeners never read it. It has one partition, and a value is a `Served` in MessagePack.
"""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from fraudgate.errors import FraudgateError
from fraudgate_stream.kafka.records import Items, Record

FORMAT = 1
_FRAMING_BYTES = 64  # at most, for an answer or for a record


class Answer(msgspec.Struct, array_like=True, gc=False):
    id: str
    at_ms: int
    event: bytes
    decision: bytes

    @property
    def size(self) -> int:
        return 4 * len(self.id) + len(self.event) + len(self.decision) + _FRAMING_BYTES


class Served(msgspec.Struct, gc=False):
    fraudgate: int
    answers: list[Answer]


class _Versioned(msgspec.Struct):
    fraudgate: int


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Served).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def encode(answers: list[Answer], most_bytes: int) -> list[bytes]:
    """At least one value. An event that no record could hold is left out of its answer."""
    if len(whole := _encode(Served(FORMAT, answers))) <= most_bytes:
        return [whole]
    parts: list[list[Answer]] = [[]]
    room = left = most_bytes - _FRAMING_BYTES
    for answer in answers:
        if (size := answer.size) > room:
            size, answer = size - len(answer.event), msgspec.structs.replace(answer, event=b"")
        if size > left and parts[-1]:
            parts.append([])
            left = room
        parts[-1].append(answer)
        left -= size
    return [_encode(Served(FORMAT, part)) for part in parts]


def decode(value: bytes | None) -> list[Answer]:
    """None are found in a record that something else wrote."""
    with suppress(*_UNREADABLE):
        if (served := _decode(value or b"")).fraudgate == FORMAT:
            return served.answers
    with suppress(*_UNREADABLE):
        if msgspec.msgpack.decode(value or b"", type=_Versioned).fraudgate > FORMAT:
            raise FraudgateError("the served topic has records from a newer fraudgate; upgrade")
    return []


def events_in(items: Items) -> Items:
    """As if they had been read from `transactions`."""

    def events() -> Iterator[Record]:
        for offset, value in zip(items.offsets.tolist(), items.values, strict=True):
            yield from (Record(offset, each.at_ms, None, each.event) for each in decode(value))

    return Items.of(list(events()))
