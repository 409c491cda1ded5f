"""Queries on suites and their cases."""

import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, bindparam, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import name_key, new_id
from evalgate.store.tables.suites import cases, suites


class SavedCase(NamedTuple):
    id: str
    position: int
    content_hash: str


class HashedCase(NamedTuple):
    name: str
    content_hash: str
    definition: JsonObject


def suite_named(connection: Connection, account: str, name: str) -> Row[Any] | None:
    query = select(suites).where(suites.c.account == account, suites.c.name_key == name_key(name))
    return connection.execute(query).first()


def suite_by_id(connection: Connection, account: str, suite_id: str) -> Row[Any] | None:
    query = select(suites).where(suites.c.account == account, suites.c.id == suite_id)
    return connection.execute(query).first()


def saved_cases(connection: Connection, suite_id: str) -> dict[str, SavedCase]:
    """By name, in order."""
    query = (
        select(cases.c.name, cases.c.id, cases.c.position, cases.c.content_hash)
        .where(cases.c.suite_id == suite_id)
        .order_by(cases.c.position)
    )
    return {name: SavedCase(*rest) for name, *rest in connection.execute(query)}


def insert_suite(connection: Connection, account: str, settings: JsonObject, digest: str) -> str:
    suite_id, now = new_id("suite"), time.time()
    row = {
        "id": suite_id,
        "account": account,
        "name_key": name_key(settings["name"]),
        "name": settings["name"],
        "content_hash": digest,
        "created_at": now,
        "updated_at": now,
        "definition": settings,
    }
    connection.execute(suites.insert(), row)
    return suite_id


def update_suite(connection: Connection, suite_id: str, settings: JsonObject, digest: str) -> None:
    values = {"content_hash": digest, "updated_at": time.time(), "definition": settings}
    connection.execute(suites.update().where(suites.c.id == suite_id), values)


def replace_cases(connection: Connection, suite_id: str, wanted: list[HashedCase]) -> None:
    """Writes only the rows that differ. A case keeps its id for as long as it keeps its name."""
    unclaimed = saved_cases(connection, suite_id)
    added: list[JsonObject] = []
    changed: list[JsonObject] = []
    for position, case in enumerate(wanted):
        row = {**case._asdict(), "position": position}
        saved = unclaimed.pop(case.name, None)
        if saved is None:
            added.append(row | {"id": new_id("case"), "suite_id": suite_id})
        elif (saved.position, saved.content_hash) != (position, case.content_hash):
            changed.append(row | {"case_id": saved.id})
    removed = [{"case_id": saved.id} for saved in unclaimed.values()]
    by_id = cases.c.id == bindparam("case_id")
    if removed:
        connection.execute(cases.delete().where(by_id), removed)
    if changed:
        connection.execute(cases.update().where(by_id), changed)
    if added:
        connection.execute(cases.insert(), added)
