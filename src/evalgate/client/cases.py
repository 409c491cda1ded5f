"""Converts cases and dataset items to the form in which they are sent."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from evalgate.client.backend import Backend
from evalgate.definitions.case import Case, case_to_wire
from evalgate.definitions.casefiles import load_cases, read_rows
from evalgate.definitions.casefiles.conversations import is_simulated_user
from evalgate.definitions.casefiles.faults import located
from evalgate.definitions.casefiles.grader_columns import column_graders, grader_columns
from evalgate.definitions.casefiles.shapes import read_shape, refuse_stray_checks
from evalgate.definitions.fields import inside
from evalgate.definitions.simulated_user import as_user
from evalgate.definitions.thresholds import as_thresholds, threshold_to_wire
from evalgate.definitions.turns import as_turns, turn_to_wire
from evalgate.definitions.wire import wire_graders
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.run import EXPECTED_KEYS, Expected
from evalgate.schema.secrets import mask_json

Cases: TypeAlias = Iterable[Case | Mapping[str, Any]]
_ITEM_KEYS = {"input", "expected", "metadata"}
# What else a listed item has, so that one dataset's items can be imported into another.
_LISTED_KEYS = {"id", "datasetId", "createdAt", "archived"}
_CASE_INPUT_KEYS = {"variables", "messages", "toolMocks", "checkpoint"}


def wire_fields(fields: Mapping[str, Any]) -> JsonObject:
    """Convert the fields of a suite or a case to masked JSON."""
    wire = dict(fields)
    for key in ("graders", "expect"):
        if wire.get(key) is not None:
            wire[key] = wire_graders(wire[key], key)
    if wire.get("thresholds") is not None:
        wire["thresholds"] = [*map(threshold_to_wire, as_thresholds(wire["thresholds"]))]
    if (expected := wire.get("expected")) is not None:
        wire["expected"] = _wire_expected(expected)
    if isinstance(wire.get("input"), Mapping):
        wire["input"] = _wire_input(wire["input"])
    masked: JsonObject = mask_json({key: strict_json(value, key) for key, value in wire.items()})
    return masked


def _wire_input(given: Mapping[str, Any]) -> JsonObject:
    wire = dict(given)
    if turns := as_turns(wire.get("turns")):
        wire["turns"] = [*map(turn_to_wire, turns)]
    if user := as_user(wire.get("user")):
        wire["user"] = user.wire
    return wire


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
    if isinstance(expected, Mapping) and expected.keys() <= EXPECTED_KEYS:
        return expected
    return {"text" if isinstance(expected, str) else "json": expected}


def read_items(file: Path) -> list[JsonObject]:
    """Read whatever `load_cases` does, or rows that are items already."""
    rows = []
    for line, row in read_rows(file):
        try:
            _refuse_assertions(row)
        except DefinitionError as error:
            raise located(file, line, error, error.path) from None
        rows.append(row)
    if all(map(_is_item, rows)):
        return [_from_row(row) for row in rows]
    return [_from_case(case, file) for case in load_cases(file.absolute())]


def _refuse_assertions(row: JsonObject) -> None:
    """Refuse another tool's assertions, which an item has no place for."""
    shape = read_shape(row, (), "expected")
    # A check for equality lives on as the item's expected value.
    graders = [*shape.graders, *column_graders(row, grader_columns(row))]
    if any(grader.wire["kind"] != "matches_expected" for grader in graders):
        raise DefinitionError(
            "a dataset's items hold no assertions, so this case's would never run. "
            "Remove them, or run the file in a suite."
        )
    # An item's input is any JSON, so only a case's is looked into.
    refuse_stray_checks(shape.columns, ["input", "expected", "metadata"])


def _is_item(row: JsonObject) -> bool:
    given = row.get("input")
    if isinstance(given, dict):
        is_case = given.keys() <= _CASE_INPUT_KEYS | _conversation_keys(given)
        return not given or not is_case or "metadata" in row
    keys = _ITEM_KEYS | _LISTED_KEYS if "datasetId" in row else _ITEM_KEYS
    return "input" in row and row.keys() <= keys


def _conversation_keys(given: JsonObject) -> set[str]:
    """Name the keys that hold a conversation. An item's input may have any other `user`."""
    found = {"turns": isinstance(given.get("turns"), list)}
    found["user"] = is_simulated_user(given.get("user"))
    return {key for key in found if found[key]}


def _from_row(row: JsonObject) -> JsonObject:
    item = {key: value for key, value in row.items() if key in _ITEM_KEYS}
    if item.get("expected") == "":  # A table's blank cell.
        del item["expected"]
    known = _ITEM_KEYS | _LISTED_KEYS if "datasetId" in row else _ITEM_KEYS
    if rest := {key: value for key, value in row.items() if key not in known}:
        own = item.get("metadata", {})
        item["metadata"] = rest | (own if isinstance(own, dict) else {"metadata": own})
    return item


def _from_case(case: Case, file: Path) -> JsonObject:
    line = case.source.line if case.source else None
    if case.is_conversation:
        raise located(
            file,
            line,
            "a dataset's item is one call of a flow, so this case's conversation would not be "
            "held. Run the file in a suite.",
        )
    if case.tool_mocks or case.checkpoint:
        raise located(
            file,
            line,
            "a dataset's runs call real tools, so this case's tool mocks would not be served. "
            "Remove them, or run the file in a suite.",
        )
    messages = {"messages": case.messages} if case.messages else {}
    tags = {"tags": list(case.tags)} if case.tags else {}
    return {
        "input": case.variables | messages,
        "expected": _expected(case),
        "metadata": {"name": case.name} | tags,
    }


def _expected(case: Case) -> Json:
    parts = case.expected.to_wire() if case.expected else {}
    if parts.keys() in ({"text"}, {"json"}):
        return next(iter(parts.values()))
    return parts or None
