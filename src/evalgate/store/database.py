"""Opens the store on SQLite or PostgreSQL, migrates it, and gives read and write transactions."""

import json
import re
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import (
    URL,
    BigInteger,
    Connection,
    Engine,
    NullPool,
    bindparam,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, InvalidRequestError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.text import shorten
from evalgate.store.prepared import on_sqlite
from evalgate.store.tables import REVISION, VERSION_TABLE, metadata

DEFAULT_FOLDER = ".evalgate"
BUSY_SECONDS = 20
KEPT_CONNECTIONS = 10
_CONNECT_SECONDS = 10
_QUEUE_SECONDS = 0.5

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


_LOCK = select(func.pg_advisory_xact_lock(bindparam("key", type_=BigInteger)))
_CHECK_ACCESS = "Check that it and its folder can be written"
_START_AFRESH = "Move it aside to start a new history"
# The driver gives no code for a connection that PostgreSQL refused.
_WRONG_SETTING = re.compile(
    r'(?:database|role) "[^\n]*" (?:does not exist|is not permitted to log in)'
    r"|authentication failed|no password supplied|no pg_hba.conf entry|permission denied for"
)
_REMEDIES = {
    sqlite3.SQLITE_BUSY: "Close the program that holds it and try again",
    sqlite3.SQLITE_FULL: "Free some disk space",
    sqlite3.SQLITE_IOERR: "Check that its disk is local and has free space",
    sqlite3.SQLITE_READONLY: _CHECK_ACCESS,
    sqlite3.SQLITE_CANTOPEN: _CHECK_ACCESS,
    sqlite3.SQLITE_CORRUPT: _START_AFRESH,
    sqlite3.SQLITE_NOTADB: _START_AFRESH,
}


class Store:
    def __init__(self, root: Path, db: str | None = None) -> None:
        url = store_url(root, db)
        self.url = url
        self._engine = open_engine(url)
        self._file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self._is_current = False
        self._turns = threading.Semaphore(KEPT_CONNECTIONS // 2)
        self._writer = threading.Lock()
        # Without the query, which can hold a password too.
        self.label = str(self._file or url.set(query={}))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Open a read transaction. A store that does not exist reads as empty, and is not made."""
        with self._explained():
            if not self._exists():
                with create_engine("sqlite://", poolclass=NullPool).connect() as empty:
                    metadata.create_all(empty, checkfirst=False)
                    yield empty
                return
            self._prepare()
            with self._engine.connect() as connection:
                if self._file:
                    on_sqlite(connection, "BEGIN")
                else:
                    connection.execution_options(isolation_level="REPEATABLE READ")
                yield connection

    @contextmanager
    def write(self, subject: str) -> Iterator[Connection]:
        """Open a transaction that excludes every other writer of `subject`. Keep it short."""
        with self._explained():
            self._prepare()
            with self._locked(subject) as connection:
                yield connection

    @contextmanager
    def write_in_turn(self, subject: str) -> Iterator[Connection]:
        """Like `write`, but few at a time, so that many small writes share pooled connections."""
        with self._turns, self.write(subject) as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _locked(self, subject: str) -> Iterator[Connection]:
        with self._queued(), self._engine.begin() as connection:
            if self._file:
                # A transaction that reads first is refused the lock later, with no waiting.
                on_sqlite(connection, "BEGIN IMMEDIATE")
            else:
                key = zlib.crc32(ascii(subject).encode())
                connection.execute(_LOCK, {"key": key})
            yield connection

    @contextmanager
    def _queued(self) -> Iterator[None]:
        """Queue this process's writers of a SQLite file, which would otherwise sleep and retry."""
        # Past the limit SQLite does the waiting, so that its timeout still holds.
        is_held = self._file is not None and self._writer.acquire(timeout=_QUEUE_SECONDS)
        try:
            yield
        finally:
            if is_held:
                self._writer.release()

    def _exists(self) -> bool:
        return self._is_current or self._revision() is not None

    def _revision(self) -> str | None:
        if self._file and not self._file.exists():
            return None
        with self._engine.connect() as connection:
            revision = _stored_revision(connection, self.label)
        self._is_current = revision == REVISION
        return revision

    def _prepare(self) -> None:
        if self._is_current or self._revision() == REVISION:
            return
        if self._file:
            _make_folder(self._file.parent)
            with self._engine.connect() as connection:
                use_write_ahead_log(connection)
        with self._locked("migration") as connection:
            # Another process may have done it while this one waited.
            if _stored_revision(connection, self.label) != REVISION:
                _upgrade(connection)
        self._is_current = True

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            # Once the store has been used, the same words mean that it has gone, and may return.
            if not self._is_current and (wrong := _WRONG_SETTING.search(str(error.orig))):
                raise ConfigError(
                    f"the store {self.label} cannot be used: {shorten(_line_of(wrong), 400)}. "
                    "Create the database or role, or correct --db, EVALGATE_DB or the db setting."
                ) from None
            remedy = _REMEDIES.get(sqlite_code(error.orig), "Check the database and try again")
            raise self._unavailable(str(error.orig), remedy) from error
        except PoolTimeout as error:
            raise self._unavailable("every connection is busy", "Try again") from error
        except OSError as error:
            raise self._unavailable(str(error), _CHECK_ACCESS) from error
        except json.JSONDecodeError as error:
            raise self._unavailable("a row is damaged", _START_AFRESH) from error

    def _unavailable(self, cause: str, remedy: str) -> Unavailable:
        cause = shorten(" ".join(cause.split()), 400)
        stop = "" if cause.endswith((".", "?", "…")) else "."
        return Unavailable(
            f"the store {self.label} cannot be used: {cause}{stop} {remedy}; "
            "`evalgate run --virtual` needs no store."
        )


def _line_of(found: re.Match[str]) -> str:
    return found.string[found.start() :].partition("\n")[0]


def _make_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # Any other folder is the user's, and may hold files that git must see.
    if folder.name == DEFAULT_FOLDER and not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_bytes(b"*\n")


def _stored_revision(connection: Connection, label: str) -> str | None:
    """Read the schema revision, or None if evalgate has not written to the database."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    revision = connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
    # Revisions are zero-padded numbers, so they compare as text.
    if revision is not None and revision > REVISION:
        raise ConfigError(
            f"the store {label} was written by a newer evalgate (revision {revision}; this one "
            f"knows {REVISION}). Upgrade evalgate, or point EVALGATE_DB at another database."
        )
    return revision


def _upgrade(connection: Connection) -> None:
    # Alembic is slow to import.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, REVISION)
