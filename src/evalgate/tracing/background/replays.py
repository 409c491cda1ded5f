"""Decides when a worker that is tied to no case may be acting for a replay.

From a replay's start the gate is in doubt, and such a worker may run no real tool. Threads ask
here, and processes read the notice that is posted for them.
"""

import atexit
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable

from evalgate.tracing.background import children, stacks
from evalgate.tracing.background.children import Notice, Ticket
from evalgate.tracing.background.reach import tool_packages
from evalgate.tracing.background.work import Aside, Handed, Owner, Work
from evalgate.tracing.mocking import HeldBack, held_back_by, joined
from evalgate.tracing.trace import current_trace
from evalgate.tracing.workers import on_our_thread

# How long the doubt holds for later cases of a suite, if a worker was awake as a replay ended.
_LINGER_SECONDS = 5.0
# How long after the suite a live run may not yet end it, for the workers that were left going.
_AFTER_SUITE_SECONDS = 60.0


class _Replays:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self.running: set[Owner] = set()
        self.count = 0
        self.in_doubt = False
        # Whether a process was started before there were hooks to see it.
        self.has_unseen_children = False
        # Whether a replay has left anything going, which may yet start more.
        self.left_work = False
        self._lingers_until = 0.0
        self._suite_ended = 0.0
        # How many replays have begun since the doubt did.
        self.begun = 0
        # The doubt after a suite: whether it holds for processes, and for which other workers.
        self._suspects_children = False
        self._suspects: weakref.WeakSet[stacks.Worker] = weakref.WeakSet()
        # Each owner of work that is no replay's, with its number and the test of its clearance.
        self._cleared: dict[object, tuple[int, Callable[[], bool]]] = {}
        self._posted: Notice | None = None
        # What the replays since the doubt began hold back. A child of one may serve the others.
        self._first_replay = 0
        self._held_back: HeldBack = frozenset()
        self.ever_held_back: HeldBack = frozenset()

    def case_began(self, case: Owner) -> None:
        if not (self.count or case.replay):  # Until the first replay, there is no doubt to post.
            return
        with self._lock:
            if case.replay:
                if not self.count:
                    atexit.register(self._withdraw_at_exit)
                if not self.in_doubt and tool_packages:
                    is_tracked = "multiprocessing.resource_tracker" in sys.modules
                    self.has_unseen_children = not is_tracked and _has_children()
                if not self.in_doubt:
                    self._first_replay, self._held_back = case.replay, frozenset()
                held_back = held_back_by(case.trace.mocks)
                self._held_back = joined(self._held_back, held_back)
                self.ever_held_back = joined(self.ever_held_back, held_back)
                self.count += 1
                self.begun = self.begun + 1 if self.in_doubt else 1
                self.running.add(case)
                self.in_doubt = True
            elif self.count and not self.running and time.monotonic() > self._lingers_until:
                self._end_doubt()
            self._post()

    def live_run_began(self) -> None:
        if self._suspects_children or self._suspects:
            with self._lock:
                if (
                    not self.in_doubt
                    and time.monotonic() > self._suite_ended + _AFTER_SUITE_SECONDS
                ):
                    self._end_doubt()
                    self._post()

    def _end_doubt(self) -> None:
        self.in_doubt = self._suspects_children = False
        # A worker that goes round may now be working for a run with real tools. A timer is not.
        for worker in [w for w in self._suspects if stacks.Stack.of(w).is_in_a_loop]:
            self._suspects.discard(worker)

    def case_ended(self, case: Owner, *, lingers: bool) -> None:
        if not self.count:
            return
        with self._lock:
            self.running.discard(case)
            if case.replay and lingers:
                self._lingers_until = time.monotonic() + _LINGER_SECONDS
                self.left_work = True
            self._post()

    def suite_ended(self) -> None:
        with self._lock:
            if self.running or not self.in_doubt:
                return
            self.in_doubt, self.has_unseen_children, self._lingers_until = False, False, 0.0
            busy = list(stacks.busy_workers())
            self._suspects.update(busy)
            is_left = bool(busy) or _has_children()
            self.left_work |= is_left
            self._suspects_children, self._suite_ended = is_left, time.monotonic()
            self._post()

    def suspects_this_worker(self) -> bool:
        """Whether it was still busy when a suite of replays ended."""
        return bool(self._suspects) and stacks.this_worker() in self._suspects

    def note_thread(self, thread: threading.Thread) -> None:
        if self.suspects_this_worker():
            self._suspects.add(thread)

    def ticket_for(self, work: Work | None, *, may_serve: bool) -> Ticket:
        """Makes a child's ticket. One that `may_serve` other cases is never cleared of doubt."""
        ticket = children.ticket_for(work)
        if ticket.replay or children.own_ticket() or (may_serve and work):
            return ticket
        if (found := self._clearance(work)) is None:
            return ticket
        owner, holds = found
        with self._lock:
            if (entry := self._cleared.get(owner)) is None:
                entry = self._cleared[owner] = ticket.work, holds
                self._post()
        return ticket._replace(clearance=entry[0])

    def _clearance(self, work: Work | None) -> tuple[object, Callable[[], bool]] | None:
        """Finds whose work it is, if surely no replay's, and a test of whether that still holds."""
        if isinstance(work, Aside):
            return work, lambda: work.is_active
        if work:
            case = work.watch
            return None if case is None or self.doubts(work) else (case, lambda: case.is_open)
        if trace := current_trace():  # A live run.
            return None if trace.mocks else (trace, lambda: not trace.closed)
        if self.suspects_this_worker() or (self.in_doubt and not on_our_thread()):
            return None
        count = self.count
        return count, lambda: self.count == count

    def doubts(self, work: Work) -> bool:
        """Whether an unmocked case's work is a worker's, which may have taken a replay's job."""
        if not self.in_doubt:
            return False
        through = (each.stack() for each in work.doubtful if isinstance(each, Handed))
        return any(stack.is_mid_job or stack.is_serving for stack in through)

    def _post(self) -> None:
        if self._cleared:
            self._cleared = {owner: entry for owner, entry in self._cleared.items() if entry[1]()}
        notice = None
        if self.in_doubt or self._suspects_children:
            cleared = [number for number, _ in self._cleared.values()]
            held_back, ever = _listed(self._held_back), _listed(self.ever_held_back)
            notice = Notice(cleared, self._first_replay, held_back, ever)
        if notice != self._posted:
            children.post_notice(notice)
            self._posted = notice

    def _withdraw_at_exit(self) -> None:
        if self._posted is not None and not children.own_ticket() and not _has_children():
            children.post_notice(None)


def _listed(names: HeldBack) -> list[str] | None:
    return None if names is None else sorted(names)


def _has_children() -> bool:
    if sys.platform == "win32" or not hasattr(os, "waitid"):
        return stacks.has_processes()
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


replays = _Replays()
