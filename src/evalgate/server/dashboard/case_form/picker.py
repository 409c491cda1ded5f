"""Lists the graders that the form offers in words, and converts each to and from a row."""

from typing import NamedTuple

from evalgate.definitions.turns import needs_expected
from evalgate.graders.builders import builders
from evalgate.graders.parse import grader_from_wire, read_grader
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.server.dashboard.case_form.values import Fields, as_text, from_text

OTHER = "other"


class Choice(NamedTuple):
    group: str
    label: str
    # The kind of field for its one argument, if it has one.
    takes: str = ""
    # That argument, unless it is the builder's first.
    argument: str = ""


CHOICES = {
    "contains": Choice("The answer", "Contains", "text"),
    "not_contains": Choice("The answer", "Does not contain", "text"),
    "contains_any": Choice("The answer", "Contains one of, one a line", "lines"),
    "contains_all": Choice("The answer", "Contains all of, one a line", "lines"),
    "starts_with": Choice("The answer", "Starts with", "text"),
    "equals": Choice("The answer", "Is exactly", "text"),
    "matches_expected": Choice("The answer", "Equals the expected answer"),
    "numeric": Choice("The answer", "Has as its last number", "number"),
    "regex": Choice("The answer", "Matches the regular expression", "text"),
    "length": Choice("The answer", "Has at most this many characters", "number", "max_chars"),
    "valid_json": Choice("The answer", "Is valid JSON"),
    "judge": Choice("A judge", "A judge finds that", "text"),
    "judges.matches_expected": Choice("A judge", "A judge finds it means the expected answer"),
    "judges.answers_question": Choice("A judge", "A judge finds it answers the question"),
    "judges.grounded": Choice("A judge", "A judge finds it keeps to its sources"),
    "judges.safe_to_send": Choice("A judge", "A judge finds it safe to send"),
    "called_tool": Choice("Tools", "Calls the tool", "text"),
    "not_called_tool": Choice("Tools", "Never calls the tool", "text"),
    "tool_order": Choice("Tools", "Calls tools in this order, one a line", "lines"),
    "used_no_tools": Choice("Tools", "Calls no tool"),
    "max_tool_calls": Choice("Tools", "Makes at most this many tool calls", "number"),
    "no_error": Choice("The run", "Ends with no error"),
    "latency": Choice("The run", "Takes at most this many milliseconds", "number"),
    "cost": Choice("The run", "Costs at most this many dollars", "number"),
    OTHER: Choice("Other", "Another grader, as JSON", "json"),
}


def row_of(wire: JsonObject) -> Fields:
    """Find the row that reads back as this grader. Any other is written as JSON."""
    row = {"severity": wire.get("severity", "gate")}
    plain = {key: value for key, value in wire.items() if key != "severity"}
    arguments = [value for key, value in plain.items() if key != "kind"]
    for name, choice in CHOICES.items():
        if name == OTHER or builders()[name].grader.kind != wire["kind"]:
            continue
        value = arguments[0] if choice.takes and len(arguments) == 1 else None
        if choice.takes == "text" and not isinstance(value, str):
            continue
        candidate = {"kind": name, "value": as_text(value, choice.takes)}
        try:
            if wire_of(candidate) == plain:
                return candidate | row
        except Invalid:
            continue
    return {"kind": OTHER, "value": as_text(plain, "json")} | row


def wire_of(row: Fields) -> JsonObject | None:
    """Build the grader of a row, or None if it was left blank."""
    name, text = row.get("kind", ""), row.get("value", "")
    if (choice := CHOICES.get(name)) is None:
        if text.strip():
            raise Invalid("A grader has a value, but no check is chosen. Choose one, or remove it.")
        return None
    label = f"The grader “{choice.label}”"
    value = from_text(text.strip(), choice.takes, label) if choice.takes else None
    if choice.takes and value is None:
        raise Invalid(f"{label} needs a value. Type one, or remove it.")
    if name != OTHER:
        given = {choice.argument: value} if choice.argument else value
        value = {name: given} if choice.takes else name
    if not isinstance(value, str | dict):
        raise Invalid(f'{label} takes one grader, such as {{"contains": "refund"}}.')
    try:
        grader = read_grader(value)
    except DefinitionError as error:
        raise Invalid(f"{label}: {error}") from None
    return (grader.soft() if row.get("severity") == "soft" else grader).wire


def in_words(wire: JsonObject) -> tuple[str, str]:
    """Describe a grader as a phrase and its value, or only as the call that builds it."""
    row = row_of(wire)
    if row["kind"] == OTHER:
        return "", grader_from_wire(wire).label
    return CHOICES[row["kind"]].label.removesuffix(", one a line"), row["value"].replace("\n", ", ")


def compares_with_expected(wires: list[JsonObject]) -> bool:
    return any(needs_expected(grader_from_wire(wire)) for wire in wires)


def may_read_expected(wires: list[JsonObject]) -> bool:
    """Whether a grader compares with the expected value, or is a judge or a function that may."""
    graders = map(grader_from_wire, wires)
    return any(needs_expected(each) or each.calls_model or each.code for each in graders)
