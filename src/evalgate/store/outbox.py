"""Queries on the side effects that are still to be delivered."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.tables.runs import outbox

_KEYS = select(outbox.c.id, outbox.c.attempts).order_by(outbox.c.id)


def insert_delivery(connection: Connection, row: JsonObject) -> None:
    connection.execute(outbox.insert(), row)


def delivery_by_id(connection: Connection, delivery_id: str) -> Row[Any] | None:
    return connection.execute(select(outbox).where(outbox.c.id == delivery_id)).first()


def due_deliveries(connection: Connection) -> Sequence[Row[Any, Any]]:
    return connection.execute(_KEYS.where(outbox.c.due_at <= time.time())).all()


def untried_deliveries(connection: Connection, run_id: str) -> Sequence[Row[Any, Any]]:
    untried = (outbox.c.attempts == 0) & outbox.c.due_at.is_not(None)
    return connection.execute(_KEYS.where(outbox.c.run_id == run_id, untried)).all()


def update_delivery(connection: Connection, delivery_id: str, **values: object) -> None:
    connection.execute(outbox.update().where(outbox.c.id == delivery_id).values(values))


def delete_delivery(connection: Connection, delivery_id: str) -> bool:
    """True for only one of those who try."""
    return connection.execute(outbox.delete().where(outbox.c.id == delivery_id)).rowcount == 1
