"""Turns a database URL into an engine, and sets SQLite up for several processes at once."""

import sqlite3
import time
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, InvalidRequestError, OperationalError

from evalgate.schema.errors import ConfigError

DEFAULT_FOLDER = ".evalgate"
BUSY_SECONDS = 20
KEPT_CONNECTIONS = 10
_CONNECT_SECONDS = 10

_URL_REMEDY = (
    "Set EVALGATE_DB, or db in [tool.evalgate], to a URL such as sqlite:///evals.db, "
    "or leave it unset."
)


def store_url(root: Path, db: str | None) -> URL:
    """Parse the database setting. A SQLite path is made absolute, since a target may `chdir`."""
    try:
        url = make_url(db or f"sqlite:///{DEFAULT_FOLDER}/evalgate.db")
    except (ArgumentError, ValueError):
        # It is not echoed: in what does not parse, a password cannot be found and hidden.
        raise ConfigError(f"the database setting is not a URL. {_URL_REMEDY}") from None
    backend = url.get_backend_name()
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if backend == "postgresql":
        return url
    if backend != "sqlite":
        raise ConfigError(f"the store is SQLite or PostgreSQL, not {backend!r}. {_URL_REMEDY}")
    if not url.database or url.database == ":memory:" or "uri" in url.query:
        raise ConfigError(f"the database URL {url} does not name a file. {_URL_REMEDY}")
    url = url.set(database=str(root.absolute() / url.database))
    return url.update_query_dict({"timeout": str(BUSY_SECONDS), **url.query})


def open_engine(url: URL) -> Engine:
    """Create the engine, without connecting or creating the database."""
    remote = url.get_backend_name() == "postgresql"
    if remote:
        url = url.update_query_dict({"connect_timeout": str(_CONNECT_SECONDS), **url.query})
    try:
        engine = create_engine(
            url,
            hide_parameters=True,
            pool_pre_ping=remote,
            pool_size=KEPT_CONNECTIONS,
            max_overflow=20,
        )
    except ImportError as error:
        raise ConfigError(
            f"the database URL needs the driver {error.name!r}. Install it (the extra `server` "
            "has psycopg), or unset EVALGATE_DB."
        ) from None
    except (ArgumentError, InvalidRequestError, TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise ConfigError(f"the database URL cannot be used: {cause}. {_URL_REMEDY}") from None
    if engine.dialect.is_async:
        raise ConfigError(f"the database URL names an async driver. {_URL_REMEDY}")
    if engine.dialect.name == "sqlite":
        event.listen(engine, "connect", _configure_sqlite)
    return engine


def use_write_ahead_log(connection: Connection) -> None:
    """Switch SQLite to WAL, retrying because it does not wait for this switch's lock itself."""
    patience_ms = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
    deadline = time.monotonic() + patience_ms / 1000
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
            return
        except OperationalError as error:
            if sqlite_code(error.orig) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def sqlite_code(error: BaseException | None) -> int:
    """The primary result code, or 0 for an error that is not SQLite's."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # The store begins its own transactions, to choose which of them take the write lock.
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = NORMAL")
    # In KiB. With the default, a large run's indexes do not fit and are read again and again.
    connection.execute("PRAGMA cache_size = -16000")
