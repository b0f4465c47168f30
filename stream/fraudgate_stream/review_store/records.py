"""The records of the `reviews` topic, and the message that tells the payment system a verdict.

A case is named by its number: the offset of the record that opened it. A record's time is its Kafka
timestamp, which the broker sets, so that leases do not depend on the writers' clocks.
"""

from contextlib import suppress
from datetime import datetime
from typing import Literal, TypeAlias

import msgspec

from fraudgate.errors import FraudgateError
from fraudgate.records.decisions import Decision

FORMAT = 1
FinalAction: TypeAlias = Literal["allow", "block"]


class _Record(msgspec.Struct, tag=str.lower, tag_field="kind", kw_only=True, gc=False):
    fraudgate: int = FORMAT


class Ready(_Record):
    """Changes nothing. By writing it, a process finds out whether it can open cases."""


class Opened(_Record):
    """Its Kafka key is the decision's."""

    partition: int  # the decision's
    timeout_ms: int
    decision: Decision


class Claimed(_Record):
    case: int
    reviewer: str
    lease_ms: int


class Released(_Record):
    case: int
    reviewer: str


class Answered(_Record):
    case: int
    reviewer: str
    action: FinalAction
    note: str


class TimedOut(_Record):
    cases: list[int]


class Delivered(_Record):
    """Kafka has confirmed these cases' verdicts and labels."""

    cases: list[int]


class Checkpoint(_Record):
    """The cases below `before` are delivered. None of the others is older than `since_ms`."""

    before: int
    since_ms: int


Record: TypeAlias = (
    Ready | Opened | Claimed | Released | Answered | TimedOut | Delivered | Checkpoint
)


class _Versioned(msgspec.Struct):
    fraudgate: int


_DECODER: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def decode(value: bytes | None) -> Record | None:
    """None for a record that something else wrote."""
    with suppress(*_UNREADABLE):
        if (record := _DECODER.decode(value or b"")).fraudgate == FORMAT:
            return record
    with suppress(*_UNREADABLE):
        if msgspec.json.decode(value or b"", type=_Versioned).fraudgate > FORMAT:
            raise FraudgateError("the reviews topic has records from a newer fraudgate; upgrade")
    return None


class VerdictMessage(msgspec.Struct):
    id: str
    time: datetime  # the transaction's
    action: FinalAction
    reviewer: str | None
    timed_out: bool
    enforced: bool
    decided_at: datetime
