"""Wraps the standard library's ways of handing work over, for as long as cases run."""

import asyncio
import atexit
import functools
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import Context
from importlib import import_module
from types import ModuleType
from typing import Any

from evalgate.tracing.background import children, queues, stacks, stopping
from evalgate.tracing.background.replays import replays
from evalgate.tracing.background.watch import start_watching, stop_watching
from evalgate.tracing.background.work import (
    Handed,
    OneOff,
    Service,
    Work,
    current_work,
    inner_tasks,
)
from evalgate.tracing.imports import Hook, Patches, after_import
from evalgate.tracing.scope import Stopped, open_scope
from evalgate.tracing.threads import (
    POOLS,
    around_start,
    carried,
    in_this_run,
    rejoin,
    threads_join_their_run,
)

_Method = Callable[..., Any]
# Slow to import, so each is hooked only once the app imports it.
_PROCESS_MODULES = (
    "multiprocessing.process",
    "multiprocessing.pool",
    "concurrent.futures.process",
    "multiprocessing.queues",
)

_patches = Patches()
_watching = Patches(start_watching, stop_watching)
_kept: ExitStack | None = None


@contextmanager
def following_work() -> Iterator[None]:
    with _patches.in_use():
        _patches.apply([*_hooks(), *queues.hooks()])
        for name in _PROCESS_MODULES:
            after_import[name] = _patch_processes
            if sys.modules.get(name):
                _patch_processes(import_module(name))
        for task in asyncio.all_tasks():
            stacks.note_task(task)
        try:
            with _watching.in_use():
                yield
        finally:
            if replays.left_work:
                _keep_hooks()


def _keep_hooks() -> None:
    """Leaves the hooks on for good, so that what a replay left going passes its ban on."""
    global _kept
    if _kept is None:
        _kept = ExitStack()
        _kept.enter_context(threads_join_their_run())
        _kept.enter_context(_patches.in_use())


def _hooks() -> Iterator[Hook]:
    yield ThreadPoolExecutor, "submit", _following_job
    yield Future, "add_done_callback", _following_done_callback
    yield asyncio.BaseEventLoop, "create_task", _following_task
    yield asyncio.BaseEventLoop, "call_at", _following_callback
    yield subprocess.Popen, "__init__", _following_program


def _patch_processes(module: ModuleType) -> None:
    if module.__name__ == "multiprocessing.process":
        _patches.apply([(module.BaseProcess, "start", _following_process)])
    elif module.__name__ == "multiprocessing.pool":
        names = ("apply_async", "_map_async", "imap", "imap_unordered")
        _patches.apply((module.Pool, name, _following_pool_task) for name in names)
        _quieten_at_exit(module.Pool)
    elif module.__name__ == "multiprocessing.queues":
        kinds = (module.Queue, module.JoinableQueue, module.SimpleQueue)
        _patches.apply((kind, "put", _following_item) for kind in kinds)
    else:
        _patches.apply([(module.ProcessPoolExecutor, "submit", _following_job)])


@functools.cache
def _quieten_at_exit(pool_class: type) -> None:
    """Keeps a pool that was never closed from printing an error as Python shuts down.

    Its workers have been ended by then, and the modules that its finalizer needs are gone.
    """
    atexit.register(setattr, pool_class, "__del__", lambda pool: None)


def _in_a_case() -> Work | None:
    work = current_work.get()
    return work if work and work.watch else None


@contextmanager
def _starting(work: Work) -> Iterator[None]:
    token = current_work.set(work)
    try:
        yield
    finally:
        current_work.reset(token)


def _is_from(fn: object, packages: tuple[str, ...]) -> bool:
    return str(getattr(fn, "__module__", "")).startswith(packages)


@contextmanager
def _following_thread(thread: threading.Thread, is_a_pools: bool) -> Iterator[None]:
    if (parent := _in_a_case()) is None or thread.name.startswith("evalgate"):
        replays.note_thread(thread)
        yield
        return
    if isinstance(thread, threading.Timer) and type(thread).run is threading.Timer.run:
        work: Handed = OneOff(parent, "a timer", thread.function, thread.args, thread.kwargs)
        work.is_pending = lambda: thread.is_alive() and not thread.finished.is_set()
        work.due = time.monotonic() + (thread.interval or 0)
    else:
        given, run = vars(thread), type(thread).run
        fn = given.get("_target") if run is threading.Thread.run else run
        arguments = map(given.get, ("_target", "_args", "_kwargs"))
        work = Handed(parent, "a thread", fn, thread, *arguments)
    work.worker = thread
    with _starting(work):
        yield
    if not is_a_pools:
        work.hand_over()


around_start.append(_following_thread)


def _ticketed(pool: object, fn: _Method, work: Work | None) -> _Method:
    if work is None and not replays.count:
        return fn
    ticket = replays.ticket_for(work, may_serve=stacks.has_open_loop(fn))
    stopping.with_its_case(ticket, lambda: stopping.interrupt_jobs(pool))
    return children.Ticketed(fn, ticket)


def _as_job(
    pool: object, parent: Work, local: str | None, fn: _Method, *given: object
) -> tuple[Handed, _Method]:
    """Wraps a pool's task. `local` describes one that a thread runs, and is None for a process."""
    if local is None:
        kind = Service if stacks.has_open_loop(fn) else Handed
        remote = kind(parent, "a process pool's task", fn, *given)
        return remote, _ticketed(pool, fn, remote)
    work = Handed(parent, local, fn, *given)

    def job(*args: Any, **kwargs: Any) -> Any:
        work.worker = threading.current_thread()
        current_work.set(work)
        return fn(*args, **kwargs)

    return work, job


def _following_job(original: _Method) -> _Method:
    def submit(pool: Executor, fn: _Method, /, *args: Any, **kwargs: Any) -> Any:
        parent, is_local = current_work.get(), isinstance(pool, ThreadPoolExecutor)
        if parent is None or parent.watch is None:
            return original(pool, fn if is_local else _ticketed(pool, fn, parent), *args, **kwargs)
        work, job = _as_job(
            pool, parent, "an executor's task" if is_local else None, fn, args, kwargs
        )
        future = original(pool, job, *args, **kwargs)
        work.is_pending = lambda: not future.done()
        work.hand_over()
        stacks.quiet_processes.update(list((getattr(pool, "_processes", None) or {}).values()))
        return future

    return submit


def _following_done_callback(original: _Method) -> _Method:
    def add_done_callback(future: Future[Any], fn: _Method) -> None:
        if (parent := _in_a_case()) is None:
            original(future, fn)
            return
        values, has_run = carried(), False
        opened = open_scope()
        work = OneOff(parent, "a future's callback", fn, is_pending=lambda: not has_run)

        def run(done: Future[Any]) -> None:
            nonlocal has_run
            before = carried()  # Whoever ends the future may be in another case.
            rejoin(values)
            current_work.set(work)
            try:
                with suppress(Stopped), opened[0].lent() if opened else nullcontext():
                    fn(done)
            finally:
                has_run = True
                rejoin(before)

        work.hand_over()
        original(future, run)

    return add_done_callback


def _following_pool_task(original: _Method) -> _Method:
    def give(pool: Any, func: _Method, *args: Any, **kwargs: Any) -> Any:
        from multiprocessing.pool import ThreadPool

        parent, is_local = current_work.get(), isinstance(pool, ThreadPool)
        if parent is None or parent.watch is None:
            job = in_this_run(func) if is_local else _ticketed(pool, func, parent)
            return original(pool, job, *args, **kwargs)
        work, job = _as_job(
            pool, parent, "a thread pool's task" if is_local else None, func, args, kwargs
        )
        before = set(pool._cache)
        result = original(pool, in_this_run(job) if is_local else job, *args, **kwargs)
        numbers = {result._job} if hasattr(result, "_job") else set(pool._cache) - before
        work.is_pending = lambda: pool._state != "TERMINATE" and bool(numbers & set(pool._cache))
        work.hand_over()
        return result

    return give


def _following_task(original: _Method) -> _Method:
    def create_task(loop: Any, coro: Any, **options: Any) -> Any:
        if stacks.is_ours(coro):
            task = original(loop, coro, **options)
            if (outer := current_work.get()) and outer.watch:
                inner_tasks[task] = outer.watch
                task.add_done_callback(inner_tasks.pop, context=Context())
            return task
        if (parent := _in_a_case()) is None:
            stacks.note_task(task := original(loop, coro, **options))
            return task
        # A library's coroutine, such as `to_thread`, may have been given a tool.
        frame = getattr(coro, "cr_frame", None)
        work = Handed(parent, "a task", coro, *(frame.f_locals.values() if frame else ()))
        if (context := options.get("context")) is not None and context.get(current_work) is parent:
            # Not a copy, since the caller may read what the task sets in it.
            with suppress(RuntimeError):  # It is the context that is running.
                context.run(current_work.set, work)
        with _starting(work):
            task = work.worker = original(loop, coro, **options)
        work.given += (task,)  # For its callbacks.
        work.hand_over()
        stacks.note_task(task)
        return task

    return create_task


def _following_callback(original: _Method) -> _Method:
    def call_at(loop: Any, when: float, callback: _Method, *args: Any, **options: Any) -> Any:
        parent = _in_a_case()
        if parent is None or _is_from(callback, ("asyncio.", "evalgate.")):
            return original(loop, when, callback, *args, **options)
        work = OneOff(parent, "a call_later callback", callback, args)
        work.due = time.monotonic() + when - loop.time()
        has_run = False

        def run(*args: Any) -> None:
            nonlocal has_run
            has_run = True
            callback(*args)

        handle = original(loop, when, run, *args, **options)
        work.is_pending = lambda: not (has_run or handle.cancelled()) and loop.is_running()
        work.hand_over()
        return handle

    return call_at


def _following_process(original: _Method) -> _Method:
    def start(process: Any) -> None:
        if (parent := current_work.get()) is None:
            setattr(process, children.ATTRIBUTE, replays.ticket_for(None, may_serve=True))
            original(process)
            return
        given = vars(process)
        target = given.get("_target") or type(process).run
        roots = (given.get("_args"), given.get("_kwargs"), type(process))
        is_a_pools = _is_from(target, POOLS)
        kind = Service if is_a_pools or stacks.has_open_loop(target) else Handed
        work = kind(
            parent, "a child process", target, roots, is_pending=lambda: _is_running(process)
        )
        ticket = replays.ticket_for(work if parent.watch else parent, may_serve=kind is Service)
        setattr(process, children.ATTRIBUTE, ticket)
        if kind is not Service:
            stopping.with_its_case(ticket, lambda: stopping.end_process(process))
        original(process)
        if is_a_pools or not work.tools():
            stacks.quiet_processes.add(process)
        if not is_a_pools:
            work.hand_over()

    return start


def _following_item(original: _Method) -> _Method:
    def put(jobs: object, obj: object, *args: Any, **kwargs: Any) -> None:
        if replays.count and not _is_from(type(obj), POOLS) and not children.own_ticket():
            obj = children.TicketedItem(
                obj, replays.ticket_for(current_work.get(), may_serve=False)
            )
        original(jobs, obj, *args, **kwargs)

    return put


def _is_running(process: Any) -> bool:
    try:
        return bool(process.is_alive())
    except (ValueError, AssertionError):  # It is closed, or a child's child.
        return False


def _following_program(original: _Method) -> _Method:
    def start(program: Any, args: Any, *rest: Any, **options: Any) -> None:
        parent = current_work.get()
        # The tenth of the rest would be the environment.
        if len(rest) > 9:
            original(program, args, *rest, **options)
            return
        work = None
        if parent and parent.watch:
            work = Service(
                parent, "a child process", None, is_pending=lambda: program.poll() is None
            )
        # A program that is waited for, as by `subprocess.run`, takes no later jobs on its input.
        is_waited_for = sys._getframe(1).f_globals is vars(subprocess)
        may_serve = options.get("stdin") == subprocess.PIPE and not is_waited_for
        ticket = replays.ticket_for(work or parent, may_serve=may_serve)
        if may_serve and not children.own_ticket():
            ticket = ticket._replace(replay=0)  # Its next job may be an unmocked suite's.
        given = os.environ if options.get("env") is None else options["env"]
        options["env"] = {**given, children.VARIABLE: str(ticket)}
        stopping.with_its_case(
            ticket, lambda: stopping.end_program(program), lambda: stopping.is_a_service(program)
        )
        original(program, args, *rest, **options)
        if work:
            work.hand_over()
            if "python" in str(args).lower() or ".py" in str(args):
                stacks.programs.append(program)

    return start
