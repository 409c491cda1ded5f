"""A fresh database of either kind."""

import os
import uuid
from contextlib import contextmanager

import pytest

from support.project import missing_program

KINDS = ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]


@contextmanager
def fresh_database(kind, folder):
    """Gives its URL."""
    if kind == "sqlite":
        yield f"sqlite:///{folder / 'evals.db'}"
        return
    admin = os.environ.get("EVALGATE_TEST_POSTGRES")
    if not admin:
        missing_program("set EVALGATE_TEST_POSTGRES to the URL of a PostgreSQL superuser")
    from sqlalchemy import make_url

    name = f"evalgate_test_{uuid.uuid4().hex}"
    _administer(admin, f"CREATE DATABASE {name}")
    try:
        yield make_url(admin).set(database=name).render_as_string(hide_password=False)
    finally:
        _administer(admin, f"DROP DATABASE {name} WITH (FORCE)")


def _administer(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)
