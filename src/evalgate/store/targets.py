"""Queries saved flows and agents. Every version is kept, by its hash."""

import time
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals, name_key, new_id
from evalgate.store.prepared import Prepared
from evalgate.store.rows import fetch_all, fetch_one, select_fields
from evalgate.store.tables.suites import target_versions, targets


class TargetRow(NamedTuple):
    """A target with its current version, which it lacks until it is ensured."""

    id: str
    type: str
    name: str
    content_hash: str | None
    updated_at: float
    version_id: str | None
    provenance: JsonObject | None
    definition: JsonObject | None


class VersionRow(NamedTuple):
    id: str
    content_hash: str
    definition: JsonObject


_TARGETS = select(
    *targets.c["id", "type", "name", "content_hash", "updated_at"],
    *target_versions.c["id", "provenance", "definition"],
).outerjoin(
    target_versions,
    (target_versions.c.target_id == targets.c.id)
    & (target_versions.c.content_hash == targets.c.content_hash),
)
_NAMED = Prepared(
    _TARGETS.where(
        *(each == bindparam(each.key) for each in targets.c["account", "type", "name_key"])
    )
)
_INSERT = Prepared(targets.insert())


def all_targets(
    connection: Connection, account: str, *conditions: ColumnElement[bool]
) -> list[TargetRow]:
    query = _TARGETS.where(targets.c.account == account, *conditions).order_by(targets.c.id)
    return fetch_all(connection, TargetRow, query)


def target_named(connection: Connection, account: str, kind: str, name: str) -> TargetRow | None:
    rows = _NAMED.run(connection, {"account": account, "type": kind, "name_key": name_key(name)})
    return TargetRow._make(rows[0]) if rows else None


def target_by_id(connection: Connection, account: str, kind: str, given: str) -> TargetRow | None:
    chosen = targets.c.type == kind, equals(targets.c.id, given)
    return next(iter(all_targets(connection, account, *chosen)), None)


def version_by_hash(connection: Connection, target_id: str, digest: str) -> VersionRow | None:
    query = select_fields(VersionRow, target_versions).where(
        target_versions.c.target_id == target_id, equals(target_versions.c.content_hash, digest)
    )
    return fetch_one(connection, VersionRow, query)


def register_target(connection: Connection, account: str, kind: str, name: str) -> str:
    """Return the target's id, adding the target if its name is new."""
    if saved := target_named(connection, account, kind, name):
        return saved.id
    target_id = new_id(kind)
    row = {"id": target_id, "account": account, "type": kind, "updated_at": time.time()}
    _INSERT.run(connection, row | {"name": name, "name_key": name_key(name)})
    return target_id


def make_current(
    connection: Connection,
    target_id: str,
    digest: str,
    definition: JsonObject,
    provenance: JsonObject,
) -> None:
    """Make a version the current one, saving it if it is new."""
    if not version_by_hash(connection, target_id, digest):
        row = {"id": new_id("version"), "target_id": target_id, "content_hash": digest}
        content = {"provenance": provenance, "definition": definition}
        connection.execute(target_versions.insert(), row | content)
    values = {"content_hash": digest, "updated_at": time.time()}
    connection.execute(targets.update().where(targets.c.id == target_id), values)
