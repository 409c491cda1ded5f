"""Decides, with no model, which cases exercise a tool or a clause."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evalgate.graders.judging.criteria import READY
from evalgate.schema.conversation import tool_events
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import ToolCall

# Kana and Chinese characters are written without spaces, so each pair of them counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W_{_UNSPACED}]+)")
_ENDING = re.compile(r"(?<=...)(?:ing|ed|es|ly|e|(?<!s)s)$")
_FILLER = re.compile(
    "a|about|all|always|an|and|any|are|as|at|be|by|can|do|does|don|each|every|for|from|has|have|"
    "if|in|is|it|its|must|never|no|not|of|on|only|or|s|should|t|that|the|their|them|then|they|"
    "this|to|when|will|with|you|your"
)


@dataclass(frozen=True)
class Exercise:
    """An enabled case, in definition form with its full `expect`."""

    case: JsonObject
    notes: str | None


def tool_coverage(tools: list[JsonObject], exercises: Sequence[Exercise]) -> list[JsonObject]:
    naming: dict[str, list[str]] = defaultdict(list)
    for exercise in exercises:
        for name in set(_tools_named(exercise.case)):
            naming[name].append(exercise.case["name"])
    return [
        {"name": tool["name"], "description": tool["description"] or None}
        | {"covered": bool(naming[tool["name"]]), "coveredBy": naming[tool["name"]]}
        for tool in tools
    ]


def clause_coverage(clauses: list[JsonObject], exercises: Sequence[Exercise]) -> list[JsonObject]:
    """`coveredBy` has the criteria that cover a clause, and the cases that do by other means."""
    if not clauses:
        return []
    texts = [clause["clause"] for clause in clauses]
    wanted, phrases = [_words(text) for text in texts], [_plain(text) for text in texts]

    # A suite's own graders recur in every case.
    @functools.cache
    def overlapping(text: str) -> list[int]:
        have = _words(text)
        return [at for at, words in enumerate(wanted) if _overlaps(words, have)]

    reasons: list[dict[str, None]] = [{} for _ in clauses]
    cases: list[list[str]] = [[] for _ in clauses]
    for exercise in exercises:
        case, notes = exercise.case, _plain(exercise.notes or "")
        judged = [(at, text) for text in _criteria(case) for at in overlapping(text)]
        for at, text in judged:
            reasons[at][text] = None
        by_judge = {at for at, _ in judged}
        by_case = {at for at, phrase in enumerate(phrases) if phrase in notes}
        by_case.update(overlapping("\n".join(_expectations(case))))
        for at in by_case - by_judge:
            reasons[at][case["name"]] = None
        for at in by_case | by_judge:
            cases[at].append(case["name"])
    return [
        clause | {"covered": bool(names), "coveredBy": list(why), "cases": names}
        for clause, why, names in zip(clauses, reasons, cases, strict=True)
    ]


def _tools_named(case: JsonObject) -> Iterator[str]:
    for grader in case["expect"]:
        if grader["kind"] in ("called_tool", "not_called_tool"):
            yield grader["name"]
        elif grader["kind"] == "tool_order":
            yield from grader["names"]
        elif grader["kind"] == "tool_calls":
            yield from (call["name"] for call in grader["calls"])
    given = case.get("input", {})
    yield from (mock["toolName"] for mock in given.get("toolMocks", ()))
    for message in given.get("messages", ()):
        yield from (event.name for event in tool_events(message) if isinstance(event, ToolCall))


def _criteria(case: JsonObject) -> list[str]:
    """A ready judge's wording is about no clause in particular, so it covers none."""
    written = (grader.get("criteria") for grader in case["expect"] if grader["kind"] == "ai")
    return [criteria for criteria in written if criteria and criteria not in READY.values()]


def _expectations(case: JsonObject) -> Iterator[str]:
    yield case["name"]
    yield from _texts(case.get("expected"))
    for grader in case["expect"]:
        yield from _texts([grader.get(key) for key in ("value", "equals", "name", "names")])


def _texts(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _overlaps(wanted: set[str], have: set[str]) -> bool:
    """More than half, so that one word of two is not enough."""
    return 2 * len(wanted & have) > len(wanted)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _words(text: str) -> set[str]:
    found = {pair or word for pair, word in _WORD.findall(_plain(text))}
    return {_ENDING.sub("", word) for word in found if not _FILLER.fullmatch(word)}
