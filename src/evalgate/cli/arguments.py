"""Reads what `evalgate suites` is given: JSON in flags, and case files."""

import json
from pathlib import Path
from typing import Annotated

import typer

from evalgate.client.cases import wire_cases, wire_fields
from evalgate.definitions.casefiles import load_cases
from evalgate.definitions.casefiles.rows import read_rows
from evalgate.definitions.casefiles.shapes import refuse_stray_checks
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import shorten

Graders = Annotated[
    list[str] | None,
    typer.Option(
        "--grader",
        metavar="JSON",
        help='A grader, such as {"kind": "no_error"}, or a list. Repeatable; replaces all others.',
    ),
]
Thresholds = Annotated[
    list[str] | None,
    typer.Option(
        "--threshold",
        metavar="JSON",
        help='A threshold, such as {"measure": "accuracy", "atLeast": 0.9}, or a list. '
        "Repeatable; replaces all others.",
    ),
]
Expected = Annotated[str | None, typer.Option(metavar="TEXT", help="The expected text.")]
ExpectedJson = Annotated[str | None, typer.Option(metavar="JSON", help="The expected JSON value.")]
Notes = Annotated[str | None, typer.Option(metavar="TEXT", help="Notes on the case.")]

# A saved case has these, and a case in a repository does not.
_SAVED_ONLY = {"graders", "enabled", "notes", "origin"}


def read_json(flag: str, text: str | None) -> Json:
    if text is None:
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{flag} must be JSON ({error}); got {shorten(text)!r}") from None


def read_graders(texts: list[str] | None) -> list[Json] | None:
    return read_list("--grader", texts)


def read_list(flag: str, texts: list[str] | None) -> list[Json] | None:
    """Read a repeatable flag, each of whose values is one item or a list."""
    if not texts:
        return None
    values = [read_json(flag, text) for text in texts]
    return [each for value in values for each in (value if isinstance(value, list) else [value])]


def read_expected(text: str | None, json_text: str | None) -> Json:
    if json_text is None:
        return text
    if text is not None:
        raise ConfigError("give either --expected or --expected-json")
    return {"json": read_json("--expected-json", json_text)}


def given_fields(fields: JsonObject) -> JsonObject:
    """Convert the fields whose flag was given to their wire form."""
    return wire_fields({key: value for key, value in fields.items() if value is not None})


def read_cases(file: Path) -> list[JsonObject]:
    """Read whatever `load_cases` does, or rows in the shape that the suite routes take."""
    rows = [row for _, row in read_rows(file)]
    if not any(isinstance(row.get("input"), dict) and _SAVED_ONLY & row.keys() for row in rows):
        return wire_cases(load_cases(file.absolute()))
    try:
        for row in rows:
            refuse_stray_checks(row, ["graders"])
        return wire_cases(rows)
    except DefinitionError as error:
        raise error.within(str(file)) from None


def require_changes(changes: JsonObject, command: str) -> None:
    if not changes:
        raise ConfigError(f"no change was given. See `evalgate suites {command} --help`.")
