"""Finds the app's threads, tasks and processes that may yet call a tool for a case that is over."""

import asyncio
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from evalgate.targets.background.reach import Reach, tool_packages
from evalgate.targets.background.stacks import Stack

# Processes that call a tool only in a task that is followed, or that can get at none.
quiet_processes: "weakref.WeakSet[Any]" = weakref.WeakSet()
# Python programs that a case has started. Held, since the app may keep no reference.
programs: list[Any] = []


def any_is_awake() -> bool:
    return has_processes() or (bool(tool_packages) and any(True for _ in _awake()))


def callers() -> list[tuple[Stack, set[str]]]:
    """The threads and tasks that are awake and can get at a tool, each with its tools."""
    awake = _awake() if tool_packages else ()
    return [(stack, tools) for stack in awake if (tools := Reach(stack.frames).tools)]


def _awake() -> Iterator[Stack]:
    main = threading.main_thread()
    threads = [t for t in threading.enumerate() if t is not main and t.name[:8] != "evalgate"]
    tasks = [task for task in asyncio.all_tasks() if not is_ours(task.get_coro())]
    for stack in (*map(Stack.of, threads), *map(Stack.of, tasks)):
        if stack.frames and not stack.is_parked:
            yield stack


def is_ours(coroutine: object) -> bool:
    frame = getattr(coroutine, "cr_frame", None)
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("evalgate.")


def has_processes() -> bool:
    for program in programs[:]:
        if program.poll() is not None and program in programs:
            programs.remove(program)
    module = sys.modules.get("multiprocessing.process") if tool_packages else None
    children = module.active_children() if module else ()
    return bool(programs) or any(
        child not in quiet_processes and "PoolWorker" not in child.name for child in children
    )
