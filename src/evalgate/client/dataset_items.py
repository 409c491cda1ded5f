"""Reads a case file's rows as the items of a dataset."""

from pathlib import Path

from evalgate.definitions.case import Case
from evalgate.definitions.casefiles import load_cases, read_rows
from evalgate.definitions.casefiles.faults import located
from evalgate.schema.jsonvalue import Json, JsonObject

_ITEM_KEYS = {"input", "expected", "metadata"}
# What else a listed item has, so that one dataset's items can be imported into another.
_LISTED_KEYS = {"id", "datasetId", "createdAt", "archived"}
_CASE_INPUT_KEYS = {"variables", "messages", "toolMocks", "checkpoint"}


def read_items(file: Path) -> list[JsonObject]:
    """Read whatever `load_cases` does, or rows that are items already."""
    rows = [row for _, row in read_rows(file)]
    if all(map(_is_item, rows)):
        return [_from_row(row) for row in rows]
    return [_from_case(case, file) for case in load_cases(file.absolute())]


def _is_item(row: JsonObject) -> bool:
    given = row.get("input")
    if isinstance(given, dict):
        return not given or not given.keys() <= _CASE_INPUT_KEYS or "metadata" in row
    keys = _ITEM_KEYS | _LISTED_KEYS if "datasetId" in row else _ITEM_KEYS
    return "input" in row and row.keys() <= keys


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
    if case.tool_mocks or case.checkpoint:
        raise located(
            file,
            case.source.line if case.source else None,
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
    if len(parts) == 1 and "facts" not in parts:
        return next(iter(parts.values()))
    return parts or None
