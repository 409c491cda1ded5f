"""Queries that take a run from queued to finished, and find the work that is owed."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.runs import UNFINISHED
from evalgate.store.tables.runs import holds, runs, steps

# Well below either database's limit on the parameters of a statement.
_IDS_PER_QUERY = 1000

# Every durable run executes these, and building one costs as much as executing it.
_RUN = select(runs).where(runs.c.id == bindparam("run"))
_PROGRESS = _RUN.with_only_columns(runs.c.status, runs.c.attempt)
_UPDATE_RUN = runs.update().where(runs.c.id == bindparam("run"))
_CLEAR_JOURNAL = steps.delete().where(steps.c.run_id == bindparam("run"))


def _batched(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _IDS_PER_QUERY] for start in range(0, len(ids), _IDS_PER_QUERY))


def run_by_id(connection: Connection, run_id: str) -> Row[Any] | None:
    return connection.execute(_RUN, {"run": run_id}).first()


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


def append_journal(connection: Connection, rows: list[JsonObject]) -> None:
    if rows:
        connection.execute(steps.insert(), rows)


def replace_journal(connection: Connection, run_id: str, rows: list[JsonObject]) -> None:
    connection.execute(_CLEAR_JOURNAL, {"run": run_id})
    append_journal(connection, rows)


def errors_of_runs(connection: Connection, ids: Sequence[str]) -> dict[str, list[str]]:
    """By the name of the flow."""
    errors: dict[str, list[str]] = {}
    for batch in _batched(ids):
        query = select(runs.c.target_name, runs.c.summary).where(runs.c.id.in_(batch))
        for name, summary in connection.execute(query):
            if error := summary["error"] or summary["undecided"]:
                errors.setdefault(name, []).append(error)
    return errors


def runs_of_job(connection: Connection, job_key: str) -> list[str]:
    """Those that have not ended."""
    query = select(runs.c.id).where(runs.c.job_key == job_key).order_by(runs.c.id)
    return list(connection.scalars(query))


def jobs_of_runs(connection: Connection, ids: Sequence[str]) -> list[str]:
    keys: set[str] = set()
    for batch in _batched(ids):
        query = select(runs.c.job_key).where(runs.c.id.in_(batch))
        keys.update(filter(None, connection.scalars(query)))
    return sorted(keys)


def owed_jobs(connection: Connection, created_before: float) -> list[str]:
    held = select(holds.c.job_key).where(holds.c.until > time.time())
    query = select(runs.c.job_key).where(
        runs.c.status.in_(UNFINISHED),
        runs.c.started_at < created_before,
        runs.c.job_key.not_in(held),
    )
    return sorted(filter(None, connection.scalars(query.distinct())))


def lease_jobs(connection: Connection, keys: Sequence[str], until: float) -> None:
    release_jobs(connection, keys)
    connection.execute(holds.insert(), [{"job_key": key, "until": until} for key in keys])


def release_jobs(connection: Connection, keys: Sequence[str]) -> None:
    for batch in _batched(keys):
        connection.execute(holds.delete().where(holds.c.job_key.in_(batch)))
