"""Fits JSON schemas to what providers accept. Callers still check a reply against the original."""

from evalgate.schema.jsonvalue import Json, JsonObject, readable

_KEPT = {"type", "enum", "const", "required", "title", "description", "$ref"}
# The decoder that wants every key required, OpenAI's, also enforces these.
_BOUNDS = {"maxItems", "maxLength"}
_IGNORED = {"$schema", "$id", "$comment", "additionalProperties", "discriminator"}
_SHAPING = {"allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"}


class _Inexpressible(Exception):
    """Constrained decoding would forbid replies that the schema allows."""


def plain(schema: JsonObject) -> JsonObject:
    return {key: value for key, value in schema.items() if key not in ("$schema", "$id")}


def tool_parameters(schema: JsonObject) -> JsonObject:
    return {"type": "object", "properties": {}, **plain(schema)}


def closed(schema: JsonObject, *, all_required: bool) -> JsonObject | None:
    """Rewrite a schema for constrained decoding, or return None if it has no such form.

    Objects take no further keys, and the bounds it cannot enforce move into the description.
    """
    try:
        return _close(schema, all_required)
    except _Inexpressible:
        return None


def _close(schema: Json, all_required: bool) -> JsonObject:
    if not isinstance(schema, dict) or _SHAPING & schema.keys():
        raise _Inexpressible
    result: JsonObject = {}
    notes: JsonObject = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            result[key] = {name: _close(part, all_required) for name, part in value.items()}
        elif key in ("anyOf", "oneOf") and isinstance(value, list):
            result["anyOf"] = [_close(part, all_required) for part in value]
        elif key == "items":
            result[key] = _close(value, all_required)
        elif key in _KEPT or (all_required and key in _BOUNDS):
            result[key] = value
        elif key not in _IGNORED:
            notes[key] = value
    if "$ref" in result:
        return {key: result[key] for key in ("$ref", "$defs", "definitions") if key in result}
    kinds = result["type"] if isinstance(result.get("type"), list) else [result.get("type")]
    if (kinds == [None] and "anyOf" not in result) or ("array" in kinds and "items" not in result):
        raise _Inexpressible
    if "object" in kinds:
        names, required = set(result.get("properties", ())), set(result.get("required", ()))
        is_open = schema.get("additionalProperties", not names) is not False
        if is_open or required - names or (all_required and names - required):
            raise _Inexpressible
        result["additionalProperties"] = False
    if notes:
        result["description"] = f"{result.get('description', '')} {readable(notes)}".lstrip()
    return result
