"""Queries the heartbeats of workers that have jobs, and the code that each worker has loaded."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.rows import fetch_all, select_fields
from evalgate.store.tables.server import worker_code, workers


class WorkerCode(NamedTuple):
    id: str
    signature: str
    apps_key: str
    # The app, name and triggers of each flow that has any.
    subscribers: list[JsonObject]


def record_beat(connection: Connection, worker_id: str, beats: int) -> None:
    mine = workers.update().where(workers.c.id == worker_id)
    if not connection.execute(mine.values(beats=beats)).rowcount:
        connection.execute(workers.insert().values(id=worker_id, beats=beats))


def all_beats(connection: Connection) -> dict[str, int]:
    return {row.id: row.beats for row in connection.execute(select(workers))}


def forget_worker(connection: Connection, worker_id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker_id))


def record_code(connection: Connection, code: WorkerCode) -> None:
    forget_code(connection, id=code.id)
    connection.execute(worker_code.insert(), code._asdict())


def all_code(connection: Connection) -> list[WorkerCode]:
    """List what each worker has loaded, the newest worker first."""
    query = select_fields(WorkerCode, worker_code).order_by(worker_code.c.id.desc())
    return fetch_all(connection, WorkerCode, query)


def forget_code(connection: Connection, **columns: str) -> None:
    connection.execute(worker_code.delete().filter_by(**columns))
