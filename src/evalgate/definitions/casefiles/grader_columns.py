"""Reads the graders in a row: its `expect`, and its columns such as `expect:contains`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from evalgate.definitions.casefiles.conversations import decode_cell, is_blank
from evalgate.graders.base import Grader
from evalgate.graders.builders import Builder, builders
from evalgate.graders.parse import read_grader
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import quote, shorten

# A number at the end tells apart two columns of one grader.
_HEADER = re.compile(r"(?s)\s*([a-z]+)\s*([:\uff1a;=.\s-])\s*(.*?)(?:[\s:#._(-]{0,3}\d+\)?)?\s*")
_HEADER_CHARACTERS = 100
_NEAR_PREFIXES = ("expect", "assert", "grader")
_YES = {"yes", "y", "true", "x", "1", "✓", "✔", "✅", "☑"}
_NO = {"no", "n", "false", "0"}
_NONE = {"-", "\u2013", "\u2014", "n/a"}
_NUMBER = re.compile(r"[+-]?(\d{1,30}(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?")
_LIST = '["refund", "credit"]'


class GraderColumn(NamedTuple):
    header: str
    builder: Builder


def grader_columns(keys: Iterable[str]) -> list[GraderColumn]:
    """Find the columns that name a grader, and refuse those that nearly do."""
    found = []
    for key in keys:
        if not (parts := _HEADER.fullmatch(key[:_HEADER_CHARACTERS].lower())):
            continue
        prefix, joint, name = parts.groups()
        name = re.sub(r"[\s-]+", "_", name)
        builder = next((b for b in builders().values() if _letters(b.name) == _letters(name)), None)
        has_colon = joint in ":\uff1a"
        if prefix == "expect" and has_colon:
            if builder is None:
                hint = suggestion(name, builders())
                raise DefinitionError(
                    f"the column {shorten(key)!r} names no grader. {hint}", path=key
                )
            found.append(GraderColumn(key, builder))
        elif builder and (prefix == "expect" or (has_colon and _is_near(prefix))):
            raise DefinitionError(
                f"the column {key!r} would check nothing. Did you mean 'expect:{builder.name}'? "
                "If it is a variable, list it in variables=.",
                path=key,
            )
    # So that moving a column changes no hash.
    return sorted(found, key=lambda column: (column.builder.name, column.header.lower()))


def _letters(name: str) -> str:
    return re.sub(r"[._]", "", name)


def _is_near(prefix: str) -> bool:
    import difflib

    return bool(difflib.get_close_matches(prefix, _NEAR_PREFIXES, 1, 0.8))


def column_graders(row: JsonObject, columns: Iterable[GraderColumn]) -> list[Grader]:
    """Build a grader for each of the columns that the row fills."""
    graders = []
    for header, builder in columns:
        if is_blank(cell := row[header]) or _is_placeholder(builder, cell):
            continue
        try:
            value = _read_cell(builder, cell.strip(), header) if isinstance(cell, str) else cell
            if value is not False or (builder.first and builder.first.required):
                graders.append(read_grader({builder.name: value}))
        except DefinitionError as error:
            subject = f"the column {header!r}"
            message = str(error) if str(error).startswith(subject) else f"{subject}: {error}"
            raise DefinitionError(message, path=header) from None
    return graders


def _looks_for_cell(builder: Builder) -> bool:
    """Whether a cell is what is looked for in the output, and so may be any text, even JSON."""
    first = builder.first
    return bool(first and first.name in ("value", "values", "pattern") and first.type != "number")


def _is_placeholder(builder: Builder, cell: Json) -> bool:
    return isinstance(cell, str) and cell.strip().lower() in _NONE and not _looks_for_cell(builder)


def _read_cell(builder: Builder, cell: str, header: str) -> Json:
    """Read a cell as the value of a short form. False leaves out a grader that needs no value."""
    first = builder.first
    if first and first.type != "array" and _looks_for_cell(builder):
        return cell
    if first and first.type == "array" and not cell.startswith("{"):
        return decode_cell(cell, header, _LIST) if cell.startswith("[") else _split(cell)
    if re.match(r"""\{\s*["'“}]""", cell) or (first and first.type in ("object", "array")):
        return decode_cell(cell, header, '{"name": "value"}')
    is_numeric = first is not None and first.type in ("number", "integer")
    if is_numeric and _NUMBER.fullmatch(cell):
        return int(cell) if cell.lstrip("+-").isdigit() else float(cell)
    is_optional = not (first and first.required)
    if is_optional and cell.lower() in _YES | _NO:
        return cell.lower() in _YES
    if is_numeric:
        raise DefinitionError(f"it takes a plain number, such as 1250.5; got {quote(cell, 60)}")
    if is_optional:
        names = ", ".join(each.name for each in builder.parameters if each.name != "severity")
        raise DefinitionError(
            f"it takes yes, no, or a JSON object of arguments ({names}); got {quote(cell, 60)}"
        )
    if first and cell.lower() in ("yes", "no", "true", "false", "x"):
        raise DefinitionError(f"it takes the {first.name}, or a blank for none; got {quote(cell)}")
    return cell


def _split(cell: str) -> list[str]:
    """Split a list at its line breaks, or else at its commas."""
    if "\n" not in cell and re.search(r"\d,\d{3}|[;|\uff0c\u3001]|(^|,)\s*[\"'“]", cell):
        raise DefinitionError(
            f"cannot tell where the items of {quote(cell, 60)} end. Put each on a line of its own, "
            f"or write a JSON list such as {_LIST}."
        )
    return [item for item in map(str.strip, cell.split("\n" if "\n" in cell else ",")) if item]


def read_expect(value: Json, column: str | None) -> Json:
    """Read a row's `expect`, which a table holds as JSON text or as one grader's name."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("[", "{")):
        return decode_cell(value, column or "expect", '[{"contains": "refund"}]')
    if value.strip() in builders():
        return [value.strip()]
    raise DefinitionError(
        f"'expect' holds graders, not text such as {quote(value, 60)}. Did you mean 'expected', "
        "the right answer? To look for the text in the output, rename it 'expect:contains', and "
        "to give it to a judge, 'expect:judge'.",
        path="expect",
    )
