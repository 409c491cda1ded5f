"""Time limits whose clock stands still while the timed work waits for a provider's permission."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context, ContextVar

from evalgate.tracing.threads import carry

# The most waiting that one limit leaves out, so that work which keeps calling still ends.
MAX_EXCUSED_SECONDS = 3600.0
# While a clock stands still its limit keeps moving, and is looked at no more often than this.
RECHECK_SECONDS = 0.01

_lock = threading.Lock()


class TimeLimit:
    """A moment on the monotonic clock, put off by each wait. Waits that overlap count once."""

    __slots__ = ("_counted_to", "_excused", "_excused_until", "_waits", "expires", "outer")

    def __init__(self, seconds: float) -> None:
        self.expires = time.monotonic() + seconds
        self.outer = current_limit.get()
        self._waits = 0
        self._excused = self._counted_to = self._excused_until = 0.0

    @property
    def due(self) -> float:
        """When it runs out, as far as is known now. Takes no lock: a signal handler reads it."""
        if not self._counted_to:
            return self.expires
        excused = self._excused + self._uncounted(time.monotonic())
        return self.expires + min(excused, MAX_EXCUSED_SECONDS)

    def has_passed(self) -> bool:
        now = time.monotonic()
        return now > self.expires and now > self.due

    def _uncounted(self, now: float) -> float:
        end = now if self._waits else min(now, self._excused_until)
        return max(0.0, end - self._counted_to)

    def change(self, waits: int = 0, seconds: float = 0) -> None:
        """Begin or end a wait, or excuse the next `seconds`."""
        with _lock:
            now = time.monotonic()
            self._excused += self._uncounted(now)
            self._counted_to = now
            self._waits += waits
            self._excused_until = max(self._excused_until, now + seconds)


current_limit: ContextVar[TimeLimit | None] = ContextVar("evalgate_time_limit", default=None)
carry(current_limit)


def _limits() -> Iterator[TimeLimit]:
    limit = current_limit.get()
    while limit is not None:
        yield limit
        limit = limit.outer


@contextmanager
def clocks_stopped() -> Iterator[None]:
    """Keep the time spent inside from every limit on the calling work."""
    limits = list(_limits())
    for limit in limits:
        limit.change(waits=1)
    try:
        yield
    finally:
        for limit in limits:
            limit.change(waits=-1)


def stop_clocks_for(seconds: float) -> None:
    """Excuse a wait whose end cannot be seen, such as an SDK's before its retry."""
    for limit in _limits():
        limit.change(seconds=seconds)


@asynccontextmanager
async def timeout_without_waits(seconds: float | None) -> AsyncIterator[None]:
    """Act as `asyncio.timeout`, leaving out what `clocks_stopped` encloses."""
    if seconds is None:
        yield
        return
    loop, limit = asyncio.get_running_loop(), TimeLimit(seconds)
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (left := limit.due - time.monotonic()) > 0:
            timer = loop.call_later(max(left, RECHECK_SECONDS), check, context=Context())
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(seconds, check, context=Context())
        token = current_limit.set(limit)
        try:
            yield
        finally:
            timer.cancel()
            current_limit.reset(token)
