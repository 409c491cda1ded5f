"""Enters and leaves `around_suite` and `around_case`, sync or async."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from evalgate.schema.text import shorten_middle
from evalgate.schema.trace import describe_exception
from evalgate.targets.workers import lease_worker


async def run_inside(
    name: str,
    factory: Callable[..., Any],
    args: tuple[Any, ...],
    body: Callable[[], Awaitable[None]],
) -> str | None:
    """Runs `body` inside the fixture. Returns what went wrong, if the fixture raised."""
    ours: BaseException | None = None
    try:
        async with _entered(factory, args):
            try:
                await body()
            except BaseException as error:  # Kept from the fixture, which could swallow it.
                ours = error
    except BaseException as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from None
        if ours is None:
            return shorten_middle(f"the {name} fixture raised {describe_exception(error)}", 1000)
    if ours is not None:
        raise ours
    return None


@asynccontextmanager
async def _entered(factory: Callable[..., Any], args: tuple[Any, ...]) -> AsyncIterator[None]:
    # A sync fixture keeps one thread, so it may block, hold a lock or call asyncio.run.
    context = contextvars.copy_context()
    with lease_worker() as worker:
        manager = await worker.run(context, factory, *args)
        if inspect.isawaitable(manager):
            manager = await manager
        if hasattr(manager, "__aenter__"):
            async with manager:
                yield
            return
        if not hasattr(manager, "__enter__"):
            raise TypeError(
                f"it returned a {type(manager).__name__}, not a context manager; "
                "decorate it with @contextmanager or @asynccontextmanager"
            )
        await worker.run(context, manager.__enter__)
        tokens = [variable.set(value) for variable, value in context.items()]
        try:
            yield
        finally:
            for token in tokens:
                token.var.reset(token)
            await worker.run(context, manager.__exit__, None, None, None)
