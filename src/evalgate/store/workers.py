"""The heartbeats of workers that have jobs, and the code that each worker has loaded."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.tables.server import worker_code, workers


def record_beat(connection: Connection, worker_id: str, beats: int) -> None:
    mine = workers.update().where(workers.c.id == worker_id)
    if not connection.execute(mine.values(beats=beats)).rowcount:
        connection.execute(workers.insert().values(id=worker_id, beats=beats))


def all_beats(connection: Connection) -> dict[str, int]:
    return {row.id: row.beats for row in connection.execute(select(workers))}


def forget_worker(connection: Connection, worker_id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker_id))


def record_code(connection: Connection, code: JsonObject) -> None:
    forget_code(connection, id=code["id"])
    connection.execute(worker_code.insert(), code)


def all_code(connection: Connection) -> Sequence[Row[Any]]:
    """The newest worker's first."""
    return connection.execute(select(worker_code).order_by(worker_code.c.id.desc())).all()


def forget_code(connection: Connection, **columns: str) -> None:
    connection.execute(worker_code.delete().filter_by(**columns))
