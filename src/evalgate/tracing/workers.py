"""Calls the user's functions, sync ones on threads that cannot block the loop or the exit."""

import asyncio
import contextvars
import functools
import inspect
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from evalgate.tracing.scope import current_scope, raise_if_stopped

# What some work returned, and what it raised. One of them is None.
Ending = tuple[Any, BaseException | None]
_Future = asyncio.Future[Ending]
# A function with its arguments, and who awaits it.
_Job = tuple[tuple[Any, ...], _Future]
_WORKER = "evalgate-worker"
# How long a call may wait behind another before it gets a thread of its own.
_PATIENCE_SECONDS = 0.001
# After this many quick shifts in a row, the loop expects another.
_QUICK_STREAK = 3


class Worker:
    """A daemon thread. One that never returns is simply not reused, unlike a pool's."""

    def __init__(self) -> None:
        self._errands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.start = self._errands.put
        thread = threading.Thread(target=self._serve, name=_WORKER, daemon=True)
        contextvars.Context().run(thread.start)

    async def run(self, context: contextvars.Context, fn: Callable[..., Any], *args: Any) -> Any:
        future: _Future = asyncio.get_running_loop().create_future()
        self.start(lambda: _wake(future, _settle, future, _perform(context.run, fn, *args)))
        return _result(await future)

    def _serve(self) -> None:
        while True:
            self._errands.get()()


class _Shift:
    """One thread's turn at the backlog. The loop may wait a moment for its end."""

    __slots__ = ("ended", "is_awaited", "started")

    def __init__(self, is_awaited: bool) -> None:
        self.is_awaited = is_awaited
        self.started = time.monotonic()
        self.ended = threading.Lock()
        self.ended.acquire()


class _Backlog:
    """Queues one loop's calls. Waking a thread costs more than a quick call, so those share one."""

    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._endings: deque[tuple[_Future, Any]] = deque()
        self._is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._quick_shifts = 0

    def add(self, job: _Job) -> None:
        self._jobs.append(job)
        if not self._is_due:
            self._is_due = True
            # In a context of its own: it serves every case, not the one that happened to ask.
            job[1].get_loop().call_soon(self._start, context=contextvars.Context())

    def _start(self) -> None:
        self._is_due = False
        # Being woken through the loop's socket takes several times as long as quick calls do.
        shift = _Shift(is_awaited=self._quick_shifts >= _QUICK_STREAK)
        if self._hire(shift) and shift.is_awaited:
            if not shift.ended.acquire(timeout=_PATIENCE_SECONDS):
                self._quick_shifts = 0
            shift.is_awaited = False
        if self._jobs and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._spread)
        self._deliver()

    def _take(self) -> _Job | None:
        try:
            return self._jobs.popleft()
        except IndexError:
            return None

    def _hire(self, shift: _Shift) -> bool:
        if job := self._take():
            worker = _idle_worker()
            worker.start(functools.partial(self._work, worker, job, shift))
        return job is not None

    def _spread(self) -> None:
        self._timer = None
        while self._hire(_Shift(is_awaited=False)):
            pass
        self._deliver()

    def _work(self, worker: Worker, job: _Job | None, shift: _Shift) -> None:
        # While a job waits, so does `_start` or the timer, which delivers if this thread sticks.
        while job is not None:
            call, future = job
            if not future.done():
                self._endings.append((future, _perform(*call)))
            job = self._take()
        was_quick = time.monotonic() - shift.started < _PATIENCE_SECONDS
        self._quick_shifts = self._quick_shifts + 1 if was_quick else 0
        _idle.append(worker)
        if shift.is_awaited:
            shift.ended.release()
        else:
            _wake(future, self._deliver)

    def _deliver(self) -> None:
        while self._endings:
            _settle(*self._endings.popleft())


def _perform(fn: Callable[..., Any], *args: Any) -> Ending:
    try:
        return fn(*args), None
    except BaseException as error:
        return None, error


def _wake(future: _Future, callback: Callable[..., None], *args: Any) -> None:
    with suppress(RuntimeError):  # The loop closed while the job ran.
        future.get_loop().call_soon_threadsafe(callback, *args)


def _settle(future: _Future, ending: Ending) -> None:
    if not future.done():
        future.set_result(ending)


def _result(ending: Ending) -> Any:
    value, error = ending
    if error is not None:
        raise error
    return value


_backlogs: WeakKeyDictionary[asyncio.AbstractEventLoop, _Backlog] = WeakKeyDictionary()
_idle: list[Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _idle_worker() -> Worker:
    try:
        return _idle.pop()
    except IndexError:
        return Worker()


@contextmanager
def lease_worker() -> Iterator[Worker]:
    """Reserves one thread for several calls."""
    worker = _idle_worker()
    try:
        yield worker
    finally:
        # By its own hand, since after a cancellation it may still be busy.
        worker.start(functools.partial(_idle.append, worker))


def submit(future: _Future, *call: Any) -> None:
    """Calls a function with its arguments on a thread, unless the future is done by then."""
    loop = future.get_loop()
    backlog = _backlogs.get(loop) or _backlogs.setdefault(loop, _Backlog())
    backlog.add((call, future))


async def in_thread(fn: Callable[..., Any], *args: Any) -> Any:
    future: _Future = asyncio.get_running_loop().create_future()
    if (scope := current_scope.get()) and not scope.is_stopped:
        if scope.contention:
            fn = functools.partial(scope.contention.on_thread, fn)
        fn = functools.partial(scope.run, False, fn)
    elif scope:
        raise_if_stopped()
    submit(future, contextvars.copy_context().run, fn, *args)
    return _result(await future)


def on_our_thread() -> bool:
    """Whether this is a worker or the main thread, rather than one the app started."""
    thread = threading.current_thread()
    return thread.name == _WORKER or thread is threading.main_thread()


def without_partial(fn: Any) -> Any:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return fn


def function_name(fn: object) -> str | None:
    """Returns the function's name, or None for a lambda."""
    fn = without_partial(fn)
    name = getattr(fn, "__name__", type(fn).__name__)
    return None if name == "<lambda>" else name


def is_async(fn: object) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


async def call(fn: Callable[..., Any], *args: Any) -> Any:
    return await (fn(*args) if is_async(fn) else in_thread(fn, *args))


async def call_fully(fn: Callable[..., Any], *args: Any) -> Any:
    """Calls `fn`, and awaits what a plain function returns, as in `lambda: fetch(url)`."""
    value = await call(fn, *args)
    return await value if inspect.isawaitable(value) else value
