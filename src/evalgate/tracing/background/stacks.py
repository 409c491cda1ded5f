"""Tells a worker that is waiting for work from a thread or task that is in the middle of some."""

import ast
import asyncio
import functools
import linecache
import os
import re
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

from evalgate.tracing.background.reach import Reach, is_apps

Worker: TypeAlias = "threading.Thread | asyncio.Task[Any]"

# Calls that block in C, and so have no frame of their own.
_RECEIVES = re.compile(r"\.(get|recv\w*|accept|acquire|select|poll|readline)\b")
_ASYNC_WAITS = ("asyncio.queues", "asyncio.locks")


class _Loop(NamedTuple):
    lines: range
    # As opposed to one over a collection, or up to a count or a deadline.
    is_open: bool
    is_endless: bool
    # It waits for each job with no time limit, where another loop would poll.
    blocks: bool
    names_after: frozenset[str]


class Stack:
    """Where a thread or a task is at this moment."""

    def __init__(self, frames: list[FrameType], task: "asyncio.Task[Any] | None" = None) -> None:
        """`frames` start with the innermost."""
        self._all = frames
        self._task = task
        self.frames = [frame for frame in frames if is_apps(frame.f_globals)]

    @classmethod
    def of(cls, worker: Worker) -> "Stack":
        if isinstance(worker, threading.Thread):
            return cls.from_frame(sys._current_frames().get(worker.ident or 0))
        return cls(list(_awaited(worker.get_coro()))[::-1], worker)

    @classmethod
    def from_frame(cls, top: FrameType | None) -> "Stack":
        return cls(list(_callers(top)))

    @property
    def function(self) -> str:
        """Names the app's outermost function, if any."""
        return place_of(self.frames[-1].f_code) if self.frames else ""

    @property
    def is_parked(self) -> bool:
        """Whether it is certain to do nothing until it is given something."""
        if not self._all:
            return False
        top = self._all[0]
        if self._task is not None:
            waiter = getattr(self._task, "_fut_waiter", None)
            return _module(top) in _ASYNC_WAITS and waiter is not None and not waiter.done()
        if _module(top) != "threading" or top.f_code.co_qualname != "Condition.wait":
            return False
        local = top.f_locals
        is_waiting = local.get("waiter") in local["self"]._waiters
        return is_waiting and (local["timeout"] is None or _module(self._all[1]) == "queue")

    @property
    def is_receiving(self) -> bool:
        """Whether it seems to be blocked until something arrives."""
        if self.is_parked or not self._all:
            return self.is_parked
        top = self._all[0]
        if self.frames and top is self.frames[0]:
            return bool(_RECEIVES.search(linecache.getline(top.f_code.co_filename, top.f_lineno)))
        return top.f_code.co_name in ("select", "accept", "wait_for")

    @property
    def is_in_a_loop(self) -> bool:
        return any(loop.is_open for _, loop in self._loops())

    @property
    def is_mid_job(self) -> bool:
        """Whether it blocks between jobs, and is not blocked now."""
        return not self.is_receiving and any(
            loop.is_open and loop.blocks for _, loop in self._loops()
        )

    @property
    def is_serving(self) -> bool:
        """Whether it goes round for as long as the app lives, and so has no end to wait for."""
        receiving = self.is_receiving
        if not self.frames:
            return receiving
        return any(
            (loop.is_open if receiving else loop.is_endless)
            and not Reach(frame.f_globals.get(name) for name in loop.names_after).tools
            for frame, loop in self._loops()
        )

    def _loops(self) -> Iterator[tuple[FrameType, _Loop]]:
        for frame in self.frames:
            code = frame.f_code
            for loop in _loops_in(code.co_filename):
                if frame.f_lineno in loop.lines and loop.lines.start >= code.co_firstlineno:
                    yield frame, loop


def place_of(code: CodeType) -> str:
    return f"{code.co_qualname} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"


def is_alive(worker: Worker) -> bool:
    if isinstance(worker, threading.Thread):
        return worker.is_alive()
    return not worker.done() and worker.get_loop().is_running()


def _module(frame: FrameType) -> object:
    return frame.f_globals.get("__name__")


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    """Yields a frame and its callers, as far as the event loop."""
    while frame is not None and _module(frame) != "asyncio.events":
        yield frame
        frame = frame.f_back


def _awaited(coroutine: object) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None)


def has_open_loop(fn: object) -> bool:
    """Whether the code loops forever: for a process, whose stack cannot be seen."""
    code = getattr(fn, "__code__", None)
    if code is None:
        return False
    lines = {line for _, _, line in code.co_lines()}
    return any(loop.is_open and loop.lines.start in lines for loop in _loops_in(code.co_filename))


@functools.lru_cache(maxsize=256)
def _loops_in(file: str) -> list[_Loop]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [
        _read_loop(node, body[index + 1 :])
        for block in ast.walk(tree)
        if isinstance(body := getattr(block, "body", None), list)
        for index, node in enumerate(body)
        if isinstance(node, ast.While | ast.For | ast.AsyncFor)
    ]


def _read_loop(node: ast.While | ast.For | ast.AsyncFor, after: list[ast.stmt]) -> _Loop:
    inside = list(ast.walk(node))
    if isinstance(node, ast.While):
        is_open = not isinstance(node.test, ast.Compare) or _takes(node.test)
        leaves = any(isinstance(inner, ast.Break | ast.Return) for inner in inside)
        is_endless = is_open and not (leaves and isinstance(node.test, ast.Constant))
    else:
        is_open, is_endless = isinstance(node, ast.AsyncFor) or _takes(node.iter), False
    blocks = any(
        isinstance(call, ast.Call)
        and not (call.args or call.keywords)
        and getattr(call.func, "attr", None) in ("get", "wait", "recv", "accept")
        for call in inside
    )
    later = (name for statement in after for name in ast.walk(statement))
    names = frozenset(name.id for name in later if isinstance(name, ast.Name))
    return _Loop(range(node.lineno, (node.end_lineno or 0) + 1), is_open, is_endless, blocks, names)


def _takes(header: ast.expr) -> bool:
    """Whether a loop is fed by a blocking call, as in `for job in iter(jobs.get, None)`."""
    return bool(_RECEIVES.search(ast.unparse(header)))
