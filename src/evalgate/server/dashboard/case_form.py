"""Converts a case or a proposal to the edit form's text fields, and those to a request."""

import json

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.refusals import Invalid
from evalgate.schema.text import one_line, printable

Fields = dict[str, str]

_JSON_LABELS = {
    "input": "Input",
    "expected_json": "Expected JSON",
    "expected_anyOf": "Right answers",
    "graders": "Graders",
}


def fields_of(case: JsonObject) -> Fields:
    """Fill the form's fields, each as a browser sends it back untouched."""
    expected = case.get("expected") or {}
    return {
        "name": one_line(case["name"]),
        "input": _as_json(case.get("input", {})),
        "expected_text": printable(expected.get("text", "")),
        "expected_json": _as_json(expected["json"]) if "json" in expected else "",
        "expected_facts": "\n".join(map(one_line, expected.get("facts", ()))),
        "expected_anyOf": _as_json(expected["anyOf"]) if "anyOf" in expected else "",
        "graders": "" if case.get("graders") is None else _as_json(case["graders"]),
        "tags": one_line(", ".join(case.get("tags", ()))),
        "knownFailure": one_line(case.get("knownFailure") or ""),
        "notes": printable(case.get("notes") or ""),
    }


def typed_fields(case: JsonObject, form: Fields) -> Fields:
    shown = fields_of(case)
    return {key: form.get(key, text) for key, text in shown.items()}


def edits_of(case: JsonObject, typed: Fields) -> JsonObject:
    """Read the changed fields alone, so that a value no text field can hold survives."""
    shown = fields_of(case)
    edits = {key: _value(key, text) for key, text in typed.items() if text != shown[key]}
    parts = {key.removeprefix("expected_"): edits.pop(key) for key in list(edits) if "_" in key}
    if parts:
        expected = (case.get("expected") or {}) | parts
        edits["expected"] = {key: part for key, part in expected.items() if part is not None}
    return edits


def _value(key: str, text: str) -> Json:
    if key == "name":
        return text.strip()
    if not text.strip():
        return None
    if key == "tags":
        return _parts(text, ",")
    if key == "expected_facts":
        return _parts(text, "\n")
    return text if key in ("expected_text", "knownFailure", "notes") else _from_json(key, text)


def _parts(text: str, separator: str) -> list[str]:
    return [part.strip() for part in text.split(separator) if part.strip()]


def _as_json(value: Json) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return text if printable(text) == text else printable(json.dumps(value, indent=2))


def _from_json(key: str, text: str) -> Json:
    label = _JSON_LABELS[key]
    try:
        return strict_json(json.loads(text), label)
    except DefinitionError as error:
        raise Invalid(str(error)) from None
    except (ValueError, RecursionError) as error:
        advice = "JSON has double quotes, no comments and no trailing commas."
        raise Invalid(f"{label} cannot be read: {error}. {advice}") from None
