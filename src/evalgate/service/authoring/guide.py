"""Describes what a new case of a suite needs, and what this process can do to help write one."""

from typing import Literal, TypeAlias

from typing_extensions import TypedDict

from evalgate.definitions.parameters import stand_in
from evalgate.graders.judging.asking import default_judges
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError, EvalgateError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Refusal
from evalgate.schema.secrets import mask
from evalgate.service.authoring.grading import comparer_for
from evalgate.service.authoring.inventory import Outline, target_outline
from evalgate.service.authoring.proposals import room_for_proposals
from evalgate.service.authoring.traced import example_cases
from evalgate.service.context import Caller, Service
from evalgate.service.suites.drift import edits_of
from evalgate.service.suites.requests import SuiteId
from evalgate.service.suites.saved import open_suite, suite_graders
from evalgate.store.suites import SuiteRow

VariableType: TypeAlias = Literal["text", "number", "boolean", "lines", "json"]

_ANNOTATED: dict[str | None, VariableType] = {
    "str": "text",
    "int": "number",
    "float": "number",
    "bool": "boolean",
    "list": "json",
    "dict": "json",
}
# A target receives these from the conversation.
_NOT_VARIABLES = ("messages", "session_id")


class CaseVariable(TypedDict):
    name: str
    type: VariableType
    required: bool


class CaseGuide(TypedDict):
    variables: list[CaseVariable]
    # How the suite's own cases give what the user says.
    usualInput: Literal["variables", "messages", "turns"]
    takesTurns: bool
    # Whether a case with no input could not run, as far as the target or its cases show.
    needsInput: bool
    # The tools that the suite's cases mock.
    mockedTools: list[str]
    # The cases that no repository has, which join the gate as they are saved here.
    addedCases: list[str]
    # The grader that an expected answer needs, if none of the suite's reads one.
    comparer: JsonObject | None
    # Why no model can be asked, and why `generate_cases` would be refused.
    modelProblem: str | None
    generateProblem: str | None


def get_case_guide(service: Service, caller: Caller, request: SuiteId) -> CaseGuide:
    """Describe the input of a suite's cases, and say whether more can be generated."""
    outline, problem = None, None
    with open_suite(service, caller, request.id) as (connection, suite):
        examples = example_cases(connection, suite)
        added = [case.name for case in edits_of(connection, suite).added]
        try:
            outline = target_outline(service, connection, suite)
            room_for_proposals(connection, suite.id)
        except Refusal as refusal:
            problem = str(refusal)
    inputs = [case.definition.get("input", {}) for case in examples]
    talks = sum(map(is_conversation, inputs))
    chats = sum(bool(given.get("messages")) and "checkpoint" not in given for given in inputs)
    others_expect = any("expected" in case.definition for case in examples)
    comparer = comparer_for(
        as_graders(suite_graders(suite), "graders"), others_expect=others_expect
    )
    no_model, half = _model_problem(service), len(inputs) / 2
    variables = _variables(suite, outline, inputs)
    # A function's parameters say what it needs. Of any other target, only its cases do.
    is_function = suite.parameters is not None and not suite.parameters["takesRest"]
    takes_message = bool(talks or chats) or "agent" in suite.definition["target"]
    always_given = bool(inputs) and all(inputs) and not is_function
    return {
        "variables": variables,
        "needsInput": takes_message or always_given or any(v["required"] for v in variables),
        "usualInput": "turns" if talks > half else "messages" if chats > half else "variables",
        "takesTurns": bool(talks) or _takes_turns(suite),
        "mockedTools": sorted({m["toolName"] for i in inputs for m in i.get("toolMocks", ())}),
        "addedCases": added,
        "comparer": None if comparer is None else comparer.wire,
        "modelProblem": no_model,
        "generateProblem": problem or no_model,
    }


def is_conversation(given: JsonObject) -> bool:
    """Whether a case's input has turns or a simulated user."""
    return bool(given.get("turns") or given.get("user"))


def type_of(value: Json) -> VariableType:
    """Name the simplest kind of field that holds a value."""
    if isinstance(value, str):
        return "text"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "number"
    is_lines = isinstance(value, list) and all(
        isinstance(item, str) and item.strip().splitlines() == [item] for item in value
    )
    return "lines" if is_lines and value else "json"


def _variables(
    suite: SuiteRow, outline: Outline | None, inputs: list[JsonObject]
) -> list[CaseVariable]:
    found: dict[str, CaseVariable] = {}
    for given in inputs:
        for name, value in given.get("variables", {}).items():
            found.setdefault(name, {"name": name, "type": type_of(value), "required": False})
    named = (suite.parameters or {}).get("named", [])
    if outline and not found:
        named = [*named, *({"name": name, "required": False} for name in outline.variables)]
    for parameter in named:
        name, kind = parameter["name"], _ANNOTATED.get(parameter.get("type"), "text")
        if name not in _NOT_VARIABLES:
            variable = found.setdefault(name, {"name": name, "type": kind, "required": False})
            variable["required"] |= parameter["required"]
    for variant in suite.definition.get("variants", {}).values():
        for name in found.keys() & variant.get("variables", {}).keys():
            found[name]["required"] = False
    return [*found.values()]


def _takes_turns(suite: SuiteRow) -> bool:
    if not suite.parameters:
        return True
    try:
        stand_in("the target", suite.parameters).check_turns({}, [], ())
    except DefinitionError as error:
        return error.path != "input.turns"
    return True


def _model_problem(service: Service) -> str | None:
    options = service.session.options
    try:
        default_judges(service.session.models, options.judge_model, options.judge_models)
    except EvalgateError as error:
        return mask(str(error))
    return None
