"""Queries on the runs that count against daily limits."""

from sqlalchemy import Connection, func, select

from evalgate.store.tables.runs import slots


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
