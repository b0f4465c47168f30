"""JSON as some writers bend it, made plain: with NaN, a byte order mark, or a schema around it."""

import base64
import codecs
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

_NAN, _CONSTANT = re.compile(b"NaN"), re.compile(b"NaN|-Infinity|Infinity")
_CONSTANTS = {b"NaN": b"null", b"Infinity": b'"Infinity"', b"-Infinity": b'"-Infinity"'}
_MOST_DECIMAL_BYTES = 64
_FRAMINGS: dict[bytes | tuple[bytes, ...], str] = {
    b"Obj\1": "an Avro file",
    b"\xc3\1": "Avro's single-object encoding",
    (b"\3\0", b"\3\5"): "a message for the AWS Glue Schema Registry",
    b"\x1f\x8b": "gzip",
    (b"\xff\xfe", b"\xfe\xff", b"{\0"): "UTF-16",
    b"<": "XML",
    (b"\x08", b"\x12", b"\n"): "Protobuf",
}
HEADER_BYTES = 5  # of a Schema Registry: a zero, and the schema's id
encode = msgspec.json.Encoder(decimal_format="number").encode


class _Envelope(msgspec.Struct, forbid_unknown_fields=True):
    schema: dict[str, Any] | None
    payload: dict[str, Any]


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def has_header(message: bytes) -> bool:
    return len(message) > HEADER_BYTES and message[0] == 0


def other_framing(message: bytes) -> str:
    """What a message that is not JSON seems to be, as the end of a sentence."""
    if has_header(message):
        return (
            ": it has a Schema Registry header, as Avro and Protobuf do; set [schema_registry] url"
        )
    for start, name in _FRAMINGS.items():
        if message.startswith(start):
            return f": it looks like {name}"
    return ""


def strict_json(text: bytes) -> bytes:
    """Python's `json.dumps` writes NaN for a gap, and some Windows tools begin with a mark."""
    text = text.removeprefix(codecs.BOM_UTF8)
    pattern = _CONSTANT if b"Infinity" in text else _NAN if b"NaN" in text else None
    if pattern is None:
        return text
    # With the escapes out of the way, an odd number of quotes so far means a string.
    bare = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    pieces, start, quotes = list[bytes](), 0, 0
    for found in pattern.finditer(bare):
        quotes += bare.count(b'"', start, found.start())
        pieces += text[start : found.start()], found[0] if quotes % 2 else _CONSTANTS[found[0]]
        start = found.end()
    return b"".join([*pieces, text[start:]])


def without_envelope(message: bytes, keep_payload_key: bool) -> bytes:
    """Kafka Connect's payload, with its decimals as numbers. Any other message is unchanged."""
    if b'"schema"' in message:
        with suppress(ValueError, TypeError, LookupError, ArithmeticError, msgspec.DecodeError):
            envelope = _decode_envelope(message)
            payload = _with_decimals(envelope.payload, envelope.schema)
            return encode({"payload": payload} if keep_payload_key else payload)
    return message


def _with_decimals(value: Any, schema: Any) -> Any:
    if not isinstance(schema, dict):
        return value
    name = schema.get("name")
    if name == "org.apache.kafka.connect.data.Decimal" and isinstance(value, str):
        return _decimal(value, schema["parameters"]["scale"])
    if name == "io.debezium.data.VariableScaleDecimal" and isinstance(value, dict):
        return _decimal(value["value"], value["scale"])
    if isinstance(value, list):
        return [_with_decimals(each, schema.get("items")) for each in value]
    if isinstance(value, dict):
        fields = {each["field"]: each for each in schema.get("fields", ())}
        return {k: _with_decimals(v, fields.get(k, schema.get("values"))) for k, v in value.items()}
    return value


def _decimal(text: str, scale: Any) -> Decimal | list[str]:
    """What is no such decimal becomes a list, so that it cannot pass for a number."""
    with suppress(ValueError):
        if 0 < len(digits := base64.b64decode(text, validate=True)) <= _MOST_DECIMAL_BYTES:
            return Decimal(f"{int.from_bytes(digits, signed=True)}e{-int(scale)}")
    return [text]
