"""Defines `one_of`, and matches a tool call's arguments against those that were expected."""

from typing import Any

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Converter, Json, JsonObject, json_equal

KEY = "$oneOf"
_NEAR_KEYS = ("$oneof", "$anyof")


class one_of:
    """Accepts any of its values, anywhere in a grader's `args` or a mock's `input`."""

    __slots__ = ("values",)

    def __init__(self, *values: object) -> None:
        if not values:
            raise DefinitionError('one_of() needs a value, as in one_of("NYC", "New York")')
        self.values = values

    def __repr__(self) -> str:
        return f"one_of({', '.join(map(repr, self.values))})"


class _PatternConverter(Converter):
    def simplify(self, value: Any, depth: int) -> object:
        return {KEY: value.values} if isinstance(value, one_of) else super().simplify(value, depth)


def as_pattern(value: object, where: str) -> Json:
    """Copy expected arguments as JSON, with each `one_of` in its wire form, and validate those."""
    pattern = _PatternConverter(where).convert(value, 0)
    _validate(pattern, where)
    return pattern


def _validate(pattern: Json, where: str) -> None:
    if isinstance(pattern, list):
        for index, item in enumerate(pattern):
            _validate(item, f"{where}[{index}]")
    elif isinstance(pattern, dict):
        for key, item in pattern.items():
            if key == KEY and not alternatives(pattern):
                raise DefinitionError(
                    f'in {where}, "{KEY}" must be the only key and list at least one value, as in '
                    f'{{"{KEY}": ["NYC", "New York"]}}'
                )
            if key != KEY and key.lower().replace("_", "").replace("-", "") in _NEAR_KEYS:
                raise DefinitionError(f'{where} has the key "{key}". Did you mean "{KEY}"?')
            _validate(item, f"{where}.{key}")


def alternatives(pattern: Json) -> list[Json]:
    """List the values of a `one_of`. Anything else has none."""
    values = pattern.get(KEY) if isinstance(pattern, dict) and len(pattern) == 1 else None
    return values if isinstance(values, list) else []


def choices(pattern: Json) -> list[Json]:
    """List what a pattern may be, with any `one_of` at its top opened up."""
    return [choice for each in alternatives(pattern) for choice in choices(each)] or [pattern]


def has_alternatives(pattern: Json) -> bool:
    if isinstance(pattern, dict):
        return KEY in pattern or any(map(has_alternatives, pattern.values()))
    return isinstance(pattern, list) and any(map(has_alternatives, pattern))


def matches(pattern: Json, value: Json) -> bool:
    """Whether the value equals the pattern, for some choice at each `one_of`."""
    if values := alternatives(pattern):
        return any(matches(each, value) for each in values)
    if isinstance(pattern, dict) and isinstance(value, dict):
        return pattern.keys() == value.keys() and includes(pattern, value)
    if isinstance(pattern, list) and isinstance(value, list):
        return len(pattern) == len(value) and all(map(matches, pattern, value))
    return json_equal(pattern, value)


def includes(wanted: Json, given: JsonObject) -> bool:
    """Whether the arguments have each key that is wanted, with a matching value."""
    return any(
        isinstance(choice, dict)
        and all(key in given and matches(value, given[key]) for key, value in choice.items())
        for choice in choices(wanted)
    )
