"""Reads query results as named tuples, whose fields mypy can check."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, Executable, Select, Table, select

R = TypeVar("R", bound=NamedTuple)


def select_fields(row: type[NamedTuple], table: Table) -> Select[Any]:
    """Select the columns that have the names of the row type's fields, in their order."""
    return select(*(table.c[name] for name in row._fields))


def fetch_all(
    connection: Connection, row: type[R], query: Executable, values: Mapping[str, str] | None = None
) -> list[R]:
    return [row._make(found) for found in connection.execute(query, values)]


def fetch_one(
    connection: Connection, row: type[R], query: Executable, values: Mapping[str, str] | None = None
) -> R | None:
    found = connection.execute(query, values).first()
    return None if found is None else row._make(found)
