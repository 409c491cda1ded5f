"""Reads the fields of an agent or a flow, so that every error carries its path."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonvalue import JsonObject, strict_json
from evalgate.schema.text import shorten
from evalgate.targets.templates import Template


def camel_case(key: object) -> str:
    return re.sub(r"(?<=[a-z])_([a-z])", lambda found: found[1].upper(), str(key))


def is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def is_number(value: object) -> bool:
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))


def is_count(value: object) -> bool:
    return type(value) is int and value >= 1


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def is_object(value: object) -> bool:
    return isinstance(value, Mapping)


@contextmanager
def inside(path: str, subject: str | None = None) -> Iterator[None]:
    """Puts `path` in front of an error's, and `subject` in front of its message."""
    try:
        yield
    except DefinitionError as error:
        located = error.within(subject or "", path)
        raise (located if subject else DefinitionError(str(error), path=located.path)) from None


class Fields:
    """An object whose keys may be camelCase or snake_case. A null is a field left out."""

    def __init__(self, given: object, what: str) -> None:
        if not isinstance(given, Mapping):
            raise DefinitionError(f"{what} must be an object; got {shorten(repr(given))}")
        self.left = {camel_case(key): value for key, value in given.items()}
        self._known: list[str] = []
        if len(self.left) < len(given):
            raise DefinitionError(f"{what} has one key in two spellings; keep one")

    def take(
        self,
        key: str,
        fits: Callable[[Any], bool],
        wanted: str,
        *,
        also: tuple[str, ...] = (),
        required: bool = False,
    ) -> Any:
        """Remove a field, validate it and return it. `also` lists its other names."""
        self._known += [key, *also]
        given = {n: v for n in (key, *also) if (v := self.left.pop(n, None)) is not None}
        if not given:
            if required:
                raise DefinitionError(f"{key} is missing; it must be {wanted}", path=key)
            return None
        (name, value), *others = given.items()
        for other, twin in others:
            if twin != value:
                raise DefinitionError(f"{name} and {other} are one field; keep one", path=other)
        if not fits(value):
            raise DefinitionError(f"{name} must be {wanted}; got {shorten(repr(value))}", path=name)
        return value

    def text(self, key: str, *, also: tuple[str, ...] = (), required: bool = False) -> Any:
        return self.take(key, is_text, "text", also=also, required=required)

    def optional_text(self, key: str) -> str | None:
        """Take a text field, reading empty text as None."""
        return self.take(key, lambda value: isinstance(value, str), "text") or None

    def labels(self, *keys: str) -> JsonObject:
        return {key: text for key in keys if (text := self.optional_text(key))}

    def finish(self) -> None:
        for key, value in self.left.items():
            if value is not None:
                hint = suggestion(key, self._known)
                raise DefinitionError(f"{shorten(key)!r} is not supported. {hint}", path=key)


def template(source: object, key: str) -> Template:
    try:
        return Template(strict_json(source, key))
    except DefinitionError as error:
        raise DefinitionError(str(error), path=key) from None
