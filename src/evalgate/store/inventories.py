"""Queries on the cached clauses of targets' instructions."""

from sqlalchemy import Connection, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.tables.coverage import inventories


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
