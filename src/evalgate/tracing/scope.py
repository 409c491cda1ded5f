"""Lists the threads, tasks and timers that work for one timed call, so that they can be stopped."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from evalgate.tracing.waits import Contention

# Work is handed over through these, on behalf of whoever called them.
_PLUMBING = ("asyncio.", "concurrent.futures.", "evalgate.tracing.", "evalgate.runner.guards")


class Stopped(BaseException):
    """Ends code that was left behind. Not an Exception, which apps tend to catch."""


class Scope:
    """What one run of a target, or one grader, has going."""

    __slots__ = (
        "barred",
        "calls",
        "children",
        "contention",
        "has_returned",
        "is_stopped",
        "lock",
        "main",
        "stopped",
        "tasks",
        "timers",
    )

    def __init__(self, contention: Contention | None = None) -> None:
        """`contention` is for a run whose time is graded while others run."""
        self.contention = contention
        self.lock = threading.Lock()
        self.is_stopped = False
        # Its target ended by itself, and was not cut short.
        self.has_returned = False
        # By thread: the frame of `run`, where stopping ends, and whether the app started the call
        # beside the target, so that it may be one of the app's long-lived workers.
        self.calls: dict[int, tuple[FrameType, bool]] = {}
        # The task that is timed, and those that it started.
        self.main: asyncio.Task[Any] | None = None
        self.tasks: list[asyncio.Task[Any]] = []
        # Each with the globals of the code that set it.
        self.timers: list[tuple[threading.Timer | asyncio.TimerHandle, dict[str, Any]]] = []
        # The tasks, and the idents of the threads, that were told to stop.
        self.stopped: set[object] = set()
        # Others that may call no model or tool after a stop: new tasks, and threads in a callback.
        self.barred: list[object] = []
        # Each ends a child process, or a job in one.
        self.children: list[Callable[[], None]] = []

    @contextmanager
    def lent(self) -> Iterator[None]:
        """Counts this thread as the scope's own for a while."""
        self.barred.append(threading.get_ident())
        try:
            yield
        finally:
            self.barred.remove(threading.get_ident())

    def run(self, is_background: bool, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls `fn` so that it can be stopped, unless that has happened already."""
        ident, tracer, profiler = threading.get_ident(), sys.gettrace(), sys.getprofile()
        try:
            try:
                with self.lock:
                    if self.is_stopped:
                        raise Stopped
                    self.calls[ident] = sys._getframe(), is_background
                return fn(*args, **kwargs)
            finally:
                # A stop is sent under this lock, so it lands here at the latest.
                with self.lock:
                    self.calls.pop(ident, None)
        finally:
            if ident in self.stopped:
                sys.settrace(tracer)
                sys.setprofile(profiler)
                self.calls.pop(ident, None)
                self.stopped.discard(ident)


current_scope: ContextVar[Scope | None] = ContextVar("evalgate_scope", default=None)


def open_scope() -> tuple[Scope, dict[str, Any]] | None:
    """Returns the scope for work that is being handed over, and the globals of the code that asks.

    Our own work, such as a write to the store, belongs to none.
    """
    scope = current_scope.get()
    if scope is None or (scope.is_stopped and not _is_left_behind(scope)):
        return None
    frame = sys._getframe(1)
    while (module := module_of(frame)).startswith(_PLUMBING) and frame.f_back:
        frame = frame.f_back
    return None if module.startswith("evalgate.") else (scope, frame.f_globals)


def raise_if_stopped() -> None:
    """Keeps code that was left behind from a model or a tool, even while it cleans up."""
    scope = current_scope.get()
    if scope is not None and scope.is_stopped and _is_left_behind(scope):
        raise Stopped


def _is_left_behind(scope: Scope) -> bool:
    # A long-lived worker keeps the context of the case that happened to start it.
    loop = asyncio._get_running_loop()
    task = loop and asyncio.current_task()
    if any(me in scope.stopped or me in scope.barred for me in (threading.get_ident(), task)):
        return True
    return bool(loop and not task and _is_in_a_done_callback())


def _is_in_a_done_callback() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and module_of(frame) != "asyncio.events":
        frame = frame.f_back
    given = getattr(frame and frame.f_locals.get("self"), "_args", None)
    return bool(given and asyncio.isfuture(given[0]))


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
