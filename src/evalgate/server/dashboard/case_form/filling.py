"""Fills the form's fields from a case, and adds and removes their rows."""

from evalgate.schema.jsonvalue import Json, JsonObject, sha256
from evalgate.schema.text import one_line
from evalgate.server.dashboard.case_form.picker import compares_with_expected, row_of
from evalgate.server.dashboard.case_form.values import (
    Fields,
    as_text,
    kind_of_list,
    result_as_text,
    row_fields,
    rows_of,
)
from evalgate.service.authoring.guide import is_conversation, type_of

# A longer list goes in the JSON field, which keeps the form within its limit of fields.
_MOST_ROWS = 30
_BLANK_ROWS = {
    "grader": {"kind": "", "value": "", "severity": "gate", "turn": ""},
    "turn": {"message": "", "expected": ""},
    "said": {"role": "user", "text": ""},
    "mock": {"tool": "", "output": "", "fails": ""},
}
_LISTED = ("variables", "messages", "turns", "toolMocks")
ROLES = ("user", "assistant", "system")
EXPECTED_KINDS = {"text": "text", "anyOf": "lines", "facts": "lines", "json": "json"}


def fields_of(case: JsonObject, suite: JsonObject, guide: JsonObject) -> Fields:
    given, expected = case.get("input", {}), case.get("expected") or {}
    listed, rest = split_input(given)
    inherits, own = split_graders(case, suite)
    fields = {
        "name": one_line(case.get("name", "")),
        "tags": one_line(", ".join(case.get("tags", ()))),
        "knownFailure": one_line(case.get("knownFailure") or ""),
        "notes": as_text(case.get("notes"), "text"),
        "rest": as_text(rest, "json") if rest else "",
        "mode": given.get("checkpoint", {}).get("mode", ""),
        "shared": "on" if inherits else "",
        "compare": "" if expected or compares_with_expected(own) else _comparison(guide),
    }
    for part, kind in EXPECTED_KINDS.items():
        key, shown_as = f"expected_{part}", kind
        if kind == "lines" and kind_of_list(expected.get(part) or []) == "jsonl":
            shown_as = fields[f"{key}.type"] = "jsonl"
        fields[key] = as_text(expected[part], shown_as) if part in expected else ""
    if "variables" not in rest:
        fields |= _variable_fields(listed.get("variables", {}), guide, is_conversation(given))
    for at, message in enumerate(listed.get("messages", ())):
        text = as_text(message["content"], "text")
        fields |= row_fields("said", at, role=message["role"], text=text)
    for at, turn in enumerate(map(as_turn, listed.get("turns", ()))):
        wanted = as_text(turn.get("expected", {}).get("text"), "text")
        fields |= row_fields("turn", at, message=as_text(turn["message"], "text"), expected=wanted)
    for at, mock in enumerate(listed.get("toolMocks", ())):
        result = "" if mock.get("truncated") else result_as_text(mock.get("output"))
        fails = "yes" if mock.get("isError") else ""
        fields |= row_fields(
            "mock", at, tool=one_line(mock["toolName"]), output=result, fails=fails
        )
    for at, (turn_row, wire) in enumerate(graders_by_turn(case, suite)):
        fields |= row_fields("grader", at, **row_of(wire), turn=turn_row)
    return fields


def with_first_rows(fields: Fields, guide: JsonObject, *, is_new: bool) -> Fields:
    """Add the blank rows that a form starts with."""
    if is_new and guide["usualInput"] != "variables":
        fields = with_row(fields, "turn" if guide["usualInput"] == "turns" else "said")
    if is_new and guide["mockedTools"]:
        fields = with_row(fields, "mock")
    return fields if rows_of(fields, "grader") else with_row(fields, "grader")


def with_row(fields: Fields, section: str) -> Fields:
    if section not in _BLANK_ROWS:
        return fields
    blank, rows = _BLANK_ROWS[section], rows_of(fields, section)
    spoken = variable_row("message")
    if section == "turn" and not rows and spoken in rows_of(fields, "var"):
        # A conversation has no variable of that name: it is the first turn.
        first = blank | {"message": fields.get(f"var.{spoken}.value", "")}
        fields = without_row(fields, f"var.{spoken}") | row_fields("turn", 0, **first)
        rows = {"0": first}
    numbers = [int(row) for row in rows if row.isdecimal() and len(row) < 9]
    return fields | row_fields(section, max(numbers, default=-1) + 1, **blank)


def without_row(fields: Fields, row: str) -> Fields:
    """Remove a row, such as "turn.2". A turn's graders go with it."""
    section, _, key = row.partition(".")
    gone = [f"{row}."]
    if section == "turn":
        graders = rows_of(fields, "grader").items()
        gone += [f"grader.{at}." for at, parts in graders if parts.get("turn") == key]
    return {name: text for name, text in fields.items() if not name.startswith(tuple(gone))}


def variable_row(name: str) -> str:
    return sha256(name)[:10]


def split_input(given: JsonObject) -> tuple[JsonObject, JsonObject]:
    """Split an input into the parts that have rows, and those that only JSON can hold."""
    listed = {
        key: value for key, value in given.items() if key in _LISTED and len(value) <= _MOST_ROWS
    }
    if listed.get("toolMocks") == []:
        del listed["toolMocks"]
    if "checkpoint" in given or not all(map(_is_plain, listed.get("messages", ()))):
        listed.pop("messages", None)
    rest = {key: value for key, value in given.items() if key not in listed}
    if "checkpoint" in rest:
        rest["checkpoint"] = {k: v for k, v in rest["checkpoint"].items() if k != "mode"}
    return listed, rest


def split_graders(case: JsonObject, suite: JsonObject) -> tuple[bool, list[JsonObject]]:
    """Say whether a case has its suite's graders, and list its others."""
    graders, shared = case.get("graders"), suite["graders"]
    if graders is None:
        return True, []
    inherits = graders[: len(shared)] == shared
    return inherits, graders[len(shared) :] if inherits else graders


def graders_by_turn(case: JsonObject, suite: JsonObject) -> list[tuple[str, JsonObject]]:
    """List the graders that have rows, each with its turn's row, or "" if it is the case's."""
    turns = map(as_turn, split_input(case.get("input", {}))[0].get("turns", ()))
    of_turns = [(str(at), wire) for at, turn in enumerate(turns) for wire in turn.get("expect", ())]
    return [*(("", wire) for wire in split_graders(case, suite)[1]), *of_turns]


def as_turn(turn: Json) -> JsonObject:
    return turn if isinstance(turn, dict) else {"message": turn}


def _variable_fields(variables: JsonObject, guide: JsonObject, has_turns: bool) -> Fields:
    kinds = {each["name"]: each["type"] for each in guide["variables"][:_MOST_ROWS]}
    is_required = any(v["name"] == "message" and v["required"] for v in guide["variables"])
    needs_message = is_required and guide["usualInput"] == "messages"
    if has_turns or (guide["usualInput"] != "variables" and not variables and not needs_message):
        kinds.pop("message", None)
    elif not kinds and not variables and guide["usualInput"] == "variables":
        kinds["message"] = "text"
    fields: Fields = {}
    for name, kind in (kinds | {name: type_of(value) for name, value in variables.items()}).items():
        text = as_text(variables[name], kind) if name in variables else ""
        fields |= row_fields("var", variable_row(name), name=one_line(name), type=kind, value=text)
    return fields


def _is_plain(message: JsonObject) -> bool:
    is_text = message.keys() == {"role", "content"} and isinstance(message["content"], str)
    return is_text and message["role"] in ROLES and bool(message["content"].strip())


def _comparison(guide: JsonObject) -> str:
    if guide["comparer"] is None:
        return ""
    return "judge" if guide["comparer"]["kind"] == "ai" else "exact"
