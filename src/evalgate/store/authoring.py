"""Queries proposals, and the cached clauses of targets' instructions."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals, new_id
from evalgate.store.tables.authoring import inventories, matrix_cursors, proposals


def count_since(connection: Connection, suite_id: str, moment: float) -> int:
    chosen = (proposals.c.suite_id == suite_id, proposals.c.created_at > moment)
    return connection.execute(select(func.count()).where(*chosen)).scalar_one()


def input_keys(connection: Connection, suite_id: str) -> set[str]:
    query = select(proposals.c.input_key).where(proposals.c.suite_id == suite_id)
    return set(connection.scalars(query))


def insert_proposals(
    connection: Connection, suite_id: str, values: list[JsonObject]
) -> Sequence[Row[Any]]:
    if not values:
        return []
    first = count_since(connection, suite_id, 0)
    shared = {"suite_id": suite_id, "status": "proposed", "created_at": time.time()}
    rows = [
        each | shared | {"id": new_id("proposal"), "position": position}
        for position, each in enumerate(values, first)
    ]
    connection.execute(proposals.insert(), rows)
    return page_of_proposals(connection, suite_id, None, len(rows), first)[0]


def page_of_proposals(
    connection: Connection, suite_id: str, status: str | None, limit: int, offset: int
) -> tuple[Sequence[Row[Any]], int]:
    """Oldest first, and how many there are in all."""
    chosen = [proposals.c.suite_id == suite_id]
    if status:
        chosen.append(proposals.c.status == status)
    query = select(proposals).where(*chosen).order_by(proposals.c.position)
    total = connection.execute(select(func.count()).where(*chosen)).scalar_one()
    return connection.execute(query.limit(limit).offset(offset)).all(), total


def proposal_by_id(connection: Connection, suite_id: str, proposal_id: str) -> Row[Any] | None:
    query = select(proposals).where(
        proposals.c.suite_id == suite_id, equals(proposals.c.id, proposal_id)
    )
    return connection.execute(query).first()


def resolve(
    connection: Connection, proposal_id: str, status: str, by: str, case_id: str | None = None
) -> Row[Any]:
    chosen = proposals.c.id == proposal_id
    values = {"status": status, "resolved_by": by, "accepted_case_id": case_id}
    connection.execute(proposals.update().where(chosen), values | {"resolved_at": time.time()})
    return connection.execute(select(proposals).where(chosen)).one()


def matrix_cursor(connection: Connection, suite_id: str) -> int:
    query = select(matrix_cursors.c.position).where(matrix_cursors.c.suite_id == suite_id)
    return connection.execute(query).scalar() or 0


def move_matrix_cursor(connection: Connection, suite_id: str, position: int) -> None:
    position = max(position, matrix_cursor(connection, suite_id))
    connection.execute(matrix_cursors.delete().where(matrix_cursors.c.suite_id == suite_id))
    connection.execute(matrix_cursors.insert(), {"suite_id": suite_id, "position": position})


def saved_clauses(connection: Connection, account: str, digest: str) -> list[JsonObject] | None:
    query = select(inventories.c.clauses).where(
        inventories.c.account == account, inventories.c.content_hash == digest
    )
    return connection.execute(query).scalar()


def keep_clauses(
    connection: Connection, account: str, digest: str, clauses: list[JsonObject]
) -> list[JsonObject]:
    """Returns those that are saved: of two concurrent passes, the first one's."""
    if (earlier := saved_clauses(connection, account, digest)) is not None:
        return earlier
    row = {"account": account, "content_hash": digest, "clauses": clauses}
    connection.execute(inventories.insert(), row)
    return clauses
