"""The heartbeats of workers that hold jobs."""

from sqlalchemy import Connection, select

from evalgate.store.tables.server import workers


def record_beat(connection: Connection, worker_id: str, beats: int) -> None:
    mine = workers.update().where(workers.c.id == worker_id)
    if not connection.execute(mine.values(beats=beats)).rowcount:
        connection.execute(workers.insert().values(id=worker_id, beats=beats))


def all_beats(connection: Connection) -> dict[str, int]:
    return {row.id: row.beats for row in connection.execute(select(workers))}


def forget_worker(connection: Connection, worker_id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker_id))
