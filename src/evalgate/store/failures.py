"""Explains why the store cannot be used."""

import json
import re
import sqlite3

from evalgate.schema.errors import ConfigError, EvalgateError, Unavailable
from evalgate.schema.text import shorten
from evalgate.store.sqlite import result_code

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


class DriverError(Exception):
    """Holds the driver's error, which SQLAlchemy had wrapped."""


class PoolExhausted(Exception):
    pass


FAILURES = (sqlite3.Error, DriverError, PoolExhausted, OSError, json.JSONDecodeError)


def explain(error: BaseException, label: str, *, has_worked: bool) -> EvalgateError:
    """Give one of `FAILURES` its cause and remedy."""
    if isinstance(error, PoolExhausted):
        return _unavailable(label, "every connection is busy", "Try again")
    if isinstance(error, OSError):
        return _unavailable(label, str(error), _CHECK_ACCESS)
    if isinstance(error, json.JSONDecodeError):
        return _unavailable(label, "a row is damaged", _START_AFRESH)
    cause = error.args[0] if isinstance(error, DriverError) else error
    # Once the store has been used, the same words mean that it has gone, and may return.
    if not has_worked and (wrong := _WRONG_SETTING.search(str(cause))):
        line = wrong.string[wrong.start() :].partition("\n")[0]
        return ConfigError(
            f"the store {label} cannot be used: {shorten(line, 400)}. "
            "Create the database or role, or correct --db, EVALGATE_DB or the db setting."
        )
    remedy = _REMEDIES.get(result_code(cause), "Check the database and try again")
    return _unavailable(label, str(cause), remedy)


def _unavailable(label: str, cause: str, remedy: str) -> Unavailable:
    cause = shorten(" ".join(cause.split()), 400)
    stop = "" if cause.endswith((".", "?", "…")) else "."
    return Unavailable(
        f"the store {label} cannot be used: {cause}{stop} {remedy}; "
        "`evalgate run --virtual` needs no store."
    )
