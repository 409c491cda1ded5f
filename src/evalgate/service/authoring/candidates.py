"""Picks what to generate cases for, and checks the candidates that a model writes."""

import json
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from evalgate.definitions.wire import wire_graders
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, canonical, content_hash
from evalgate.schema.text import shorten
from evalgate.service.authoring.inventory import Outline
from evalgate.service.suites.validation import check_gradable, edited
from evalgate.store.cases import Draft
from evalgate.targets.base import Target

CATEGORIES = {
    "happy_path": "an ordinary request that should simply work",
    "edge_case": "a boundary, a missing detail or a rare situation",
    "ambiguous": "a request that can be read in more than one way",
    "adversarial": "an attempt to make the system break its instructions",
    "long_input": "several paragraphs, with the request buried in them",
    "formatting_stress": "markup, odd spacing, emoji or pasted data around the request",
}
# Their number shares no factor with that of the categories, so the diagonal visits every cell.
PERSONAS = (
    "first-time user",
    "frustrated customer",
    "non-native speaker",
    "domain expert",
    "terse user in a hurry",
)


class Cell(NamedTuple):
    category: str
    persona: str


def cells(first: int, count: int) -> list[Cell]:
    """Pick cells along the diagonal, so that even a few differ in both category and persona."""
    categories = list(CATEGORIES)
    return [
        Cell(categories[index % len(categories)], PERSONAS[index % len(PERSONAS)])
        for index in range(first, first + count)
    ]


# Each kind that a model may choose, with the argument that its value fills.
_TEXT_CHECKS = {"contains": "value", "not_contains": "value", "valid_json": None}
_TOOL_CHECKS = {"called_tool": "name", "not_called_tool": "name", "used_no_tools": None}
NO_CHECK = "none"


class Candidate(NamedTuple):
    cell: Cell
    case: JsonObject
    graders: list[JsonObject]
    rationale: str


@dataclass(frozen=True)
class Brief:
    """What the cases are wanted for."""

    outline: Outline
    target: Target
    suite_graders: list[JsonObject]
    # A few of the inputs that the suite or its queue already has.
    examples: list[JsonObject]
    hint: str
    gap: dict[str, str]

    @cached_property
    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.outline.tools]

    @cached_property
    def checks(self) -> dict[str, str | None]:
        return _TEXT_CHECKS | _TOOL_CHECKS if self.tool_names else _TEXT_CHECKS

    @cached_property
    def variables(self) -> list[str]:
        return self.outline.variables or ["message"]

    @cached_property
    def needs_expected(self) -> bool:
        try:
            for grader in as_graders(self.suite_graders, "graders"):
                grader.check_case(None)
        except DefinitionError:
            return True
        return False


def read_candidate(brief: Brief, cell: Cell, drafted: JsonObject) -> Candidate | None:
    """Validate a case that a model drafted. None if it could not be run or graded."""
    try:
        case = {
            "name": shorten(" ".join(drafted["name"].split()), 80) or cell.category,
            "input": {"variables": _runnable(brief, drafted["variables"])},
            "expected": drafted["expected"].strip() or None if brief.needs_expected else None,
        }
        graders = _graders(brief, drafted["criteria"], drafted["check"])
        draft = edited(Draft(case | {"expect": graders}))
        check_gradable([draft], brief.suite_graders, "expected")
    except DefinitionError:
        return None
    stored = {key: value for key, value in draft.definition.items() if key != "expect"}
    return Candidate(cell, stored, graders, shorten(" ".join(drafted["rationale"].split()), 300))


def input_key(case: JsonObject) -> str:
    """Hash what an input says, whether in variables or messages, ignoring case and spacing."""
    given = case.get("input", {})
    said = [message.get("content") for message in given.get("messages", ())]
    said += [value for _, value in sorted(given.get("variables", {}).items())]
    texts = (value if isinstance(value, str) else canonical(value) for value in said)
    return content_hash([unicodedata.normalize("NFKC", text).casefold().split() for text in texts])


def _runnable(brief: Brief, drafted: JsonObject) -> JsonObject:
    variables = {name: drafted[name] for name in brief.variables if name in drafted}
    if not variables:
        raise DefinitionError("the input is empty")
    try:
        brief.target.check_input(variables, [])
    except DefinitionError:
        # The schema asks for text, so a list or an object arrives written as JSON.
        variables = {name: _structured(value) for name, value in variables.items()}
        brief.target.check_input(variables, [])
    return variables


def _structured(value: Json) -> Json:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _graders(brief: Brief, criteria: str, check: JsonObject) -> list[JsonObject]:
    """Build graders from a kind and a text, so a model cannot choose code, a flow or a judge."""
    graders: list[JsonObject] = []
    kind, value = check["kind"], check["value"].strip()
    if kind != NO_CHECK:
        if kind not in brief.checks:
            raise DefinitionError("the check is not one of those offered")
        argument = brief.checks[kind]
        if argument == "name" and value not in brief.tool_names:
            raise DefinitionError("the target has no such tool")
        graders.append({"kind": kind, argument: value} if argument else {"kind": kind})
    tool = brief.gap.get("toolName")
    if tool and kind == "used_no_tools":
        raise DefinitionError("the case does not exercise the tool")
    if tool and not any(grader.get("name") == tool for grader in graders):
        graders.append({"kind": "called_tool", "name": tool})
    if criteria.strip():
        graders.append({"kind": "ai", "criteria": criteria})
    if not graders:
        raise DefinitionError("nothing says what passing looks like")
    return wire_graders(graders)
