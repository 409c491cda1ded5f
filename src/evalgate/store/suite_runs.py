"""Queries on suite runs. A suite run is a dict of its columns."""

import time

from sqlalchemy import ColumnElement, Connection, bindparam, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.columns import equals, name_key
from evalgate.store.tables.runs import selections, suite_runs

RUNNING = "running"
# What a running one is shown as while its process is silent. It is never stored, so no process
# has to be there to notice, and one that comes back carries on.
UNFINISHED = "unfinished"
SILENCE_SECONDS = 40

_IS_RUNNING = suite_runs.c.status == RUNNING
_IS_ABORTED = suite_runs.c.problem_code.is_not(None)
# Nothing has touched it since it was accepted.
_IS_UNTAKEN = (suite_runs.c.mode == "batch") & (suite_runs.c.alive_at == suite_runs.c.started_at)
_IS_SILENT = suite_runs.c.alive_at < bindparam(
    "heard_since", callable_=lambda: time.time() - SILENCE_SECONDS
)
_IN_PHASE: dict[str, ColumnElement[bool]] = {
    "queued": _IS_RUNNING & _IS_UNTAKEN,
    "processing": _IS_RUNNING & ~_IS_UNTAKEN & ~_IS_SILENT,
    UNFINISHED: _IS_RUNNING & ~_IS_UNTAKEN & _IS_SILENT,
    "completed": ~_IS_RUNNING & ~_IS_ABORTED,
    "failed": _IS_ABORTED,
}


def phase(suite_run: JsonObject) -> str:
    """How far the work has come, whatever its verdict."""
    if suite_run["status"] != RUNNING:
        return "completed" if suite_run["problem_code"] is None else "failed"
    if suite_run["mode"] == "batch" and suite_run["alive_at"] == suite_run["started_at"]:
        return "queued"
    return UNFINISHED if suite_run["alive_at"] < time.time() - SILENCE_SECONDS else "processing"


def shown_status(suite_run: JsonObject) -> str:
    """Its stored status, or `UNFINISHED`."""
    return UNFINISHED if phase(suite_run) == UNFINISHED else str(suite_run["status"])


def insert_suite_run(
    connection: Connection, suite_run: JsonObject, cases: list[JsonObject], notes: JsonObject
) -> None:
    connection.execute(suite_runs.insert(), suite_run)
    selection = {"suite_run_id": suite_run["id"], "notes": notes, "cases": cases}
    connection.execute(selections.insert(), selection)


def update_suite_run(connection: Connection, run_id: str, **values: object) -> None:
    connection.execute(suite_runs.update().where(suite_runs.c.id == run_id), values)


def delete_suite_run(connection: Connection, run_id: str) -> None:
    connection.execute(suite_runs.delete().where(suite_runs.c.id == run_id))


def suite_run_by_id(connection: Connection, account: str, run_id: str) -> JsonObject | None:
    return _one(connection, account, equals(suite_runs.c.id, run_id))


def suite_run_by_key(connection: Connection, account: str, key: str) -> JsonObject | None:
    return _one(connection, account, suite_runs.c.idempotency_key == key)


def selected_cases(connection: Connection, run_id: str) -> list[JsonObject]:
    query = select(selections.c.cases).where(selections.c.suite_run_id == run_id)
    selected: list[JsonObject] = connection.execute(query).scalar_one()
    return selected


def require_graders(connection: Connection, run_id: str, groups: list[JsonObject]) -> None:
    chosen = selections.update().where(selections.c.suite_run_id == run_id)
    connection.execute(chosen.values(graders=groups))


def required_graders(connection: Connection, run_id: str) -> list[JsonObject]:
    query = select(selections.c.graders).where(selections.c.suite_run_id == run_id)
    groups: list[JsonObject] = connection.execute(query).scalar_one()
    return groups


def notes_of(connection: Connection, run_id: str) -> JsonObject:
    query = select(selections.c.notes).where(selections.c.suite_run_id == run_id)
    notes: JsonObject = connection.execute(query).scalar_one()
    return notes


def newest_suite_runs(
    connection: Connection,
    account: str,
    limit: int,
    offset: int = 0,
    *,
    suite_name: str | None = None,
    suite_id: str | None = None,
    in_phase: str | None = None,
) -> list[JsonObject]:
    query = select(suite_runs).where(suite_runs.c.account == account)
    if suite_name is not None:
        query = query.where(suite_runs.c.name_key == name_key(suite_name))
    if suite_id is not None:
        query = query.where(equals(suite_runs.c.suite_id, suite_id))
    if in_phase is not None:
        query = query.where(_IN_PHASE[in_phase])
    query = query.order_by(suite_runs.c.started_at.desc()).limit(limit).offset(offset)
    return [row._asdict() for row in connection.execute(query)]


def finished_before(connection: Connection, suite_run: JsonObject) -> str | None:
    """The id of its suite's latest finished run that began earlier."""
    query = (
        select(suite_runs.c.id)
        .filter_by(account=suite_run["account"], name_key=suite_run["name_key"])
        .where(suite_runs.c.started_at < suite_run["started_at"], ~_IS_RUNNING)
    )
    found: str | None = connection.scalar(query.order_by(suite_runs.c.started_at.desc()).limit(1))
    return found


def last_file(connection: Connection, suite_id: str) -> str | None:
    query = select(suite_runs.c.file).where(
        suite_runs.c.suite_id == suite_id, suite_runs.c.file.is_not(None)
    )
    return connection.execute(query.order_by(suite_runs.c.started_at.desc()).limit(1)).scalar()


def silent_sync_runs(connection: Connection, seconds: float) -> list[JsonObject]:
    """Of every account: unfinished synchronous runs that gave no sign of life for so long."""
    silent = suite_runs.c.alive_at < time.time() - seconds
    query = select(suite_runs).where(_IS_RUNNING, suite_runs.c.mode == "sync", silent)
    return [row._asdict() for row in connection.execute(query)]


def _one(connection: Connection, account: str, chosen: ColumnElement[bool]) -> JsonObject | None:
    query = select(suite_runs).where(suite_runs.c.account == account, chosen)
    row = connection.execute(query).first()
    return None if row is None else row._asdict()
