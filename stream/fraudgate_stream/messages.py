"""The messages that fraudgate writes to Kafka."""

from datetime import datetime
from typing import Literal

import msgspec

MAX_KEY_BYTES = 1024


class Decision(msgspec.Struct, gc=False):
    id: str
    time: datetime
    # These four are null when an invalid transaction is blocked unscored. The threshold is also
    # null where the segment flags nothing.
    amount: float | None
    segment: str | None
    fraud_probability: float | None
    threshold: float | None
    is_fraud: bool
    action: Literal["block", "allow"]
    enforced: bool
    policy_version: int
    model: str | None
    decided_at: datetime


class DeadLetter(msgspec.Struct):
    reason: str
    cause: str  # one of `fraudgate.events.rejection.Cause`
    topic: str
    partition: int
    offset: int
    time: datetime  # the source record's Kafka timestamp
    key: bytes | None
    value: bytes | None
    truncated: bool = False
