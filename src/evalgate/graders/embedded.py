"""Finds every JSON object in a text, and on request what only resembles one."""

import json
import re
import time
from collections.abc import Iterator
from typing import Any

from evalgate.graders.patterns import TIME_LIMIT_SECONDS
from evalgate.graders.reading import NotJson, read_json
from evalgate.schema.errors import GraderError
from evalgate.schema.jsonvalue import Json

_BRACE = re.compile(r"[{}]")
_STRING_OR_COMMENT = re.compile(
    r"""("(?:[^"\\\n]|\\.)*+"?|(?<![A-Za-z])'(?:[^'\n]|'(?=[A-Za-z]))*+'?|://[^\s"]*+)|//+"""
)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
# YAML is slow to parse, so a longer object is read as if it were cut off here.
_LENIENT_CHARACTERS = 100_000
_QUESTION_MARK = "\ue03f"
_decoder = json.JSONDecoder()


def embedded_objects(text: str, *, lenient: bool = False) -> Iterator[Json]:
    """Yield each outermost object. Raises GraderError if a text's braces take too long."""
    due, start = time.thread_time() + TIME_LIMIT_SECONDS, text.find("{")
    while start >= 0:
        if time.thread_time() > due:
            raise GraderError(
                f"the search for JSON ran past the limit of {TIME_LIMIT_SECONDS} s on this output"
            )
        found = _strict(text, start) or (_lenient(text, start) if lenient else None)
        if found:
            yield found[0]
        start = text.find("{", found[1] if found else start + 1)


def _strict(text: str, start: int) -> tuple[Json, int] | None:
    try:
        end = _decoder.raw_decode(text, start)[1]
        return read_json(text[start:end]), end
    except (ValueError, RecursionError, NotJson):
        return None


def _lenient(text: str, start: int) -> tuple[Json, int] | None:
    """Read a YAML flow mapping, which may have `//` comments and lack its closing braces."""
    import yaml

    depth, end = 0, min(len(text), start + _LENIENT_CHARACTERS)
    for brace in _BRACE.finditer(text, start, end):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            end = brace.end()
            break
    if start + 1 == len(text):
        return None
    source = _STRING_OR_COMMENT.sub(lambda found: found[1] or "#", text[start:end] + "}" * depth)
    # PyYAML ends a plain text at a question mark, and takes no tab; YAML 1.2 allows both.
    source = source.replace("?", _QUESTION_MARK).replace("\t", " ")
    try:
        return _value(yaml.compose(source, yaml.BaseLoader), set()), end
    except (yaml.YAMLError, ValueError, RecursionError):
        return None


def _value(node: Any, seen: set[int]) -> Json:
    """Convert a YAML node by the core schema of YAML 1.2, in which `no` is text."""
    if id(node) in seen:
        raise ValueError("an alias can stand for a value of any size")
    seen.add(id(node))
    if node.id == "mapping":
        return {str(_value(key, seen)): _value(item, seen) for key, item in node.value}
    if node.id == "sequence":
        return [_value(item, seen) for item in node.value]
    text = node.value.replace(_QUESTION_MARK, "?")
    if node.style:
        return text
    if text.lower() in _WORDS and text in (text.lower(), text.title(), text.upper()):
        return _WORDS[text.lower()]
    return float(text) if _NUMBER.fullmatch(text) else text
