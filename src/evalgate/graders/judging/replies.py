"""Reads a model's reply as one JSON object. It is parsed whole, and never searched or repaired."""

import json
import re
from typing import NamedTuple, get_args

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.results import JudgeVerdict
from evalgate.schema.text import quote

_VERDICTS = get_args(JudgeVerdict)
_END_OF_THOUGHT = re.compile(r"</think(?:ing)?>")
_FENCED = re.compile(r"(```|~~~)(?:json)?(.*)\1", re.DOTALL | re.IGNORECASE)


class Unusable(Exception):
    """A reply that cannot be used. The message completes the sentence "the reply ..."."""


class Ruling(NamedTuple):
    verdict: JudgeVerdict
    reasoning: str
    cited: list[tuple[str, int]]


def object_schema(**properties: JsonObject) -> JsonObject:
    """Build an object's schema in the closed form that providers' strict modes require."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


RULING_SCHEMA = object_schema(
    reasoning={"type": "string"},
    verdict={"type": "string", "enum": list(_VERDICTS)},
    evidence={
        "type": "array",
        "items": object_schema(
            kind={"type": "string", "enum": ["message", "tool_call"]}, index={"type": "integer"}
        ),
    },
)


def read_object(reply: str) -> JsonObject:
    """Parse a reply as one JSON object, which may follow a think block or be in a code fence."""
    return _locate(reply)[0]


def read_ruling(reply: str, graded: str = "") -> Ruling:
    """Parse a judge's verdict, refusing a pass that is copied from the `graded` text."""
    found, source = _locate(reply)
    verdict, reasoning = found.get("verdict"), found.get("reasoning")
    if verdict not in _VERDICTS:
        raise Unusable(f'has no "verdict" of pass, fail or insufficient_evidence: {quote(found)}')
    if not isinstance(reasoning, str):
        raise Unusable(f'has no "reasoning" text: {quote(found)}')
    if verdict == "pass" and "".join(source.split()) in "".join(graded.split()):
        raise Unusable("only repeats a verdict that the graded run holds")
    evidence = found.get("evidence")
    cited = [
        (item["kind"], item["index"])
        for item in (evidence if isinstance(evidence, list) else ())
        if isinstance(item, dict)
        and isinstance(item.get("kind"), str)
        and type(item.get("index")) is int
    ]
    return Ruling(found["verdict"], reasoning, cited)


def _locate(reply: str) -> tuple[JsonObject, str]:
    if not reply.strip():
        raise Unusable("is empty")
    # Only the first closing tag counts: a later one may be part of a quotation.
    for text in (reply, *_END_OF_THOUGHT.split(reply, maxsplit=1)[1:]):
        fenced = _FENCED.fullmatch(text.strip())
        source = fenced[2] if fenced else text
        try:
            value = json.loads(source.strip(), object_pairs_hook=_unambiguous, strict=False)
        except (ValueError, RecursionError):
            continue
        if isinstance(value, dict):
            return value, source
    raise Unusable(f"is not one JSON object: {quote(reply)}")


def _unambiguous(pairs: list[tuple[str, Json]]) -> JsonObject:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise Unusable("gives one key twice")
    return found
