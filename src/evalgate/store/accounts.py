"""Queries API keys, and the runs that count against their daily limits."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, RowMapping, bindparam, func, select

from evalgate.store.tables.runs import slots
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


def count_slots(connection: Connection, key_id: str, day: int) -> int:
    query = select(func.count()).where(slots.c.key_id == key_id, slots.c.day == day)
    return connection.execute(query).scalar_one()


def insert_slot(connection: Connection, slot_id: str, key_id: str, day: int) -> None:
    """Drops the key's slots of earlier days, which count no longer."""
    connection.execute(slots.delete().where(slots.c.key_id == key_id, slots.c.day < day))
    connection.execute(slots.insert(), {"id": slot_id, "key_id": key_id, "day": day, "retries": 0})


def note_retry(connection: Connection, slot_id: str) -> int | None:
    """How often the slot has now been asked for again; None if nobody holds it."""
    held = slots.c.id == slot_id
    connection.execute(slots.update().where(held).values(retries=slots.c.retries + 1))
    return connection.execute(select(slots.c.retries).where(held)).scalar()


def delete_slot(connection: Connection, slot_id: str) -> None:
    connection.execute(slots.delete().where(slots.c.id == slot_id))
