"""Executes the statements that every suite run repeats, at little more than the driver's cost."""

import sqlite3
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from sqlalchemy import Connection, Delete, Dialect, Insert, Select, Update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

_Convert = Callable[[Any], Any]


class _Compiled(NamedTuple):
    query: SQLCompiler
    # In the order of the placeholders.
    names: list[str]
    # The values that are written in the statement itself.
    fixed: dict[str, object]
    # By position, for the parameters and the columns that have one.
    encoders: list[tuple[int, _Convert]]
    decoders: list[tuple[int, _Convert]]


class Prepared:
    """A statement that is built once. It may leave no column's default to Python.

    On SQLite, SQLAlchemy's work around a small statement takes several times as long as the
    statement, so it compiles this one and converts its values, and the driver is called directly.
    """

    def __init__(self, statement: "Select[*tuple[Any, ...]] | Insert | Update | Delete") -> None:
        self._statement = statement
        self._compiled: dict[tuple[str, ...], _Compiled] = {}

    def run(self, connection: Connection, values: Mapping[str, object]) -> Sequence[Sequence[Any]]:
        """Execute it in a transaction of the store, and return its rows."""
        if connection.dialect.name != "sqlite":
            result = connection.execute(self._statement, values)
            return result.all() if result.returns_rows else []
        if (keys := tuple(values)) not in self._compiled:
            self._compiled[keys] = self._compile(connection.dialect, keys)
        query, names, fixed, encoders, decoders = self._compiled[keys]
        if query.post_compile_params:
            expanded = query.construct_expanded_state(dict(values))
            rows = on_sqlite(connection, expanded.statement, expanded.positional_parameters)
        else:
            given = [values[name] if name in values else fixed[name] for name in names]
            rows = on_sqlite(connection, query.string, _converted(given, encoders))
        return [_converted([*row], decoders) for row in rows] if decoders else rows

    def value(self, connection: Connection, values: Mapping[str, object]) -> Any:
        """Read the one column of the one row."""
        ((found,),) = self.run(connection, values)
        return found

    def _compile(self, dialect: Dialect, keys: tuple[str, ...]) -> _Compiled:
        compiled = self._statement.compile(dialect=dialect, column_keys=[*keys])
        named = {name: bound for bound, name in compiled.bind_names.items()}
        names = list(compiled.positiontup or ())
        columns = self._statement.selected_columns if isinstance(self._statement, Select) else ()
        encoders = [named[n].type.dialect_impl(dialect).bind_processor(dialect) for n in names]
        decoders = (c.type.dialect_impl(dialect).result_processor(dialect, None) for c in columns)
        assert not compiled.prefetch, compiled
        # An IN list moves the positions by which values are converted.
        assert not (compiled.post_compile_params and any(encoders)), compiled
        return _Compiled(
            compiled,
            names,
            {name: bound.value for name, bound in named.items() if not bound.required},
            [(at, encode) for at, encode in enumerate(encoders) if encode],
            [(at, decode) for at, decode in enumerate(decoders) if decode],
        )


def on_sqlite(connection: Connection, sql: str, values: Sequence[object] = ()) -> list[Any]:
    """Execute SQL on the driver's connection, and raise what SQLAlchemy would."""
    driver = cast(sqlite3.Connection, connection.connection.dbapi_connection)
    try:
        return driver.execute(sql, values).fetchall()
    except sqlite3.Error as error:
        raise DBAPIError.instance(sql, None, error, sqlite3.Error) from error


def _converted(values: list[Any], converters: list[tuple[int, _Convert]]) -> list[Any]:
    for at, convert in converters:
        values[at] = convert(values[at])
    return values
