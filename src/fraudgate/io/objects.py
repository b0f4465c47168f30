"""Python's dicts, data frames and columns of values, read into batches."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import NoneType
from typing import Any, TypeAlias

import msgspec
import numpy as np

from fraudgate.errors import FraudgateError
from fraudgate.io.compiled import as_matrix, iso_times, warm_up
from fraudgate.records.batch import (
    KEY,
    NUMBER,
    TIME_PART,
    Batch,
    FieldSpec,
    Rejection,
    Schema,
    parents_of,
)
from fraudgate.records.values import (
    COMPACT_DATES,
    MAX_NAME_LENGTH,
    NO_TIME,
    PLAIN_CHARACTERS,
    RESPELLED,
    Ambiguous,
    BadValue,
    from_epoch,
    joined_time,
    loosely,
)
from fraudgate.types import Floats, Ints

Keys: TypeAlias = tuple[str, ...]  # the way to a nested value
Fault: TypeAlias = tuple[int, Rejection]  # by position among the columns
REMEMBERED_VALUES = 20_000
MANY_ROWS = 1000
_INVALID, _UNREADABLE = (BadValue, msgspec.ValidationError), (ValueError, msgspec.DecodeError)
_NEVER_USUAL, _WHOLE_WITH_POINT = {*RESPELLED, 0}, re.compile(rb"\.0+ ")
_decode = msgspec.json.Decoder(float_hook=float).decode
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | None).decode


class Index(str):
    """The key of an array's element."""


class Unusable(Exception):
    """Its argument is the `Rejection` of one record."""


class ObjectReader:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._rules = [spec.rule(schema.microseconds_per_unit) for spec in schema.specs]
        self._cached_rules = [_Cache(rule).__getitem__ for rule in self._rules]
        self._is_number = is_number = [
            spec.kind.type in ("number", "integer") for spec in schema.specs
        ]
        self._numbers = [at for at, is_one in enumerate(is_number) if is_one]
        self._others = [at for at, is_one in enumerate(is_number) if not is_one]
        parts = [at for at, spec in enumerate(schema.specs) if spec.kind is TIME_PART]
        self._time_parts = [parts[0] - 1, *parts] if parts else []  # they follow the time itself
        names = {loosely(spec.name) for spec in schema.specs}
        self._parents = parents_of(schema.specs) - names
        self._strict_parents = parents_of(spec for spec in schema.specs if not spec.lenient)
        self._lengths: dict[str, int] = {}  # of arrays: as far as a wanted field lies
        for name in names:
            for step in re.finditer(r"\.(\d{1,3})(?=\.|$)", name):
                array = name[: step.start()]
                self._lengths[array] = max(self._lengths.get(array, 0), int(step[1]) + 1)
        warm_up()

    def from_objects(self, objects: Sequence[Any]) -> Batch:
        values, rejected, faults = {}, {}, list[Fault]()
        for row, each in enumerate(objects):
            try:
                values[row], own = self.values_of(each)
            except Unusable as error:
                rejected[row] = error.args[0]
            else:
                faults += [(len(values) - 1, why) for why in own] if own else ()
        columns = list(zip(*values.values(), strict=True)) or [()] * len(self._rules)
        return self.from_columns(list(values), columns, rejected, faults)

    def values_of(self, record: Any, is_raw: bool = False) -> tuple[list[Any], list[Rejection]]:
        """A value for each spec, and any faults. Numbers are floats; the rest is yet to be read."""
        if type(record) is not dict and not isinstance(record, Mapping):
            raise Unusable(Rejection("not_json", "the message is not a JSON object"))
        if self._parents:
            record = {".".join(keys): value for keys, value in self.flatten(record)}
        try:
            names = self.schema.match(tuple(record))
        except Ambiguous as error:
            raise Unusable(Rejection("invalid_field", str(error))) from None
        specs, values, faults = self.schema.specs, list(map(record.get, names)), []
        for spec, name in zip(specs, names, strict=True) if None in names else ():
            if name is None and not spec.optional:
                faults.append(Rejection("missing_field", f"{spec.name} is missing", spec))
        for at in range(len(values)) if is_raw else self._numbers:
            if (value := values[at]) is not None and type(value) is not float:
                try:
                    values[at] = value = _decode(value) if is_raw else value
                    if self._is_number[at] and value is not None and type(value) is not float:
                        values[at] = self._rules[at](value)
                except _UNREADABLE as error:
                    if not (isinstance(error, _INVALID) or specs[at].lenient):
                        raise
                    values[at] = None
                    faults.append(specs[at].invalid())
        return values, faults

    def flatten(self, record: Mapping[str, Any], above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
        """Each value with its keys. Only objects that may hold a wanted field are opened."""
        for key, value in record.items():
            keys = (*above, key if type(key) is Index else str(key))
            if not self.is_parent(keys):
                yield keys, value
                continue
            is_strict = loosely(".".join(keys)) in self._strict_parents
            with suppress(*_INVALID if is_strict else _UNREADABLE):
                value = _decode_object(value) if type(value) is msgspec.Raw else value
            if isinstance(value, list | tuple | np.ndarray) and (
                length := self._lengths.get(loosely(".".join(keys)))
            ):
                elements = [*value[:length], *[None] * length]
                value = {Index(at): elements[at] for at in range(length)}
            is_gap = not isinstance(value, np.ndarray) and (value is None or value != value)
            if is_strict and not (isinstance(value, Mapping) or is_gap):
                raise Unusable(Rejection("invalid_field", f"{'.'.join(keys)} must be an object"))
            yield keys, None
            yield from self.flatten(value if isinstance(value, Mapping) else {}, keys)

    def is_parent(self, keys: Keys) -> bool:
        return bool(self._parents) and loosely(".".join(keys)) in self._parents

    def from_frame(self, frame: Any) -> Batch:
        """A pandas or polars frame. Number columns are taken whole."""
        try:
            names = self.schema.match(tuple(frame.columns))
        except Ambiguous as error:
            raise FraudgateError(f"of the frame's columns, {error}") from None
        pairs = list(zip(self.schema.specs, names, strict=True))
        if any(name is None and not spec.optional for spec, name in pairs) or any(
            self.is_parent((str(name),)) for name in frame.columns
        ):
            lists = [_as_list(frame[name]) for name in frame.columns]
            rows = zip(*lists, strict=True)
            return self.from_objects([dict(zip(frame.columns, row, strict=True)) for row in rows])
        columns: list[Any] = []
        as_list = cache(lambda name: _as_list(frame[name]))  # a segment is often an input too
        for spec, name in pairs:
            column: Any = np.asarray(frame[name]) if name and spec.kind.type == "number" else None
            if column is None or column.dtype.kind not in (
                "biuf" if spec.kind is NUMBER else "iuf"
            ):
                column = as_list(name) if name else [None] * len(frame)
            columns.append(column)
        unread = [at for at, column in enumerate(columns) if isinstance(column, list)]
        return self.from_columns(range(len(frame)), columns, {}, [], unread)

    def from_columns(
        self,
        rows: Sequence[int],
        columns: Sequence[Any],
        rejected: dict[int, Rejection],
        faults: list[Fault],
        unread_numbers: Sequence[int] = (),
    ) -> Batch:
        """A column for each spec. Number columns hold floats or None, unless listed as unread."""
        read, first = list(columns), len(self.schema.columns)
        if self._time_parts:
            parts = [columns[at] for at in self._time_parts]
            read[self._time_parts[0]] = list(map(joined_time, *parts))
        for at in sorted({*self._others, *unread_numbers}) if unread_numbers else self._others:
            read[at] = self._read(at, read[at], faults)
        own = self._numbers[: len(self._numbers) - len(self.schema.numbers)]
        for at, column in zip(own, _as_matrix([read[at] for at in own], len(rows)).T, strict=True):
            read[at] = column
        numbers = _as_matrix(read[first : first + len(self.schema.numbers)], len(rows))
        batch = self.schema.batch(rows, read, numbers, faults)
        batch.rejected |= rejected
        return batch

    def _read(self, at: int, values: Sequence[Any], faults: list[Fault]) -> Any:
        spec, rule = self.schema.specs[at], self._rules[at]
        column: Any
        if spec.kind.type == "time":
            column, unread = self._usual_times(values)
        elif spec.kind.type == "id" and (ids := _usual_ids(values, spec)) is not None:
            return ids
        elif spec.kind is KEY and (keys := _usual_keys(values, spec)) is not None:
            return keys
        else:
            with suppress(BadValue, TypeError):  # a list or a dict cannot be looked up
                return list(map(self._cached_rules[at], values))
            column, unread = [None] * len(values), range(len(values))
        for row in unread:
            try:
                column[row] = rule(values[row])
            except BadValue:
                faults.append((row, spec.invalid()))
        return column

    def _usual_times(self, values: Sequence[Any]) -> tuple[Ints, Sequence[int]]:
        """ISO times and epochs, and the rows that hold neither these nor null."""
        times = np.full(len(values), NO_TIME)
        try:
            are_numbers = "".join(values).isdecimal()
            times = times if are_numbers else iso_times(values)
        except TypeError:
            types = set(map(type, values))
            are_numbers = types <= {int, float, NoneType}
            if str in types:
                times = iso_times([value if type(value) is str else "" for value in values])
        if are_numbers:
            with suppress(OverflowError, ValueError):
                numbers = np.array(values, float)
                numbers[(numbers >= COMPACT_DATES[0]) & (numbers <= COMPACT_DATES[1])] = math.nan
                times = from_epoch(numbers, self.schema.microseconds_per_unit)
        unread = (times == NO_TIME).nonzero()[0].tolist()
        return times, [row for row in unread if values[row] is not None]


def _as_matrix(columns: list[Any], rows: int) -> Floats:
    if np.ndarray in map(type, columns):  # from a data frame
        return np.array(columns, np.float64).T
    return as_matrix(columns, rows)


def _usual_ids(values: Sequence[Any], spec: FieldSpec) -> Sequence[str] | None:
    """None unless all are valid strings, or all are valid integers."""
    try:
        "".join(values)  # by far the quickest test that all are strings
    except TypeError:
        are_small = set(map(type, values)) == {int} and max(map(abs, values)) < 2**64
        return list(map(str, values)) if are_small else None
    lengths = set(map(len, values))
    return values if 0 not in lengths and max(lengths, default=0) <= spec.kind.high else None


def _usual_keys(values: Sequence[Any], spec: FieldSpec) -> Sequence[str | None] | None:
    """None unless the rule for text would change none. Keys are too many to remember."""
    try:
        if not _NEVER_USUAL.isdisjoint(values):
            return None
        keys = values if all(values) else list(filter(None, values))
        text = " ".join([*keys, ""]).encode(errors="surrogatepass")
    except TypeError:
        return _usual_ids(values, spec)
    is_plain = len(text.translate(None, PLAIN_CHARACTERS)) == len(keys)  # the spaces are left
    half = int(spec.kind.high) // 2  # a longer key than the limit would fill one such stretch
    is_short = all(text.find(b" ", at, at + half) >= 0 for at in range(0, len(text), half))
    return values if is_plain and is_short and not _WHOLE_WITH_POINT.search(text) else None


def _as_list(column: Any) -> list[Any]:
    if len(column) > MANY_ROWS and str(column.dtype) in ("str", "string", "category"):
        codes, values = column.factorize()  # makes one Python string for each value, not each row
        return list(np.array([*values.tolist(), None], object)[codes].tolist())
    if getattr(column, "hasnans", False):  # pandas has several kinds of null
        column = column.astype(object).where(column.notna(), None)
    return list(column.to_list())


class _Cache(dict[Any, Any]):
    """A rule's results for the values that keep coming."""

    def __init__(self, rule: Callable[[Any], Any]) -> None:
        self._rule = rule

    def __missing__(self, value: Any) -> Any:
        result = self._rule(value)
        if len(self) >= REMEMBERED_VALUES:
            self.clear()
        # 1 and True are one key but two texts, as are 10**17 and 1e17.
        if isinstance(value, str):
            is_kept = len(value) <= MAX_NAME_LENGTH
        else:
            is_kept = type(result) is not str or (type(value) in (int, float) and 1 < value < 2**53)
        if is_kept:
            self[value] = result
        return result
