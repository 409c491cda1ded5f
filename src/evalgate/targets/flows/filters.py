"""Compiles a trigger's filter, which is written in CEL."""

import importlib.util
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.text import quote, shorten

if TYPE_CHECKING:
    from cel import Program

Filter = Callable[[JsonObject], bool]

EXAMPLE = '"if": "event.data.workflow == \'draft\'"'
_MAX_FILTER_LENGTH = 2_000
_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_LIBRARIES = {"google", "optional"}
_BOUND_BY_MACRO = r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)"
_FIELD_IS_TEXT = (
    r"(?a) *event\.(name|data(?:\.(?!(?:in|true|false|null)\b)[A-Za-z_]\w*)+) *== *"
    r"""('[^'\\\r\n]*'|"[^"\\\r\n]*") *"""
)


def compile_filter(source: object) -> Filter:
    """Turn a filter into a test of an event, which raises on an event that lacks what it reads."""
    if not isinstance(source, str) or not source.strip() or len(source) > _MAX_FILTER_LENGTH:
        raise DefinitionError(
            f"a filter is a CEL expression of at most {_MAX_FILTER_LENGTH:,} characters, "
            f"such as {EXAMPLE}"
        )
    if plain := re.fullmatch(_FIELD_IS_TEXT, source):
        path, text = plain[1].split("."), plain[2][1:-1]
        return lambda event: _field(event, path) == text
    program = _compile_cel(source)
    return lambda event: program.execute({"event": event}) is True


def can_compile(source: str) -> bool:
    """Whether this installation has what the filter needs."""
    return bool(re.fullmatch(_FIELD_IS_TEXT, source) or importlib.util.find_spec("cel"))


def _field(value: Any, path: list[str]) -> object:
    for key in path:
        value = value[key]
    return value


def _compile_cel(source: str) -> "Program":
    if not can_compile(source):
        raise DefinitionError(
            f"the filter {quote(source)} needs the extra `cel`. Install it from your clone of "
            "evalgate: pip install 'path/to/evalgate[cel]'. Without it, a filter compares one "
            f"field with a text, like {EXAMPLE}."
        )
    import cel

    try:
        program = cel.compile(source)
    except ValueError as error:
        cause = shorten(str(error).partition("ERROR: <input>:")[2].partition("\n")[0], 120)
        fault: str | None = cause or "it cannot be parsed"
    else:
        fault = _never_matches(program, source)
    if fault:
        raise DefinitionError(
            f"the filter {quote(source)} is not valid CEL: {fault}. Write it like {EXAMPLE}."
        )
    return program


def _never_matches(program: "Program", source: str) -> str | None:
    """Explain a filter that parses but can never match, or return None."""
    known = {"event", *_TYPES, *_LIBRARIES, *re.findall(_BOUND_BY_MACRO, source)}
    for name in program.variables():
        if name not in known:
            return f"{name!r} is not defined; a filter reads event.name and event.data"
    try:
        value = program.execute({"event": {"name": "", "data": {}}})
    except Exception as error:
        # Anything else may come from this event's lack of data.
        undefined = re.match(r"Undefined variable or function: ('\w+')", str(error))
        if undefined:
            return f"there is no function {undefined[1]}"
    else:
        if not isinstance(value, bool):
            return "it must be true or false"
    unquoted = re.sub(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", "", source)
    for name in re.findall(r"(?<![\w.])event\.(\w+)\b(?!\()", unquoted):
        if name not in ("name", "data"):
            return f"an event has a name and data, so write event.data.{name}"
    return None
