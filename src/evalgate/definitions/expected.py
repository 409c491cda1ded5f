"""Reads the expected value of a case or a turn."""

import re
from collections.abc import Mapping

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, parse_json, strict_json
from evalgate.schema.run import EXPECTED_KEYS, Expected, lists_answers

_ANY_OF_CELL = re.compile(r'\s*\{\s*"(anyOf|any_of)"\s*:')


def as_expected(expected: object) -> Expected | None:
    """Validate an expected value: text, any other JSON value, or an `Expected`."""
    if expected is None:
        return None
    if not isinstance(expected, Expected):
        value = strict_json(expected, "expected")
        return Expected(text=value) if isinstance(value, str) else Expected(json=value)
    parts = strict_json(expected.to_wire(), "expected")
    if not isinstance(parts.get("text", ""), str):
        raise DefinitionError(
            "expected text must be text; use json for other values", path="expected.text"
        )
    facts = parts.pop("facts", [])
    if not isinstance(facts, list) or not all(isinstance(fact, str) for fact in facts):
        raise DefinitionError("expected facts must be a list of texts", path="expected.facts")
    answers = parts.get("anyOf", [""])
    if not isinstance(answers, list) or not answers or None in answers:
        raise DefinitionError(
            'expected anyOf must list one or more answers, none of them null, as in ["35", "35%"]',
            path="expected.anyOf",
        )
    return Expected.from_wire(parts | {"facts": facts or None}) if parts or facts else None


def expected_from_wire(given: Json) -> Json:
    """Read an object with only the keys of an `Expected` as one. Other values stay."""
    if not isinstance(given, Mapping):
        return given
    if given.keys() <= EXPECTED_KEYS:
        return Expected.from_wire(dict(given))
    return expected_from_file(given)


def expected_from_file(value: Json) -> Json:
    """Read `{"anyOf": [...]}`, or a cell that spells it, as an `Expected`. Other values stay."""
    given = value
    if isinstance(value, str) and _ANY_OF_CELL.match(value):
        try:
            given = parse_json(value)
        except ValueError as error:
            raise DefinitionError(
                f'expected is not valid JSON ({error}); write {{"anyOf": ["35", "35%"]}}',
                path="expected",
            ) from None
    if isinstance(given, dict) and "anyOf" not in given:
        given = {"anyOf" if key == "any_of" else key: part for key, part in given.items()}
    return Expected.from_wire(given) if lists_answers(given) else value
