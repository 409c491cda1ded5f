"""Runs work with bounded concurrency, making each item only as it is taken."""

import asyncio
import time
from collections.abc import Awaitable, Iterable

from evalgate.runner.guards import guard_tasks

_PAUSE_EVERY_SECONDS = 0.02


async def run_concurrently(work: Iterable[Awaitable[None]], width: int) -> None:
    """Await `width` items at a time. A failure or a cancellation stops all, and awaits them."""
    pending = iter(work)
    guard_tasks(asyncio.get_running_loop())

    async def take() -> None:
        pause_at = 0.0
        for item in pending:
            await item
            # Work may never wait, and a signal is acted on only between waits.
            if time.monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = time.monotonic() + _PAUSE_EVERY_SECONDS

    tasks = [asyncio.create_task(take()) for _ in range(width)]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        if tasks:
            await asyncio.wait(tasks)
