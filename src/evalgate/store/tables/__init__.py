"""Defines the tables. A change here needs a migration, and a new `REVISION`.

Times are seconds since the epoch. Large columns come last, where SQLite can skip them.
"""

from evalgate.store.tables import datasets, runs, server, suites, traces  # noqa: F401
from evalgate.store.tables.base import metadata

__all__ = ["metadata"]
