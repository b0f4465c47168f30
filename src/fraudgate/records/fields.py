"""Where the user's events and files keep the values that fraudgate needs."""

from itertools import combinations
from typing import Literal, Self

from pydantic import Field, model_validator

from fraudgate.types import Document

MICROSECONDS = {"s": 1_000_000, "ms": 1_000, "us": 1, "ns": 0.001}


class Fields(Document):
    """Field names, as dotted paths where events are nested."""

    id: str = Field("id", description="A string or an integer")
    amount: str = Field("amount", description="A number, 0 or more, in one currency throughout")
    time: str = Field(
        "time", description="ISO 8601 or an epoch. An event without it takes its Kafka timestamp"
    )
    time_unit: Literal["s", "ms", "us", "ns"] = Field("s", description="Of epochs: s, ms, us or ns")
    segment: str | None = Field(
        None, description="Default: none, and segments are amount bands", examples=["category"]
    )
    score: str = Field("score", description="The ready score, where no model is configured")
    model: str | None = Field(
        None, description="The name of a ready score's scorer", examples=["scorer"]
    )
    label: str = Field("is_fraud", description="In files: whether the transaction was fraud")
    label_time: str = Field("label_time", description="In files: when that became known")

    @model_validator(mode="after")
    def _roles_have_their_own_fields(self) -> Self:
        for one, other in combinations(("id", "amount", "time", "score", "label"), 2):
            if (name := getattr(self, one)) == getattr(self, other):
                raise ValueError(f"{one} and {other} both name {name!r}")
        return self

    @property
    def microseconds_per_time_unit(self) -> float:
        return MICROSECONDS[self.time_unit]
