"""Decides which case a tool call belongs to, and notes it in every case if that is unknown."""

import asyncio
import itertools
import threading
import time
from collections.abc import Callable, Iterable
from contextvars import Context, ContextVar, copy_context
from typing import Any, NamedTuple

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import Run, ToolCall
from evalgate.schema.text import shorten
from evalgate.tracing.background import stacks
from evalgate.tracing.background.children import Inbox
from evalgate.tracing.background.queues import Item
from evalgate.tracing.background.reach import tool_packages
from evalgate.tracing.background.replays import replays
from evalgate.tracing.background.work import Aside, Handed, Work, current_work, inner_tasks
from evalgate.tracing.scope import Scope
from evalgate.tracing.trace import RunStopped, Trace, current_trace
from evalgate.tracing.workers import on_our_thread

# How long a case waits for the work that its target left going.
_PATIENCE_SECONDS = 5.0
# The same for work that seems to lead to no tool, and at a suite's end for what is still going.
_GRACE_SECONDS = 1.5
# How long a worker gets to wake up, or to wind down.
_MOMENT_SECONDS = 0.05
# An ending reaches its callbacks through a chain of futures, at one turn of the loop for each.
_CALLBACK_TURNS = 4

_UNTIED = (
    "{tool} was called by {who}, which may have been working for this case. Hand work over by a "
    "queue.Queue, an asyncio.Queue or an executor, whose workers join the case that gave it."
)
_BATCHED = (
    "{tool} was called by {who}, which held items of several cases. Call task_done() after each "
    "item, or set concurrency=1."
)
_LATE = "{tool} was called by {who} after the case had ended. Have the target wait for its work."
_UNFINISHED = (
    "{who} can call {tool}, and would not be done {seconds:g} s after the target returned. "
    "Have the target wait for it or cancel it."
)

_lock = threading.RLock()
_open: set["Watch"] = set()
# Cases that have ended while a worker was awake, in the order of their ending.
_lingering: dict["Watch", None] = {}
# Work that led to no tool and outlasted the wait. Later cases linger for it, and do not wait.
_outlasting: set[str] = set()
_inbox: Inbox | None = None
_replay_numbers = itertools.count(1)
# Tells a suite from those that run beside it. None for one that runs alone.
current_suite: ContextVar[object] = ContextVar("evalgate_suite", default=None)


class _Contest(NamedTuple):
    """A call that is its case's only if the workers that it came through end with that case."""

    call: ToolCall
    through: tuple[Work, ...]
    others: list["Watch"]
    who: str


class Watch:
    """Follows the work that one run of a target hands to other threads, tasks and processes."""

    trace: Trace

    def __init__(self, run: Run, timeout: float, reads_calls: Callable[[], bool]) -> None:
        """`reads_calls` says whether any of the case's graders does."""
        self.run = run
        self.suite = current_suite.get()
        self._reads_calls = reads_calls
        # What was still going when the wait was over.
        self.left: list[Handed] = []
        self.handed: list[Handed] = []
        self.is_open = False
        self.replay = 0
        # Why a tool was refused to it after it had ended.
        self.late_refusal: str | None = None
        # The same, for a refusal that may be another case's.
        self.late_doubt: str | None = None
        self.ended = 0.0
        self.strays: set[str] = set()
        # How many calls that are recorded in other cases may yet prove to be this one's.
        self.claims = 0
        self._patience = min(timeout, _PATIENCE_SECONDS)
        self._contests: list[_Contest] = []
        # Calls that its own workers made for another case's item.
        self.lent: list[tuple[Work, str]] = []
        self._from_children: dict[str, ToolCall] = {}
        self._aside: Aside | None = None
        # The target's own, while the case is open.
        self.context: Context | None = None
        # How much of `handed` the earlier turns of a conversation have waited for.
        self._waited_for = 0

    def enter(self, trace: Trace, scope: Scope) -> None:
        if self.is_open:  # A conversation's next turn.
            current_work.set(Work(self))
            return
        self.trace, self._scope, outer = trace, scope, current_work.get()
        self._aside = outer if type(outer) is Aside else None
        if self._aside:
            self._aside.is_active = False
        current_work.set(Work(self))
        self.context = copy_context()
        with _lock:
            if replays.count:
                hear_children()  # What they did before now is not this case's.
            self.is_open = True
            self.replay = 0 if trace.mocks is None else next(_replay_numbers)
            _open.add(self)
            replays.case_began(self)

    async def pause(self) -> None:
        """Waits between turns for what the last one handed over. That may go on afterwards."""
        if len(self.handed) > self._waited_for:
            await self._wait()
            self._waited_for = len(self.handed)
        self.catch_up()

    def catch_up(self) -> None:
        """Takes the calls that child processes have made so far."""
        if self.handed:
            hear_children()

    async def settle(self) -> None:
        """Waits for what was handed over, and flags the tools that it may yet call."""
        if not self.handed:
            return
        self.trace.stop_clock()
        self._waited_for = 0
        self.left = await self._wait()
        for work in self.left:
            for name in work.tools():
                self.flag_missed(name, _UNFINISHED, who=work.what, seconds=self._patience)

    async def _wait(self) -> list[Handed]:
        """Waits longer for work that is seen to lead to a tool. Returns what is still going."""
        began = time.monotonic()
        limit, brief = began + self._patience, began + min(self._patience, _GRACE_SECONDS)
        is_wary = bool(tool_packages) and self._reads_calls()
        quiet_turns = 0
        while True:
            now = time.monotonic()
            handed = self.handed[self._waited_for :]
            left = [w for w in handed if w.is_unfinished() and (is_wary or w.tools())]
            busy = [work for work in left if not work.is_serving()]
            is_stirring = now < began + _MOMENT_SECONDS and any(
                not work.stack().is_parked for work in left if work.due < limit and work.tools()
            )
            is_awaited = is_stirring or any(
                work.due < limit
                if work.tools()
                else max(now, work.due) < brief and work.what not in _outlasting
                for work in busy
            )
            quiet_turns = 0 if is_awaited else quiet_turns + 1
            if now > limit or quiet_turns > _CALLBACK_TURNS * is_wary:
                break
            await asyncio.sleep(min(0.02, 0.001 + (now - began) / 10) if is_awaited else 0)
        for work in busy:
            if not work.tools() and work.started < began and work.due < brief:
                _outlasting.add(work.what)
        return busy

    def close(self) -> None:
        if not self.is_open:
            return
        # Looking costs a system call, which a suite with no tool and no trace grader is spared.
        looks = bool(tool_packages or self.handed or self.replay) or self._reads_calls()
        # First, so that a call is either seen below or made by a worker that is seen awake.
        lingers = bool(self.left) or (looks and self._may_have_more())
        with _lock:
            if looks:
                hear_children()
            self.is_open, self.ended = False, time.monotonic()
            _open.discard(self)
            replays.case_ended(self, lingers=lingers)
            if lingers:
                _lingering[self] = None
            if self._contests or self.lent:
                self._settle_claims()
        self.handed, self.context = [], None
        if self._aside:
            self._aside.is_active = True

    def _may_have_more(self) -> bool:
        """Whether a worker is awake, or a child unseen, that may yet call a tool for this case."""
        return (
            stacks.any_is_awake()
            or bool(self.replay and replays.has_unseen_children)
            or any(work.is_unfinished() and not work.stack().is_parked for work in self.handed)
        )

    def _settle_claims(self) -> None:
        for contest in self._contests:
            self._resolve(contest)
        for worker, name in self.lent:
            if not worker.is_alive():
                self.flag_missed(name, _UNTIED, who="a worker that took another case's item")
        self._contests, self.lent = [], []

    def is_running_here(self, task: "asyncio.Task[Any] | None") -> bool:
        """Whether this thread or task is the target's own, and no worker that it started."""
        if call := self._scope.calls.get(threading.get_ident()):
            _, is_background = call
            return not is_background
        return task is not None and (task is self.trace.task or inner_tasks.get(task) is self)

    @property
    def is_watched(self) -> bool:
        return self.is_open or self in _lingering

    def is_final(self) -> bool:
        """Whether no more calls are expected that may be this case's."""
        is_over = self not in _lingering or time.monotonic() > self.ended + _PATIENCE_SECONDS
        return is_over and not self.claims

    def release(self) -> None:
        if _lingering:
            with _lock:
                _lingering.pop(self, None)

    def flag_missed(self, name: str, reason: str, **details: object) -> None:
        if name not in self.run.missed_calls:
            self.run.missed_calls[name] = reason.format(tool=shorten(name) or "a tool", **details)

    def refuse(self, reason: str) -> None:
        """Errors the case, whose tool was kept from running."""
        if self.is_open:
            self.trace.fault = self.trace.fault or reason
        elif self.replay:
            self.late_refusal = self.late_refusal or reason

    def doubt(self, reason: str) -> None:
        """Leaves the case undecided, since a tool that was kept from running may be its own."""
        reason = f"cannot tell whether this call was this case's or another's: {reason}"
        if self.is_open:
            self.trace.doubt = self.trace.doubt or reason
        elif self.replay:
            self.late_doubt = self.late_doubt or reason

    def note(self, work: Work, call: ToolCall, who: str) -> None:
        """Takes a call that is in this case's trace, and was not made by the target's own code."""
        with _lock:
            if not self.is_open:
                self.flag_missed(call.name, _LATE, who=who)
                return
            if isinstance(work, Item):
                work.is_handled = True
                origin = work.origin
                if origin and origin.watch and origin.watch.is_open and origin.watch is not self:
                    origin.watch.lent.append((origin, call.name))
            if through := work.doubtful:
                since = min(each.started for each in through if isinstance(each, Handed))
                if others := [other for other in _watched_since(since) if other is not self]:
                    self._contests.append(_Contest(call, through, others, who))
                    for other in others:
                        other.claims += 1

    def _resolve(self, contest: _Contest) -> None:
        if any(work.is_alive() for work in contest.through):
            executed = self.trace.executed
            executed[:] = [call for call in executed if call is not contest.call]
            for watch in (self, *contest.others):
                watch.flag_missed(contest.call.name, _UNTIED, who=contest.who)
        for other in contest.others:
            other.claims -= 1

    def hear(self, work: Work, line: JsonObject) -> None:
        if "args" in line:
            call = self._from_children[line["key"]] = ToolCall(line["name"], line["args"])
            try:
                self.trace.add(call, since=work.started if isinstance(work, Handed) else None)
            except RunStopped:  # There are too many, and the run is errored.
                return
            self.note(work, call, "a child process")
        elif begun := self._from_children.pop(line["key"], None):
            self.trace.end(begun, line["output"], line["error"])


def _watched_since(moment: float) -> Iterable[Watch]:
    yield from _open
    for watch in reversed(_lingering):
        if watch.ended < moment:
            return
        yield watch


def trace_for_call(name: str, trace: Trace | None) -> Trace | None:
    """Returns the trace for a call made here. With none, flags the cases that it may be for."""
    work = current_work.get()
    watch = work.watch if work else None
    if trace is not None and (work is None or watch is None or watch.trace is not trace):
        return trace  # A live run, or a judge's flow.
    if trace is not None and work is not None and not work.rivals:
        if _inbox is not None and watch and watch.handed:
            hear_children()  # So that the calls are in order.
        return trace
    # What a replay left behind is refused, whoever runs it.
    own = None if trace or (watch and watch.replay) else _watch_of_this_worker()
    if watch or not (own or _is_aside(work)):
        _spread(name, work, _name_this_worker())
    return own.trace if own else None


def targets_own_context() -> Context | None:
    """Gives the context of the target that is running here, if it has left that."""
    watch = None if current_trace() else _watch_of_this_worker()
    return watch.context if watch else None


def _watch_of_this_worker() -> Watch | None:
    """Finds the case of a target that has left its context, as by `Context().run(...)`."""
    task = asyncio.current_task() if _open and asyncio._get_running_loop() else None
    return next((watch for watch in _open.copy() if watch.is_running_here(task)), None)


def note_call(trace: Trace, call: ToolCall) -> None:
    work = current_work.get()
    if isinstance(work, Handed) and work.watch and work.watch.trace is trace:
        work.watch.note(work, call, _name_this_worker())


def _spread(name: str, work: Work | None, who: str) -> None:
    with _lock:
        if work and work.watch:
            for watch in (work.watch, *work.rivals):
                watch.flag_missed(name, _BATCHED if work.rivals else _LATE, who=who)
            if isinstance(work, Item):
                work.is_handled = True
            if not any(each.is_alive() for each in work.doubtful):
                return
        for watch in _watched_since(0.0):
            if name in watch.strays and not watch.is_open:
                break  # And so have all that ended before it.
            watch.strays.add(name)
            watch.flag_missed(name, _UNTIED, who=who)


def refuse_untied(reason: str, since: float = 0.0) -> None:
    """Tells the cases that a refused call may have been for, by a worker that began at `since`."""
    with _lock:
        watches = [watch for watch in _watched_since(since) if watch.is_open or watch.replay]
        is_sure = replays.in_doubt and replays.begun == 1 and not replays.suspects_this_worker()
        for watch in watches:
            if is_sure and len(watches) == 1 and watch.replay:
                watch.refuse(reason)
            else:
                watch.doubt(reason)


def may_serve_a_replay(trace: Trace | None) -> bool:
    """Whether a call made here, in this process, may be a replay's though it has no mocks."""
    work = current_work.get()
    if trace is not None:
        return bool(work and work.watch and work.watch.trace is trace and replays.doubts(work))
    if not replays.in_doubt:
        return replays.suspects_this_worker()
    # A thread that a fixture began may go on to serve the cases that are running.
    return not _is_aside(work) or (bool(replays.running) and not on_our_thread())


def _is_aside(work: Work | None) -> bool:
    """Whether this is a fixture or a grader, which may call tools while other cases run."""
    if isinstance(work, Aside) and work.is_active:
        return True
    if asyncio._get_running_loop() and threading.current_thread().name != "evalgate-worker":
        task = asyncio.current_task()
        return task is not None and stacks.is_ours(task.get_coro())
    return on_our_thread()


def _name_this_worker() -> str:
    if task := asyncio._get_running_loop() and asyncio.current_task():
        return f"the task {shorten(getattr(task.get_coro(), '__name__', task.get_name()))!r}"
    return f"the thread {shorten(threading.current_thread().name)!r}"


def hear_children() -> None:
    with _lock:
        for work, line in _inbox.read() if _inbox else ():
            if "refused" in line:
                _hear_refusal(line["refused"], line["replay"], work)
            elif work and work.watch and work.watch.is_open and not work.rivals:
                work.watch.hear(work, line)
            elif "args" in line and not (isinstance(work, Aside) and work.is_active):
                _spread(line["name"], work, "a child process")


def _hear_refusal(reason: str, replay: int, work: Work | None) -> None:
    if not replay:
        refuse_untied(reason, work.started if isinstance(work, Handed) else 0.0)
    for watch in _watched_since(0.0) if replay else ():
        if watch.replay == replay:
            watch.refuse(reason)


def start_watching() -> None:
    global _inbox
    _inbox = Inbox()


def stop_watching() -> None:
    global _inbox
    with _lock:
        hear_children()
        if _inbox:
            _inbox.close()
        _inbox = None
        replays.suite_ended()
        _lingering.clear()
        _outlasting.clear()
    stacks.forget_workers()


async def last_calls() -> None:
    """Gives the app's workers their chance to act for the cases that have just ended."""
    began, suite = time.monotonic(), current_suite.get()
    while lingering := [watch for watch in list(_lingering) if watch.suite is suite]:
        waited, callers = time.monotonic() - began, stacks.awake_callers()
        busy = {name: s.function for s, tools in callers if s.is_mid_job for name in tools}
        if busy and suite and any(watch.suite is not suite for watch in _open.copy()):
            began = time.monotonic()  # The job may be a neighbour's, so its time is not counted.
        elif waited > _PATIENCE_SECONDS:
            with _lock:
                for name, watch in itertools.product(busy, lingering):
                    who = f"a worker running {busy[name]}"
                    watch.flag_missed(name, _UNFINISHED, who=who, seconds=_PATIENCE_SECONDS)
            break
        polls = replays.has_unseen_children or stacks.has_processes()
        polls = polls or any(not stack.is_receiving for stack, _ in callers)
        left = (work for watch in lingering for work in watch.left)
        polls = polls or any(w.due < began + _GRACE_SECONDS and w.is_unfinished() for w in left)
        allowed = _GRACE_SECONDS if polls else _MOMENT_SECONDS if callers else 0
        if not busy and waited >= allowed:
            break
        await asyncio.sleep(0.02)
    hear_children()
    if suite is None:  # Otherwise a neighbour's replays may not be over. The last to stop ends it.
        replays.suite_ended()
