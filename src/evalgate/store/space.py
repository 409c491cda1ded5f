"""Measures the store, and gives the room that deleted rows took back to the file system."""

import os
from contextlib import closing

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DBAPIError

from evalgate.store.database import Store
from evalgate.store.engines import open_engine
from evalgate.store.tables import metadata

_JOB_TABLES = ("workflow_status", "workflow_input", "workflow_output", "operation_outputs")
_JOB_SCHEMA = "dbos"


def has_job_tables(connection: Connection) -> bool:
    schema = None if connection.dialect.name == "sqlite" else _JOB_SCHEMA
    return inspect(connection).has_table(_JOB_TABLES[0], schema)


def size_of(store: Store) -> int:
    """Count the bytes of the SQLite file with its log, or of evalgate's tables in PostgreSQL."""
    if store.is_sqlite:
        files = (f"{store.url.database}{ending}" for ending in ("", "-wal"))
        return sum(map(os.path.getsize, filter(os.path.exists, files)))
    with store.read() as connection:
        query = "SELECT coalesce(pg_total_relation_size(to_regclass(%s)), 0)"
        return sum(connection.exec_driver_sql(query, (name,)).scalar_one() for name in _tables())


def compact(store: Store) -> str | None:
    """Rewrite the store, which keeps its writers waiting. Return why not, if that failed."""
    engine = open_engine(store.url)
    try:
        with closing(engine.connect()) as connection:
            if engine.dialect.name == "sqlite":
                connection.exec_driver_sql("VACUUM")
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
                return None
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql("SET lock_timeout = '5s'")
            for name in _tables():
                if connection.exec_driver_sql("SELECT to_regclass(%s)", (name,)).scalar():
                    connection.exec_driver_sql(f"VACUUM FULL {name}")
    except DBAPIError as error:
        return " ".join(str(error.orig).split())
    finally:
        engine.dispose()
    return None


def _tables() -> list[str]:
    return [*metadata.tables, *(f"{_JOB_SCHEMA}.{name}" for name in _JOB_TABLES)]
