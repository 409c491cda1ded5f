"""Opens connections to a SQLite file with the driver alone."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DEFAULT_FOLDER = ".evalgate"
DEFAULT_FILE = f"{_DEFAULT_FOLDER}/evalgate.db"
BUSY_SECONDS = 20
KEPT_CONNECTIONS = 10


class SqliteFile:
    def __init__(self, path: Path, busy_seconds: float = BUSY_SECONDS) -> None:
        self.path = path
        self._busy_seconds = busy_seconds
        self._idle: list[sqlite3.Connection] = []

    def create(self) -> None:
        """Make the file and its folder, unless they exist, and switch it to a write-ahead log."""
        folder = self.path.parent
        folder.mkdir(parents=True, exist_ok=True)
        # Any other folder is the user's, and may hold files that git must see.
        if folder.name == _DEFAULT_FOLDER and not (folder / ".gitignore").exists():
            (folder / ".gitignore").write_bytes(b"*\n")
        deadline = time.monotonic() + self._busy_seconds
        while True:
            try:
                with self.connect() as connection:
                    connection.execute("PRAGMA journal_mode = WAL").close()
                return
            except sqlite3.OperationalError as error:
                # SQLite does not wait for this switch's lock itself.
                if result_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """Borrow a connection, and commit unless the block raises."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = sqlite3.connect(self.path, self._busy_seconds, check_same_thread=False)
            configure(connection)
        try:
            with connection:
                yield connection
        finally:
            if connection.in_transaction or len(self._idle) >= KEPT_CONNECTIONS:
                connection.close()
            else:
                self._idle.append(connection)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def configure(connection: sqlite3.Connection) -> None:
    # The store begins its own transactions, to choose which of them take the write lock.
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA synchronous = NORMAL")
    # In KiB. With the default, a large run's indexes do not fit and are read again and again.
    connection.execute("PRAGMA cache_size = -16000")


def result_code(error: BaseException | None) -> int:
    """Give the primary result code, or 0 for an error that is not SQLite's."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
