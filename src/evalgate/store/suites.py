"""Queries on suites."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals, name_key, new_id
from evalgate.store.tables.suites import suites


def suite_named(connection: Connection, account: str, name: str) -> Row[Any] | None:
    query = select(suites).where(suites.c.account == account, suites.c.name_key == name_key(name))
    return connection.execute(query).first()


def suite_by_id(connection: Connection, account: str, suite_id: str) -> Row[Any] | None:
    query = select(suites).where(suites.c.account == account, equals(suites.c.id, suite_id))
    return connection.execute(query).first()


def page_of_suites(
    connection: Connection,
    account: str,
    name: str | None,
    target_ids: list[str],
    limit: int,
    offset: int,
) -> tuple[Sequence[Row[Any]], int]:
    """Newest first, and how many there are in all."""
    chosen = [suites.c.account == account]
    chosen += [equals(suites.c.target_id, each) for each in target_ids]
    if name is not None:
        chosen.append(suites.c.name_key == name_key(name))
    query = select(suites).where(*chosen).order_by(suites.c.created_at.desc(), suites.c.id)
    total = connection.execute(select(func.count()).select_from(suites).where(*chosen))
    return connection.execute(query.limit(limit).offset(offset)).all(), total.scalar_one()


def insert_suite(connection: Connection, account: str, values: JsonObject) -> str:
    suite_id, now = new_id("suite"), time.time()
    row = {"id": suite_id, "account": account, "created_at": now, "updated_at": now}
    connection.execute(suites.insert(), row | _with_name(values))
    return suite_id


def update_suite(connection: Connection, suite_id: str, values: JsonObject) -> None:
    values = _with_name(values) | {"updated_at": time.time()}
    connection.execute(suites.update().where(suites.c.id == suite_id), values)


def clear_default(connection: Connection, target_id: str) -> None:
    chosen = (suites.c.target_id == target_id) & suites.c.is_default
    connection.execute(suites.update().where(chosen), {"is_default": False})


def delete_suite(connection: Connection, suite_id: str) -> None:
    connection.execute(suites.delete().where(suites.c.id == suite_id))


def _with_name(values: JsonObject) -> JsonObject:
    if "definition" not in values:
        return values
    name = values["definition"]["name"]
    return values | {"name": name, "name_key": name_key(name)}
