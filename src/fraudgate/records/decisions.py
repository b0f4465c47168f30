"""Decisions and labels. Their forms in Kafka, in the archive and in files derive from these."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from functools import cache
from operator import add
from types import NoneType
from typing import Annotated, Any, NamedTuple, get_args

import msgspec
import numpy as np

from fraudgate.records.batch import AMOUNT, FLAG, ID, NAME, SCORE, TIME, Batch, FieldSpec, Kind
from fraudgate.records.values import EPOCH, LARGEST_EXACT_FLOAT
from fraudgate.types import Bools, Bytes, Floats, Ints


class Action(IntEnum):
    """Batches hold these codes, and messages the names in `ACTIONS`."""

    ALLOW = 0
    BLOCK = 1
    REVIEW = 2


ACTIONS = tuple(action.name.lower() for action in Action)
REVIEW_SOURCE = "review"  # of the label that a reviewer's verdict becomes
_ACTION_NAMES = np.array(ACTIONS, object)
_ACTION = Kind("id", " or ".join(f'"{name}"' for name in ACTIONS), high=20, choices=ACTIONS)
_LONG_NAME = Kind("id", "a string of up to 2048 characters", high=2048)
_VERSION = Kind("integer", "a whole number, 0 or more", 0, LARGEST_EXACT_FLOAT)


class Decision(msgspec.Struct, gc=False):
    id: Annotated[str, ID]
    time: Annotated[datetime, TIME]
    # These four are null when an invalid transaction is blocked unscored, and the last two when a
    # refund is allowed unscored. The threshold is also null where the segment flags nothing.
    amount: Annotated[float | None, AMOUNT]
    segment: Annotated[str | None, _LONG_NAME]
    fraud_probability: Annotated[float | None, SCORE]
    threshold: Annotated[float | None, SCORE]
    is_fraud: Annotated[bool, FLAG]  # whether it was blocked
    action: Annotated[str, _ACTION]
    enforced: Annotated[bool, FLAG]
    policy_version: Annotated[int, _VERSION]
    model: Annotated[str | None, ID]
    decided_at: Annotated[datetime, TIME]
    rule: Annotated[str | None, ID] = None
    shadow_rules: Annotated[str | None, _LONG_NAME] = None  # joined by commas


class Label(msgspec.Struct):
    id: Annotated[str, ID]
    is_fraud: Annotated[bool, FLAG]
    label_time: Annotated[datetime | None, TIME] = None
    source: Annotated[str | None, NAME] = None
    final: Annotated[bool | None, FLAG] = None


def field_specs(record: type[msgspec.Struct], optional: Iterable[str] = ()) -> dict[str, FieldSpec]:
    specs = {}
    for each in msgspec.structs.fields(record):
        held, kind = get_args(each.type)
        is_optional = not each.required or each.name in optional
        specs[each.name] = FieldSpec(each.name, kind, NoneType in get_args(held), is_optional)
    return specs


class RuleHits(NamedTuple):
    names: tuple[str, ...]
    decided: Ints  # for each row, a position among the names, or -1
    shadowed: Ints  # for each row, a bit for each of the names

    def pick(self, rows: Ints) -> "RuleHits":
        return RuleHits(self.names, self.decided[rows], self.shadowed[rows])

    def columns(self) -> dict[str, list[str | None]]:
        names, bits = np.array([*self.names, None], object), self.shadowed.tolist()
        joined = {
            each: ",".join(x for at, x in enumerate(self.names) if each >> at & 1) or None
            for each in set(bits)
        }
        return {"rule": names[self.decided].tolist(), "shadow_rules": list(map(joined.get, bits))}


@dataclass(slots=True)
class DecisionBatch:
    """A decision for each usable row of `transactions`."""

    transactions: Batch
    scores: Floats  # NaN where the row is unscored, as is its threshold
    thresholds: Floats  # infinity where the segment flags nothing
    actions: Bytes
    bands: Ints  # each amount's position among `band_names`
    band_names: tuple[str, ...]
    enforced: bool
    policy_version: int
    model: str | None
    decided_at: datetime
    rules: RuleHits | None = None

    @property
    def blocked(self) -> Bools:
        is_blocked: Bools = self.actions == int(Action.BLOCK)
        return is_blocked

    @property
    def reviewed(self) -> Bools:
        is_reviewed: Bools = self.actions == int(Action.REVIEW)
        return is_reviewed

    def columns(self) -> dict[str, Any]:
        """Each field of `Decision`, as an array, a list, or one value that all rows share."""
        given = self.transactions.columns
        values, scorers = given.get("segment", [None] * len(self.bands)), given.get("model")
        values = values if all(values) else [value or "*" for value in values]
        return {
            "id": given["id"],
            "time": given["time"],
            "amount": given["amount"],
            "segment": list(map(add, values, _suffixes(self.band_names)[self.bands].tolist())),
            "fraud_probability": self.scores,
            "threshold": self.thresholds,
            "is_fraud": self.blocked,
            "action": _ACTION_NAMES[self.actions].tolist(),
            "enforced": self.enforced,
            "policy_version": self.policy_version,
            "model": [name or self.model for name in scorers] if scorers else self.model,
            "decided_at": self.decided_at,
            **(self.rules.columns() if self.rules else {"rule": None, "shadow_rules": None}),
        }


@cache
def _suffixes(band_names: tuple[str, ...]) -> Any:
    return np.array([f"/{name}" for name in band_names], object)


def as_datetimes(times: Ints) -> list[datetime]:
    return list(map(EPOCH.__add__, times.view("timedelta64[us]").tolist()))
