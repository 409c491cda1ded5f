"""Queries API keys and their sessions."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam

from evalgate.store.rows import fetch_all, fetch_one, select_fields
from evalgate.store.tables.server import api_keys, dashboard_sessions


class ApiKey(NamedTuple):
    id: str
    account: str
    digest: str
    ending: str
    scopes: list[str]
    daily_limit: int | None
    created_at: float
    revoked_at: float | None = None


_KEYS = select_fields(ApiKey, api_keys)
# Built once, since every request runs it.
_LIVE = _KEYS.where(api_keys.c.digest == bindparam("digest"), api_keys.c.revoked_at.is_(None))


def insert_key(connection: Connection, key: ApiKey) -> None:
    connection.execute(api_keys.insert(), key._asdict())


def live_key(connection: Connection, digest: str) -> ApiKey | None:
    return fetch_one(connection, ApiKey, _LIVE, {"digest": digest})


def all_keys(connection: Connection) -> list[ApiKey]:
    return fetch_all(connection, ApiKey, _KEYS.order_by(api_keys.c.created_at))


def mark_revoked(connection: Connection, key_id: str, now: float) -> None:
    live = api_keys.update().where(api_keys.c.id == key_id, api_keys.c.revoked_at.is_(None))
    connection.execute(live.values(revoked_at=now))


def insert_session(
    connection: Connection, digest: str, key_id: str, now: float, seconds: float
) -> None:
    """Add a session, and drop those that have expired."""
    connection.execute(dashboard_sessions.delete().where(dashboard_sessions.c.expires_at <= now))
    row = {"digest": digest, "key_id": key_id, "expires_at": now + seconds}
    connection.execute(dashboard_sessions.insert(), row)


def key_of_session(connection: Connection, digest: str, now: float) -> ApiKey | None:
    session = dashboard_sessions.c
    query = _KEYS.where(
        session.digest == digest,
        session.expires_at > now,
        session.key_id == api_keys.c.id,
        api_keys.c.revoked_at.is_(None),
    )
    return fetch_one(connection, ApiKey, query)


def delete_session(connection: Connection, digest: str) -> None:
    connection.execute(dashboard_sessions.delete().where(dashboard_sessions.c.digest == digest))
