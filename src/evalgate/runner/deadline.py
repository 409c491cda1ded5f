"""Timeouts that hold whatever the timed code does: block, ignore cancellation, or never end."""

import asyncio
import math
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any
from weakref import WeakKeyDictionary

from evalgate.runner.guards import start_own_task
from evalgate.runner.leftovers import stop
from evalgate.tracing import debugging
from evalgate.tracing.scope import Scope, current_scope
from evalgate.tracing.time_limits import RECHECK_SECONDS, TimeLimit, current_limit
from evalgate.tracing.workers import Ending, submit

_TICK = 0.1


class Overdue(BaseException):
    """The time is up. Not an Exception, so that `except Exception` in a target lets it through."""


class Deadline(TimeLimit):
    """Ends the work that it starts with Overdue, if that has not ended in time. Close it after."""

    __slots__ = ("_alarm", "_loop", "ended")

    ended: "asyncio.Future[Ending]"

    def __init__(self, seconds: float) -> None:
        TimeLimit.__init__(self, seconds)
        loop = self._loop = asyncio.get_running_loop()
        self._alarm = _alarm_of(loop)

    def begin(self) -> "asyncio.Future[Ending]":
        self.ended = asyncio.Future(loop=self._loop)
        self._alarm.add(self)
        return self.ended

    def in_task(
        self, scope: Scope, work: Callable[[], Awaitable[Any]], then: Callable[[Any], Any] | None
    ) -> "asyncio.Future[Ending]":
        """Await `work` in a task of its own, and there pass its value through `then`."""
        if debugging.active and debugging.active.has_quit:
            return self._loop.create_future()  # Nothing more starts: the caller will be cancelled.
        scope.main = start_own_task(self._loop, self._await(scope, work, then))
        return self.begin()

    def on_thread(
        self, scope: Scope, prepare: Callable[[], None], call: Callable[[], Any]
    ) -> "asyncio.Future[Ending]":
        """Call `prepare` now, and then `call` on a thread, in a context of their own.

        A task around a blocking call would cost more than a quick call does.
        """
        if debugging.active and debugging.active.has_quit:
            return self._loop.create_future()
        context = copy_context()
        context.run(prepare)
        submit(self.begin(), context.run, self._call, scope, call)
        return self.ended

    def close(self) -> None:
        self._alarm.running.discard(self)

    def _enter(self, scope: Scope) -> None:
        _current.set(self)
        current_limit.set(self)
        current_scope.set(scope)

    async def _await(
        self, scope: Scope, work: Callable[[], Awaitable[Any]], then: Callable[[Any], Any] | None
    ) -> None:
        self._enter(scope)
        ending: Ending
        try:
            value = await work()
            ending = then(value) if then else value, None
        except GeneratorExit:
            raise
        except BaseException as error:
            ending = None, error
        if not self.ended.done():
            self.ended.set_result((None, Overdue()) if self.has_passed() else ending)

    def _call(self, scope: Scope, call: Callable[[], Any]) -> Any:
        self._enter(scope)
        try:
            return scope.run(False, call)
        finally:
            if self.has_passed():
                raise Overdue


class _Alarm:
    """One timer for all of a loop's deadlines, since hardly any is ever reached."""

    def __init__(self) -> None:
        self.running: set[Deadline] = set()
        self._rings_at = math.inf

    def add(self, deadline: Deadline) -> None:
        self.running.add(deadline)
        if deadline.expires < self._rings_at:
            self._set(deadline.expires)

    def _set(self, moment: float) -> None:
        # In a context of its own, or it would keep the case that set it alive.
        asyncio.get_running_loop().call_later(
            moment - time.monotonic(), self._ring, moment, context=Context()
        )
        self._rings_at = moment

    def _ring(self, moment: float) -> None:
        if moment != self._rings_at:
            return
        self._rings_at, now = math.inf, time.monotonic()
        later = []
        for deadline in self.running:
            if (due := deadline.due) > now:
                later.append(max(due, now + RECHECK_SECONDS))
            elif not deadline.ended.done():
                deadline.ended.set_result((None, Overdue()))
        if later:
            self._set(min(later))


_current: ContextVar[Deadline | None] = ContextVar("evalgate_deadline", default=None)
_alarms: WeakKeyDictionary[asyncio.AbstractEventLoop, _Alarm] = WeakKeyDictionary()


def _alarm_of(loop: asyncio.AbstractEventLoop) -> _Alarm:
    return _alarms.get(loop) or _alarms.setdefault(loop, _Alarm())


async def within(
    seconds: float,
    work: Callable[[], Awaitable[Any]],
    scope: Scope | None = None,
    on_overdue: Callable[[float], None] | None = None,
) -> Ending:
    """Runs `work` in a task of its own, and stops all that it started if it is cut short."""
    deadline, scope = Deadline(seconds), scope or Scope()
    try:
        value, error = await deadline.in_task(scope, work, None)
    except asyncio.CancelledError:
        await stop(scope)
        raise
    finally:
        deadline.close()
    if isinstance(error, Overdue):
        if on_overdue:  # While what it was waiting for can still be seen.
            on_overdue(seconds)
        await stop(scope)
    scope.main = None  # Its context holds the scope, a cycle that is slow to collect.
    return value, error


def seconds_left() -> float:
    """Return how long the calling work has until it is overdue."""
    deadline = _current.get()
    return deadline.due - time.monotonic() if deadline else math.inf


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises Overdue in the calling task, for work that cannot move to a task of its own."""
    task, deadline = asyncio.current_task(), Deadline(seconds)
    assert task is not None
    struck, is_open = False, True

    def strike(_: object) -> None:
        nonlocal struck
        struck = is_open and task.cancel()

    deadline.begin().add_done_callback(strike, context=Context())
    token, limit_token = _current.set(deadline), current_limit.set(deadline)
    try:
        yield
    finally:
        _current.reset(token)
        current_limit.reset(limit_token)
        is_open = False
        deadline.close()
        deadline.expires = math.inf  # Tasks that were started meanwhile still refer to it.
        if struck and task.uncancel() == 0:
            raise Overdue


@contextmanager
def breaking_stalls(
    loop: asyncio.AbstractEventLoop, stopping: Callable[[], bool]
) -> Iterator[None]:
    """Guards against async code that blocks the event loop, where no timer can fire.

    A signal reaches the blocking frame: its case is stopped there once overdue, and the cases
    that it held up get their time back. Needs the main thread, and a POSIX system.
    """
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    last_beat = time.monotonic()
    finished = threading.Event()
    main = threading.get_ident()
    running = _alarm_of(loop).running

    def beat() -> None:
        nonlocal last_beat
        last_beat = time.monotonic()
        if not finished.is_set():
            loop.call_later(_TICK / 2, beat)

    def patrol() -> None:
        while not finished.wait(_TICK):
            if time.monotonic() - last_beat > _TICK:
                signal.pthread_kill(main, signal.SIGURG)

    def on_stall(number: int, frame: object) -> None:
        culprit = _current.get()
        for deadline in tuple(running):
            if deadline is not culprit:
                deadline.expires += _TICK
        overdue = culprit is not None and (stopping() or time.monotonic() > culprit.due)
        if overdue and asyncio.current_task(loop) is not None:
            raise Overdue

    previous = signal.signal(signal.SIGURG, on_stall)
    loop.call_soon(beat)
    threading.Thread(target=patrol, name="evalgate-patrol", daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        signal.signal(signal.SIGURG, previous)
