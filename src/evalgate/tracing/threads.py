"""Carries a run into the threads that its target starts.

Threads do not inherit context variables, so a tool called from a pool would go unseen and
`not_called_tool` would pass.
"""

import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from evalgate.tracing.imports import Patches

Carried = list[tuple[contextvars.ContextVar[Any], Any]]

_carried: list[contextvars.ContextVar[Any]] = []
_patches = Patches()


def carry(variable: contextvars.ContextVar[Any]) -> None:
    """Marks one of our context variables to be carried into threads. The app's are left alone."""
    _carried.append(variable)


def carried() -> Carried:
    """Returns the carried variables' values, for `rejoin`."""
    return [(variable, variable.get()) for variable in _carried]


def rejoin(values: Carried) -> None:
    for variable, value in values:
        variable.set(value)


def in_this_run(fn: Callable[..., Any]) -> Callable[..., Any]:
    values = carried()

    def run(*args: Any, **kwargs: Any) -> Any:
        rejoin(values)
        return fn(*args, **kwargs)

    return run


def _carrying_start(original: Callable[..., None]) -> Callable[..., None]:
    def start(thread: threading.Thread) -> None:
        thread.run = in_this_run(thread.run)  # type: ignore[method-assign]
        original(thread)

    return start


def _carrying_submit(original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda pool, fn, /, *args, **kwargs: original(pool, in_this_run(fn), *args, **kwargs)


@contextmanager
def threads_join_their_run() -> Iterator[None]:
    with _patches.in_use():
        _patches.apply([(threading.Thread, "start", _carrying_start)])
        _patches.apply([(ThreadPoolExecutor, "submit", _carrying_submit)])
        yield
