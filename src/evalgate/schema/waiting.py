"""Time that a run spends on a provider's troubles, which is not the target's latency."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Waiting:
    def __init__(self) -> None:
        self._lost: list[tuple[float, float]] = []
        self._pending: dict[object, tuple[float, str]] = {}
        self._backing_off: dict[object, str] = {}
        self._last_failure = ""

    @contextmanager
    def calling(self, host: str) -> Iterator[None]:
        key = object()
        self._pending[key] = (time.perf_counter(), host)
        try:
            yield
        finally:
            del self._pending[key]

    def lost(self, seconds: float, reason: str) -> None:
        """The last `seconds` went on an attempt that failed."""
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
        """Waits that overlap count once."""
        total = reached = 0.0
        for start, end in sorted(self._lost):
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total

    def outage(self, timeout: float) -> str | None:
        """Why a provider, and not the target, is to blame for a timeout that has just struck."""
        for reason in list(self._backing_off.values()):
            return reason
        for started, host in list(self._pending.values()):
            if (waited := time.perf_counter() - started) >= timeout / 2:
                return f"{host} sent no reply in {waited:.0f} s"
        return self._last_failure if self.lost_seconds() >= timeout / 2 else None
