"""Enters and leaves `around_suite` and `around_case`, sync or async."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from typing import Any

from evalgate.llm.observing.blame import raise_if_misconfigured
from evalgate.runner.deadline import Overdue, time_limit
from evalgate.runner.leftovers import leaving_nothing
from evalgate.schema.text import shorten_middle
from evalgate.tracing.debugging import post_mortem
from evalgate.tracing.trace import describe_exception
from evalgate.tracing.workers import lease_worker

# Starting a database may well take longer than a case does.
_TIMEOUTS_ALLOWED = 5


async def run_inside(
    name: str,
    factory: Callable[..., Any],
    args: tuple[Any, ...],
    body: Callable[[], Awaitable[None]],
    timeout: float,
) -> str | None:
    """Runs `body` inside the fixture. Returns what went wrong, if the fixture raised or hung.

    `timeout` is a case's. Setting up and cleaning up each get a multiple of it.
    """
    limit = _TIMEOUTS_ALLOWED * max(timeout, 1)
    ours: BaseException | None = None
    stage, fixture = "set up", AsyncExitStack()
    try:
        with time_limit(limit):
            await fixture.enter_async_context(_entered(factory, args))
        try:
            await leaving_nothing(body)
        except BaseException as error:  # Kept from the fixture, which could swallow it.
            ours = error
        stage = "clean up"
        with time_limit(limit):
            await fixture.aclose()
    except BaseException as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from None
        if ours is None and isinstance(error, Overdue):
            return (
                f"the {name} fixture did not {stage} within {limit:g} s. It gets "
                f"{_TIMEOUTS_ALLOWED} times a case's timeout: raise --timeout if it needs longer"
            )
        if ours is None:
            raise_if_misconfigured(error)
            post_mortem(error)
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
        entered = ExitStack()
        try:
            await worker.run(context, entered.enter_context, manager)
        except asyncio.CancelledError:
            # Its set-up may still finish, and must then be undone.
            worker.start(lambda: context.run(_close_quietly, entered))
            raise
        tokens = [variable.set(value) for variable, value in context.items()]
        try:
            yield
        finally:
            for token in tokens:
                token.var.reset(token)
            await worker.run(context, entered.close)


def _close_quietly(entered: ExitStack) -> None:
    with suppress(BaseException):
        entered.close()
