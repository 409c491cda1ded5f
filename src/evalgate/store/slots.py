"""Queries the runs that count against keys' daily limits."""

from evalgate.store.plain_tables import slots
from evalgate.store.sql import AnyConnection, execute, scalar


def count_slots(connection: AnyConnection, key_id: str, day: int) -> int:
    return slots.count(connection, "key_id = ? AND day = ?", key_id, day)


def insert_slot(connection: AnyConnection, slot_id: str, key_id: str, day: int) -> None:
    """Take a slot, and drop the key's slots of earlier days."""
    slots.delete(connection, "key_id = ? AND day < ?", key_id, day)
    slots.insert(connection, [{"id": slot_id, "key_id": key_id, "day": day, "retries": 0}])


def note_retry(connection: AnyConnection, slot_id: str) -> int | None:
    """Count one more retry of a slot and return the total, or None if it is not taken."""
    execute(connection, "UPDATE slots SET retries = retries + 1 WHERE id = ?", slot_id)
    retries: int | None = scalar(connection, "SELECT retries FROM slots WHERE id = ?", slot_id)
    return retries


def delete_slot(connection: AnyConnection, slot_id: str) -> None:
    slots.delete(connection, "id = ?", slot_id)
