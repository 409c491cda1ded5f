"""Validates graders' arguments, and returns each in the one form that is hashed."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated

from evalgate.graders.base import camel_case
from evalgate.schema.alternatives import as_pattern, choices, one_of
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.text import shorten


def describe(value: object) -> str:
    """Describe a value briefly, never by its default repr, which holds an address."""
    if isinstance(value, int) and value.bit_length() > 64:
        return "a very large integer"
    if value is None or isinstance(value, str | int | float):
        return shorten(repr(value), 80)
    return f"a value of type {type(value).__name__}"


def refusal(name: str, wanted: str, value: object) -> DefinitionError:
    return DefinitionError(f"{name} must be {wanted}; got {describe(value)}", path=camel_case(name))


def json_value(value: object, name: str) -> Json:
    try:
        return strict_json(value, name)
    except DefinitionError as error:
        raise DefinitionError(str(error), path=camel_case(name)) from None


def text(value: object, name: str) -> str:
    if not isinstance(value, str) or not value:
        raise refusal(name, "text, in quotes, and not empty", value)
    plain: str = json_value(value, name)
    return plain


def nonblank(value: object, name: str) -> str:
    checked = text(value, name)
    if checked.isspace():
        raise refusal(name, "more than blank space", value)
    return checked


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise refusal(name, "True or False", value)
    return value


def number(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise refusal(name, "an int or a float", value)
    if isinstance(value, float) and not math.isfinite(value):
        raise refusal(name, "a finite number", value)
    plain: float = json_value(value, name)
    # 3000.0 and 3000 are one definition. Past 2**53 the conversion would invent digits.
    return int(plain) if abs(plain) < 2**53 and plain == int(plain) else plain


def amount(value: object, name: str) -> float:
    checked = number(value, name)
    if checked < 0:
        raise refusal(name, "0 or more", value)
    return checked


def count(value: object, name: str) -> int:
    checked = amount(value, name)
    if not isinstance(checked, int):
        raise refusal(name, "a whole number", value)
    return checked


def sequence(value: object, name: str, example: str) -> Sequence[object]:
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        raise refusal(name, f"a list, such as {example}", value)
    return value


def names(value: object, name: str) -> list[str]:
    items = sequence(value, name, '["search", "reply"]')
    if not items:
        raise DefinitionError(f"{name} is empty, so any run would pass; list a name", path=name)
    return [text(item, f"{name}[{index}]") for index, item in enumerate(items)]


def texts(value: object, name: str) -> list[str]:
    items = sequence(value, name, '["refund", "credit"]')
    if not items:
        raise DefinitionError(f"{name} is empty, so nothing is looked for; list a text", path=name)
    return [text(item, f"{name}[{index}]") for index, item in enumerate(items)]


def tool_arguments(value: object, name: str = "args") -> JsonObject | None:
    if value is None:
        return None
    wanted = 'a dict, such as {"order_id": "1002"}'
    if not isinstance(value, Mapping | one_of):
        raise refusal(name, wanted, value)
    try:
        pattern: JsonObject = as_pattern(value, name)
    except DefinitionError as error:
        raise DefinitionError(str(error), path=camel_case(name)) from None
    for choice in choices(pattern):
        if not isinstance(choice, dict):
            raise refusal(name, f"{wanted}, or one_of such dicts", choice)
    return pattern


# Types for a grader's fields. Each value other than the default goes through the validator.
Text = Annotated[str, text]
Texts = Annotated[Sequence[str], texts]
Flag = Annotated[bool, flag]
Amount = Annotated[float, amount]
Count = Annotated[int, count]
OptionalCount = Annotated[int | None, count]
Names = Annotated[Sequence[str], names]
