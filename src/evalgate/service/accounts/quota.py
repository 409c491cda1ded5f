"""Enforces the limit on a key's runs in a UTC day."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from evalgate.schema.refusals import LimitReached
from evalgate.schema.text import plural
from evalgate.service.context import Caller
from evalgate.store import slots
from evalgate.store.database import Store
from evalgate.store.sql import AnyConnection
from evalgate.store.values import new_id

_SECONDS_A_DAY = 86_400
# A run that is not stored has to be run again for a retry, so those are not free without end.
_FREE_RETRIES = 5


def subject(account: str) -> str:
    """Name the lock that the transaction given to `reserve` must take."""
    return f"runs {account}"


def reserve(connection: AnyConnection, caller: Caller, slot_id: str) -> str | None:
    """Take a slot of the day's limit and return its id. A retry under the same id takes none."""
    if caller.key_id is None or caller.daily_limit is None:
        return None
    retries = slots.note_retry(connection, slot_id)
    if retries is not None:
        if retries <= _FREE_RETRIES:
            return None
        slot_id = new_id("slot")
    day = int(time.time() // _SECONDS_A_DAY)
    if slots.count_slots(connection, caller.key_id, day) >= caller.daily_limit:
        raise LimitReached(
            f"this key has used its daily limit of {plural(caller.daily_limit, 'run')}. It starts "
            "again at 00:00 UTC; `evalgate keys create --daily-limit` makes a key with another.",
            "DAILY_LIMIT_REACHED",
        )
    slots.insert_slot(connection, slot_id, caller.key_id, day)
    return slot_id


def release(connection: AnyConnection, slot_id: str) -> None:
    slots.delete_slot(connection, slot_id)


@asynccontextmanager
async def counted(store: Store, caller: Caller, slot_id: str) -> AsyncIterator[None]:
    """Count work that stores no run, unless it fails. Without a limit, nothing is written."""

    def take() -> str | None:
        with store.write_plain(subject(caller.account)) as connection:
            return reserve(connection, caller, slot_id)

    def give_back(slot: str) -> None:
        with store.write_plain(subject(caller.account)) as connection:
            release(connection, slot)

    slot = None if caller.daily_limit is None else await asyncio.to_thread(take)
    try:
        yield
    except BaseException:
        if slot:
            await asyncio.shield(asyncio.to_thread(give_back, slot))
        raise
