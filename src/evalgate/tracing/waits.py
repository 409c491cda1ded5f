"""Measures the time that is not a target's latency: a provider's troubles, and other cases."""

import asyncio
import time
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any


class _Call:
    """Lists a request among those that await a reply, for as long as it is entered."""

    def __init__(self, pending: dict[object, tuple[float, str]], host: str) -> None:
        self._pending, self._host = pending, host

    def __enter__(self) -> None:
        self._pending[self] = time.perf_counter(), self._host

    def __exit__(self, *exception: object) -> None:
        del self._pending[self]


class Waiting:
    def __init__(self) -> None:
        self._lost: list[tuple[float, float]] = []
        self._pending: dict[object, tuple[float, str]] = {}
        self._backing_off: dict[object, str] = {}
        self._last_failure = ""
        # Why a provider, and not the target, is to blame for the run's timeout.
        self.outage: str | None = None

    def calling(self, host: str) -> "_Call":
        return _Call(self._pending, host)

    def lost(self, seconds: float, reason: str) -> None:
        """Notes that the last `seconds` went on an attempt that failed."""
        now = time.perf_counter()
        self._lost.append((now - seconds, now))
        self._last_failure = reason

    @contextmanager
    def backing_off(self, reason: str) -> Iterator[None]:
        key, started = object(), time.perf_counter()
        self._backing_off[key] = reason
        try:
            yield
        finally:
            del self._backing_off[key]
            self.lost(time.perf_counter() - started, reason)

    def lost_seconds(self) -> float:
        """Adds up the time lost, counting waits that overlap once."""
        if not self._lost:
            return 0.0
        total = reached = 0.0
        for start, end in sorted(self._lost):
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total

    def note_timeout(self, timeout: float) -> None:
        """Sets `outage`. Call it before the calls in flight are stopped."""
        self.outage = self._outage(timeout)

    def _outage(self, timeout: float) -> str | None:
        for reason in list(self._backing_off.values()):
            return reason
        for started, host in list(self._pending.values()):
            if (waited := time.perf_counter() - started) >= timeout / 2:
                return f"{host} sent no reply in {waited:.0f} s"
        return self._last_failure if self.lost_seconds() >= timeout / 2 else None


_BEAT_SECONDS = 0.005
# A call this short is not worth a second reading of the thread's clock, which is a system call.
_INSTANT_SECONDS = 0.0001


class LoopLag:
    """Adds up how late the running event loop is, until closed."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.total, self._due = 0.0, time.monotonic()
        self._beat()

    def _beat(self) -> None:
        self.total, self._due = self.seconds(), time.monotonic() + _BEAT_SECONDS
        # Reading this clock is a system call, so the runs that start between beats share one.
        self.processor_seconds = time.process_time()
        self._timer = self._loop.call_later(_BEAT_SECONDS, self._beat, context=Context())

    def seconds(self) -> float:
        # A timer rings a little late on an idle loop too.
        return self.total + max(0.0, time.monotonic() - self._due - _BEAT_SECONDS)

    def close(self) -> None:
        self._timer.cancel()


class Contention:
    """Tells one run's own use of the loop and the processor from everyone's."""

    def __init__(self, lag: LoopLag) -> None:
        self._lag = lag
        # An upper bound for each call of the target: one, or one for each turn of a conversation.
        self.losses_ms: list[float] = []

    @property
    def lost_ms(self) -> float:
        return sum(self.losses_ms)

    @contextmanager
    def left_out(self) -> Iterator[None]:
        """Count no loss during a wait that is no part of the case's time."""
        lag, processor = self._lag.seconds(), time.process_time()
        try:
            yield
        finally:
            self._idle_lag += self._lag.seconds() - lag
            self._idle_processor += time.process_time() - processor

    def begin(self) -> None:
        """Begin a call of the target."""
        self._own_loop = self._own_processor = self._idle_lag = self._idle_processor = 0.0
        self._began = self._lag.total, self._lag.processor_seconds, time.perf_counter()

    @types.coroutine
    def on_loop(self, work: Awaitable[Any]) -> Generator[Any, Any, Any]:
        """Awaits `work`, timing each of its steps, and then ends the call."""
        steps = work.__await__()
        resume: Callable[[Any], Any] = steps.send
        given: Any = None
        while True:
            started = time.perf_counter()
            try:
                awaited = resume(given)
            except StopIteration as end:
                result = end.value
                break
            finally:
                self._own_loop += time.perf_counter() - started
            try:
                resume, given = steps.send, (yield awaited)
            except BaseException as error:
                resume, given = steps.throw, error
        self.end()
        return result

    def end(self) -> None:
        """End a call of the target, and add what it lost to `losses_ms`."""
        lag, processor, began = self._began
        if (taken := time.perf_counter() - began) < _BEAT_SECONDS:  # Too short to be worth telling.
            self.losses_ms.append((taken - self._own_loop) * 1000)
            return
        blocked = self._lag.seconds() - lag - self._own_loop
        computed = time.process_time() - processor - self._own_processor - self._own_loop
        blocked, computed = blocked - self._idle_lag, computed - self._idle_processor
        self.losses_ms.append((max(blocked, 0.0) + max(computed, 0.0)) * 1000)

    def on_thread(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Calls `fn`, and counts its processor time as the run's own."""
        used, started = time.thread_time(), time.perf_counter()
        try:
            return fn(*args)
        finally:
            if time.perf_counter() - started > _INSTANT_SECONDS:
                self._own_processor += time.thread_time() - used
