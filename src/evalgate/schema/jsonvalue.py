"""JSON values: conversion from Python, comparison, and the canonical form that is hashed."""

import dataclasses
import datetime
import hashlib
import json
import math
import os
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from enum import Enum
from typing import Any, TypeAlias

from evalgate.schema.errors import DefinitionError
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_DEPTH, MIB

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

# ASCII, so that lone surrogates hash too and no machine's encoding matters.
canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode
readable = json.JSONEncoder(ensure_ascii=False).encode

# Python refuses to print integers much longer than this.
_MAX_INTEGER_BITS = 14_000


class TooLarge(DefinitionError):
    """A value is past the limit on size or nesting."""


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


def json_equal(left: Json, right: Json) -> bool:
    """Equality as JSON means it: `true` is not `1`, and `1.0` is."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(json_equal(v, right[k]) for k, v in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(json_equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def copy_json(value: Json) -> Json:
    if type(value) is dict:
        return {key: copy_json(item) for key, item in value.items()}
    if type(value) is list:
        return [copy_json(item) for item in value]
    return value


def strict_json(value: object, where: str) -> Json:
    """A JSON copy of part of a definition. What has no single JSON form is refused."""
    return _Converter(where).convert(value, 0)


def lenient_json(value: object, where: str) -> Json:
    """A JSON copy of something a run produced. What JSON cannot hold becomes text."""
    return _LenientConverter(where).convert(value, 0)


class _Converter:
    """Counts size as it copies, so shared references cannot expand past the limit unnoticed."""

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
        if isinstance(value, dict | Mapping):
            return {self.key(key, depth): self.convert(item, depth) for key, item in value.items()}
        if isinstance(value, list | tuple):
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
        raise DefinitionError(
            f"{self.where} holds {what}, which is not JSON. "
            "Use text, finite numbers, booleans, None, lists and dicts."
        )


class _LenientConverter(_Converter):
    __slots__ = ()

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
            return value.decode(errors="replace")
        if isinstance(value, set | frozenset):
            return sorted((self.convert(item, depth) for item in value), key=canonical)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(type(value), "tolist"):
            return value.tolist()
        return str(value)
