"""Manages and checks API keys and their sessions. It takes the database, so has no API route."""

import secrets
import time
from collections.abc import Sequence

from evalgate.schema.errors import ConfigError, suggestion
from evalgate.schema.jsonvalue import sha256
from evalgate.schema.refusals import NotFound, Unauthorized
from evalgate.schema.text import quote
from evalgate.service.context import DEFAULT_ACCOUNT, Caller
from evalgate.service.operation import SCOPES
from evalgate.store import accounts
from evalgate.store.database import Store
from evalgate.store.values import new_id

SESSION_SECONDS = 30 * 24 * 3600

_MAX_ACCOUNT_CHARACTERS = 100


def create_key(
    store: Store,
    account: str = DEFAULT_ACCOUNT,
    scopes: Sequence[str] = (),
    daily_limit: int | None = None,
) -> str:
    """Create a key and return it: it cannot be read back. No scopes means all of them."""
    if not account.strip() or not account.isprintable() or len(account) > _MAX_ACCOUNT_CHARACTERS:
        raise ConfigError(
            f"an account's name is 1 to {_MAX_ACCOUNT_CHARACTERS} printable characters; "
            f"got {quote(account)}"
        )
    wanted = {scope.upper() for scope in scopes}
    for scope in sorted(wanted.difference(SCOPES)):
        raise ConfigError(f"{quote(scope)} is not a scope. {suggestion(scope, SCOPES)}")
    key = f"eg_{secrets.token_hex(24)}"
    granted = [scope for scope in SCOPES if scope in wanted or not wanted]
    row = accounts.ApiKey(
        new_id("key"), account, _digest(key), key[-4:], granted, daily_limit, time.time()
    )
    with store.write("keys") as connection:
        accounts.insert_key(connection, row)
    return key


def all_keys(store: Store) -> list[accounts.ApiKey]:
    with store.read() as connection:
        return accounts.all_keys(connection)


def revoke_key(store: Store, key_or_id: str) -> str:
    """Revoke a key and return its id. Revoking it again changes nothing."""
    digest = _digest(key_or_id)
    found = [key.id for key in all_keys(store) if key.id == key_or_id or key.digest == digest]
    if not found:
        # Not echoed: it may be a live key of another database.
        raise NotFound(f"{store.label} has no such key. `evalgate keys list` shows their ids.")
    with store.write("keys") as connection:
        accounts.mark_revoked(connection, found[0], time.time())
    return found[0]


def authenticate(store: Store, key: str) -> Caller:
    with store.read() as connection:
        row = accounts.live_key(connection, _digest(key))
    if row is None:
        raise Unauthorized(
            "the API key is unknown or revoked. Make one with `evalgate keys create`.",
            "INVALID_API_KEY",
        )
    return _caller(row)


def start_session(store: Store, key: str) -> str | None:
    """Trade a key for the secret of a new session. None if the key is unknown or revoked."""
    with store.read() as connection:
        row = accounts.live_key(connection, _digest(key))
    if row is None:
        return None
    secret = secrets.token_urlsafe(24)
    with store.write("keys") as connection:
        accounts.insert_session(connection, _digest(secret), row.id, time.time(), SESSION_SECONDS)
    return secret


def caller_of_session(store: Store, secret: str) -> Caller | None:
    with store.read() as connection:
        row = accounts.key_of_session(connection, _digest(secret), time.time())
    return None if row is None else _caller(row)


def end_session(store: Store, secret: str) -> None:
    with store.write("keys") as connection:
        accounts.delete_session(connection, _digest(secret))


def _caller(row: accounts.ApiKey) -> Caller:
    return Caller(row.account, tuple(row.scopes), row.id, row.daily_limit)


def _digest(key: str) -> str:
    """Hash a key or a session's secret. It is 192 random bits, so a slow hash would add nothing."""
    return sha256(ascii(key))
