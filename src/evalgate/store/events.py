"""Queries owed events, their subscribers, the outbox, and replies kept against duplicates."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.tables.runs import outbox, receipts, runs, subscribers


def unannounced_since(connection: Connection, since: float, limit: int) -> list[str]:
    query = select(runs.c.id).where(runs.c.unannounced_since >= since)
    return list(connection.scalars(query.order_by(runs.c.unannounced_since).limit(limit)))


def unannounced_of_suite_run(connection: Connection, suite_run_id: str) -> list[str]:
    owed = (runs.c.suite_run_id == suite_run_id) & runs.c.unannounced_since.is_not(None)
    return list(connection.scalars(select(runs.c.id).where(owed).order_by(runs.c.id)))


def take_unannounced(connection: Connection, ids: Sequence[str]) -> Sequence[Row[Any]]:
    """The caller must be the only one announcing."""
    found = connection.execute(select(runs).where(runs.c.id.in_(ids)).order_by(runs.c.id))
    taken = [run for run in found if run.unannounced_since is not None]
    done = runs.update().where(runs.c.id.in_([run.id for run in taken]))
    connection.execute(done.values(unannounced_since=None))
    return taken


def subscribed_since(connection: Connection) -> dict[str, float]:
    return {row.flow_key: row.since for row in connection.execute(select(subscribers))}


def set_subscribers(connection: Connection, flow_keys: set[str]) -> None:
    connection.execute(subscribers.delete().where(subscribers.c.flow_key.not_in(flow_keys)))
    for key in flow_keys - subscribed_since(connection).keys():
        connection.execute(subscribers.insert(), {"flow_key": key, "since": time.time()})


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


def receipt(connection: Connection, key: str) -> JsonObject | None:
    reply: JsonObject | None = connection.scalar(
        select(receipts.c.reply).where(receipts.c.key == key)
    )
    return reply


def insert_receipt(connection: Connection, key: str, reply: JsonObject) -> None:
    connection.execute(receipts.insert(), {"key": key, "reply": reply})
