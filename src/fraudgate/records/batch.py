"""Batches: the fields of many records as checked columns, beside the rows that were rejected."""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fraudgate.records import values
from fraudgate.records.values import MAX_NAME_LENGTH, NO_TIME
from fraudgate.types import Bools, Floats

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
    spec: "FieldSpec | None" = None  # of the field that is invalid


class Kind(NamedTuple):
    """What a field holds. Numbers and times make arrays, and the other types make lists."""

    type: Literal["id", "text", "number", "time", "flag", "integer"]
    description: str
    low: float = -math.inf
    high: float = math.inf  # of a number, or of the length of text
    beyond_bounds: str = ""  # what a file's error says of such a value
    choices: tuple[str, ...] = ()


MAX_KEY_LENGTH = 2048  # a browser's fingerprint may be long
ID = Kind("id", f"an integer or a string, of 1 to {MAX_NAME_LENGTH} characters", 1, MAX_NAME_LENGTH)
NAME = Kind("text", f"a string of up to {MAX_NAME_LENGTH} characters", high=MAX_NAME_LENGTH)
TEXT = Kind("text", "a string")
KEY = Kind(
    "text", f"a number, or a string of up to {MAX_KEY_LENGTH} characters", high=MAX_KEY_LENGTH
)
TIME_TEXT = Kind("text", "a time, as text")
NUMBER = Kind("number", "a number")
AMOUNT = Kind("number", "a finite number", -sys.float_info.max, sys.float_info.max, "is too large")
MINOR_UNITS = Kind(
    "number", "a whole number of minor units", beyond_bounds="is no whole number of minor units"
)
TIME_PART = Kind("text", "a part of a time")
TIME = Kind("time", "an ISO 8601 time, or an epoch in [fields] time_unit")
FLAG = Kind("flag", "one of 0/1, true/false, yes/no or fraud/legit")


def score_kind(scale: float = 1) -> Kind:
    fix = "; if scores run higher, set [fields] score_scale"
    return Kind(
        "number", f"a number from 0 to {scale:g}", 0, scale, f"is not between 0 and {scale:g}{fix}"
    )


SCORE = score_kind()


class FieldSpec(NamedTuple):
    name: str  # dotted where it is nested
    kind: Kind
    nullable: bool = False
    optional: bool = False  # an absent key counts as null
    known: tuple[str, ...] = ()  # the text values that a model or a policy names
    as_written: bool = False  # other text is not tidied
    lenient: bool = False  # what cannot be read counts as null, and is no fault

    def rule(self, microseconds_per_unit: float = 1e6) -> Callable[[Any], Any]:
        kind = self.kind
        match kind.type:
            case "id":
                return partial(values.to_id, longest=int(kind.high))
            case "text" if kind is TIME_TEXT:
                return values.to_time_text
            case "text":
                return values.text_rule(self.known, kind.high, self.as_written)
            case "number" | "integer":
                return partial(values.to_number, booleans=kind is NUMBER)
            case "time":
                return partial(values.to_time, microseconds_per_unit=microseconds_per_unit)
        return values.to_flag

    def invalid(self) -> Rejection:
        expected = self.kind.description + (", or null" if self.nullable else "")
        return Rejection("invalid_field", f"{self.name} must be {expected}", self)

    def invalid_rows(self, column: Any) -> list[int]:
        """Those with a gap where there may be none, or with a value that the kind excludes."""
        kind = self.kind
        if not isinstance(column, np.ndarray):
            if kind.choices and not set(column) <= set(kind.choices):
                return [at for at, value in enumerate(column) if value not in kind.choices]
            if self.nullable or all(column):
                return []
            return [at for at, value in enumerate(column) if value is None]
        if kind.type == "time":
            return [] if self.nullable else np.flatnonzero(column == NO_TIME).tolist()
        is_bad = (column < kind.low) | (column > kind.high)
        if not self.nullable:
            is_bad |= np.isnan(column)
        if kind.type == "integer":
            is_bad |= column != column.round()
        rows: list[int] = is_bad.nonzero()[0].tolist()
        return rows


@dataclass(slots=True)
class Batch:
    rows: Sequence[int]  # the position in the input of each usable row
    columns: dict[str, Any]  # by the schema's keys. A gap is None, NaN or NO_TIME
    # A model's inputs, as it takes them: a matrix of the numbers, and a list for each text.
    numbers: Floats
    texts: Sequence[Sequence[str | None]] = ()
    rejected: dict[int, Rejection] = field(default_factory=dict)  # by position in the input
    # Likewise: rows that are still here, and that will be rejected if they have to be scored.
    unscorable: dict[int, Rejection] = field(default_factory=dict)
    profile_rows: Any = None  # what profiles took from it, also from rows rejected since

    def __len__(self) -> int:
        return len(self.rows)

    def without(self, rejections: Mapping[int, Rejection]) -> "Batch":
        """Reject more rows, given by their position in this batch."""
        if not rejections:
            return self
        mask = np.ones(len(self), bool)
        mask[list(rejections)] = False
        batch = self.where(mask)
        batch.rejected = {self.rows[at]: why for at, why in rejections.items()} | self.rejected
        return batch

    def where(self, mask: Bools) -> "Batch":
        keep = mask.tolist()

        def kept(column: Any) -> Any:
            return column[mask] if isinstance(column, np.ndarray) else list(compress(column, keep))

        return Batch(
            kept(self.rows),
            {key: kept(column) for key, column in self.columns.items()},
            kept(self.numbers),
            list(map(kept, self.texts)),
            self.rejected,
            self.unscorable,
            self.profile_rows,
        )


def _match_alone(spec: FieldSpec, present: tuple[str, ...]) -> str | None:
    with suppress(values.Ambiguous) if spec.lenient else nullcontext():
        return values.match_names((spec.name,), present)[0]
    return None


def parents_of(specs: Iterable[FieldSpec]) -> set[str]:
    """The objects that hold these fields, as `values.loosely` spells them."""
    names = (values.loosely(spec.name) for spec in specs)
    return {name[:at] for name in names for at, char in enumerate(name) if char == "."}


class Schema:
    """The fields that a reader must put into a batch.

    If some columns are named as `essential`, a fault in any other makes its row only unscorable.
    """

    def __init__(
        self,
        columns: Mapping[str, FieldSpec],
        inputs: Sequence[FieldSpec] = (),
        microseconds_per_unit: float = 1e6,
        essential: Collection[str] | None = None,
    ) -> None:
        self.columns = columns
        self.numbers = [spec for spec in inputs if spec.kind.type == "number"]
        self.texts = [spec for spec in inputs if spec.kind.type == "text"]
        self.specs = [*columns.values(), *self.numbers, *self.texts]
        self._essential = None if essential is None else [columns.get(key) for key in essential]
        self.microseconds_per_unit = microseconds_per_unit
        self._names = tuple(spec.name for spec in self.specs)
        self._input_names = {spec.name for spec in inputs}
        self._needs_value = np.array([not spec.nullable for spec in self.numbers], bool)
        self._has_twins = len(set(map(values.loosely, self._input_names))) < len(inputs)

    def match(self, present: tuple[str, ...]) -> Sequence[str | None]:
        """For each spec, which of a record's or a file's names holds it."""
        try:
            matches = values.match_names(self._names, present)
        except values.Ambiguous:
            matches = tuple(_match_alone(spec, present) for spec in self.specs)
        if not self._has_twins:
            return matches
        # Where a model has both `Type` and `type`, neither stands in for the other.
        inputs = self._input_names
        return [
            None if found != name and name in inputs and found in inputs else found
            for name, found in zip(self._names, matches, strict=True)
        ]

    def batch(
        self,
        rows: Sequence[int],
        columns: Sequence[Any],
        numbers: Floats | None = None,
        faults: Iterable[tuple[int, Rejection]] = (),
    ) -> Batch:
        """Check a column for each spec. A reader may bring the model's `numbers` as a matrix."""
        first, last = len(self.columns), len(self.columns) + len(self.numbers)
        if numbers is None:
            numbers = np.array(columns[first:last], np.float64).reshape(last - first, len(rows)).T
        batch = Batch(rows, dict(zip(self.columns, columns, strict=False)), numbers, columns[last:])
        rejections: dict[int, Rejection] = {}
        for at, why in (*faults, *((at, spec.invalid()) for at, spec in self._faults(batch))):
            if why.spec and why.spec.lenient:
                continue
            if self._essential is None or why.spec in self._essential:
                rejections.setdefault(at, why)
            else:
                batch.unscorable.setdefault(rows[at], why)
        return batch.without(rejections)

    def _faults(self, batch: Batch) -> Iterator[tuple[int, FieldSpec]]:
        for key, spec in self.columns.items():
            for at in spec.invalid_rows(batch.columns[key]):
                yield at, spec
        if self.numbers and (gaps := np.isnan(batch.numbers) & self._needs_value).any():
            for at, column in np.argwhere(gaps).tolist():
                yield at, self.numbers[column]
        for spec, texts in zip(self.texts, batch.texts, strict=True):
            for at in spec.invalid_rows(texts):
                yield at, spec
