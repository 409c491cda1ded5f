"""Brings a database's tables up to date. Alembic is slow to import, so only `upgrade` does."""

from pathlib import Path

from sqlalchemy import Connection, inspect

from evalgate.schema.errors import ConfigError
from evalgate.store.tables import REVISION, VERSION_TABLE


def stored_revision(connection: Connection, label: str) -> str | None:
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


def upgrade(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, REVISION)
