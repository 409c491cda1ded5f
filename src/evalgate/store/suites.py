"""Queries suites."""

import time
from typing import NamedTuple

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.plain_tables import suites
from evalgate.store.sql import AnyConnection
from evalgate.store.values import name_key, new_id, sendable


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


def suite_named(connection: AnyConnection, account: str, name: str) -> SuiteRow | None:
    return next(
        iter(_select(connection, "account = ? AND name_key = ?", account, name_key(name))), None
    )


def suite_by_id(connection: AnyConnection, account: str, suite_id: str) -> SuiteRow | None:
    return next(
        iter(_select(connection, "account = ? AND id = ?", account, sendable(suite_id))), None
    )


def page_of_suites(
    connection: AnyConnection,
    account: str,
    name: str | None,
    target_ids: list[str],
    limit: int,
    offset: int,
) -> tuple[list[SuiteRow], int]:
    """Return a page of suites, newest first, and their total."""
    where = "account = ?" + " AND target_id = ?" * len(target_ids)
    values = [account, *map(sendable, target_ids)]
    if name is not None:
        where += " AND name_key = ?"
        values.append(name_key(name))
    page = f"{where} ORDER BY created_at DESC, id LIMIT ? OFFSET ?"
    return _select(connection, page, *values, limit, offset), suites.count(
        connection, where, *values
    )


def insert_suite(connection: AnyConnection, account: str, values: JsonObject) -> str:
    suite_id, now = new_id("suite"), time.time()
    row = {"id": suite_id, "account": account, "created_at": now, "updated_at": now}
    flags = {"external": False, "cases_touched": False, "is_default": False}
    suites.insert(connection, [row | flags | _with_name(values)])
    return suite_id


def update_suite(connection: AnyConnection, suite_id: str, values: JsonObject) -> None:
    suites.update(connection, _with_name(values) | {"updated_at": time.time()}, "id = ?", suite_id)


def clear_default(connection: AnyConnection, target_id: str) -> None:
    suites.update(connection, {"is_default": False}, "target_id = ? AND is_default", target_id)


def delete_suite(connection: AnyConnection, suite_id: str) -> None:
    suites.delete(connection, "id = ?", suite_id)


def _select(connection: AnyConnection, where: str, *values: object) -> list[SuiteRow]:
    return [*map(SuiteRow._make, suites.select(connection, SuiteRow._fields, where, *values))]


def _with_name(values: JsonObject) -> JsonObject:
    if "definition" not in values:
        return values
    name = values["definition"]["name"]
    return values | {"name": name, "name_key": name_key(name)}
