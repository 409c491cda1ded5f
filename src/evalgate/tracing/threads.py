"""Carries a run into the threads that its target starts.

Threads do not inherit context variables, so a tool called from a pool would go unseen and
`not_called_tool` would pass.
"""

import asyncio
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from evalgate.tracing.imports import Patches
from evalgate.tracing.scope import Scope, Stopped, current_scope, open_scope

Carried = list[tuple[contextvars.ContextVar[Any], Any]]

_carried: list[contextvars.ContextVar[Any]] = [current_scope]
_patches = Patches()
# Their threads and processes outlive a case, and only run tasks, which are followed one by one.
POOLS = ("concurrent.futures.", "multiprocessing.")
# Each is entered around a thread's start, and told whether the thread is a pool's.
around_start: list[Callable[[threading.Thread, bool], AbstractContextManager[None]]] = []


def carry(variable: contextvars.ContextVar[Any]) -> None:
    """Marks one of our context variables to be carried into threads. The app's are left alone."""
    _carried.append(variable)


def carried() -> Carried:
    """Returns the carried variables' values, for `rejoin`."""
    return [(variable, variable.get()) for variable in _carried]


def rejoin(values: Carried) -> None:
    for variable, value in values:
        variable.set(value)


@contextmanager
def rejoined(context: contextvars.Context) -> Iterator[None]:
    """Gives the carried variables their values in `context`, for a while."""
    tokens = [variable.set(context[variable]) for variable in _carried if variable in context]
    try:
        yield
    finally:
        for token in tokens:
            with suppress(ValueError):  # An abandoned task is collected in another context.
                token.var.reset(token)


def in_this_run(fn: Callable[..., Any]) -> Callable[..., Any]:
    values = carried()

    def run(*args: Any, **kwargs: Any) -> Any:
        rejoin(values)
        return fn(*args, **kwargs)

    return run


def _run_until_stopped(scope: Scope, run: Callable[[], None]) -> None:
    with suppress(Stopped):
        scope.run(True, run)


def _carrying_start(original: Callable[..., None]) -> Callable[..., None]:
    def start(thread: threading.Thread) -> None:
        run: Callable[[], None] = thread.run
        body = vars(thread).get("_target") or type(thread)
        is_a_pools = str(getattr(body, "__module__", "")).startswith(POOLS)
        if not is_a_pools and (opened := open_scope()):
            scope, origin = opened
            if isinstance(thread, threading.Timer):
                scope.timers.append((thread, origin))
            run = functools.partial(_run_until_stopped, scope, run)
        with ExitStack() as stack:
            for around in around_start:
                stack.enter_context(around(thread, is_a_pools))
            thread.run = in_this_run(run)  # type: ignore[method-assign]
            original(thread)

    return start


def _carrying_submit(original: Callable[..., Any]) -> Callable[..., Any]:
    def submit(pool: object, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if opened := open_scope():
            fn = functools.partial(opened[0].run, True, fn)
        return original(pool, in_this_run(fn), *args, **kwargs)

    return submit


def _noting_timer(original: Callable[..., Any]) -> Callable[..., Any]:
    def call_at(loop: object, when: float, callback: object, *args: Any, **options: Any) -> Any:
        timer = original(loop, when, callback, *args, **options)
        is_a_sleep = str(getattr(callback, "__module__", "")).startswith("asyncio.")
        if not is_a_sleep and (opened := open_scope()):
            opened[0].timers.append((timer, opened[1]))
        return timer

    return call_at


@contextmanager
def threads_join_their_run() -> Iterator[None]:
    with _patches.in_use():
        _patches.apply([(threading.Thread, "start", _carrying_start)])
        _patches.apply([(ThreadPoolExecutor, "submit", _carrying_submit)])
        _patches.apply([(asyncio.BaseEventLoop, "call_at", _noting_timer)])
        yield
