"""Queries proposals, and the cached clauses of targets' instructions."""

import time
from typing import NamedTuple

from sqlalchemy import Connection, func, select
from typing_extensions import TypedDict

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals
from evalgate.store.rows import fetch_all, fetch_one, select_fields
from evalgate.store.tables.suites import inventories, matrix_cursors, proposals
from evalgate.store.values import new_id


class ProposalRow(NamedTuple):
    id: str
    suite_id: str
    status: str
    source: str
    accepted_case_id: str | None
    created_at: float
    resolved_at: float | None
    resolved_by: str | None
    rationale: str
    source_refs: dict[str, str]
    graders: list[JsonObject]
    proposed_case: JsonObject


class Clause(TypedDict):
    clause: str
    polarity: str


_PROPOSALS = select_fields(ProposalRow, proposals)


def count_since(connection: Connection, suite_id: str, moment: float) -> int:
    chosen = (proposals.c.suite_id == suite_id, proposals.c.created_at > moment)
    return connection.execute(select(func.count()).where(*chosen)).scalar_one()


def input_keys(connection: Connection, suite_id: str) -> set[str]:
    query = select(proposals.c.input_key).where(proposals.c.suite_id == suite_id)
    return set(connection.scalars(query))


def insert_proposals(
    connection: Connection, suite_id: str, values: list[JsonObject]
) -> list[ProposalRow]:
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
) -> tuple[list[ProposalRow], int]:
    """Return a page of proposals, oldest first, and their total."""
    chosen = [proposals.c.suite_id == suite_id]
    if status:
        chosen.append(proposals.c.status == status)
    query = _PROPOSALS.where(*chosen).order_by(proposals.c.position)
    total = connection.execute(select(func.count()).where(*chosen)).scalar_one()
    return fetch_all(connection, ProposalRow, query.limit(limit).offset(offset)), total


def proposal_by_id(connection: Connection, suite_id: str, proposal_id: str) -> ProposalRow | None:
    query = _PROPOSALS.where(proposals.c.suite_id == suite_id, equals(proposals.c.id, proposal_id))
    return fetch_one(connection, ProposalRow, query)


def resolve(
    connection: Connection, proposal_id: str, status: str, by: str, case_id: str | None = None
) -> ProposalRow:
    chosen = proposals.c.id == proposal_id
    values = {"status": status, "resolved_by": by, "accepted_case_id": case_id}
    connection.execute(proposals.update().where(chosen), values | {"resolved_at": time.time()})
    return ProposalRow._make(connection.execute(_PROPOSALS.where(chosen)).one())


def matrix_cursor(connection: Connection, suite_id: str) -> int:
    query = select(matrix_cursors.c.position).where(matrix_cursors.c.suite_id == suite_id)
    return connection.execute(query).scalar() or 0


def move_matrix_cursor(connection: Connection, suite_id: str, position: int) -> None:
    position = max(position, matrix_cursor(connection, suite_id))
    connection.execute(matrix_cursors.delete().where(matrix_cursors.c.suite_id == suite_id))
    connection.execute(matrix_cursors.insert(), {"suite_id": suite_id, "position": position})


def saved_clauses(connection: Connection, account: str, digest: str) -> list[Clause] | None:
    query = select(inventories.c.clauses).where(
        inventories.c.account == account, inventories.c.content_hash == digest
    )
    return connection.execute(query).scalar()


def keep_clauses(
    connection: Connection, account: str, digest: str, clauses: list[Clause]
) -> list[Clause]:
    """Cache clauses and return them, or return those that a concurrent call cached first."""
    if (earlier := saved_clauses(connection, account, digest)) is not None:
        return earlier
    row = {"account": account, "content_hash": digest, "clauses": clauses}
    connection.execute(inventories.insert(), row)
    return clauses
