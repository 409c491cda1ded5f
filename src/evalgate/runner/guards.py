"""Stops a target from taking the gate down with it: by `os.exec*`, or by cancelling our tasks."""

import asyncio
import functools
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from evalgate.schema.errors import ConfigError
from evalgate.tracing.scope import open_scope
from evalgate.tracing.trace import current_trace

# Whose tasks run the cases, in the gate and on a server.
_HOSTS = ("evalgate.", "dbos.", "uvicorn.", "starlette.")
# They start only when needed.
_TARGET_THREADS = 1024


@functools.cache
def guard_exec(*, outside_runs: bool = False) -> None:
    """Refuses to replace this process, whose exit code would then be another program's."""
    ours = os.getpid()

    def guarded(real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def execute(path: Any, *args: Any, **kwargs: Any) -> Any:
            reason = f"os.exec would replace the gate with {path!r}; start it with subprocess"
            if os.getpid() == ours and (trace := current_trace()):
                trace.stop(reason)
            if os.getpid() == ours and outside_runs:
                raise ConfigError(reason)
            return real(path, *args, **kwargs)

        return execute

    # The other members of the family call these two.
    os.execv, os.execve = guarded(os.execv), guarded(os.execve)


class DefaultExecutor(ThreadPoolExecutor):
    """A loop's default executor, which gives targets threads apart from ours.

    Async apps run their blocking parts here, as LangGraph does a sync node. On asyncio's few
    threads, cases would wait for each other, and be timed for it.
    """

    def __init__(self, own_threads: int | None = None) -> None:
        super().__init__(own_threads, "asyncio")
        self._for_targets = ThreadPoolExecutor(_TARGET_THREADS, "asyncio")

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        submit = self._for_targets.submit if open_scope() else super().submit
        return submit(fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._for_targets.shutdown(wait, cancel_futures=cancel_futures)
        super().shutdown(wait, cancel_futures=cancel_futures)


class _HostTask(asyncio.Task[Any]):
    """A task that no case may cancel, other than the case that runs in it."""

    def cancel(self, msg: Any = None) -> bool:
        trace = current_trace()
        if trace and trace.task is not self and asyncio.current_task(self.get_loop()):
            trace.stop(
                "it cancelled tasks that it did not start, as in asyncio.all_tasks(). "
                "The event loop is shared with the gate: cancel only your own tasks"
            )
        return super().cancel(msg)


def guard_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Guards the tasks that we start on `loop` from now on."""
    if loop.get_task_factory() is None:
        loop.set_task_factory(_make_task)


def start_own_task(
    loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, Any]
) -> "asyncio.Task[Any]":
    """Act as `create_task`, without inspecting a coroutine that is known to be ours."""
    if current_trace() is None and loop.get_task_factory() is _make_task:
        return _HostTask(coroutine, loop=loop)
    return loop.create_task(coroutine)


def _make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
    if current_trace() is None:
        frame = getattr(coroutine, "cr_frame", None)
        if frame is not None and frame.f_globals.get("__name__", "").startswith(_HOSTS):
            return _HostTask(coroutine, loop=loop, **options)
    task = asyncio.Task(coroutine, loop=loop, **options)
    if opened := open_scope():
        opened[0].tasks.append(task)
        if opened[0].is_stopped:
            opened[0].barred.append(task)
    return task
