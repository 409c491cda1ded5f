"""Builds the OpenAPI document from `OPERATIONS` and the annotations of their handlers."""

import functools
import re
from http import HTTPStatus

from pydantic import TypeAdapter

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.validation import wire_type
from evalgate.schema.version import __version__
from evalgate.service.dispatch import reply_type, request_model
from evalgate.service.operation import NEXT_CURSOR_HEADER, Operation
from evalgate.service.operations import OPERATIONS
from evalgate.service.traces import EXPORT

_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_OBJECT = {"type": "object"}
_DETAIL = _OBJECT | {"properties": {"path": _TEXT, "message": _TEXT}}
_ERROR = _OBJECT | {
    "required": ["error"],
    "properties": {"error": _TEXT, "code": _TEXT, "details": {"type": "array", "items": _DETAIL}},
}


@functools.cache
def document() -> JsonObject:
    types = {(name, "request"): wire_type(request_model(name), True) for name in OPERATIONS}
    types |= {(name, "reply"): reply_type(name) for name in OPERATIONS}
    found, definitions = TypeAdapter.json_schemas(
        [(key, "validation", TypeAdapter(kind)) for key, kind in types.items()],
        ref_template=_SCHEMAS + "{model}",
    )
    schemas = definitions["$defs"]

    def resolved(schema: JsonObject) -> JsonObject:
        named: JsonObject = schemas[schema["$ref"].removeprefix(_SCHEMAS)]
        return named

    health = {"operationId": "health", "security": [], "responses": {"200": _json("OK", _OBJECT)}}
    paths: JsonObject = {"/health": {"get": health}}
    for name, operation in OPERATIONS.items():
        request, reply = (found[(name, part), "validation"] for part in ("request", "reply"))
        if operation.page_key:
            reply = resolved(reply)["properties"][operation.page_key] if "$ref" in reply else {}
        described = _describe(name, resolved(request), reply)
        paths.setdefault(operation.path, {})[operation.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "evalgate", "version": __version__},
        "security": [{"apiKey": []}],
        "paths": paths,
        "components": {
            "schemas": schemas | {"Error": _ERROR},
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(name: str, request: JsonObject, reply: JsonObject) -> JsonObject:
    operation = OPERATIONS[name]
    in_path = re.findall(r"\{(\w+)\}", operation.path)
    fields = {k: v for k, v in request.get("properties", {}).items() if k not in in_path}
    required = [key for key in request.get("required", ()) if key in fields]
    parameters = [_parameter(key, "path", _TEXT, required=True) for key in in_path]
    responses = {
        str(operation.status): _success(operation, reply),
        "default": _json("A refusal or a failure", {"$ref": f"{_SCHEMAS}Error"}),
    }
    described = {
        "operationId": name,
        "summary": name.replace("_", " ").capitalize(),
        "description": f"Needs the scope {' or '.join(operation.scopes)}.",
        "tags": [operation.tag],
        "parameters": parameters,
        "responses": responses,
    }
    if operation.method in ("GET", "DELETE"):
        parameters += [_parameter(k, "query", v, required=k in required) for k, v in fields.items()]
        return described
    if "idempotencyKey" in fields:
        parameters.append(_parameter("Idempotency-Key", "header", _TEXT, required=False))
    if "mode" in fields:
        responses["202"] = _json("Queued", reply)
    body = request | {"properties": fields, "required": required}
    content = {"application/json": {"schema": body}}
    if name == EXPORT:
        content["application/x-protobuf"] = {"schema": _TEXT | {"format": "binary"}}
    return described | {"requestBody": {"required": bool(required), "content": content}}


def _success(operation: Operation, schema: JsonObject) -> JsonObject:
    described = _json(HTTPStatus(operation.status).phrase, schema)
    if operation.page_key:
        cursor = {"description": "The `cursor` of the next page, if any.", "schema": _TEXT}
        described["headers"] = {NEXT_CURSOR_HEADER: cursor}
    return described


def _parameter(name: str, place: str, schema: JsonObject, *, required: bool) -> JsonObject:
    return {"name": name, "in": place, "required": required, "schema": schema}


def _json(description: str, schema: JsonObject) -> JsonObject:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
