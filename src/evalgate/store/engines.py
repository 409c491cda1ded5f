"""Opens a database through SQLAlchemy, and migrates it. The store imports this on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, InvalidRequestError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from evalgate.schema.errors import ConfigError
from evalgate.store import sqlite
from evalgate.store.failures import DriverError, PoolExhausted
from evalgate.store.revision import REVISION
from evalgate.store.tables import metadata

_CONNECT_SECONDS = 10
_URL_REMEDY = (
    "Set EVALGATE_DB, or db in [tool.evalgate], to a URL such as sqlite:///evals.db, "
    "or leave it unset."
)


def store_url(root: Path, db: str | None) -> URL:
    """Parse the database setting. A SQLite path is made absolute, since a target may `chdir`."""
    try:
        url = make_url(db or f"sqlite:///{sqlite.DEFAULT_FILE}")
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
    return url.update_query_dict({"timeout": str(sqlite.BUSY_SECONDS), **url.query})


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
            pool_size=sqlite.KEPT_CONNECTIONS,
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
        event.listen(engine, "connect", lambda driver, _: sqlite.configure(driver))
    return engine


@contextmanager
def connect(engine: Engine, *, snapshot: bool) -> Iterator[Connection]:
    """Borrow a connection, and commit unless the block raises. `snapshot` is for PostgreSQL."""
    try:
        with engine.connect() as connection:
            if snapshot:
                connection.execution_options(isolation_level="REPEATABLE READ")
            with connection.begin():
                yield connection
    except DBAPIError as error:
        raise DriverError(error.orig) from error
    except PoolTimeout as error:
        raise PoolExhausted from error


@contextmanager
def empty_store() -> Iterator[Connection]:
    with create_engine("sqlite://", poolclass=NullPool).connect() as empty:
        metadata.create_all(empty, checkfirst=False)
        yield empty


def upgrade(connection: Connection) -> None:
    # Alembic is slow to import.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, REVISION)
