"""Queries suites."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals, name_key, new_id, sendable
from evalgate.store.prepared import Prepared
from evalgate.store.rows import fetch_all, select_fields
from evalgate.store.tables.suites import suites


class SuiteRow(NamedTuple):
    id: str
    account: str
    name: str
    target_id: str
    content_hash: str | None
    external: bool
    cases_touched: bool
    is_default: bool
    baseline_run_id: str | None
    last_modified_source: str
    created_at: float
    updated_at: float
    description: str | None
    ensured_graders: list[JsonObject] | None
    definition: JsonObject
    parameters: JsonObject | None


_SUITES = select_fields(SuiteRow, suites)
_OF_ACCOUNT = _SUITES.where(suites.c.account == bindparam("account"))
_NAMED = Prepared(_OF_ACCOUNT.where(suites.c.name_key == bindparam("key")))
_BY_ID = Prepared(_OF_ACCOUNT.where(suites.c.id == bindparam("id")))


def suite_named(connection: Connection, account: str, name: str) -> SuiteRow | None:
    rows = _NAMED.run(connection, {"account": account, "key": name_key(name)})
    return SuiteRow._make(rows[0]) if rows else None


def suite_by_id(connection: Connection, account: str, suite_id: str) -> SuiteRow | None:
    rows = _BY_ID.run(connection, {"account": account, "id": sendable(suite_id)})
    return SuiteRow._make(rows[0]) if rows else None


def page_of_suites(
    connection: Connection,
    account: str,
    name: str | None,
    target_ids: list[str],
    limit: int,
    offset: int,
) -> tuple[list[SuiteRow], int]:
    """Return a page of suites, newest first, and their total."""
    chosen = [suites.c.account == account]
    chosen += [equals(suites.c.target_id, each) for each in target_ids]
    if name is not None:
        chosen.append(suites.c.name_key == name_key(name))
    query = _SUITES.where(*chosen).order_by(suites.c.created_at.desc(), suites.c.id)
    total = connection.execute(select(func.count()).where(*chosen)).scalar_one()
    return fetch_all(connection, SuiteRow, query.limit(limit).offset(offset)), total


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
