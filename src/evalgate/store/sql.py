"""Executes plain SQL, in which the queries that `evalgate run` makes are written.

Importing SQLAlchemy takes longer than a small run, and its work around a small statement takes
several times as long as the statement. The SQL must suit both databases, and has `?` for a value.
"""

import functools
import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from evalgate.store.values import dump_json, dump_text, load_json, load_text

if TYPE_CHECKING:
    import sqlalchemy

# What any of a `Store`'s transactions gives.
AnyConnection: TypeAlias = "sqlite3.Connection | sqlalchemy.Connection"
_Convert: TypeAlias = Callable[[Any], Any]

# The most in one statement. Before 3.32, SQLite took no more than 999.
_PARAMETERS = 8192 if sqlite3.sqlite_version_info >= (3, 32) else 999


def execute(connection: AnyConnection, sql: str, *values: object) -> Sequence[Sequence[Any]]:
    """Execute a statement, and return its rows as they are stored."""
    if driver := _sqlite_driver(connection):
        return driver.execute(sql, values).fetchall()
    result = cast("sqlalchemy.Connection", connection).exec_driver_sql(_for_psycopg(sql), values)
    return result.all() if result.returns_rows else []


def execute_each(connection: AnyConnection, sql: str, rows: list[tuple[object, ...]]) -> None:
    if driver := _sqlite_driver(connection):
        driver.executemany(sql, rows)
    elif rows:
        cast("sqlalchemy.Connection", connection).exec_driver_sql(_for_psycopg(sql), rows)


def scalar(connection: AnyConnection, sql: str, *values: object) -> Any:
    """Read the first column of the first row, or None if there is no row."""
    rows = execute(connection, sql, *values)
    return rows[0][0] if rows else None


def one_of(values: Collection[object]) -> str:
    """Write the right side of `IN` for these values."""
    return f"({', '.join('?' * len(values)) or 'NULL'})"


def _sqlite_driver(connection: AnyConnection) -> sqlite3.Connection | None:
    if isinstance(connection, sqlite3.Connection):
        return connection
    driver = connection.connection.dbapi_connection
    return driver if isinstance(driver, sqlite3.Connection) else None


def _for_psycopg(sql: str) -> str:
    return sql.replace("?", "%s")


class PlainTable:
    """Reads and writes a table of `store.tables`, converting values as its column types do."""

    def __init__(self, name: str, *, text: str = "", json: str = "", flags: str = "") -> None:
        """Take the names of its `ExactText`, `JsonText` and `Boolean` columns, between spaces."""
        self.name = name
        self.dumpers: dict[str, _Convert] = dict.fromkeys(text.split(), dump_text)
        self.dumpers |= dict.fromkeys(json.split(), dump_json)
        self.loaders: dict[str, _Convert] = dict.fromkeys(text.split(), load_text)
        self.loaders |= dict.fromkeys(json.split(), load_json) | dict.fromkeys(flags.split(), bool)

    def select(
        self, connection: AnyConnection, columns: tuple[str, ...], where: str, *values: object
    ) -> list[list[Any]]:
        """Read columns of the rows that `where` chooses. It may go on to order and limit them."""
        start, loaders = _selecting(self, columns)
        rows = [*map(list, execute(connection, start + where, *values))]
        for row in rows:
            for at, load in loaders:
                row[at] = load(row[at])
        return rows

    def count(self, connection: AnyConnection, where: str, *values: object) -> int:
        return int(scalar(connection, f"SELECT count(*) FROM {self.name} WHERE {where}", *values))

    def insert(
        self, connection: AnyConnection, rows: Sequence[Mapping[str, object]], ending: str = ""
    ) -> None:
        """Insert rows that all have the same two or more keys. `ending` follows the values.

        Python's sqlite3 gives up the interpreter lock for each row of an `executemany`, and waits
        to get it back from the threads that run the cases. A statement of many rows waits once.
        """
        if not rows:
            return
        columns = tuple(rows[0])
        start, one_row, dumpers = _inserting(self, columns)
        values, width = [*chain.from_iterable(map(itemgetter(*columns), rows))], len(columns)
        for at, dump in dumpers:
            values[at::width] = map(dump, values[at::width])
        if not _sqlite_driver(connection):
            each = [tuple(values[at : at + width]) for at in range(0, len(values), width)]
            execute_each(connection, f"{start}{one_row} {ending}", each)
            return
        done = 0
        while done < len(rows):
            # A power of two, so that the same few statements come up again, already compiled.
            count = 1 << min(len(rows) - done, _PARAMETERS // width).bit_length() - 1
            part = values[done * width : (done + count) * width]
            execute(connection, f"{start}{', '.join([one_row] * count)} {ending}", *part)
            done += count

    def update(
        self, connection: AnyConnection, changes: Mapping[str, object], where: str, *values: object
    ) -> None:
        new = self._dumped(changes, changes)
        execute(connection, _updating(self, tuple(changes)) + where, *new, *values)

    def update_by_id(self, connection: AnyConnection, rows: Sequence[Mapping[str, object]]) -> None:
        """Set the other columns of each row that has the `id` given. All have the same keys."""
        if not rows:
            return
        columns = tuple(key for key in rows[0] if key != "id")
        each = [(*self._dumped(row, columns), row["id"]) for row in rows]
        execute_each(connection, _updating(self, columns) + "id = ?", each)

    def _dumped(self, row: Mapping[str, object], columns: Iterable[str]) -> list[object]:
        dumpers = self.dumpers
        return [dumpers[key](row[key]) if key in dumpers else row[key] for key in columns]

    def delete(self, connection: AnyConnection, where: str, *values: object) -> None:
        execute(connection, f"DELETE FROM {self.name} WHERE {where}", *values)


@functools.cache
def _selecting(
    table: PlainTable, columns: tuple[str, ...]
) -> tuple[str, list[tuple[int, _Convert]]]:
    loaders = [(at, table.loaders[key]) for at, key in enumerate(columns) if key in table.loaders]
    # With its table, since SQLite reads a quoted name that is no column as text.
    listed = ", ".join(f'{table.name}."{column}"' for column in columns)
    return f"SELECT {listed} FROM {table.name} WHERE ", loaders


@functools.cache
def _inserting(
    table: PlainTable, columns: tuple[str, ...]
) -> tuple[str, str, list[tuple[int, _Convert]]]:
    dumpers = [(at, table.dumpers[key]) for at, key in enumerate(columns) if key in table.dumpers]
    listed = ", ".join(f'"{column}"' for column in columns)
    return f"INSERT INTO {table.name} ({listed}) VALUES ", one_of(columns), dumpers


@functools.cache
def _updating(table: PlainTable, columns: tuple[str, ...]) -> str:
    listed = ", ".join(f'"{column}" = ?' for column in columns)
    return f"UPDATE {table.name} SET {listed} WHERE "
