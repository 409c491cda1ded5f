"""Cases and graders, as the suite routes take them."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from evalgate.client.backend import Backend
from evalgate.definitions.case import Case, case_input
from evalgate.graders.parse import as_graders
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, strict_json
from evalgate.schema.run import Expected
from evalgate.schema.secrets import mask_json

Cases: TypeAlias = Iterable[Case | Mapping[str, Any]]


def wire_graders(graders: object, where: str = "graders") -> list[JsonObject]:
    return [mask_json(grader.wire) for grader in as_graders(graders, where)]


def wire_fields(fields: Mapping[str, Any]) -> JsonObject:
    """The fields of a suite or a case, masked, with our objects turned into JSON."""
    wire = dict(fields)
    for key in ("graders", "expect"):
        if wire.get(key) is not None:
            wire[key] = wire_graders(wire[key], key)
    if (expected := wire.get("expected")) is not None:
        wire["expected"] = _wire_expected(expected)
    masked: JsonObject = mask_json({key: strict_json(value, key) for key, value in wire.items()})
    return masked


def wire_cases(cases: Cases) -> list[JsonObject]:
    if isinstance(cases, str | Mapping) or not isinstance(cases, Iterable):
        raise DefinitionError("cases must be a list of Case(...) or of dicts", path="cases")
    wires = []
    for index, case in enumerate(cases):
        try:
            wires.append(wire_fields(_fields_of(case)))
        except DefinitionError as error:
            raise error.within(f"cases[{index}]", f"cases[{index}]") from None
    return wires


def with_graders(cases: list[JsonObject], shared: list[JsonObject]) -> list[JsonObject]:
    """`expect` follows the suite's graders, where the routes' `graders` replace them."""
    resolved = []
    for case in cases:
        wire = {key: value for key, value in case.items() if key != "expect"}
        if case.get("expect"):
            first = shared if case.get("graders") is None else case["graders"]
            wire["graders"] = [*first, *case["expect"]]
        resolved.append(wire)
    return resolved


async def with_saved_graders(
    backend: Backend, suite_id: str, cases: list[JsonObject]
) -> list[JsonObject]:
    shared = []
    if any(case.get("expect") for case in cases):
        shared = (await backend.call("get_suite_summary", {"id": suite_id}))["graders"]
    return with_graders(cases, shared)


async def add_cases(backend: Backend, suite_id: str, cases: list[JsonObject]) -> JsonObject:
    request = {"id": suite_id, "cases": await with_saved_graders(backend, suite_id, cases)}
    added: JsonObject = await backend.call("add_cases", request)
    return added


def _fields_of(case: object) -> Mapping[str, Any]:
    if isinstance(case, Mapping):
        return case
    if not isinstance(case, Case):
        raise DefinitionError(f"a case is a Case or a dict, not a {type(case).__name__}")
    optional = {"expected": case.expected, "expect": case.expect, "tags": case.tags}
    return {"name": case.name, "input": case_input(case)} | {k: v for k, v in optional.items() if v}


def _wire_expected(expected: object) -> object:
    if isinstance(expected, Expected):
        return expected.to_wire()
    if isinstance(expected, Mapping) and expected.keys() <= {"text", "json", "facts"}:
        return expected
    return {"text" if isinstance(expected, str) else "json": expected}
