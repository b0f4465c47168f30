"""The OpenAPI description of `serve`. The decision's schema comes from its one declaration."""

from functools import lru_cache
from importlib.metadata import version
from typing import Any

import msgspec

from fraudgate.records.batch import FieldSpec, Schema
from fraudgate.records.decisions import ACTIONS, Decision
from fraudgate_stream.serve.batcher import MAX_LIST_LENGTH

_REFUSALS = {
    "401": "No valid token",
    "403": "The token is not a decider's",
    "409": "The id was just used for another payment",
    "413": "The body or the list is too long",
    "422": "A transaction is invalid",
    "503": "Starting, overloaded or unable to keep the answer. Try again, with the same id",
}
_ERROR = {
    "type": "object",
    "required": ["error", "cause"],
    "properties": {
        "error": {"type": "string", "description": "What is wrong, for people"},
        "cause": {"type": "string", "description": "The same, for programs"},
        "field": {"type": ["string", "null"]},
    },
}


@lru_cache(2)
def describe(schema: Schema | None) -> bytes:
    """With the fields that the policy in force reads, if there is one."""
    decision = msgspec.json.schema(Decision)["$defs"]["Decision"]
    decision["properties"]["action"]["enum"] = list(ACTIONS)
    decision["properties"]["recorded"] = {
        "type": "boolean",
        "description": "False while the decision waits on disk for Kafka",
    }
    decision["required"].append("recorded")
    transaction, decided, error = (
        {"$ref": f"#/components/schemas/{name}"} for name in ("Transaction", "Decision", "Error")
    )
    mixed = {"oneOf": [error, {"type": "array", "items": {"oneOf": [decided, error]}}]}
    responses = {"200": _body(_one_or_many(decided), "The decision, or a list in the same order")}
    for status, meaning in _REFUSALS.items():
        responses[status] = _body(mixed if status in ("409", "422") else error, meaning)
    decide = {
        "operationId": "decide",
        "summary": "Decide one transaction, or a list",
        "security": [{"token": []}],
        "requestBody": _body(_one_or_many(transaction), "As on the topic") | {"required": True},
        "responses": responses,
    }
    schemas = {"Transaction": _transaction(schema), "Decision": decision, "Error": _ERROR}
    return msgspec.json.encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "fraudgate serve", "version": version("fraudgate")},
            "paths": {"/v1/decide": {"post": decide}},
            "components": {
                "schemas": schemas,
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        }
    )


def _transaction(schema: Schema | None) -> dict[str, Any]:
    specs: list[FieldSpec] = schema.specs[::-1] if schema else []
    return {
        "type": "object",
        "description": "A dot in a name stands for nesting. Other fields are passed over",
        "properties": {spec.name: {"description": spec.kind.description} for spec in specs},
    }


def _one_or_many(schema: dict[str, Any]) -> dict[str, Any]:
    return {"oneOf": [schema, {"type": "array", "items": schema, "maxItems": MAX_LIST_LENGTH}]}


def _body(schema: dict[str, Any], description: str) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
