"""Rows of API keys."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, RowMapping, bindparam, select

from evalgate.store.tables.server import api_keys

# Built once, since every request runs it.
_LIVE = select(api_keys).where(
    api_keys.c.digest == bindparam("digest"), api_keys.c.revoked_at.is_(None)
)


def insert_key(connection: Connection, **row: Any) -> None:
    connection.execute(api_keys.insert(), row)


def live_key(connection: Connection, digest: str) -> RowMapping | None:
    return connection.execute(_LIVE, {"digest": digest}).mappings().first()


def all_keys(connection: Connection) -> Sequence[RowMapping]:
    return connection.execute(select(api_keys).order_by(api_keys.c.created_at)).mappings().all()


def mark_revoked(connection: Connection, key_id: str, now: float) -> None:
    live = api_keys.update().where(api_keys.c.id == key_id, api_keys.c.revoked_at.is_(None))
    connection.execute(live.values(revoked_at=now))
