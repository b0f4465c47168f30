"""Messages with a Schema Registry header, turned into plain JSON. The caller fetches schemas."""

import io
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import fastavro

from fraudgate.io.dialects import HEADER_BYTES, encode, has_header
from fraudgate.records.batch import Rejection


class RegisteredSchemas:
    def __init__(self) -> None:
        # By header: what reads the rest of a message, or why nothing can.
        self._readers: dict[bytes, Callable[[bytes], bytes] | str] = {}

    def missing(self, messages: Iterable[bytes | None]) -> list[int]:
        """The ids of the schemas that these messages need."""
        headers = {message[: HEADER_BYTES + 1] for message in messages if message}
        new = {each[:HEADER_BYTES] for each in filter(has_header, headers)} - self._readers.keys()
        return sorted(map(int.from_bytes, new))

    def add(self, id: int, kind: str, text: str, referenced: Sequence[str] = ()) -> None:
        """`referenced` holds the schemas that this one names, each after those that it names."""
        reader: Callable[[bytes], bytes] | str
        if kind == "JSON":
            reader = bytes
        elif kind == "AVRO":
            reader = _avro_reader([*referenced, text])
        else:
            reader = f"is {kind[:20].title()}, and only Avro and JSON are read"
        self._readers[id.to_bytes(HEADER_BYTES)] = reader

    def as_json(
        self, messages: Sequence[bytes | None], max_bytes: int
    ) -> tuple[list[bytes | None], dict[int, Rejection]]:
        """A message with no header, or over the limit, is left as it is. A rejected one is None."""
        plain, rejected = list(messages), {}
        for row, message in enumerate(messages):
            if not message or message[0] or not HEADER_BYTES < len(message) <= max_bytes:
                continue
            reader = self._readers.get(header := message[:HEADER_BYTES], "is not in the registry")
            if not isinstance(reader, str):
                try:
                    plain[row] = reader(message[HEADER_BYTES:])
                    continue
                except Exception:  # fastavro raises whatever the bytes lead it into
                    reader = "does not fit its Avro bytes"
            reason = f"the message's schema, id {int.from_bytes(header)}, {reader}"
            plain[row], rejected[row] = None, Rejection("not_json", reason)
        return plain, rejected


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
