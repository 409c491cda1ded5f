"""Runs queries: for named tuples, whose fields mypy can check, and off the event loop."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from sqlalchemy import Connection, Executable, Select, Table, select

from evalgate.store.database import Store

T = TypeVar("T")
Args = TypeVarTuple("Args")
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


async def read_in_thread(store: Store, query: Callable[[Connection, *Args], T], *args: *Args) -> T:
    def read() -> T:
        with store.read() as connection:
            return query(connection, *args)

    return await asyncio.to_thread(read)


async def write_in_thread(
    store: Store, subject: str, query: Callable[[Connection, *Args], T], *args: *Args
) -> T:
    def write() -> T:
        with store.write(subject) as connection:
            return query(connection, *args)

    return await asyncio.to_thread(write)
