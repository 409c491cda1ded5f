"""Bounded concurrency over work that is made only as it is taken."""

import asyncio
from collections.abc import Awaitable, Iterable


async def in_lanes(work: Iterable[Awaitable[None]], width: int) -> None:
    """The first failure, or a cancellation, stops every lane and waits for it to clean up."""
    pending = iter(work)

    async def take() -> None:
        for item in pending:
            await item
            # Work may never wait, and a signal is acted on only between waits.
            await asyncio.sleep(0)

    lanes = [asyncio.create_task(take()) for _ in range(width)]
    try:
        await asyncio.gather(*lanes)
    finally:
        for lane in lanes:
            if not lane.cancelling():
                lane.cancel()
        await asyncio.wait(lanes)
