"""JSON events, read into batches by a decoder that is compiled for their layout.

`ObjectReader` defines what an event means. This decoder learns from a few events which keys they
have, and then reads all that are like them far faster. It hands any other event to the
`ObjectReader`, so a result never depends on which events came before.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from fraudgate.io.dialects import (
    HEADER_BYTES,
    has_header,
    other_framing,
    strict_json,
    without_envelope,
)
from fraudgate.io.limits import over_limits
from fraudgate.io.objects import Index, Keys, ObjectReader, Unusable
from fraudgate.io.packed import Packed
from fraudgate.records.batch import NUMBER, Batch, FieldSpec, Rejection, Schema
from fraudgate.records.values import loosely

MAX_UNUSED_KEYS = 1000
COMPILATIONS_PER_BATCH = 4
_NOT_DECODED = (ValueError, OverflowError, RecursionError, msgspec.DecodeError)
# The values stay unparsed, so that a fault in an unused one does no harm here either.
_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class EventDecoder:
    def __init__(self, schema: Schema) -> None:
        self._reader = ObjectReader(schema)
        self._layout = _Layout(self._reader, [], is_closed=True)
        self._names_payload = self._reader.is_parent(("payload",))
        self._repairs = 0  # in the last batch
        over_limits(Packed.of([]), 0)  # warm up the numba JIT

    def decode(self, messages: Packed, max_bytes: int) -> Batch:
        rejected, layout = over_limits(messages, max_bytes), self._layout
        rows: Sequence[int] = range(len(messages))
        if rejected:
            rows = [row for row in rows if row not in rejected]
            messages = messages.pick(np.array(rows, np.int64))
        # Repairing all first is quicker where many need it. With names such as `payload.amount`
        # it is needed, since an envelope would fit the layout with its decimals unread.
        are_plain = self._names_payload or 4 * self._repairs > len(messages)
        self._repairs = 0
        if are_plain:
            messages = Packed.of(list(map(self._plain, messages)))
        events: list[Any] = []
        # The values and faults of the events that are not like the rest.
        others: dict[int, tuple[list[Any], list[Rejection]]] = {}
        remaining, compilations = layout.decode(messages), 0
        while len(events) < len(messages):
            with suppress(*_NOT_DECODED):
                events.extend(remaining)  # keeps those before the one that fails
                break
            at = len(events)
            sent = messages[at] or b""
            if (message := sent if are_plain else self._plain(sent)) is not sent:
                with suppress(*_NOT_DECODED):
                    events.extend(layout.decode([message]))
                    continue
            events.append(layout.nulls)
            try:
                others[at] = self._reader.values_of(record := _decode_keys(message), True)
            except Unusable as error:
                rejected[rows[at]] = error.args[0]
            except _NOT_DECODED as error:
                what = "a JSON object" if type(error) is msgspec.ValidationError else "valid JSON"
                rejected[rows[at]] = Rejection(
                    "not_json", f"the message is not {what}{other_framing(message)}"
                )
            else:
                may_learn = not others[at][1] and compilations < COMPILATIONS_PER_BATCH
                if may_learn and self._learn(record):
                    compilations += 1
                    if at <= COMPILATIONS_PER_BATCH:  # so early that starting again is quicker
                        layout, events, others = self._layout, [], {}
                        remaining = layout.decode(messages)
        columns: list[Any] = layout.columns(events)
        if others:
            columns = list(map(list, columns))
            for at, (values, _) in others.items():
                for column, value in zip(columns, values, strict=True):
                    column[at] = value
        faults = [(rows[at], why) for at, (_, own) in others.items() for why in own]
        if rejected:
            keep = [row not in rejected for row in rows]
            rows, *columns = (list(compress(column, keep)) for column in (rows, *columns))
        faults = [(bisect_left(rows, row), why) for row, why in faults]
        return self._reader.from_columns(rows, columns, rejected, faults, layout.unread_numbers)

    def _plain(self, message: bytes) -> bytes:
        plain = message
        if message[HEADER_BYTES : HEADER_BYTES + 2] == b'{"' and has_header(message):
            plain = message[HEADER_BYTES:]  # JSON can be read without its schema
        plain = without_envelope(strict_json(plain), self._names_payload)
        self._repairs += plain is not message
        return plain

    def _learn(self, record: dict[str, Any]) -> bool:
        """Try to compile a layout that also takes events like this one. False if none is due."""
        old, reader = self._layout, self._reader
        own = [keys for keys, _ in reader.flatten(record)]
        names = {".".join(keys) for keys in own if not any("." in key for key in keys)}
        is_closed = bool(old.keys and old.is_closed) or any(
            spec.name not in names for spec in reader.schema.specs
        )
        most = MAX_UNUSED_KEYS + len(reader.schema.specs)
        if len(own) > most or (is_closed == old.is_closed and set(old.keys).issuperset(own)):
            return False
        for keys in (_merged(old.keys, own), own):
            # Two spellings of a name are refused, as is a key with a quote in it.
            with suppress(ValueError):
                if len(keys) <= most:
                    self._layout = _Layout(reader, keys, is_closed)
                    break
        return True


class _Layout:
    """Structs for events with these keys, in this order, which is the quickest to decode.

    An open layout requires every field under its exact name, and passes over other keys. A closed
    one refuses any key that it has not met, since that may be an absent field in another spelling.
    """

    def __init__(self, reader: ObjectReader, keys: list[Keys], is_closed: bool) -> None:
        self.keys, self.is_closed, self._reader = keys, is_closed, reader
        schema, names = reader.schema, [".".join(each) for each in keys]
        if len(set(names)) < len(names):
            raise ValueError("a field is both nested and flat")
        keys_of: dict[str | None, Keys] = dict(zip(names, keys, strict=True))
        self._places = [keys_of.get(name) for name in schema.match(tuple(names))]
        self._specs: dict[Keys, list[FieldSpec]] = {}
        for place, spec in zip(self._places, schema.specs, strict=True):
            if place:
                self._specs.setdefault(place, []).append(spec)
        spellings = Counter(map(loosely, names))
        required = [
            place
            for place, specs in self._specs.items()
            if not (is_closed and all(spec.optional for spec in specs))
            or spellings[loosely(specs[0].name)] > 1
        ]
        self._required = {place[: end + 1] for place in required for end in range(len(place))}
        self.unread_numbers = [
            at
            for at, place in enumerate(self._places)
            if place
            and _type_for(self._specs[place]) is _SCALAR
            and schema.specs[at].kind.type == "number"
        ]
        self._fields: dict[Keys, list[Keys]] = {}
        struct = self._struct(())
        # It is not strict, so that "12.50" is a number.
        self._decode = msgspec.json.Decoder(struct, strict=False).decode if keys else _refuse
        self.nulls = (None,) * len(self._fields[()])

    def decode(self, messages: Iterable[bytes]) -> Iterator[tuple[Any, ...]]:
        """An event that does not fit raises, and the iterator then goes on with the next."""
        return map(astuple, map(self._decode, messages))

    def _struct(self, above: Keys) -> type[msgspec.Struct]:
        fields: dict[Keys, tuple[Any, ...]] = {}
        members = [keys for keys in self.keys if keys[:-1] == above]
        is_array = bool(members) and all(type(keys[-1]) is Index for keys in members)
        for keys in sorted(members, key=lambda keys: int(keys[-1])) if is_array else members:
            is_required, held = keys in self._required, None
            if keys in self._specs:
                held = _type_for(self._specs[keys])
            elif self._reader.is_parent(keys):
                held = self._struct(keys) if is_required else self._struct(keys) | None
            if is_required or self.is_closed or is_array:
                fields[keys] = (held,) if is_required else (held or msgspec.Raw, None)
        self._fields[above] = list(fields)
        declared: list[Any] = [(f"_{at}", *field) for at, field in enumerate(fields.values())]
        return msgspec.defstruct(
            "Event",
            declared,
            rename={f"_{at}": str(keys[-1]) for at, keys in enumerate(fields)},
            forbid_unknown_fields=self.is_closed and not is_array,
            array_like=is_array,
            kw_only=True,
            eq=False,
            gc=False,
        )

    def columns(self, events: list[tuple[Any, ...]]) -> list[Sequence[Any]]:
        """A column for each spec."""
        found, nulls = self._columns((), events), (None,) * len(events)
        return [found.get(place, nulls) for place in self._places]

    def _columns(self, above: Keys, rows: list[tuple[Any, ...]]) -> dict[Any, Sequence[Any]]:
        found: dict[Any, Sequence[Any]] = dict(
            zip(self._fields[above], zip(*rows, strict=True), strict=False)
        )
        for parent in [keys for keys in self._fields if keys in found]:
            nulls = (None,) * len(self._fields[parent])
            inner = [nulls if struct is None else astuple(struct) for struct in found[parent]]
            found |= self._columns(parent, inner)
        return found


_SCALAR = str | int | float | bool | None


def _type_for(specs: list[FieldSpec]) -> Any:
    if any(spec.kind.type not in ("number", "integer") for spec in specs):
        return _SCALAR
    return float | bool | None if all(spec.kind is NUMBER for spec in specs) else float | None


def _refuse(message: bytes) -> Any:
    raise ValueError("no layout is known yet")


def _merged(old: list[Keys], new: list[Keys]) -> list[Keys]:
    """Each new key goes after the one that it followed in its event."""
    merged, at = list(old), 0
    for keys in new:
        if keys not in merged:
            merged.insert(at, keys)
        at = merged.index(keys) + 1
    return merged
