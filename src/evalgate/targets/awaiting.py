"""Notices a call on `ctx` that was never awaited, and so did nothing."""

import inspect
from collections.abc import Coroutine
from typing import Any, TypeVar

from evalgate.schema.trace import Trace

C = TypeVar("C", bound=Coroutine[Any, Any, Any])


class AwaitGuard:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._handed_out: list[tuple[str, str, Coroutine[Any, Any, Any]]] = []

    def watch(self, kind: str, name: str, pending: C) -> C:
        self._handed_out.append((kind, name, pending))
        return pending

    def require_awaited(self) -> None:
        forgotten = [
            entry
            for entry in self._handed_out
            if inspect.getcoroutinestate(entry[2]) == inspect.CORO_CREATED
        ]
        for _, _, pending in forgotten:
            pending.close()
        for kind, name, _ in forgotten:
            self._trace.stop(f"the {kind} {name!r} never ran: put `await` before it")
