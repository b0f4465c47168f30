"""A compiled decoder for the few fields that matter in users' events."""

import re
from collections.abc import Callable, Mapping, Sequence
from types import GenericAlias
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import astuple

from fraudgate.events.kinds import Kind
from fraudgate.events.limits import over_limits
from fraudgate.events.rejection import Rejection

_MISSING = re.compile(r"Object missing required field `(.*)`", re.DOTALL)
_INVALID = re.compile(r" - at `\$\.(.*)`$", re.DOTALL)


class Wanted(NamedTuple):
    kind: Kind
    required: bool = True


class Decoded(NamedTuple):
    """The usable events as columns by field name, and the rest by their position in the input."""

    rows: Sequence[int]
    columns: dict[str, Sequence[Any]]
    rejected: dict[int, Rejection]


class EventDecoder:
    """A dotted name finds a nested field, or a key that is spelled with those dots."""

    def __init__(self, wanted: Mapping[str, Wanted]) -> None:
        self._wanted = wanted
        self._dotted = [name for name in wanted if "." in name]
        self._type = _struct_for(wanted)
        # Not strict, so that "12.50" is a number.
        self._decode = msgspec.json.Decoder(self._type, strict=False).decode

    def from_json(self, messages: Sequence[bytes | None], max_bytes: int) -> Decoded:
        return self._read(self._decode, messages, over_limits(messages, max_bytes))

    def from_objects(self, objects: Sequence[Mapping[str, Any]]) -> Decoded:
        return self._read(lambda item: msgspec.convert(item, self._type, strict=False), objects, {})

    def from_columns(self, column_of: Callable[[str], list[Any] | None], count: int) -> Decoded:
        """Check a table's columns. `column_of` gives None for one that the table lacks."""
        present = {name: c for name in self._wanted if (c := column_of(name)) is not None}
        columns: dict[str, Sequence[Any]] = {}
        try:
            for name, (kind, required) in self._wanted.items():
                if name in present or required:
                    listed = GenericAlias(list, kind.type)
                    columns[name] = msgspec.convert(present.get(name), listed, strict=False)
                else:
                    columns[name] = [None] * count
        except msgspec.ValidationError:  # row by row, to say which is wrong
            rows = zip(*present.values(), strict=True) if present else [()] * count
            return self.from_objects([dict(zip(present, row, strict=True)) for row in rows])
        return Decoded(range(count), columns, {})

    def _read(
        self, parse: Callable[[Any], Struct], items: Sequence[Any], rejected: dict[int, Rejection]
    ) -> Decoded:
        rows: Sequence[int] = range(len(items))
        events = None if rejected or self._dotted else _all_or_none(parse, items)
        if events is None:
            by_row = self._one_by_one(parse, items, rejected)
            rows, events = list(by_row), list(by_row.values())
        columns = zip(*events, strict=True) if events else [()] * len(self._wanted)
        return Decoded(rows, dict(zip(self._wanted, columns, strict=False)), rejected)

    def _one_by_one(
        self, parse: Callable[[Any], Struct], items: Sequence[Any], rejected: dict[int, Rejection]
    ) -> dict[int, Sequence[Any]]:
        events = {}
        for row, item in enumerate(items):
            if row not in rejected:
                try:
                    events[row] = self._flatten(parse(item))
                except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
                    rejected[row] = self._explain(error)
        return events

    def _flatten(self, event: Struct) -> Sequence[Any]:
        values = list(astuple(event))
        for position, name in enumerate(self._wanted if self._dotted else ()):
            if values[position] is UNSET:
                values[position] = _nested(event, name)
            if values[position] is UNSET:
                if self._wanted[name].required:
                    raise msgspec.ValidationError(f"Object missing required field `{name}`")
                values[position] = None
        return values

    def _explain(self, error: Exception) -> Rejection:
        if not isinstance(error, msgspec.ValidationError):
            return Rejection("not_json", "the message is not valid JSON")
        if missing := _MISSING.fullmatch(str(error)):
            return Rejection("missing_field", f"{missing[1]} is missing")
        if invalid := _INVALID.search(str(error)):
            return self.invalid(invalid[1])
        return Rejection("not_json", "the message is not a JSON object")

    def invalid(self, name: str) -> Rejection:
        expected = self._wanted[name].kind.description if name in self._wanted else "an object"
        return Rejection("invalid_field", f"{name} must be {expected}")


def _all_or_none(parse: Callable[[Any], Struct], items: Sequence[Any]) -> list[Any] | None:
    try:
        return list(map(astuple, map(parse, items)))
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError):
        return None


def _attribute(key: str) -> str:
    return f"_{key.encode().hex()}"


def _struct_for(wanted: Mapping[str, Wanted], is_top: bool = True) -> type[Struct]:
    """A struct whose first fields are the wanted ones, in order, followed by nested objects."""
    fields: dict[str, Any] = {}
    children: dict[str, dict[str, Wanted]] = {}
    for name, field in wanted.items():
        parent, dot, rest = name.partition(".")
        if dot and parent not in wanted:
            children.setdefault(parent, {})[rest] = field
        if dot or not is_top:
            fields[name] = (field.kind.type, UNSET)  # `_flatten` looks in both places
        else:
            fields[name] = (field.kind.type,) if field.required else (field.kind.type, None)
    for parent, inner in children.items():
        fields[parent] = (_struct_for(inner, is_top=False) | None, None)
    declared: list[Any] = [(_attribute(key), *field) for key, field in fields.items()]
    keys = {_attribute(key): key for key in fields}
    return msgspec.defstruct("Event", declared, rename=keys, kw_only=True, gc=False)


def _nested(event: Struct, name: str) -> Any:
    parent, dot, rest = name.partition(".")
    child = getattr(event, _attribute(parent), None)
    if not (dot and isinstance(child, Struct)):
        return UNSET
    value = getattr(child, _attribute(rest))
    return _nested(child, rest) if value is UNSET else value
