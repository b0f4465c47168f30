"""Where the user's events and files keep the values that fraudgate needs."""

from typing import Literal

from fraudgate.schema import Document

MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1, "ns": 0.001}


class Fields(Document):
    """Field names, as dotted paths where events are nested."""

    id: str = "id"
    amount: str = "amount"
    time: str = "time"
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    segment: str | None = None
    score: str = "score"
    model: str | None = None
    label: str = "is_fraud"
    label_time: str = "label_time"

    @property
    def microseconds_per_time_unit(self) -> float:
        return MICROSECONDS[self.time_unit]
