"""Timeouts that hold whatever the timed code does: block, ignore cancellation, or never end."""

import asyncio
import math
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from evalgate.runner.guards import start_own_task
from evalgate.runner.leftovers import stop
from evalgate.tracing import debugging
from evalgate.tracing.scope import Scope, current_scope
from evalgate.tracing.time_limits import RECHECK_SECONDS, TimeLimit, current_limit

_TICK = 0.1


class Overdue(BaseException):
    """The time is up. Not an Exception, so that `except Exception` in a target lets it through."""


class Ending(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class _Deadline(TimeLimit):
    __slots__ = ("ended",)

    def __init__(self, loop: asyncio.AbstractEventLoop, seconds: float) -> None:
        super().__init__(seconds)
        self.ended: asyncio.Future[Ending] = loop.create_future()

    async def watch(self, work: Callable[[], Awaitable[Any]], scope: Scope) -> None:
        _current.set(self)
        current_limit.set(self)
        current_scope.set(scope)
        try:
            ending = Ending(await work())
        except GeneratorExit:
            raise
        except BaseException as error:
            ending = Ending(error=error)
        if time.monotonic() > self.due:
            ending = Ending(error=Overdue())
        if not self.ended.done():
            self.ended.set_result(ending)


class _Alarm:
    """One timer for all of a loop's deadlines, since hardly any is ever reached."""

    def __init__(self) -> None:
        self.running: set[_Deadline] = set()
        self._rings_at = math.inf

    def add(self, deadline: _Deadline) -> None:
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
                deadline.ended.set_result(Ending(error=Overdue()))
        if later:
            self._set(min(later))


_current: ContextVar[_Deadline | None] = ContextVar("evalgate_deadline", default=None)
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
    loop = asyncio.get_running_loop()
    if debugging.active and debugging.active.has_quit:
        await loop.create_future()  # Nothing more starts: this task is about to be cancelled.
    alarm, deadline = _alarm_of(loop), _Deadline(loop, seconds)
    alarm.add(deadline)
    scope = scope or Scope()
    scope.main = start_own_task(loop, deadline.watch(work, scope))
    try:
        ending = await deadline.ended
    except asyncio.CancelledError:
        await stop(scope)
        raise
    finally:
        alarm.running.discard(deadline)
    if isinstance(ending.error, Overdue):
        if on_overdue:  # While what it was waiting for can still be seen.
            on_overdue(seconds)
        await stop(scope)
    scope.main = None  # Its context holds the scope, a cycle that is slow to collect.
    return ending


def seconds_left() -> float:
    """Return how long the calling work has until it is overdue."""
    deadline = _current.get()
    return deadline.due - time.monotonic() if deadline else math.inf


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises Overdue in the calling task, for work that cannot move to a task of its own."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    alarm, deadline = _alarm_of(loop), _Deadline(loop, seconds)
    struck = False

    def strike(_: object) -> None:
        nonlocal struck
        struck = deadline in alarm.running and task.cancel()

    deadline.ended.add_done_callback(strike, context=Context())
    alarm.add(deadline)
    token, limit_token = _current.set(deadline), current_limit.set(deadline)
    try:
        yield
    finally:
        _current.reset(token)
        current_limit.reset(limit_token)
        alarm.running.discard(deadline)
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
