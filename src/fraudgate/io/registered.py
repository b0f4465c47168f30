"""Messages with a Schema Registry header, turned into plain JSON. The caller fetches schemas."""

import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import fastavro
import numpy as np

from fraudgate.io.dialects import HEADER_BYTES, encode
from fraudgate.io.packed import Packed
from fraudgate.records.batch import Rejection
from fraudgate.types import Ints

NO_SCHEMA = -1


class RegisteredSchemas:
    def __init__(self) -> None:
        # By id: what reads the rest of a message, or why nothing can.
        self._readers: dict[int, Callable[[bytes], bytes] | str] = {}

    def missing(self, messages: Packed) -> list[int]:
        """The ids of the schemas that these messages need."""
        return sorted(set(_schema_ids(messages).tolist()) - self._readers.keys() - {NO_SCHEMA})

    def add(self, id: int, kind: str, text: str, referenced: Sequence[str] = ()) -> None:
        """`referenced` holds the schemas that this one names, each after those that it names."""
        reader: Callable[[bytes], bytes] | str
        if kind == "JSON":
            reader = bytes
        elif kind == "AVRO":
            reader = _avro_reader([*referenced, text])
        else:
            reader = f"is {kind[:20].title()}, and only Avro and JSON are read"
        self._readers[id] = reader

    def as_json(self, messages: Packed, max_bytes: int) -> tuple[Packed, dict[int, Rejection]]:
        """A message with no header, or over the limit, is left as it is. A rejected one is None."""
        ids = np.where(messages.sizes <= max_bytes, _schema_ids(messages), NO_SCHEMA)
        if (ids == NO_SCHEMA).all():
            return messages, {}
        bodies = Packed(messages.data, messages.starts + HEADER_BYTES, messages.ends)
        plain, rejected = list[bytes | None](), {}
        for row, (id, body) in enumerate(zip(ids.tolist(), bodies, strict=True)):
            if id == NO_SCHEMA:
                plain.append(messages[row])
                continue
            if not isinstance(reader := self._readers.get(id, "is not in the registry"), str):
                try:
                    plain.append(reader(body))
                    continue
                except Exception:  # fastavro raises whatever the bytes lead it into
                    reader = "does not fit its Avro bytes"
            plain.append(None)
            rejected[row] = Rejection("not_json", f"the message's schema, id {id}, {reader}")
        return Packed.of(plain), rejected


def _schema_ids(messages: Packed) -> Ints:
    (data, starts, _), ids = messages.arrays, np.full(len(messages), NO_SCHEMA)
    is_long = messages.sizes > HEADER_BYTES
    headers = data[starts[is_long, None] + np.arange(HEADER_BYTES)]
    numbers = headers @ 256 ** np.arange(HEADER_BYTES)[::-1]
    ids[is_long] = np.where(headers[:, 0] == 0, numbers, NO_SCHEMA)
    return ids


def _avro_reader(texts: Sequence[str]) -> Callable[[bytes], bytes] | str:
    named: dict[str, Any] = {}
    try:
        for text in texts:
            schema = fastavro.parse_schema(json.loads(text), named_schemas=named)
        _least_bytes(schema, named, ())
    except _Unbounded:
        return "holds itself, or an array of nothing, so that a message could be endless"
    except Exception:
        return "is not a valid Avro schema"

    def read(body: bytes) -> bytes:
        record = fastavro.schemaless_reader(stream := io.BytesIO(body), schema, None)
        if stream.tell() != len(body):
            raise ValueError("bytes are left over")
        return encode(record)

    return read


class _Unbounded(Exception):
    pass


def _least_bytes(schema: Any, named: dict[str, Any], within: tuple[str, ...]) -> int:
    """0 if a value may take no bytes. Raises where the reader's work has no bound."""
    if isinstance(schema, str):
        if schema in within:
            raise _Unbounded
        return _least_bytes(named[schema], named, within) if schema in named else schema != "null"
    if isinstance(schema, list):
        return 1 + sum(_least_bytes(each, named, within) for each in schema)
    match schema["type"]:
        case "record" | "error":
            inside = (*within, schema["name"])
            return sum(_least_bytes(each["type"], named, inside) for each in schema["fields"])
        case "array" if not _least_bytes(schema["items"], named, within):
            raise _Unbounded
        case "map":
            return 1 + _least_bytes(schema["values"], named, within)
        case "fixed":
            return int(schema["size"])
    return int(schema["type"] != "null")
