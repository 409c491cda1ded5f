"""Queries that take a run from queued to finished, and find the work that is owed."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.runs import UNFINISHED, is_id
from evalgate.store.tables.runs import holds, receipts, runs, steps, subscribers

# Well below either database's limit on the parameters of a statement.
_IDS_PER_QUERY = 1000

# Every durable run executes these, and building one costs as much as executing it.
_RUN = select(runs).where(runs.c.id == bindparam("run"))
_PROGRESS = _RUN.with_only_columns(runs.c.status, runs.c.attempt)
_UPDATE_RUN = runs.update().where(runs.c.id == bindparam("run"))
_JOURNAL = select(steps).where(steps.c.run_id == bindparam("run")).order_by(steps.c.position)
_CLEAR_JOURNAL = steps.delete().where(steps.c.run_id == bindparam("run"))


def batched(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _IDS_PER_QUERY] for start in range(0, len(ids), _IDS_PER_QUERY))


def run_by_id(connection: Connection, run_id: str) -> Row[Any] | None:
    return connection.execute(_RUN, {"run": run_id}).first() if is_id(run_id) else None


def insert_queued(connection: Connection, rows: list[JsonObject]) -> None:
    if rows:
        connection.execute(runs.insert(), rows)


def update_run(connection: Connection, run_id: str, **values: object) -> None:
    connection.execute(_UPDATE_RUN, {"run": run_id, **values})


def end_run(connection: Connection, run_id: str, status: str, **values: object) -> None:
    """Records its finished event too."""
    now = time.time()
    ending = {"status": status, "ended_at": now, "job_key": None, "unannounced_since": now}
    update_run(connection, run_id, **ending, **values)


def is_current(connection: Connection, run_id: str, attempt: int) -> bool:
    """False once the run is cancelled, or another worker has taken it over."""
    found = connection.execute(_PROGRESS, {"run": run_id})
    return any(run.status in UNFINISHED and run.attempt == attempt for run in found.all())


def journal_rows(connection: Connection, run_id: str) -> Sequence[Row[Any]]:
    return connection.execute(_JOURNAL, {"run": run_id}).all()


def append_journal(connection: Connection, rows: list[JsonObject]) -> None:
    if rows:
        connection.execute(steps.insert(), rows)


def replace_journal(connection: Connection, run_id: str, rows: list[JsonObject]) -> None:
    connection.execute(_CLEAR_JOURNAL, {"run": run_id})
    append_journal(connection, rows)


def errors_of_runs(connection: Connection, ids: Sequence[str]) -> dict[str, list[str]]:
    """By the name of the flow."""
    errors: dict[str, list[str]] = {}
    for batch in batched(ids):
        query = select(runs.c.target_name, runs.c.summary).where(runs.c.id.in_(batch))
        for name, summary in connection.execute(query):
            if error := summary["error"] or summary["undecided"]:
                errors.setdefault(name, []).append(error)
    return errors


def runs_of_job(connection: Connection, job_key: str) -> list[str]:
    """Those that have not ended."""
    query = select(runs.c.id).where(runs.c.job_key == job_key).order_by(runs.c.id)
    return list(connection.scalars(query))


def jobs_of_runs(connection: Connection, account: str, ids: Sequence[str]) -> list[str]:
    keys: set[str] = set()
    for batch in batched(ids):
        query = select(runs.c.job_key, runs.c.account).where(runs.c.id.in_(batch))
        keys.update(key for key, owner in connection.execute(query) if key and owner == account)
    return sorted(keys)


def owed_jobs(connection: Connection, created_before: float) -> list[str]:
    held = select(holds.c.job_key).where(holds.c.until > time.time())
    query = select(runs.c.job_key).where(
        runs.c.status.in_(UNFINISHED),
        runs.c.started_at < created_before,
        runs.c.job_key.not_in(held),
    )
    return sorted(filter(None, connection.scalars(query.distinct())))


def hold_jobs(connection: Connection, keys: Sequence[str], until: float) -> None:
    release_jobs(connection, keys)
    connection.execute(holds.insert(), [{"job_key": key, "until": until} for key in keys])


def release_jobs(connection: Connection, keys: Sequence[str]) -> None:
    for batch in batched(keys):
        connection.execute(holds.delete().where(holds.c.job_key.in_(batch)))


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


def receipt(connection: Connection, key: str) -> JsonObject | None:
    reply: JsonObject | None = connection.scalar(
        select(receipts.c.reply).where(receipts.c.key == key)
    )
    return reply


def insert_receipt(connection: Connection, key: str, reply: JsonObject) -> None:
    connection.execute(receipts.insert(), {"key": key, "reply": reply})
