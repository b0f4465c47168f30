"""Why an event cannot be used."""

from typing import Literal, NamedTuple, TypeAlias

Cause: TypeAlias = Literal[
    "tombstone",
    "too_large",
    "too_deep",
    "not_json",
    "missing_field",
    "invalid_field",
    "model_error",
]


class Rejection(NamedTuple):
    cause: Cause
    reason: str  # names the field, and never quotes its value
