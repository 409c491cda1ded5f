"""Queries saved flows and agents. Every version is kept, by its hash."""

import time
from typing import NamedTuple

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.plain_tables import target_versions, targets
from evalgate.store.sql import AnyConnection, execute
from evalgate.store.values import load_json, load_text, name_key, new_id, sendable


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


_OF_ACCOUNT = """
    SELECT t.id, t.type, t.name, t.content_hash, t.updated_at, v.id, v.provenance, v.definition
    FROM targets AS t
    LEFT JOIN target_versions AS v ON v.target_id = t.id AND v.content_hash = t.content_hash
    WHERE t.account = ?
"""


def all_targets(connection: AnyConnection, account: str) -> list[TargetRow]:
    return _select(connection, account, "ORDER BY t.id")


def target_named(connection: AnyConnection, account: str, kind: str, name: str) -> TargetRow | None:
    found = _select(connection, account, "AND t.type = ? AND t.name_key = ?", kind, name_key(name))
    return next(iter(found), None)


def target_by_id(
    connection: AnyConnection, account: str, kind: str, given: str
) -> TargetRow | None:
    found = _select(connection, account, "AND t.type = ? AND t.id = ?", kind, sendable(given))
    return next(iter(found), None)


def _select(connection: AnyConnection, account: str, rest: str, *values: object) -> list[TargetRow]:
    rows = execute(connection, _OF_ACCOUNT + rest, account, *values)
    return [
        TargetRow._make([id_, kind, load_text(name), *plain, load_json(source), load_json(defined)])
        for id_, kind, name, *plain, source, defined in rows
    ]


def version_by_hash(connection: AnyConnection, target_id: str, digest: str) -> VersionRow | None:
    where = "target_id = ? AND content_hash = ?"
    rows = target_versions.select(
        connection, VersionRow._fields, where, target_id, sendable(digest)
    )
    return VersionRow._make(rows[0]) if rows else None


def register_target(connection: AnyConnection, account: str, kind: str, name: str) -> str:
    """Return the target's id, adding the target if its name is new."""
    if saved := target_named(connection, account, kind, name):
        return saved.id
    target_id = new_id(kind)
    row = {"id": target_id, "account": account, "type": kind, "updated_at": time.time()}
    targets.insert(connection, [row | {"name": name, "name_key": name_key(name)}])
    return target_id


def make_current(
    connection: AnyConnection,
    target_id: str,
    digest: str,
    definition: JsonObject,
    provenance: JsonObject,
) -> None:
    """Make a version the current one, saving it if it is new."""
    if not version_by_hash(connection, target_id, digest):
        row = {"id": new_id("version"), "target_id": target_id, "content_hash": digest}
        content = {"provenance": provenance, "definition": definition}
        target_versions.insert(connection, [row | content])
    values = {"content_hash": digest, "updated_at": time.time()}
    targets.update(connection, values, "id = ?", target_id)
