"""Converts one value to a field's text, as a browser sends it back untouched, and reads it."""

import json
from contextlib import suppress
from typing import TypeAlias

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, parse_json, strict_json
from evalgate.schema.refusals import Invalid
from evalgate.schema.text import one_line, printable, quote

# A row's fields are named "section.row.part".
Fields: TypeAlias = dict[str, str]


def rows_of(fields: Fields, section: str) -> dict[str, Fields]:
    """Group the fields of a section by row, in the form's order."""
    rows: dict[str, Fields] = {}
    for key, text in fields.items():
        head, _, rest = key.partition(".")
        row, _, part = rest.partition(".")
        if head == section and part:
            rows.setdefault(row, {})[part] = text
    return rows


def row_fields(section: str, row: object, **parts: str) -> Fields:
    return {f"{section}.{row}.{part}": text for part, text in parts.items()}


def as_text(value: Json, kind: str) -> str:
    """Write a value for a field of a kind: text, number, boolean, lines, jsonl or json."""
    if value is None and kind != "json":
        return ""
    if kind == "text":
        return printable(value.replace("\r\n", "\n"))
    if kind == "lines":
        return "\n".join(one_line(i) if isinstance(i, str) else json.dumps(i) for i in value)
    if kind == "jsonl":
        return "\n".join(_as_json(item, None) for item in value)
    return _as_json(value, 2)


def kind_of_list(items: list[Json]) -> str:
    """Choose plain lines if they would be read back as the same list, and else JSON on each."""
    return "lines" if parts_of(as_text(items, "lines"), "\n") == items else "jsonl"


def _as_json(value: Json, indent: int | None) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return text if printable(text) == text else printable(json.dumps(value, indent=indent))


def from_text(text: str, kind: str, label: str) -> Json:
    """Read a field. A blank one is None."""
    if not text.strip():
        return None
    if kind == "lines":
        return parts_of(text, "\n")
    if kind == "jsonl":
        lines = enumerate(text.split("\n"), 1)
        return [_from_json(line, f"{label}, line {at},") for at, line in lines if line.strip()]
    if kind == "number":
        return _number(text.strip(), label)
    return text if kind == "text" else _from_json(text, label)


def result_as_text(value: Json) -> str:
    """Write a tool's result: as plain text, unless that would be read back as something else."""
    is_plain = isinstance(value, str) and result_from_text(value) == value
    return as_text(value, "text" if is_plain else "json")


def result_from_text(text: str) -> Json:
    """Read a tool's result, which is JSON if it can be and otherwise text."""
    try:
        return _from_json(text, "A tool's result")
    except Invalid:
        return text


def parts_of(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator) if part.strip()]


def _number(text: str, label: str) -> Json:
    for convert in (int, float):
        with suppress(ValueError):
            return strict_json(convert(text), label)
    raise Invalid(f"{label} takes a number, such as 3 or 0.25; got {quote(text, 80)}.")


def _from_json(text: str, label: str) -> Json:
    try:
        return strict_json(parse_json(text), label)
    except DefinitionError as error:
        raise Invalid(str(error)) from None
    except ValueError as error:
        advice = "JSON has double quotes, no comments and no trailing commas."
        raise Invalid(f"{label} cannot be read: {error}. {advice}") from None
