"""Defines the tables. A change here needs a migration, and a new `REVISION`.

Times are seconds since the epoch. Large columns come last, where SQLite can skip them.
"""

from evalgate.store.tables import datasets, runs, server, suites, traces  # noqa: F401
from evalgate.store.tables.base import metadata

__all__ = ["REVISION", "VERSION_TABLE", "metadata"]

REVISION = "0002"
# Not Alembic's default, which the team's own application may use in the same database.
VERSION_TABLE = "evalgate_version"
