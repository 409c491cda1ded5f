"""Paths into JSON values, such as `a.b[0].c` or `$["a.b"][-1]`."""

import json
import re
from collections.abc import Iterable
from typing import TypeAlias

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, json_equal, readable
from evalgate.schema.lazy_regex import lazy_regex
from evalgate.schema.text import plural, quote, shorten
from evalgate.schema.typography import look_alike

JsonPath: TypeAlias = tuple[str | int, ...]

_SEGMENT = lazy_regex(
    r"""\.(?P<key>[^.\[\]]+)
      | \[(?: (?P<index>-?[0-9]{1,18})
            | (?P<double>"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+")
            | '(?P<single>[^']*)'
          )\]""",
    re.VERBOSE,
)
_PLAIN_KEY = lazy_regex(r"[\w-]+")
_INDEX_KEY = lazy_regex(r"[0-9]{1,18}")


class NoSuchField(LookupError):
    """A path leads nowhere. The message says where it ended, and what was there."""


def parse_path(text: str) -> JsonPath:
    """Splits a path into keys and indexes. `$`, which may be left out, is the whole value."""
    if text == "$" or text.startswith(("$.", "$[")):
        rest = text[1:]
    else:
        rest = text if text.startswith("[") else f".{text}"
    path: list[str | int] = []
    position = 0
    while position < len(rest):
        found = _SEGMENT.match(rest, position)
        if found is None or found["key"] == "*":
            raise DefinitionError(
                f"invalid path {quote(text)}. Write keys and indexes, as in items[0].name, "
                'with no wildcard; a key that holds a dot is ["a.b"].',
                path="path",
            )
        if found["index"]:
            path.append(int(found["index"]))
        elif found["double"]:
            path.append(json.loads(found["double"]))
        else:
            path.append(found["key"] or found["single"])
        position = found.end()
    return tuple(path)


def format_path(path: Iterable[str | int]) -> str:
    text = "".join(
        f".{part}"
        if isinstance(part, str) and _PLAIN_KEY.fullmatch(part)
        else f"[{readable(part)}]"
        for part in path
    )
    return text.removeprefix(".") or "$"


def value_at(value: Json, path: JsonPath) -> Json:
    """The value at a path, or NoSuchField. On a list, `items.0` means `items[0]`."""
    for depth, part in enumerate(path):
        if isinstance(value, list) and isinstance(part, str) and _INDEX_KEY.fullmatch(part):
            part = int(part)
        if isinstance(part, int):
            present = isinstance(value, list) and -len(value) <= part < len(value)
        else:
            present = isinstance(value, dict) and part in value
        if not present:
            raise NoSuchField(
                f"{place(path[:depth])} {_contents(value)}{_similar_key(part, value)}"
            )
        value = value[part]
    return value


def first_difference(wanted: Json, got: Json, path: JsonPath = ()) -> str | None:
    """A sentence on the first place where two values differ as JSON, if they do."""
    if json_equal(wanted, got):
        return None
    while (part := _differing_part(wanted, got)) is not None:
        wanted, got, path = wanted[part], got[part], (*path, part)
    if isinstance(wanted, dict) and isinstance(got, dict):
        for key in wanted:
            if key not in got:
                missing = f"{place((*path, key))} to be {quote(wanted[key])}, but it is missing"
                return f"expected {missing}{_similar_key(key, got)}"
        key = next(key for key in got if key not in wanted)
        return f"expected no {place((*path, key))}, but it is {quote(got[key])}"
    hint = look_alike(wanted, got) if isinstance(wanted, str) and isinstance(got, str) else ""
    return f"expected {place(path)} to be {quote(wanted)}, but it is {quote(got)}{hint}"


def _similar_key(key: str | int, value: Json) -> str:
    if isinstance(key, str) and isinstance(value, dict):
        for other in value:
            if hint := look_alike(key, other):
                return f". The key {quote(other)} only looks the same{hint}"
    return ""


def place(path: JsonPath) -> str:
    """A path as the subject of a sentence."""
    return shorten(format_path(path)) if path else "the top level"


def _differing_part(wanted: Json, got: Json) -> str | int | None:
    parts: Iterable[str | int] = ()
    if isinstance(wanted, dict) and isinstance(got, dict):
        parts = (key for key in wanted if key in got)
    elif isinstance(wanted, list) and isinstance(got, list) and len(wanted) == len(got):
        parts = range(len(wanted))
    return next((part for part in parts if not json_equal(wanted[part], got[part])), None)


def _contents(value: Json) -> str:
    if isinstance(value, dict) and value:
        return f"has only the keys {quote(list(value))}"
    if isinstance(value, list):
        return f"is a list of {plural(len(value), 'item')}"
    return f"is {quote(value)}"
