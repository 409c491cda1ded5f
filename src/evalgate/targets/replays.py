"""Keeps code that has lost sight of its replay away from the real tools."""

import threading
import weakref
from contextvars import ContextVar

from evalgate.schema.threads import carry
from evalgate.schema.trace import RunStopped, Trace
from evalgate.targets.workers import on_our_thread

_replay: ContextVar[Trace | None] = ContextVar("evalgate_replay", default=None)
carry(_replay)
_replays: weakref.WeakSet[Trace] = weakref.WeakSet()
_lock = threading.Lock()


def guard_replay(trace: Trace) -> None:
    """Call this before any of the user's code runs."""
    if trace.mocks is not None:
        _replay.set(trace)
        with _lock:
            _replays.add(trace)


def refuse_escape(tool_name: str) -> None:
    """For a call that is in no open run. Raises if it may belong to a replay."""
    if _replay.get() is not None:
        raise RunStopped(f"{tool_name} was called after its replay had ended")
    # Fixtures and graders run on our threads, and may call tools while other cases replay.
    if not _replays or on_our_thread():
        return
    with _lock:
        running = [trace for trace in _replays if not trace.closed]
    reason = (
        f"{tool_name} was called during a replay from a thread that belongs to no case, so no mock "
        "can be chosen. Hand it work by a queue.Queue that it reads in a loop, or by an executor."
    )
    for trace in running:
        trace.fault = trace.fault or reason
    if running:
        raise RunStopped(reason)
