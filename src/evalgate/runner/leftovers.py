"""Stops the threads, tasks, timers and processes that a target leaves, and spares workers."""

import asyncio
import functools
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from types import FrameType, SimpleNamespace
from typing import Any

from evalgate.tracing.background.queues import Item
from evalgate.tracing.background.reach import is_apps
from evalgate.tracing.background.stacks import Stack, has_open_loop
from evalgate.tracing.background.work import Handed
from evalgate.tracing.scope import Scope, Stopped, module_of

# How long a cancelled task gets to clean up, and how often it is then cancelled again.
_UNWIND_SECONDS = 0.25
_CANCELLATIONS = 20
# How long a fixture stays up for the work that a finished target left going.
_FINISH_SECONDS = 1.5
_QUEUED_SECONDS = 5.0
_POLL_SECONDS = 0.005
# A thread that has caught this many stops would spin for good, and is put to sleep.
_REFUSALS = 100

# All that the app may still call on a stopped thread, so that later cases find its locks free.
_RELEASES = frozenset(
    {"__exit__", "__del__", "release", "unlock", "close", "rollback", "putconn", "task_done"}
    | {"cancel", "kill", "terminate", "shutdown", "reset", "notify", "notify_all"}
)
_TAKES_JOBS = frozenset({"task_done", "get_nowait", "popleft", "Empty", "QueueEmpty"})
_REQUESTS = ("httpx", "aiohttp.client")
_SERVERS = ("run_forever", "serve_forever")

_finished: ContextVar[list[Scope] | None] = ContextVar("evalgate_finished", default=None)


async def stop(scope: Scope) -> None:
    """Stops the scope's work. Once this returns, a fixture may clean up."""
    if scope.is_stopped:
        return
    _stop_threads(scope)
    # What a finished target started may be a service that later cases need.
    for end in () if scope.has_returned else scope.children:
        end()
    for timer, origin in scope.timers:
        if is_apps(origin):
            timer.cancel()
    tasks = _cancel_new_tasks(scope)
    if not tasks:
        return
    try:
        await asyncio.wait(tasks, timeout=_UNWIND_SECONDS)
        for _ in range(_CANCELLATIONS):
            tasks = [task for task in tasks if task.cancel()] + _cancel_new_tasks(scope)
            if not tasks:
                break
            await asyncio.sleep(0)
            await asyncio.sleep(0)
    finally:
        for task in tasks:
            _freeze(task)


def stop_with_fixture(scope: Scope) -> None:
    """Has what a finished target left going stop before the nearest fixture cleans up."""
    finished = _finished.get()
    if finished is None or scope.is_stopped:
        return
    scope.has_returned = True
    if scope.calls or scope.timers or not all(task.done() for task in scope.tasks):
        finished.append(scope)


async def wait_for_queued(handed: list[Handed], timeout: float) -> None:
    """Waits for the items that a case gave to the app's workers, which cannot be stopped."""
    items = [work for work in handed if isinstance(work, Item)]
    limit = time.monotonic() + min(timeout, _QUEUED_SECONDS)
    while any(item.is_unfinished() for item in items) and time.monotonic() < limit:
        await asyncio.sleep(_POLL_SECONDS)


async def leaving_nothing(body: Callable[[], Awaitable[None]]) -> None:
    """Runs a fixture's body. What its targets left going gets a moment to end, and is stopped."""
    scopes: list[Scope] = []
    token = _finished.set(scopes)
    try:
        await body()
        for timer, origin in (each for scope in scopes for each in scope.timers):
            if getattr(timer, "interval", 0) > _FINISH_SECONDS and is_apps(origin):
                timer.cancel()
        limit = time.monotonic() + _FINISH_SECONDS
        while any(map(_is_busy, scopes)) and time.monotonic() < limit:
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        _finished.reset(token)
        if scopes:
            await asyncio.gather(*map(stop, scopes))


def _is_busy(scope: Scope) -> bool:
    return bool(_own_threads(scope) or _own_tasks(scope))


def _own_threads(scope: Scope) -> list[int]:
    tops = sys._current_frames() if scope.calls else {}
    return [
        ident
        for ident, (boundary, is_background) in scope.calls.copy().items()
        if not is_background or not _serves(scope, list(_frames(tops.get(ident), boundary)))
    ]


def _own_tasks(scope: Scope) -> list["asyncio.Task[Any]"]:
    own = [t for t in scope.tasks if not (t.done() or _serves(scope, _awaiting(t), t))]
    return [scope.main, *own] if scope.main and not scope.main.done() else own


def _frames(frame: FrameType | None, boundary: FrameType | None) -> Iterator[FrameType]:
    while frame is not None and frame is not boundary:
        yield frame
        frame = frame.f_back


def _awaiting(task: "asyncio.Task[Any]") -> list[FrameType]:
    frames = []
    coroutine: object = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None)
    return frames[::-1]


def _serves(scope: Scope, frames: list[FrameType], task: "asyncio.Task[Any] | None" = None) -> bool:
    """Whether it is a worker that later cases may need. `frames` start with the innermost."""
    plumbing = ("threading", "asyncio.", "evalgate.")
    outermost = next((f for f in frames[::-1] if not module_of(f).startswith(plumbing)), None)
    names = {frame.f_code.co_name for frame in frames}
    if "run_until_complete" not in names and not names.isdisjoint(_SERVERS):
        return True
    if outermost is None:
        return False
    if not is_apps(outermost.f_globals):
        return has_open_loop(SimpleNamespace(__code__=outermost.f_code))
    stack = Stack(frames, task)
    takes_jobs = any(_TAKES_JOBS.intersection(frame.f_code.co_names) for frame in stack.frames)
    waits = stack.is_receiving and not any(module_of(f).startswith(_REQUESTS) for f in frames)
    # With nothing gone wrong, whatever idles or goes round for good is taken for the app's.
    if scope.has_returned and (waits or stack.is_serving):
        return True
    return stack.is_in_a_loop and (takes_jobs or waits or stack.is_mid_job)


def _stop_threads(scope: Scope) -> None:
    _hide_stops()
    with scope.lock:
        scope.is_stopped = True
        for ident in _own_threads(scope):
            import ctypes

            scope.stopped.add(ident)
            boundary, _ = scope.calls[ident]
            error = ctypes.py_object(_stop_as_far_as(boundary))
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), error)


def _stop_as_far_as(boundary: FrameType) -> type[Stopped]:
    class Stop(Stopped):
        def __init__(self) -> None:
            # Python makes the instance on the thread that it stops, before any handler runs.
            _Unwinding(list(_frames(sys._getframe(1), boundary)))

    return Stop


class _Unwinding:
    """Refuses the calls of a stopped thread's frames, whose handlers might otherwise go on."""

    def __init__(self, frames: list[FrameType]) -> None:
        self._frames = set(frames)
        self._refused = 0
        if frames:
            for frame in frames:
                frame.f_trace = self._rearm
            sys.settrace(lambda *_: None)
            sys.setprofile(self._check)

    def _rearm(self, frame: FrameType, event: str, arg: object) -> Any:
        # Python drops a profile function that raises.
        if sys.getprofile() is None:
            sys.setprofile(self._check)
        return self._rearm

    def _check(self, frame: FrameType, event: str, arg: Any) -> None:
        if event == "call":
            caller, name = frame.f_back, frame.f_code.co_name
        elif event == "c_call":
            caller, name = frame, arg.__name__
        else:
            return
        if caller is None or caller not in self._frames or name in _RELEASES:
            return
        if is_apps(caller.f_globals) or not _is_stop(sys.exception()):
            self._refused += 1
            if self._refused > _REFUSALS:
                threading.Event().wait()
            raise Stopped


def _is_stop(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, Stopped):
        error = error.__context__
    return error is not None


def _cancel_new_tasks(scope: Scope) -> list["asyncio.Task[Any]"]:
    loop = asyncio.get_running_loop()
    tasks = [t for t in _own_tasks(scope) if t not in scope.stopped and t.get_loop() is loop]
    for task in tasks:
        scope.stopped.add(task)
        task.cancel()
    return tasks


def _freeze(task: Any) -> None:
    """Keeps a task that swallows every cancellation from ever being woken."""
    if task.done() or (waiter := task._fut_waiter) is None:
        return
    import ctypes

    for callback, _ in list(waiter._callbacks or ()):
        if getattr(callback, "__self__", None) is task:
            waiter.remove_done_callback(callback)
    asyncio.tasks._unregister_task(task)
    # Collecting it, even at exit, would run its handlers once more.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(task))


@functools.cache
def _hide_stops() -> None:
    """Keeps the standard library from printing the traceback of a stop."""
    import logging

    def is_shown(record: logging.LogRecord) -> bool:
        return not (record.exc_info and _is_stop(record.exc_info[1]))

    logging.getLogger("asyncio").addFilter(is_shown)
    show = sys.unraisablehook
    sys.unraisablehook = lambda lost: None if _is_stop(lost.exc_value) else show(lost)
