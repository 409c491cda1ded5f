"""Spells the ids of retrieved passages, wherever they come from."""

from evalgate.schema.jsonvalue import Json


def passage_id(value: Json) -> str | None:
    """Spell an id, so that 7, 7.0 and "7" are one. None if the value cannot be an id."""
    if isinstance(value, str):
        return value.strip() or None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) is int or type(value) is float else None
