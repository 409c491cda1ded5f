"""Queries on the finished events that are still owed, and on who subscribes to them."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from evalgate.store.tables.runs import runs, subscribers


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
