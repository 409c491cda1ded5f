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
    """Write a value for a field of a kind: text, number, boolean, lines or json."""
    if value is None and kind != "json":
        return ""
    if kind == "text":
        return printable(value.replace("\r\n", "\n"))
    if kind == "lines":
        return "\n".join(one_line(i) if isinstance(i, str) else json.dumps(i) for i in value)
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return text if printable(text) == text else printable(json.dumps(value, indent=2))


def from_text(text: str, kind: str, label: str) -> Json:
    """Read a field. A blank one is None."""
    if not text.strip():
        return None
    if kind == "lines":
        return parts_of(text, "\n")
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
