"""JSON values: conversion from Python, comparison, and the canonical form that is hashed."""

import dataclasses
import datetime
import hashlib
import json
import math
import os
import re
from collections import deque
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterator,
    Mapping,
    MappingView,
)
from contextlib import suppress
from enum import Enum
from types import SimpleNamespace
from typing import Any, TypeAlias

from evalgate.schema.errors import DefinitionError
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_DEPTH, MIB

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

readable = json.JSONEncoder(ensure_ascii=False).encode

# Python refuses to print integers much longer than this.
_MAX_INTEGER_BITS = 14_000
# This many characters are within the limit on a case, even at four bytes each.
_SURELY_SMALL = MAX_CASE_BYTES // 5


class TooLarge(DefinitionError):
    """A value is past the limit on size or nesting."""


def compact_encoder(*, sort_keys: bool, allow_nan: bool) -> Callable[[Json], str]:
    """Make a function that writes ASCII JSON with no spaces.

    `json.JSONEncoder` builds its C encoder anew for every value, which doubles a small one's cost.
    """
    module: Any = json.encoder
    refuse, quote = json.JSONEncoder().default, module.encode_basestring_ascii
    chunks = module.c_make_encoder(None, refuse, quote, None, ":", ",", sort_keys, False, allow_nan)

    def encode(value: Json) -> str:
        return "".join(chunks(value, 0))

    return encode


# ASCII, so that lone surrogates hash too and no machine's encoding matters.
canonical = compact_encoder(sort_keys=True, allow_nan=False)


def parse_json(text: str | bytearray, max_depth: int | None = MAX_DEPTH, **hooks: Any) -> Json:
    """Parses JSON text, refusing NaN and infinities. `hooks` go to `json.JSONDecoder`.

    Raises `TooLarge` for its nesting, and another `ValueError` for any other fault.
    """
    if not isinstance(text, str):
        text = text.decode(json.detect_encoding(text), "surrogatepass")
    hooks = {"parse_float": finite_float, "parse_constant": finite_float} | hooks
    with suppress(RecursionError):
        value = json.JSONDecoder(**hooks).decode(text)
        if max_depth is None or text.count("[") + text.count("{") <= max_depth:
            return value
        level: list[Json] = [[value]]
        for _ in range(max_depth + 1):
            level = [
                child
                for parent in level
                for child in (parent.values() if type(parent) is dict else parent)
                if type(child) is dict or type(child) is list
            ]
            if not level:
                return value
    raise TooLarge(f"nested past the limit of {MAX_DEPTH} levels")


def finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def content_hash(value: Json) -> str:
    return sha256(canonical(value))


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else readable(value)


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def objects_in(value: Json) -> list[JsonObject]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def strings_in(value: Json) -> Iterator[str]:
    """Every key and every string, at any depth."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict):
            pending += item.items()
        elif isinstance(item, list | tuple):
            pending += item


def json_equal(left: Json, right: Json) -> bool:
    """Equality as JSON means it: `true` is not `1`, and `1.0` is."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(json_equal(v, right[k]) for k, v in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(json_equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def copy_json(value: Json) -> Json:
    kind = type(value)
    if kind is not dict and kind is not list:
        return value
    copy = value.copy()
    for key, item in value.items() if kind is dict else enumerate(value):
        if type(item) is dict or type(item) is list:
            copy[key] = copy_json(item)
    return copy


def strict_json(value: object, where: str) -> Json:
    """A JSON copy of part of a definition. What has no single JSON form is refused."""
    if type(value) is str and len(value) < _SURELY_SMALL:
        return value
    if type(value) is dict and _is_small_and_only_text(value):
        return value.copy()
    return Converter(where).convert(value, 0)


def _is_small_and_only_text(fields: dict[object, object]) -> bool:
    size = 0
    for key, item in fields.items():
        if type(key) is not str or type(item) is not str:
            return False
        size += len(key) + len(item) + 2
    return size < _SURELY_SMALL


def lenient_json(value: object, where: str, stand_ins: dict[str, str] | None = None) -> Json:
    """A JSON copy of something a run produced. What JSON cannot hold becomes text.

    Text that only stands in for an unreadable object joins `stand_ins`, with the object's type.
    """
    converter = _LenientConverter(where)
    converter.stand_ins = stand_ins
    return converter.convert(value, 0)


def gradable_json(value: object, where: str) -> Json:
    """A JSON copy of an output. An object whose content graders could not read is refused."""
    return _GradableConverter(where).convert(value, 0)


class Converter:
    """Copies a value as JSON, counting its size so that shared references stay in the limit."""

    __slots__ = ("room", "where")

    def __init__(self, where: str) -> None:
        self.where = where
        self.room = MAX_CASE_BYTES

    def convert(self, value: Any, depth: int) -> Json:
        kind = type(value)
        self.room -= utf8_size(value) or 1 if kind is str else 2
        if self.room < 0:
            raise TooLarge(f"{self.where} is past the limit of {MAX_CASE_BYTES // MIB} MiB")
        if kind is str or kind is bool or value is None:
            return value
        if kind is int:
            if value.bit_length() > _MAX_INTEGER_BITS:
                raise TooLarge(f"{self.where} holds an integer of more than 4,000 digits")
            return value
        if kind is float:
            return value if math.isfinite(value) else self.foreign(value, depth)
        if depth >= MAX_DEPTH:
            raise TooLarge(
                f"{self.where} is nested past the limit of {MAX_DEPTH} levels, or contains itself"
            )
        depth += 1
        if kind is dict or (kind is not list and isinstance(value, Mapping)):
            return {self.key(key, depth): self.convert(item, depth) for key, item in value.items()}
        if kind is list or isinstance(value, list | tuple):
            return [self.convert(item, depth) for item in value]
        return self.convert(self.simplify(value, depth), depth - 1)

    def simplify(self, value: Any, depth: int) -> object:
        if isinstance(value, Enum):
            return value.value
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, int | float):
            return int(value) if isinstance(value, int) else float(value)
        if not isinstance(value, type):
            if dataclasses.is_dataclass(value):
                return {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
            if hasattr(type(value), "model_dump"):
                return value.model_dump(mode="json")
        return self.foreign(value, depth)

    def key(self, key: object, depth: int) -> str:
        text = self.convert(key, depth)
        return text if isinstance(text, str) else self.foreign_key(text)

    def foreign_key(self, key: Json) -> str:
        raise DefinitionError(f"{self.where} has the key {key!r}; JSON keys are text, so quote it")

    def foreign(self, value: Any, depth: int) -> Json:
        what = repr(value) if isinstance(value, float) else f"a {type(value).__name__}"
        if type(value).__name__ == "one_of":
            raise DefinitionError(
                f"{self.where} holds one_of(), which works only in a tool call's `args` and a "
                "mock's `input`"
            )
        raise DefinitionError(
            f"{self.where} holds {what}, which is not JSON. "
            "Use text, finite numbers, booleans, None, lists and dicts."
        )


class _LenientConverter(Converter):
    stand_ins: dict[str, str] | None = None

    def foreign_key(self, key: Json) -> str:
        return readable(key)

    def foreign(self, value: Any, depth: int) -> Json:
        if isinstance(value, Coroutine):
            raise DefinitionError(f"{self.where} holds a coroutine: put `await` before that call")
        if isinstance(value, Iterator | AsyncIterator):
            raise DefinitionError(
                f"{self.where} holds a {type(value).__name__} that was never read: "
                "join its chunks, or make it a list"
            )
        if isinstance(value, bytes | bytearray):
            return self.decode(value)
        if isinstance(value, set | frozenset):
            return sorted((self.convert(item, depth) for item in value), key=canonical)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(type(value), "tolist"):
            return value.tolist()
        return self.describe(value)

    def decode(self, data: bytes | bytearray) -> str:
        return data.decode(errors="replace")

    def describe(self, value: object) -> object:
        text = str(value)
        if self.stand_ins is not None and _is_unreadable(value):
            self.stand_ins[text] = type(value).__name__
        return text


class _GradableConverter(_LenientConverter):
    def simplify(self, value: Any, depth: int) -> object:
        if isinstance(value, memoryview):
            return value.tobytes()
        if isinstance(value, Coroutine):
            value.close()  # It is refused below, so Python need not warn of it too.
        simple = super().simplify(value, depth)
        if dataclasses.is_dataclass(value) and isinstance(simple, dict):
            # A result object's hidden fields hold clients and locks, not its answer.
            for field in dataclasses.fields(value):
                if field.name in simple and (not field.repr or field.name.startswith("_")):
                    simple[field.name] = lenient_json(simple[field.name], self.where)
        return simple

    def decode(self, data: bytes | bytearray) -> str:
        try:
            if 0 not in data:
                return data.decode()
        except UnicodeDecodeError:
            pass
        raise DefinitionError(
            f"{self.where} holds bytes that are not UTF-8 text: decode them, or leave them out"
        )

    def describe(self, value: object) -> object:
        if (content := _content(value)) is not None:
            return content
        for method in ("to_dict", "toDict", "as_dict"):
            if hasattr(type(value), method):
                return getattr(value, method)()
        remedy = "Return its text or its data, such as response.text or response.json()."
        if isinstance(value, Awaitable):
            remedy = "Put `await` before it."
        elif isinstance(value, BaseException):
            remedy = "Raise it, or return its message."
        elif callable(value):
            remedy = "Call it, and return the result."
        raise DefinitionError(
            f"{self.where} holds an object of type {type(value).__name__}, which has no JSON "
            f"form, so no grader could read it. {remedy}"
        )


def _is_unreadable(value: object) -> bool:
    try:
        return _content(value) is None
    except Exception:
        return True


def _content(value: Any) -> object:
    """The object's own text, or else its fields. None if it offers only a repr."""
    kind: Any = type(value)
    if isinstance(value, type | BaseException):
        return None
    if hasattr(kind, "__fields__") and hasattr(kind, "dict"):  # pydantic 1
        return value.dict()
    if isinstance(value, float | complex):
        return str(value)
    if kind.__str__ is not object.__str__:
        text = str(value)
        if not re.match(rf"<(?:[\w.<>]+\.)?{re.escape(kind.__name__)}[ :(\[>].*(?<=>)$", text):
            return text
    if isinstance(value, deque | range | MappingView):
        return list(value)  # type: ignore[arg-type]
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if hasattr(kind, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in kind.__attrs_attrs__}
    if hasattr(kind, "__struct_fields__"):  # msgspec
        return {name: getattr(value, name) for name in kind.__struct_fields__}
    return None
