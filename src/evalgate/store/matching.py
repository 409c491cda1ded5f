"""Conditions on columns, for text that a request supplied."""

import json

from sqlalchemy import ColumnElement, Text, false, func, type_coerce


def equals(column: ColumnElement[str], given_id: str) -> ColumnElement[bool]:
    # No id holds anything else, and a driver may refuse to send it.
    return column == given_id if given_id.isprintable() else false()


def has_text(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """For an `ExactText` column. Ignores case, at least that of ASCII letters."""
    literal = text.replace("/", "//").replace("%", "/%").replace("_", "/_")
    return func.lower(column).like(func.lower(type_coerce(f"%{literal}%", column.type)), escape="/")


def json_has_text(column: ColumnElement[object], text: str) -> ColumnElement[bool]:
    """For a `JsonText` column: whether a key or a string in it holds the text."""
    return type_coerce(column, Text).icontains(json.dumps(text)[1:-1], autoescape=True)


def json_has_field(column: ColumnElement[object], key: str, value: str) -> ColumnElement[bool]:
    """For a `JsonText` column."""
    field = f"{json.dumps(key)}:{json.dumps(value)}"
    stored = type_coerce(column, Text)
    # LIKE would ignore case on SQLite.
    return func.replace(stored, field, "") != stored
