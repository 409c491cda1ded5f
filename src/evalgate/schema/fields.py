"""Declares how a dataclass's fields appear in JSON: their keys, limits and defaults."""

import dataclasses
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeAlias, get_type_hints

from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.limits import MAX_VALUE
from evalgate.schema.secrets import mask, mask_json


class Limits:
    """Constrains a value that arrives as JSON. Takes the keywords of `pydantic.Field`."""

    def __init__(self, **keywords: Any) -> None:
        self.keywords = keywords


class RequestLimits(Limits):
    """Constrains a value in a request only, and not in what evalgate wrote."""


class Check:
    """Passes a value in a request through `function`, which may raise `ValueError`."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self.function = function


class ReadAs:
    """Validates a value that arrives as JSON as another type than it is declared with."""

    def __init__(self, hint: object) -> None:
        self.hint = hint


class Default:
    """Lets a request leave a field out, and gives it `make()`. `REQUIRED` forbids that."""

    def __init__(self, make: Callable[[], object] | None) -> None:
        self.make = make


class Key:
    """Names a field's JSON key, where that is not its name in camelCase."""

    def __init__(self, key: str) -> None:
        self.key = key


class WhenSet:
    """Leaves a field out of the JSON while it is empty or false."""


REQUIRED = Default(None)
WHEN_SET = WhenSet()
# The field is neither written nor read.
LOCAL = Key("")


def _storable(value: object) -> Json:
    return mask_json(strict_json(value, "it"))


Text: TypeAlias = Annotated[str, Check(mask)]
Value: TypeAlias = Annotated[Any, Check(_storable)]
Object: TypeAlias = Annotated[JsonObject, Check(_storable)]
Id: TypeAlias = Annotated[str, Limits(min_length=1, max_length=200)]
Count: TypeAlias = Annotated[int, Limits(ge=0, lt=2**63), RequestLimits(le=2**31 - 1)]
Amount: TypeAlias = Annotated[float, Limits(ge=0, lt=2**63), RequestLimits(le=1e12)]
Milliseconds: TypeAlias = Annotated[float, Limits(ge=-1e12, le=1e12)]
Number: TypeAlias = Annotated[float, Limits(strict=True, ge=-MAX_VALUE, le=MAX_VALUE)]
OR_NULL = Default(lambda: None)


class JsonField(NamedTuple):
    name: str
    key: str
    hint: Any
    has_default: bool
    request_default: Default | None
    # What stands for an absent key: None, or `...` in a field of that default, whose null counts.
    absent: object
    when_set: bool


@cache
def json_fields(cls: type) -> list[JsonField]:
    """The fields that a dataclass has in JSON, with those of the dataclass that it inlines."""
    hints, found = get_type_hints(cls, include_extras=True), []
    for field in dataclasses.fields(cls):
        marks = {type(mark): mark for mark in getattr(hints[field.name], "__metadata__", ())}
        first, *rest = field.name.split("_")
        key = marks[Key].key if Key in marks else first + "".join(map(str.capitalize, rest))
        required = field.default is field.default_factory is dataclasses.MISSING
        if key:
            hint, absent = hints[field.name], ... if field.default is ... else None
            default, when_set = marks.get(Default), WhenSet in marks
            found.append(JsonField(field.name, key, hint, not required, default, absent, when_set))
    return found + json_fields(cls.INLINE) if hasattr(cls, "INLINE") else found
