"""Keeps the workers on a shared database away from jobs that this process does itself."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from evalgate.schema.errors import Unavailable
from evalgate.store import lifecycle, suite_runs
from evalgate.store.database import Store

_RENEW_SECONDS = 2
_LEASE_SECONDS = 8
_BEAT_SECONDS = 1


@asynccontextmanager
async def lease_jobs(store: Store, keys: list[str]) -> AsyncIterator[None]:
    """Lease jobs to this process for the length of the block.

    A thread renews the lease, so that a flow which blocks the event loop does not look dead.
    """
    done = threading.Event()

    def update() -> None:
        with store.write("holds") as connection:
            if done.is_set():
                lifecycle.release_jobs(connection, keys)
            else:
                lifecycle.lease_jobs(connection, keys, time.time() + _LEASE_SECONDS)

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(Unavailable):
                update()

    await asyncio.to_thread(update)
    threading.Thread(target=renew, name="evalgate-leases", daemon=True).start()
    try:
        yield
    finally:
        done.set()
    await asyncio.to_thread(update)


@contextmanager
def heartbeat(store: Store, suite_run_id: str) -> Iterator[None]:
    """Record, from a thread, that a suite run's process is alive for the length of the block."""
    done = threading.Event()

    def beat() -> None:
        while not done.is_set():
            with suppress(Unavailable), store.write(suite_run_id) as connection:
                suite_runs.update_suite_run(connection, suite_run_id, alive_at=time.time())
            done.wait(_BEAT_SECONDS)

    threading.Thread(target=beat, name=f"evalgate-{suite_run_id}", daemon=True).start()
    try:
        yield
    finally:
        done.set()
