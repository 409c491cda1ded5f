"""Queries on the replies that are kept for requests with a key against duplicates."""

from sqlalchemy import Connection, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.tables.runs import receipts


def receipt(connection: Connection, key: str) -> JsonObject | None:
    reply: JsonObject | None = connection.scalar(
        select(receipts.c.reply).where(receipts.c.key == key)
    )
    return reply


def insert_receipt(connection: Connection, key: str, reply: JsonObject) -> None:
    connection.execute(receipts.insert(), {"key": key, "reply": reply})
