"""Defines SQLAlchemy's column types and conditions that work alike on SQLite and PostgreSQL."""

import json

from sqlalchemy import ColumnElement, Dialect, Text, TypeDecorator, false, func, type_coerce

from evalgate.schema.jsonvalue import Json
from evalgate.store.values import containing, dump_json, dump_text, load_json, load_text, sendable


class ExactText(TypeDecorator[str]):
    """Text that reads back as it was written, whatever characters it holds."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return dump_text(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return load_text(value)


class JsonText(TypeDecorator[Json]):
    """JSON as ASCII text. PostgreSQL's own JSON types refuse NUL and lone surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Json, dialect: Dialect) -> str:
        return dump_json(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Json:
        return load_json(value)


def equals(column: ColumnElement[str], given_id: str) -> ColumnElement[bool]:
    return false() if sendable(given_id) is None else column == given_id


def has_text(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """Match an `ExactText` column that holds the text, ignoring at least ASCII case."""
    pattern = type_coerce(containing(text), column.type)
    return func.lower(column).like(func.lower(pattern), escape="/")


def json_has_text(column: ColumnElement[object], text: str) -> ColumnElement[bool]:
    """Match a `JsonText` column in which a key or a string holds the text."""
    return type_coerce(column, Text).icontains(json.dumps(text)[1:-1], autoescape=True)


def json_has_field(column: ColumnElement[object], key: str, value: str) -> ColumnElement[bool]:
    """Match a `JsonText` column that has the key with this value."""
    field = f"{json.dumps(key)}:{json.dumps(value)}"
    stored = type_coerce(column, Text)
    # LIKE would ignore case on SQLite.
    return func.replace(stored, field, "") != stored
