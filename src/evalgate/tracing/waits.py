"""Measures the time that is not a target's latency: a provider's troubles, and other cases."""

import asyncio
import operator
import time
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import Context
from typing import Any, NamedTuple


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


class Load(NamedTuple):
    """Seconds in which the event loop was late, the process computed, and either was so."""

    lag: float = 0.0
    processor: float = 0.0
    either: float = 0.0

    def minus(self, other: "Load") -> "Load":
        return Load(*map(operator.sub, self, other))


class LoadMeter:
    """Adds up the load on the running event loop and its process, until closed."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._due = time.monotonic()
        # Reading the processor's clock is a system call, so runs that start between beats share it.
        self.at_last_beat = Load(processor=time.process_time())
        self._beat()

    def _beat(self) -> None:
        self.at_last_beat, self._due = self.now(), time.monotonic() + _BEAT_SECONDS
        self._timer = self._loop.call_later(_BEAT_SECONDS, self._beat, context=Context())

    def now(self) -> Load:
        last, processor = self.at_last_beat, time.process_time()
        # A timer rings a little late on an idle loop too.
        late = max(0.0, time.monotonic() - self._due - _BEAT_SECONDS)
        return Load(last.lag + late, processor, last.either + max(late, processor - last.processor))

    def close(self) -> None:
        self._timer.cancel()


class Contention:
    """Tells one run's own use of the loop and the processor from everyone's."""

    # At the call's start, and put forward by each wait that is left out.
    _load_at_start: Load

    def __init__(self, meter: LoadMeter) -> None:
        self._meter = meter
        # An upper bound for each call of the target: one, or one for each turn of a conversation.
        self.losses_ms: list[float] = []

    @property
    def lost_ms(self) -> float:
        return sum(self.losses_ms)

    @contextmanager
    def left_out(self) -> Iterator[None]:
        """Count no loss during a wait that is no part of the case's time."""
        before = self._meter.now()
        try:
            yield
        finally:
            self._load_at_start = self._load_at_start.minus(before.minus(self._meter.now()))

    def begin(self) -> None:
        """Begin a call of the target."""
        self._own_loop = self._own_processor = 0.0
        self._load_at_start, self._began = self._meter.at_last_beat, time.perf_counter()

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
        lost = time.perf_counter() - self._began
        if lost >= _BEAT_SECONDS:  # Otherwise it is too short to be worth telling.
            load, own = self._meter.now().minus(self._load_at_start), self._own_processor
            lost = max(load.lag, load.processor - own, load.either - own)
        self.losses_ms.append(max(lost - self._own_loop, 0.0) * 1000)

    def on_thread(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Calls `fn`, and counts its processor time as the run's own."""
        used, started = time.thread_time(), time.perf_counter()
        try:
            return fn(*args)
        finally:
            if time.perf_counter() - started > _INSTANT_SECONDS:
                self._own_processor += time.thread_time() - used
