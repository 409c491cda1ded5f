"""Reads a stored run's output."""

from evalgate.schema.jsonvalue import Json, JsonObject, parse_json


def stored_output(detail: JsonObject) -> Json:
    """What a run returned, or its text if that is no such value, as when masking broke it."""
    try:
        return parse_json(detail["output"]) if detail["outputIsJson"] else detail["output"]
    except ValueError:
        return detail["output"]
