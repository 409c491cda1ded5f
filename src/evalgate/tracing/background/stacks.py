"""Inspects the app's threads, tasks and processes: which wait for work, and which are awake."""

import ast
import asyncio
import dis
import functools
import linecache
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextvars import Context
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

from evalgate.schema.lazy_regex import lazy_regex
from evalgate.tracing.background.reach import Reach, is_apps, tool_packages

Worker: TypeAlias = "threading.Thread | asyncio.Task[Any]"

# Calls that block in C, and so have no frame of their own.
_RECEIVES = lazy_regex(r"\.(get|recv\w*|accept|acquire|select|poll|readline)\b")
_ASYNC_WAITS = ("asyncio.queues", "asyncio.locks")


# Processes that call a tool only in a task that is followed, or that can get at none.
quiet_processes: "weakref.WeakSet[Any]" = weakref.WeakSet()
# Python programs that a case has started. Held, since the app may keep no reference.
programs: list[Any] = []
# The app's tasks. `asyncio.all_tasks` is too slow for every case, since it goes through ours too.
_tasks: "set[asyncio.Task[Any]]" = set()
# The innermost frame of each thread that was last seen with none of the app's code under it.
_in_a_library: dict[int, FrameType] = {}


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
    def of(cls, worker: "Worker | None") -> "Stack":
        if isinstance(worker, threading.Thread):
            return cls.from_frame(sys._current_frames().get(worker.ident or 0))
        frames: list[FrameType] = []
        coroutine = worker and worker.get_coro()
        while frame := getattr(coroutine, "cr_frame", None):
            frames.append(frame)
            coroutine = getattr(coroutine, "cr_await", None)
        return cls(frames[::-1], worker)

    @classmethod
    def from_frame(cls, frame: FrameType | None) -> "Stack":
        """Reads a frame and its callers, as far as the event loop."""
        frames = []
        while frame is not None and _module(frame) != "asyncio.events":
            frames.append(frame)
            frame = frame.f_back
        return cls(frames)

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
            code = top.f_code
            line = linecache.getline(code.co_filename, top.f_lineno)
            return bool(_RECEIVES.search(line)) and not _calls_something_else(code, top.f_lasti)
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


def this_worker() -> Worker:
    return (asyncio._get_running_loop() and asyncio.current_task()) or threading.current_thread()


def is_alive(worker: Worker) -> bool:
    if isinstance(worker, threading.Thread):
        return worker.is_alive()
    return not worker.done() and worker.get_loop().is_running()


def _module(frame: FrameType) -> object:
    return frame.f_globals.get("__name__")


@functools.lru_cache(maxsize=1024)
def _calls_something_else(code: CodeType, offset: int) -> bool:
    """Whether this is a call that receives nothing, like `sleep` in `sleep(job.get("wait"))`."""
    if "CALL" not in dis.opname[code.co_code[offset]]:
        return False
    _, line, _, column = next(islice(code.co_positions(), offset // 2, None))
    return any(
        isinstance(node, ast.Call)
        and (node.end_lineno, node.end_col_offset) == (line, column)
        and not _RECEIVES.match(f".{getattr(node.func, 'attr', '')}")
        for node in _nodes_in(code.co_filename)
    )


def _nodes_in(file: str) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse("".join(linecache.getlines(file))))
    except (SyntaxError, ValueError):
        return iter(())


def has_open_loop(fn: object) -> bool:
    """Whether the code loops forever: for a process, whose stack cannot be seen."""
    code = getattr(fn, "__code__", None)
    if code is None:
        return False
    lines = {line for _, _, line in code.co_lines()}
    return any(loop.is_open and loop.lines.start in lines for loop in _loops_in(code.co_filename))


@functools.lru_cache(maxsize=256)
def _loops_in(file: str) -> list[_Loop]:
    return [
        _read_loop(node, body[index + 1 :])
        for block in _nodes_in(file)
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


def note_task(task: "asyncio.Task[Any]") -> None:
    if task not in _tasks and not is_ours(task.get_coro()):
        _tasks.add(task)
        task.add_done_callback(_tasks.discard, context=Context())


def forget_workers() -> None:
    _in_a_library.clear()
    _tasks.clear()


def any_is_awake() -> bool:
    may_be = tool_packages and (_tasks or _threads())
    return has_processes() or bool(may_be and next(_awake(), None))


def awake_callers() -> list[tuple[Stack, set[str]]]:
    """Lists the threads and tasks that are awake and can reach a tool, each with its tools."""
    awake = _awake() if tool_packages else ()
    return [(stack, tools) for stack in awake if (tools := Reach(stack.frames).tools)]


def busy_workers() -> Iterator[Worker]:
    """Lists the app's threads, timers and tasks that are not waiting for a job."""
    workers: list[Worker] = [*_threads(), *filter(is_alive, _tasks.copy())]
    for worker in workers:
        stack = Stack.of(worker)
        if isinstance(worker, threading.Timer) or (stack.frames and not stack.is_receiving):
            yield worker


def has_workers() -> bool:
    """Whether the app has a thread, a task or a process going, even one that waits for a job."""
    workers: list[Worker] = [*_threads(), *asyncio.all_tasks()]
    return has_processes() or any(Stack.of(worker).frames for worker in workers)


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
    # Another thread may be half way through importing it.
    children = getattr(module, "active_children", lambda: ())()
    if programs or not children:
        return bool(programs)
    return any(
        child not in quiet_processes and "PoolWorker" not in child.name for child in children
    )
