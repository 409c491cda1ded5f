"""Calls the user's code, sync or async, without letting it hold up the event loop or the exit."""

import asyncio
import contextvars
import functools
import inspect
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from evalgate.schema.trace import NextStepReached

_Job = tuple[Callable[[], Any], "asyncio.Future[tuple[Any, BaseException | None]]"]
_WORKER = "evalgate-worker"


class Worker:
    """A daemon thread. One that never returns is simply not reused, unlike a pool's."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        thread = threading.Thread(target=self._serve, name=_WORKER, daemon=True)
        contextvars.Context().run(thread.start)

    async def run(self, context: contextvars.Context, fn: Callable[..., Any], *args: Any) -> Any:
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((functools.partial(context.run, fn, *args), future))
        value, error = await future
        if error is not None:
            raise error
        return value

    def _serve(self) -> None:
        while True:
            _perform(*self._jobs.get())


def _perform(job: Callable[[], Any], future: "asyncio.Future[Any]") -> None:
    ending: tuple[Any, BaseException | None]
    try:
        ending = job(), None
    except BaseException as error:
        ending = None, error
    with suppress(RuntimeError):  # The loop closed while the job ran.
        future.get_loop().call_soon_threadsafe(_settle, future, ending)


def _settle(future: "asyncio.Future[Any]", ending: object) -> None:
    if not future.done():
        future.set_result(ending)


_idle: list[Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@contextmanager
def lease_worker() -> Iterator[Worker]:
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker()
    try:
        yield worker
    except (Exception, NextStepReached):
        _idle.append(worker)
        raise
    # Not after a cancellation: the thread may still be busy.
    _idle.append(worker)


async def in_thread(fn: Callable[..., Any], *args: Any) -> Any:
    with lease_worker() as worker:
        return await worker.run(contextvars.copy_context(), fn, *args)


def on_our_thread() -> bool:
    """Whether this is a worker or the main thread, rather than one the app started."""
    thread = threading.current_thread()
    return thread.name == _WORKER or thread is threading.main_thread()


def is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


async def call(fn: Callable[..., Any], *args: Any) -> Any:
    return await (fn(*args) if is_async(fn) else in_thread(fn, *args))


async def call_fully(fn: Callable[..., Any], *args: Any) -> Any:
    """Also awaits what a plain function returns, as in `lambda: fetch(url)`."""
    value = await call(fn, *args)
    return await value if inspect.isawaitable(value) else value
