"""Fills `{{variable}}` placeholders. They are found once, so a value is never read as one."""

import re
from collections.abc import Collection, Iterable, Iterator

from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonpath import JsonPath, NoSuchField, format_path, parse_path, value_at
from evalgate.schema.jsonvalue import Json, JsonObject, TooLarge, as_text, lenient_json
from evalgate.schema.limits import MAX_OUTPUT_BYTES, MIB
from evalgate.schema.text import shorten
from evalgate.targets.base import TurnInput

# The placeholders that each turn of a conversation fills.
TURN_VARIABLES = ("message", "session_id")
_PLACEHOLDER = re.compile(r"\{\{\s*+([^\W\d][^{}]*+)\}\}")


class Template:
    """Text, or any JSON value whose texts are templates."""

    def __init__(self, source: Json) -> None:
        self.source = source
        self._parts = {text: _split(text) for text in _texts(source)}
        self.paths = [p for parts in self._parts.values() for p in parts if isinstance(p, tuple)]

    def value(self, variables: JsonObject) -> Json:
        """Fill the template. A text that is one placeholder keeps its variable's type."""
        return lenient_json(self._fill(self.source, variables), "a filled template")

    def text(self, variables: JsonObject) -> str:
        return as_text(self.value(variables))

    def _fill(self, source: Json, variables: JsonObject) -> Json:
        if isinstance(source, dict):
            return {key: self._fill(item, variables) for key, item in source.items()}
        if isinstance(source, list):
            return [self._fill(item, variables) for item in source]
        if not isinstance(source, str):
            return source
        values = [p if isinstance(p, str) else _look_up(p, variables) for p in self._parts[source]]
        return values[0] if len(values) == 1 else _join(values)


def turn_variables(turn: TurnInput) -> JsonObject:
    return turn.variables | {"message": turn.message, "session_id": turn.session_id}


def check_paths(paths: Iterable[JsonPath], given: JsonObject, produced: Collection[str]) -> None:
    """Refuse placeholders with no value. `produced` names the variables that earlier steps set."""
    for path in paths:
        name = str(path[0])
        if name in produced:
            continue
        if name not in given:
            known = [*given, *produced]
            hint = f" {suggestion(name, known)}" if known else ""
            raise DefinitionError(
                f"{_written(path)} is used, but nothing defines {shorten(name)!r}. "
                f"Add it to the case's variables.{hint}",
                path="input.variables",
            )
        _look_up(path, given)


def _look_up(path: JsonPath, variables: JsonObject) -> Json:
    try:
        return value_at(variables, path)
    except NoSuchField as error:
        raise DefinitionError(
            f"{_written(path)} has no value: {error}", path="input.variables"
        ) from None


def _written(path: JsonPath) -> str:
    return "{{" + shorten(format_path(path)) + "}}"


def _join(values: list[Json]) -> str:
    texts, size = [], 0
    for text in map(as_text, values):
        texts.append(text)
        size += len(text)
        if size > MAX_OUTPUT_BYTES:
            raise TooLarge(f"a filled template is past the limit of {MAX_OUTPUT_BYTES // MIB} MiB")
    return "".join(texts)


def _split(text: str) -> list[str | JsonPath]:
    pieces = enumerate(_PLACEHOLDER.split(text))
    return [parse_path(piece.rstrip()) if at % 2 else piece for at, piece in pieces if piece]


def _texts(source: Json) -> Iterator[str]:
    if isinstance(source, str):
        yield source
    elif isinstance(source, dict | list):
        for item in source.values() if isinstance(source, dict) else source:
            yield from _texts(item)
