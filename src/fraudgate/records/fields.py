"""Where the user's events and files keep the values that fraudgate needs."""

from itertools import combinations
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, field_validator, model_validator

from fraudgate.types import Document

MICROSECONDS = {
    "s": 1_000_000,
    "ms": 1_000,
    "us": 1,
    "ns": 0.001,
    "min": 60e6,
    "h": 3.6e9,
    "d": 86.4e9,
}
Names: TypeAlias = str | Annotated[tuple[str, ...], Field(min_length=1, max_length=6)]


class Fields(Document):
    """Field names, as dotted paths where events are nested."""

    id: str = Field("id", description="A string or an integer")
    amount: str = Field("amount", description="A number. A negative one is a refund")
    currency: str | None = Field(
        None, description='Default: "currency" if [money] has rates', examples=["currency"]
    )
    time: Names = Field(
        "time",
        description='ISO 8601 or an epoch, or a list of its parts, such as ["date", "clock"]. '
        "An event without it takes its Kafka timestamp",
    )
    time_unit: Literal["d", "h", "min", "s", "ms", "us", "ns"] = Field(
        "s", description="Of epochs: d, h, min, s, ms, us or ns"
    )
    segment: Names | None = Field(
        None,
        description="A field, or a list of them. Default: none, and segments are amount bands",
        examples=["category"],
    )
    score: str = Field("score", description="The ready score, where no model is configured")
    score_scale: float = Field(1, gt=0, description="Ready scores run from 0 to this")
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

    @field_validator("time", "segment")
    @classmethod
    def _one_name_is_no_list(cls, names: Names | None) -> Names | None:
        return names[0] if isinstance(names, tuple) and len(names) == 1 else names

    @property
    def roles(self) -> dict[str, str]:
        """The setting that names each field."""
        roles = dict.fromkeys(self.segment_fields, "segment") | dict.fromkeys(
            self.time_fields, "time"
        )
        for role in ("currency", "model", "label_time", "label", "score", "amount", "id"):
            if name := getattr(self, role):
                roles[name] = "segment" if role == "currency" and name in roles else role
        return roles

    @property
    def segment_fields(self) -> tuple[str, ...]:
        return (self.segment,) if isinstance(self.segment, str) else self.segment or ()

    @property
    def time_fields(self) -> tuple[str, ...]:
        return (self.time,) if isinstance(self.time, str) else self.time

    @property
    def microseconds_per_time_unit(self) -> float:
        return MICROSECONDS[self.time_unit]
