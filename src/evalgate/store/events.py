"""Queries unsent events, their subscribers, the outbox, and replies kept against duplicates."""

import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, func, select

from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.store.lifecycle import RUN_COLUMNS, StoredRun
from evalgate.store.rows import fetch_all, fetch_one, select_fields
from evalgate.store.runs import FAILED, UNFINISHED
from evalgate.store.tables.runs import outbox, receipts, runs, subscribers


class Delivery(NamedTuple):
    """An event or a webhook in the outbox."""

    id: str
    account: str
    run_id: str
    depth: int
    kind: str
    destination: str
    data: Json
    due_at: float | None
    problem: str | None
    attempts: int = 0


def unannounced_since(connection: Connection, since: float, limit: int) -> list[str]:
    query = select(runs.c.id).where(runs.c.unannounced_since >= since)
    return list(connection.scalars(query.order_by(runs.c.unannounced_since).limit(limit)))


def unannounced_of_suite_run(connection: Connection, suite_run_id: str) -> list[str]:
    unsent = (runs.c.suite_run_id == suite_run_id) & runs.c.unannounced_since.is_not(None)
    return list(connection.scalars(select(runs.c.id).where(unsent).order_by(runs.c.id)))


def take_unannounced(connection: Connection, ids: Sequence[str]) -> list[StoredRun]:
    """Mark runs as announced, and return those that were not. Only one caller may at a time."""
    query = select(runs.c.detail, *RUN_COLUMNS).where(runs.c.id.in_(ids)).order_by(runs.c.id)
    found = connection.execute(query)
    taken = [StoredRun.read(*row) for row in found if row.unannounced_since is not None]
    done = runs.update().where(runs.c.id.in_([run.id for run in taken]))
    connection.execute(done.values(unannounced_since=None))
    return taken


def unannounced_runs(connection: Connection, set_id: str, since: float) -> Iterator[StoredRun]:
    """Read an eval set's runs that ended since a time, and that no scorer has heard of."""
    query = select(runs.c.detail, *RUN_COLUMNS).where(
        runs.c.eval_set_id == set_id, runs.c.unannounced_since >= since
    )
    return (StoredRun.read(*row) for row in connection.execute(query))


def scorer_runs(connection: Connection, run_id: str) -> list[StoredRun]:
    """Read the runs of a run's deferred scorers, oldest first and without their details."""
    query = select(*RUN_COLUMNS).where(runs.c.scored_run_id == run_id).order_by(runs.c.id)
    return [StoredRun.read(None, *row) for row in connection.execute(query)]


def count_scored(connection: Connection, set_id: str, state: Literal["pending", "failed"]) -> int:
    """Count an eval set's runs that have a deferred scorer in that state."""
    scored = runs.alias()
    query = (
        select(func.count(runs.c.scored_run_id.distinct()))
        .join_from(runs, scored, runs.c.scored_run_id == scored.c.id)
        .where(scored.c.eval_set_id == set_id)
        .where(runs.c.status.in_(UNFINISHED if state == "pending" else [FAILED]))
    )
    return connection.execute(query).scalar_one()


def subscribed_since(connection: Connection) -> dict[str, float]:
    return {row.flow_key: row.since for row in connection.execute(select(subscribers))}


def set_subscribers(connection: Connection, flow_keys: set[str]) -> None:
    connection.execute(subscribers.delete().where(subscribers.c.flow_key.not_in(flow_keys)))
    for key in flow_keys - subscribed_since(connection).keys():
        connection.execute(subscribers.insert(), {"flow_key": key, "since": time.time()})


def insert_delivery(connection: Connection, delivery: Delivery) -> None:
    connection.execute(outbox.insert(), delivery._asdict())


def delivery_by_id(connection: Connection, delivery_id: str) -> Delivery | None:
    return fetch_one(
        connection, Delivery, select_fields(Delivery, outbox).filter_by(id=delivery_id)
    )


def webhooks_of(connection: Connection, run_id: str) -> list[Delivery]:
    """List a run's webhooks that have not been delivered."""
    query = select_fields(Delivery, outbox).filter_by(run_id=run_id, kind="webhook")
    return fetch_all(connection, Delivery, query.order_by(outbox.c.id))


def pending_deliveries(connection: Connection, run_id: str | None) -> dict[str, int]:
    """Map one run's untried deliveries, or else all that are due, to their attempts."""
    untried = (outbox.c.run_id == run_id) & (outbox.c.attempts == 0) & outbox.c.due_at.is_not(None)
    query = select(outbox.c.id, outbox.c.attempts).order_by(outbox.c.id)
    found = connection.execute(query.where(untried if run_id else outbox.c.due_at <= time.time()))
    return {row.id: row.attempts for row in found}


def update_delivery(connection: Connection, delivery_id: str, **values: object) -> None:
    connection.execute(outbox.update().where(outbox.c.id == delivery_id).values(values))


def delete_delivery(connection: Connection, delivery_id: str) -> bool:
    """Delete a delivery. Returns True to only one of those who try."""
    return connection.execute(outbox.delete().where(outbox.c.id == delivery_id)).rowcount == 1


def receipt(connection: Connection, key: str) -> Json:
    """Read the reply that was stored under a deduplication key, if any."""
    return connection.scalar(select(receipts.c.reply).where(receipts.c.key == key))


def insert_receipt(connection: Connection, key: str, reply: JsonObject) -> None:
    connection.execute(receipts.insert(), {"key": key, "reply": reply})
