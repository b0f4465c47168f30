"""A profile's definition, and the names of the inputs that it gives."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Self, TypeAlias

from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from fraudgate.errors import FraudgateError, describe_invalid
from fraudgate.records.values import loosely
from fraudgate.types import Document

DAY = 86_400
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": DAY}
LONGEST_WINDOW = "90d"
FRAUD_WINDOWS = ("7d", "14d", "30d", LONGEST_WINDOW)
# Further back, the first fraud is often of an earlier spell, which misleads a model.
FRAUD_AGE_SECONDS = 30 * DAY
TIME_INPUTS = ("profiles.hour", "profiles.weekday")
FieldName: TypeAlias = Annotated[str, Field(min_length=1)]
ProfileName: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")]


def seconds_in(window: str) -> int:
    return int(window[:-1]) * UNIT_SECONDS[window[-1]]


class Profile(Document):
    """What to remember about each value of a key."""

    key: tuple[FieldName, ...] = Field(
        min_length=1, max_length=6, description="A field, or a list of them", examples=["card_id"]
    )
    distinct: tuple[FieldName, ...] = Field(
        (), max_length=6, description="Fields whose different values are counted"
    )
    windows: tuple[str, ...] = Field(
        ("10m", "1h", "1d", "7d", "30d"),
        min_length=1,
        max_length=10,
        description=f"In s, m, h or d, up to {LONGEST_WINDOW}",
    )

    @field_validator("key", "distinct", "windows", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: object) -> object:
        return (given,) if isinstance(given, str) else given

    @field_validator("windows")
    @classmethod
    def _shortest_first(cls, windows: tuple[str, ...]) -> tuple[str, ...]:
        for window in windows:
            is_valid = re.fullmatch(r"[1-9][0-9]{0,6}[smhd]", window)
            if not is_valid or seconds_in(window) > seconds_in(LONGEST_WINDOW):
                raise ValueError(
                    f'{window!r} is no window such as "30s", "10m", "1h" or "7d", of up to '
                    f"{LONGEST_WINDOW}"
                )
        return tuple(sorted(windows, key=seconds_in))

    @model_validator(mode="after")
    def _inputs_differ(self) -> Self:
        if len(set(self.payment_inputs)) < len(self.payment_inputs):
            raise ValueError("a window or a distinct field is listed twice")
        return self

    @property
    def window_seconds(self) -> list[int]:
        return list(map(seconds_in, self.windows))

    @property
    def payment_inputs(self) -> list[str]:
        distinct = [f"distinct_{re.sub(r'[^0-9A-Za-z]', '_', name)}" for name in self.distinct]
        measures = ("count", "total", "amount_ratio", *distinct)
        windowed = [f"{measure}_{window}" for measure in measures for window in self.windows]
        return [*windowed, "seconds_since_last", "seconds_since_first"]

    @property
    def fraud_inputs(self) -> list[str]:
        counts = [f"frauds_{window}" for window in FRAUD_WINDOWS]
        return [*counts, "fraud_share", "days_since_last_fraud", "days_since_first_fraud"]

    def __str__(self) -> str:
        return ", ".join(f"{name} = {list(values)}" for name, values in self if values)


Definitions: TypeAlias = Mapping[str, Profile]  # by name


def _names_differ(definitions: dict[str, Profile]) -> dict[str, Profile]:
    taken = {name.removeprefix("profiles.") for name in TIME_INPUTS}
    for name in definitions:
        if loosely(name) in taken:
            raise ValueError(f"the name {name!r} is taken")
        taken.add(loosely(name))
    return definitions


NamedProfiles: TypeAlias = Annotated[
    dict[ProfileName, Profile], Field(max_length=20), AfterValidator(_names_differ)
]


def checked_definitions(given: object) -> dict[str, Profile]:
    try:
        return TypeAdapter(NamedProfiles).validate_python(given)
    except ValidationError as error:
        raise FraudgateError(f"bad profiles: {describe_invalid(error)}") from None


def input_names(definitions: Definitions) -> list[str]:
    """Every input, in the order of the columns that hold them."""
    own = [
        f"profiles.{name}.{each}"
        for name, profile in definitions.items()
        for each in (*profile.payment_inputs, *profile.fraud_inputs)
    ]
    return [*own, *TIME_INPUTS] if own else []


def fraud_inputs(definitions: Definitions) -> list[str]:
    return [f"profiles.{name}.{x}" for name, each in definitions.items() for x in each.fraud_inputs]


def longer_than(seconds: float, definitions: Definitions) -> list[str]:
    """The inputs whose window is longer than this."""
    windowed = (re.fullmatch(r".*_(\d+[smhd])", name) for name in input_names(definitions))
    return [each[0] for each in windowed if each and seconds_in(each[1]) > seconds]


def used_by(inputs: Collection[str], definitions: Definitions) -> dict[str, Profile]:
    """The profiles that a model with these inputs needs."""
    return {
        name: profile
        for name, profile in definitions.items()
        if not set(input_names({name: profile})).difference(TIME_INPUTS).isdisjoint(inputs)
    }


def require_same(trained: Definitions, configured: Definitions) -> None:
    """Under another definition, an input would have the same name and another meaning."""
    for name, profile in trained.items():
        if (found := configured.get(name)) != profile:
            has = f"has {found}" if found else "is not configured"
            raise FraudgateError(
                f"the model was trained with [profiles.{name}] as {profile}, but that profile "
                f"{has}; configure it as it was, or train again"
            )
