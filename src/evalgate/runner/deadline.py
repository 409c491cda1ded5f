"""Timeouts that hold whatever the timed code does: block, ignore cancellation, or never end."""

import asyncio
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

_TICK = 0.1


class Overdue(BaseException):
    """The time is up. Not an Exception, so that `except Exception` in a target lets it through."""


class Ending(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class _Deadline:
    __slots__ = ("ended", "expires", "timer")

    def __init__(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Ending] = loop.create_future()
        self.expires = time.monotonic() + seconds
        self.timer = loop.call_later(seconds, self._ring)

    def _ring(self) -> None:
        remaining = self.expires - time.monotonic()
        if remaining > 0:
            self.timer = self.ended.get_loop().call_later(remaining, self._ring)
        elif not self.ended.done():
            self.ended.set_result(Ending(error=Overdue()))

    async def watch(self, work: Callable[[], Awaitable[Any]]) -> None:
        _current.set(self)
        try:
            ending = Ending(await work())
        except GeneratorExit:
            raise
        except BaseException as error:
            ending = Ending(error=error)
        if time.monotonic() > self.expires:
            ending = Ending(error=Overdue())
        if not self.ended.done():
            self.ended.set_result(ending)


_current: ContextVar[_Deadline | None] = ContextVar("evalgate_deadline", default=None)
_running: set[_Deadline] = set()


async def within(seconds: float, work: Callable[[], Awaitable[Any]]) -> Ending:
    """Runs `work` in a task of its own, which is abandoned rather than awaited when overdue."""
    deadline = _Deadline(seconds)
    _running.add(deadline)
    task = asyncio.create_task(deadline.watch(work))
    try:
        return await deadline.ended
    finally:
        _running.discard(deadline)
        deadline.timer.cancel()
        task.cancel()


@contextmanager
def breaking_stalls(
    loop: asyncio.AbstractEventLoop, stopping: Callable[[], bool]
) -> Iterator[None]:
    """Guards against async code that blocks the event loop, where no timer can fire.

    A signal reaches the blocking frame: its case is stopped there once overdue, and the cases
    that it held up get their time back. Needs the main thread, and a POSIX system.
    """
    if not hasattr(signal, "SIGURG") or threading.current_thread() is not threading.main_thread():
        yield
        return
    last_beat = time.monotonic()
    finished = threading.Event()
    main = threading.get_ident()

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
        for deadline in tuple(_running):
            if deadline is not culprit:
                deadline.expires += _TICK
        overdue = culprit is not None and (stopping() or time.monotonic() > culprit.expires)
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
