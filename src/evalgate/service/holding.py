"""Keeps the workers on a shared database away from jobs that this process does itself."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from evalgate.schema.errors import Unavailable
from evalgate.store import lifecycle
from evalgate.store.database import Store

_RENEW_SECONDS = 2
_HOLD_SECONDS = 8


@asynccontextmanager
async def holding(store: Store, keys: list[str]) -> AsyncIterator[None]:
    """Renewed by a thread, so that a flow which blocks the event loop does not look dead."""
    done = threading.Event()

    def hold() -> None:
        with store.write("holds") as connection:
            if done.is_set():
                lifecycle.release_jobs(connection, keys)
            else:
                lifecycle.hold_jobs(connection, keys, time.time() + _HOLD_SECONDS)

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(Unavailable):
                hold()

    await asyncio.to_thread(hold)
    threading.Thread(target=renew, name="evalgate-holds", daemon=True).start()
    try:
        yield
    finally:
        done.set()
    await asyncio.to_thread(hold)
