"""Queries on the chunks that queued suite runs have yet to run."""

from sqlalchemy import ColumnElement, Connection, select

from evalgate.schema.jsonvalue import JsonObject
from evalgate.store.tables.runs import batches, chunks, suite_runs


def insert_batch(
    connection: Connection, run_id: str, setup: JsonObject, parts: list[list[JsonObject]]
) -> None:
    connection.execute(batches.insert(), {"suite_run_id": run_id, "setup": setup})
    rows = [
        {"suite_run_id": run_id, "position": position, "cases": cases}
        for position, cases in enumerate(parts)
    ]
    connection.execute(chunks.insert(), rows)


def pending_chunks(connection: Connection, run_id: str | None = None) -> list[JsonObject]:
    """List the job payloads of one suite run, or of every account's, oldest first."""
    query = select(suite_runs.c.account, suite_runs.c.id, chunks.c.position).join(
        chunks, chunks.c.suite_run_id == suite_runs.c.id
    )
    if run_id is not None:
        query = query.where(suite_runs.c.id == run_id)
    rows = connection.execute(query.order_by(suite_runs.c.id, chunks.c.position))
    return [{"account": account, "runId": id_, "chunk": chunk} for account, id_, chunk in rows]


def read_chunk(
    connection: Connection, run_id: str, position: int
) -> tuple[JsonObject, list[JsonObject]] | None:
    """Read the suite run's setup and the chunk's cases, unless the chunk is done."""
    query = select(batches.c.setup, chunks.c.cases).join_from(batches, chunks)
    row = connection.execute(query.where(_chunk(run_id, position))).first()
    return None if row is None else (row.setup, row.cases)


def delete_chunk(connection: Connection, run_id: str, position: int) -> None:
    connection.execute(chunks.delete().where(_chunk(run_id, position)))


def delete_batch(connection: Connection, run_id: str) -> None:
    connection.execute(batches.delete().where(batches.c.suite_run_id == run_id))


def _chunk(run_id: str, position: int) -> ColumnElement[bool]:
    return (chunks.c.suite_run_id == run_id) & (chunks.c.position == position)
