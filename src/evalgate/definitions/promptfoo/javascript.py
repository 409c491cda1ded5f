"""Converts JSON values as JavaScript does, which promptfoo's templates rest on."""

import json
import math
import re
from typing import Any, Final

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, finite_float, parse_json, readable
from evalgate.targets.agents.agent import array_index, js_number

UNDEFINED: Final[Any] = object()
NOT_JSON: Final[Any] = object()
SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class NotCarried(DefinitionError):
    """Something of promptfoo's that has no exact equivalent here. The message names it."""


def is_truthy(value: Json) -> bool:
    return isinstance(value, list | dict) or (value is not UNDEFINED and bool(value))


def to_text(value: Json) -> str:
    """Convert as `String(value)` does."""
    if value is UNDEFINED:
        return "undefined"
    if isinstance(value, list):
        return join(value, ",")
    if isinstance(value, dict):
        return "[object Object]"
    return value if isinstance(value, str) else stringify(value)


def to_number(value: Json) -> float:
    """Convert as `Number(value)` does, for decimal text."""
    if value is None or isinstance(value, int | float):
        return float(value or 0)
    text = to_text(value).strip(SPACE) or "0"
    return (
        float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text, re.I) else math.nan
    )


def join(items: list[Json], separator: str) -> str:
    return separator.join("" if x is None or x is UNDEFINED else to_text(x) for x in items)


def entries(value: JsonObject) -> list[tuple[str, Json]]:
    """List an object's entries. Keys that are whole numbers come first, by value."""

    def rank(entry: tuple[str, Json]) -> float:
        index = array_index(entry[0])
        return math.inf if index is None else index

    return sorted(value.items(), key=rank)


def stringify(value: Json, indent: str = "", margin: str = "\n") -> str:
    """Write JSON as `JSON.stringify` does."""
    inner = margin + indent
    if isinstance(value, dict):
        colon, ends = ": " if indent else ":", "{}"
        defined = (entry for entry in entries(value) if entry[1] is not UNDEFINED)
        parts = [readable(key) + colon + stringify(item, indent, inner) for key, item in defined]
    elif isinstance(value, list):
        parts, ends = [stringify(item, indent, inner) for item in value], "[]"
    elif isinstance(value, float):
        return js_number(value)
    else:
        return "null" if value is UNDEFINED else readable(value)
    if indent and parts:
        return ends[0] + inner + f",{inner}".join(parts) + margin + ends[1]
    return ends[0] + ",".join(parts) + ends[1]


def parsed(text: str) -> Json:
    """Parse as `JSON.parse` does, or return NOT_JSON."""
    try:
        return parse_json(text, parse_float=finite_float, parse_constant=finite_float)
    except (json.JSONDecodeError, ValueError):
        return NOT_JSON
