"""Queries on saved flows and agents. Every version is kept, by its hash."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals, name_key, new_id
from evalgate.store.tables.suites import target_versions, targets

_WITH_CURRENT_VERSION = select(
    targets,
    target_versions.c.id.label("version_id"),
    target_versions.c.provenance,
    target_versions.c.definition,
).outerjoin(
    target_versions,
    (target_versions.c.target_id == targets.c.id)
    & (target_versions.c.content_hash == targets.c.content_hash),
)


def target_named(connection: Connection, account: str, kind: str, name: str) -> Row[Any] | None:
    query = _WITH_CURRENT_VERSION.where(
        targets.c.account == account, targets.c.type == kind, targets.c.name_key == name_key(name)
    )
    return connection.execute(query).first()


def target_by_id(
    connection: Connection, account: str, kind: str, target_id: str
) -> Row[Any] | None:
    query = select(targets).where(
        targets.c.account == account, targets.c.type == kind, equals(targets.c.id, target_id)
    )
    return connection.execute(query).first()


def all_targets(connection: Connection, account: str) -> Sequence[Row[Any]]:
    query = _WITH_CURRENT_VERSION.where(targets.c.account == account)
    return connection.execute(query.order_by(targets.c.id)).all()


def version_by_hash(connection: Connection, target_id: str, digest: str) -> Row[Any] | None:
    query = select(target_versions).where(
        target_versions.c.target_id == target_id, equals(target_versions.c.content_hash, digest)
    )
    return connection.execute(query).first()


def register_target(connection: Connection, account: str, kind: str, name: str) -> str:
    """The target's id, which is made if the name is new."""
    if saved := target_named(connection, account, kind, name):
        return str(saved.id)
    target_id = new_id(kind)
    row = {"id": target_id, "account": account, "type": kind, "updated_at": time.time()}
    connection.execute(targets.insert(), row | {"name": name, "name_key": name_key(name)})
    return target_id


def make_current(
    connection: Connection,
    target_id: str,
    digest: str,
    definition: JsonObject,
    provenance: JsonObject,
) -> str:
    """Returns the version's id."""
    known = version_by_hash(connection, target_id, digest)
    version_id = known.id if known else new_id("version")
    if not known:
        row = {"id": version_id, "target_id": target_id, "content_hash": digest}
        content = {"provenance": provenance, "definition": definition}
        connection.execute(target_versions.insert(), row | content)
    values = {"content_hash": digest, "updated_at": time.time()}
    connection.execute(targets.update().where(targets.c.id == target_id), values)
    return version_id
