"""Defines column types, conditions and bulk inserts that work alike on SQLite and PostgreSQL."""

import hashlib
import json
import os
import re
import sqlite3
import time
from collections.abc import Sequence
from operator import itemgetter

from sqlalchemy import (
    ColumnElement,
    Connection,
    Dialect,
    Table,
    Text,
    TypeDecorator,
    false,
    func,
    type_coerce,
)

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.store.prepared import on_sqlite

# PostgreSQL refuses NUL and no driver encodes a surrogate. The backslash makes it reversible.
_UNSTORABLE = re.compile(r"[\\\x00\ud800-\udfff]")
_ESCAPED = re.compile(r"\\u([0-9a-f]{4})")
_to_ascii_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
# Cheaper than `json.loads`, which looks for white space that is never written here.
_from_json = json.JSONDecoder().raw_decode


class ExactText(TypeDecorator[str]):
    """Text that reads back as it was written, whatever characters it holds."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _UNSTORABLE.sub(_escape, value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and _ESCAPED.sub(_unescape, value)


class JsonText(TypeDecorator[Json]):
    """JSON as ASCII text. PostgreSQL's own JSON types refuse NUL and lone surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Json, dialect: Dialect) -> str:
        return _to_ascii_json(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Json:
        return value and _from_json(value)[0]


def name_key(name: str) -> str:
    """Hash a name for an index, since PostgreSQL cannot index long text."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:32]


def new_id(prefix: str) -> str:
    """Make an id that starts with the time, so that new rows land at the end of an index."""
    return f"{prefix}_{time.time_ns() // 1_000_000:011x}{os.urandom(7).hex()}"


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[1], 16))


def equals(column: ColumnElement[str], given_id: str) -> ColumnElement[bool]:
    # No id holds anything else, and a driver may refuse to send it.
    return column == given_id if given_id.isprintable() else false()


def sendable(given_id: str) -> str | None:
    """Give the parameter that matches what `equals` does."""
    return given_id if given_id.isprintable() else None


def has_text(column: ColumnElement[str], text: str) -> ColumnElement[bool]:
    """Match an `ExactText` column that holds the text, ignoring at least ASCII case."""
    literal = text.replace("/", "//").replace("%", "/%").replace("_", "/_")
    return func.lower(column).like(func.lower(type_coerce(f"%{literal}%", column.type)), escape="/")


def json_has_text(column: ColumnElement[object], text: str) -> ColumnElement[bool]:
    """Match a `JsonText` column in which a key or a string holds the text."""
    return type_coerce(column, Text).icontains(json.dumps(text)[1:-1], autoescape=True)


def json_has_field(column: ColumnElement[object], key: str, value: str) -> ColumnElement[bool]:
    """Match a `JsonText` column that has the key with this value."""
    field = f"{json.dumps(key)}:{json.dumps(value)}"
    stored = type_coerce(column, Text)
    # LIKE would ignore case on SQLite.
    return func.replace(stored, field, "") != stored


# The most in one statement. Before 3.32, SQLite took no more than 999.
_PARAMETERS = 8192 if sqlite3.sqlite_version_info >= (3, 32) else 999


def insert_many(connection: Connection, table: Table, rows: Sequence[JsonObject]) -> None:
    """Insert rows that have the same keys, and give every column that has a default.

    Python's sqlite3 gives up the interpreter lock for each row of an `executemany`, and waits to
    get it back from the threads that run the cases. A statement of many rows waits once. A value
    that rows share is encoded once.
    """
    if not rows:
        return
    dialect = connection.dialect
    if dialect.name != "sqlite":
        connection.execute(table.insert(), rows)
        return
    names = list(rows[0])
    values: list[object] = [None] * (len(rows) * len(names))
    for at, name in enumerate(names):
        column = [*map(itemgetter(name), rows)]
        if encode := table.c[name].type.bind_processor(dialect):
            ids = [*map(id, column)]
            distinct = dict(zip(ids, column, strict=True))
            encoded = dict(zip(distinct, map(encode, distinct.values()), strict=True))
            column = [*map(encoded.__getitem__, ids)]
        values[at :: len(names)] = column
    quote = dialect.identifier_preparer.quote
    start = f"INSERT INTO {quote(table.name)} ({', '.join(map(quote, names))}) VALUES "
    one_row = f"({', '.join('?' * len(names))})"
    done, width = 0, len(names)
    while done < len(rows):
        # A power of two, so that the same few statements come up again, already compiled.
        count = 1 << min(len(rows) - done, _PARAMETERS // width).bit_length() - 1
        part = values[done * width : (done + count) * width]
        on_sqlite(connection, start + ", ".join([one_row] * count), part)
        done += count
