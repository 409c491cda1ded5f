"""Finds the app's threads, tasks and processes that may yet call a tool for a case that is over."""

import asyncio
import sys
import threading
import weakref
from collections.abc import Iterator
from contextvars import Context
from types import FrameType
from typing import Any

from evalgate.tracing.background.reach import Reach, tool_packages
from evalgate.tracing.background.stacks import Stack, is_alive

# Processes that call a tool only in a task that is followed, or that can get at none.
quiet_processes: "weakref.WeakSet[Any]" = weakref.WeakSet()
# Python programs that a case has started. Held, since the app may keep no reference.
programs: list[Any] = []
# The app's tasks. `asyncio.all_tasks` is too slow for every case, since it goes through ours too.
_tasks: "set[asyncio.Task[Any]]" = set()
# The innermost frame of each thread that was last seen with none of the app's code under it.
_in_a_library: dict[int, FrameType] = {}


def note_task(task: "asyncio.Task[Any]") -> None:
    if task not in _tasks and not is_ours(task.get_coro()):
        _tasks.add(task)
        task.add_done_callback(_tasks.discard, context=Context())


def forget() -> None:
    _in_a_library.clear()
    _tasks.clear()


def any_is_awake() -> bool:
    may_be = tool_packages and (_tasks or _threads())
    return has_processes() or bool(may_be and next(_awake(), None))


def callers() -> list[tuple[Stack, set[str]]]:
    """Lists the threads and tasks that are awake and can reach a tool, each with its tools."""
    awake = _awake() if tool_packages else ()
    return [(stack, tools) for stack in awake if (tools := Reach(stack.frames).tools)]


def _threads() -> list[threading.Thread]:
    main = threading.main_thread()
    return [t for t in threading.enumerate() if t is not main and t.name[:8] != "evalgate"]


def _awake() -> Iterator[Stack]:
    threads = _threads()
    tops = sys._current_frames() if threads else {}
    for ident in (thread.ident or 0 for thread in threads):
        if (top := tops.get(ident)) and _in_a_library.get(ident) is not top:
            stack = Stack.from_frame(top)
            if not stack.frames:
                _in_a_library[ident] = top
            elif not stack.is_parked:
                yield stack
    for task in _tasks.copy():
        if is_alive(task) and (stack := Stack.of(task)).frames and not stack.is_parked:
            yield stack


def is_ours(coroutine: object) -> bool:
    """Whether the coroutine is evalgate's own. The wrapper of an async tool is the app's."""
    frame = getattr(coroutine, "cr_frame", None)
    module = str(frame.f_globals.get("__name__")) if frame else ""
    return module.startswith("evalgate.") and module != "evalgate.targets.tools.tool"


def has_processes() -> bool:
    for program in programs[:]:
        if program.poll() is not None and program in programs:
            programs.remove(program)
    module = sys.modules.get("multiprocessing.process") if tool_packages else None
    children = module.active_children() if module else ()
    if programs or not children:
        return bool(programs)
    return any(
        child not in quiet_processes and "PoolWorker" not in child.name for child in children
    )
