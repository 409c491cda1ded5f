"""Opens the store on SQLite or PostgreSQL, migrates it, and gives read and write transactions."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from evalgate.schema.errors import ConfigError
from evalgate.store.failures import FAILURES, explain
from evalgate.store.revision import REVISION, VERSION_TABLE
from evalgate.store.sql import AnyConnection, execute, scalar
from evalgate.store.sqlite import DEFAULT_FILE, KEPT_CONNECTIONS, SqliteFile

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Engine

C = TypeVar("C", bound=AnyConnection)

_QUEUE_SECONDS = 0.5


class Store:
    """The transactions named `_plain` are for plain SQL, which on SQLite needs no SQLAlchemy."""

    def __init__(self, root: Path, db: str | None = None) -> None:
        self._root, self._db = root.absolute(), db
        self._engine: Engine | None = None
        self._is_current = False
        self._opening, self._writer = threading.Lock(), threading.Lock()
        # The connection of `one_transaction`, by its thread.
        self._joined: dict[int, AnyConnection] = {}
        self._turns = threading.Semaphore(KEPT_CONNECTIONS // 2)
        self._file: SqliteFile | None = SqliteFile(self._root / DEFAULT_FILE)
        if db:
            self._open_engine()  # It refuses a setting that cannot be used.
            url, self._file = self.url, None
            if url.get_backend_name() == "sqlite":
                self._file = SqliteFile(Path(url.database or ""), float(str(url.query["timeout"])))
        # Without the query, which can hold a password too.
        self.label = str(self._file.path if self._file else self.url.set(query={}))

    @property
    def is_sqlite(self) -> bool:
        return self._file is not None

    @property
    def url(self) -> "URL":
        from evalgate.store.engines import store_url

        return store_url(self._root, self._db)

    def read(self) -> "AbstractContextManager[Connection]":
        """Open a read transaction. A store that does not exist reads as empty, and is not made."""
        return self._read(self._connect)

    def read_plain(self) -> AbstractContextManager[AnyConnection]:
        return self._join() or self._read(self._connect_plain)

    def write(self, subject: str) -> "AbstractContextManager[Connection]":
        """Open a transaction that excludes every other writer of `subject`. Keep it short."""
        return self._write(self._connect, subject)

    def write_plain(self, subject: str) -> AbstractContextManager[AnyConnection]:
        return self._join() or self._write(self._connect_plain, subject)

    @contextmanager
    def one_transaction(self) -> Iterator[None]:
        """Make one of this thread's plain transactions on SQLite, where a writer excludes all."""
        assert self.is_sqlite
        with self.write_plain("") as connection:
            self._joined[threading.get_ident()] = connection
            try:
                yield
            finally:
                del self._joined[threading.get_ident()]

    def _join(self) -> AbstractContextManager[AnyConnection] | None:
        connection = self._joined.get(threading.get_ident())
        return None if connection is None else nullcontext(connection)

    @contextmanager
    def write_in_turn(self, subject: str) -> "Iterator[Connection]":
        """Like `write`, but few at a time, so that many small writes share pooled connections."""
        with self._turns, self.write(subject) as connection:
            yield connection

    def close(self) -> None:
        if self._file:
            self._file.close()
        if self._engine:
            self._engine.dispose()

    def _open_engine(self) -> "Engine":
        from evalgate.store.engines import open_engine

        with self._opening:
            self._engine = self._engine or open_engine(self.url)
            return self._engine

    def _connect(self, snapshot: bool = False) -> "AbstractContextManager[Connection]":
        from evalgate.store.engines import connect

        return connect(self._engine or self._open_engine(), snapshot=snapshot)

    def _connect_plain(self, snapshot: bool = False) -> AbstractContextManager[AnyConnection]:
        return self._file.connect() if self._file else self._connect(snapshot)

    @contextmanager
    def _read(
        self, connect: Callable[[bool], AbstractContextManager[C]]
    ) -> "Iterator[C | Connection]":
        try:
            if not self._is_current and self._revision() is None:
                from evalgate.store.engines import empty_store

                with empty_store() as empty:
                    yield empty
                return
            self._prepare()
            with connect(not self._file) as connection:
                if self._file:
                    execute(connection, "BEGIN")
                yield connection
        except FAILURES as error:
            raise explain(error, self.label, has_worked=self._is_current) from error

    @contextmanager
    def _write(self, connect: Callable[[], AbstractContextManager[C]], subject: str) -> Iterator[C]:
        try:
            self._prepare()
            with self._locked(connect, subject) as connection:
                yield connection
        except FAILURES as error:
            raise explain(error, self.label, has_worked=self._is_current) from error

    @contextmanager
    def _locked(
        self, connect: Callable[[], AbstractContextManager[C]], subject: str
    ) -> Iterator[C]:
        # This process's writers of a SQLite file queue here, or they would sleep and retry. Past
        # the limit SQLite does the waiting, so that its timeout still holds.
        is_held = self._file is not None and self._writer.acquire(timeout=_QUEUE_SECONDS)
        try:
            with connect() as connection:
                if self._file:
                    # A transaction that reads first is refused the lock later, with no waiting.
                    execute(connection, "BEGIN IMMEDIATE")
                else:
                    key = zlib.crc32(ascii(subject).encode())
                    execute(connection, "SELECT pg_advisory_xact_lock(CAST(? AS BIGINT))", key)
                yield connection
        finally:
            if is_held:
                self._writer.release()

    def _prepare(self) -> None:
        if self._is_current or self._revision() == REVISION:
            return
        from evalgate.store.engines import upgrade

        if self._file:
            self._file.create()
        with self._locked(self._connect, "migration") as connection:
            # Another process may have done it while this one waited.
            if self._read_revision(connection) != REVISION:
                upgrade(connection)
        self._is_current = True

    def _revision(self) -> str | None:
        if self._file and not self._file.path.exists():
            return None
        with self._connect_plain() as connection:
            revision = self._read_revision(connection)
        self._is_current = revision == REVISION
        return revision

    def _read_revision(self, connection: AnyConnection) -> str | None:
        """Read the schema revision, or None if evalgate has not written to the database."""
        if self._file:
            has_table = "SELECT 1 FROM sqlite_master WHERE name = ?"
        else:
            has_table = "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)"
        if not scalar(connection, has_table, VERSION_TABLE):
            return None
        revision: str | None = scalar(connection, f"SELECT version_num FROM {VERSION_TABLE}")
        # Revisions are zero-padded numbers, so they compare as text.
        if revision is not None and revision > REVISION:
            raise ConfigError(
                f"the store {self.label} was written by a newer evalgate (revision {revision}; "
                f"this one knows {REVISION}). Upgrade evalgate, or point EVALGATE_DB at another "
                "database."
            )
        return revision
