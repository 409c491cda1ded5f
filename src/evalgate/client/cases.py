"""Builds the cases and fields of requests to the suite routes."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from evalgate.client.backend import Backend
from evalgate.definitions.case import Case, case_to_wire
from evalgate.definitions.fields import inside
from evalgate.definitions.wire import wire_graders
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, strict_json
from evalgate.schema.run import Expected
from evalgate.schema.secrets import mask_json

Cases: TypeAlias = Iterable[Case | Mapping[str, Any]]


def wire_fields(fields: Mapping[str, Any]) -> JsonObject:
    """Convert the fields of a suite or a case to masked JSON."""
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
        with inside(f"cases[{index}]", f"cases[{index}]"):
            if isinstance(case, Case):
                wires.append(mask_json(case_to_wire(case, case.expect)))
            elif isinstance(case, Mapping):
                wires.append(wire_fields(case))
            else:
                raise DefinitionError(f"a case is a Case or a dict, not a {type(case).__name__}")
    return wires


def with_graders(cases: list[JsonObject], shared: list[JsonObject]) -> list[JsonObject]:
    """Turn each `expect`, which follows the suite's graders, into `graders`, which replace them."""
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


def _wire_expected(expected: object) -> object:
    if isinstance(expected, Expected):
        return expected.to_wire()
    if isinstance(expected, Mapping) and expected.keys() <= {"text", "json", "facts"}:
        return expected
    return {"text" if isinstance(expected, str) else "json": expected}
