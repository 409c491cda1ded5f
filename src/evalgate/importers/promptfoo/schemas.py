"""Rewrites a JSON Schema so that it checks here what it checks under promptfoo's validator."""

from evalgate.graders.ecmascript import translate
from evalgate.importers.promptfoo.context import NotCarried
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import quote

_DRAFT = "http://json-schema.org/draft-07/schema#"
_HOLD_ONE = {"additionalItems", "additionalProperties", "contains", "else", "if", "items", "not"}
_HOLD_ONE |= {"propertyNames", "then", "allOf", "anyOf", "oneOf"}
_HOLD_NAMED = {"properties", "definitions", "$defs", "dependencies"}
_NOTES = {"$comment", "$id", "title", "description", "default", "examples", "deprecated"}
_NOTES |= {"readOnly", "writeOnly", "contentEncoding", "contentMediaType"}
_PLAIN = {"type", "enum", "const", "required", "multipleOf", "uniqueItems", "$ref"}
_PLAIN |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_PLAIN |= {end + size for end in ("min", "max") for size in ("Length", "Items", "Properties")}
_IGNORED = {"propertyOrdering", "property_ordering", "nullable"}
_ATOM = r"[A-Za-z0-9!#-'*+/=?^-`{-~-]+"
_HOST_LABEL = r"(?!-)[A-Za-z0-9-]+(?<!-)"
_DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_TIME = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?(?:[Zz]|[+-][0-9]{2}(?::?[0-9]{2})?)"
# What promptfoo demands of each format, beyond what `json_schema` does.
_FORMATS = {
    "date": None,
    "ipv4": None,
    "uuid": None,
    "email": rf"\A{_ATOM}(?:\.{_ATOM})*@{_HOST_LABEL}(?:\.{_HOST_LABEL})+\Z",
    "date-time": rf"\A{_DAY}[Tt\s]{_TIME}\Z",
    "time": rf"\A{_TIME}\Z",
}


def convert_schema(schema: Json) -> JsonObject:
    """Convert a draft 7 schema. Raises NotCarried for a keyword that would check otherwise."""
    if not isinstance(schema, dict):
        raise NotCarried(f"its schema is {quote(schema, 60)}, and not a map")
    body = dict(schema)
    if str(draft := body.pop("$schema", _DRAFT)).rstrip("#") != _DRAFT.rstrip("#"):
        raise NotCarried(f"promptfoo reads only draft 7, and its $schema is {quote(draft)}")
    return {"$schema": _DRAFT, **_convert(body)}


def _convert(schema: Json) -> Json:
    if isinstance(schema, list):
        return [*map(_convert, schema)]
    if not isinstance(schema, dict):
        return schema
    made: JsonObject = {}
    also: list[Json] = []
    for key, value in schema.items():
        if key in _HOLD_ONE:
            made[key] = _convert(value)
        elif key in _HOLD_NAMED and isinstance(value, dict):
            made[key] = {name: _convert(each) for name, each in value.items()}
        elif key == "pattern" and isinstance(value, str):
            made[key] = translate(value, unicode=True)
        elif key == "format" and isinstance(value, str) and value in _FORMATS:
            made[key] = value
            also += [{"pattern": pattern}] if (pattern := _FORMATS[value]) else []
        elif key == "$ref" and schema.keys() - _NOTES - {key}:
            # Draft 7 ignores the keywords beside a reference, and promptfoo applies them.
            also.append({key: value})
        elif key in _PLAIN or key in _NOTES:
            made[key] = value
        elif key not in _IGNORED:
            raise NotCarried(f"its schema has {quote(key)}: {quote(value, 60)}")
    if schema.get("nullable") is True and (types := made.get("type")):
        made["type"] = [*dict.fromkeys([*(types if isinstance(types, list) else [types]), "null"])]
    if also:
        made["allOf"] = [*made.get("allOf", []), *also]
    return made
