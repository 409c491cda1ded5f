"""Parses JSON text into a value that the store and a reply can hold."""

import json
import math

from evalgate.schema.jsonvalue import Json, JsonObject, TooLarge
from evalgate.schema.limits import MAX_DEPTH

# A value at the limit sits some levels down in its request.
_MAX_LEVELS = MAX_DEPTH + 20
_TOO_DEEP = f"nested past the limit of {MAX_DEPTH} levels"


def parse_json(text: str | bytearray) -> Json:
    """Raises `TooLarge` for its nesting, and another `ValueError` for any other fault."""
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise TooLarge(_TOO_DEEP) from None
    level: list[Json] = [[value]]
    for _ in range(_MAX_LEVELS + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return value
    raise TooLarge(_TOO_DEEP)


def stored_output(detail: JsonObject) -> Json:
    """What a run returned, or its text if that is no such value, as when masking broke it."""
    try:
        return parse_json(detail["output"]) if detail["outputIsJson"] else detail["output"]
    except ValueError:
        return detail["output"]


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number
