"""Carries a run into the threads that its target starts.

Threads do not inherit context variables, so a tool called from a pool would go unseen and
`not_called_tool` would pass.
"""

import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

Carried = list[tuple[contextvars.ContextVar[Any], Any]]

_carried: list[contextvars.ContextVar[Any]] = []
_lock = threading.Lock()
_users = 0
_originals: tuple[Any, Any] = (None, None)


def carry(variable: contextvars.ContextVar[Any]) -> None:
    """Marks one of our variables. The app's own keep Python's behaviour."""
    _carried.append(variable)


def carried() -> Carried:
    """The run that the calling code is in, for `rejoin`."""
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


def _start(thread: threading.Thread) -> None:
    thread.run = in_this_run(thread.run)  # type: ignore[method-assign]
    _originals[0](thread)


def _submit(pool: ThreadPoolExecutor, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
    future: Future[Any] = _originals[1](pool, in_this_run(fn), *args, **kwargs)
    return future


def _install(start: Any, submit: Any) -> None:
    threading.Thread.start = start  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign]


@contextmanager
def threads_join_their_run() -> Iterator[None]:
    global _users, _originals
    with _lock:
        _users += 1
        if _users == 1:
            _originals = threading.Thread.start, ThreadPoolExecutor.submit
            _install(_start, _submit)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _install(*_originals)
