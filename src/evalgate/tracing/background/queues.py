"""Has a queue's worker join the case that put the item which it has taken."""

import asyncio
import queue
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from evalgate.tracing.background.reach import ANY
from evalgate.tracing.background.stacks import Stack, Worker, is_alive, this_worker
from evalgate.tracing.background.work import Aside, Handed, OneOff, Work, current_work
from evalgate.tracing.imports import Hook
from evalgate.tracing.threads import carried, rejoin
from evalgate.tracing.trace import enter_trace

_LEDGER = "_evalgate_ledger"
_COLLECTING = frozenset({"append", "extend", "add"})
_last_taken: ContextVar[tuple[int, int] | None] = ContextVar("evalgate_taken", default=None)


class _Ledger:
    """Who put each item that is in one queue."""

    def __init__(self) -> None:
        self.items: dict[int, deque[Item | None]] = {}
        self.worker: Worker | None = None
        # Its items come back to it, as connections do, so they are not work.
        self.is_a_pool = False


class Item(OneOff):
    """An item in a queue. `can_serve_others` is set once its worker turns to the queue again."""

    def __init__(self, parent: Work, ledger: _Ledger, item: object, is_expected: bool) -> None:
        super().__init__(parent, "a queue's worker", None, item)
        self.ledger = ledger
        self.values = carried()
        self._is_expected = is_expected
        self.is_taken = False
        # It is not being kept for a batch.
        self.is_handled = False
        self.taken_at: object = None
        # What the worker was part of before it took any item.
        self.origin: Work | None = None

    def is_unfinished(self) -> bool:
        if self.is_taken:
            return not self.can_serve_others and self.is_alive()
        worker = self.ledger.worker
        return is_alive(worker) if worker else self._is_expected

    def stack(self) -> Stack:
        return Stack.of(self.worker or self.ledger.worker)

    def tools(self) -> set[str]:
        return super().tools() if self.ledger.worker else {ANY}


def hooks() -> Iterator[Hook]:
    """Lists the queue methods to wrap: private ones, since a worker may be in `get` already."""
    for kind in (queue.Queue, queue.PriorityQueue, asyncio.Queue, asyncio.PriorityQueue):
        yield kind, "_put", _noting_put
        yield kind, "_get", _noting_get
    yield queue.Queue, "_qsize", _noting_look
    yield queue.PriorityQueue, "_qsize", _noting_look
    yield asyncio.Queue, "empty", _noting_look
    yield queue.Queue, "task_done", _noting_done
    yield asyncio.Queue, "task_done", _noting_done


def _noting_put(original: Callable[..., None]) -> Callable[..., None]:
    def put(self: Any, item: object) -> None:
        original(self, item)
        work, ledger = current_work.get(), vars(self).get(_LEDGER)
        if ledger is None:
            if work is None or work.watch is None:
                return
            ledger = vars(self)[_LEDGER] = _Ledger()
        ledger.is_a_pool |= _last_taken.get() == (id(self), id(item))
        entry = None
        if work and work.watch and not ledger.is_a_pool:
            waiting = self._getters if hasattr(self, "_getters") else self.not_empty._waiters
            entry = Item(work, ledger, item, bool(waiting))
            entry.hand_over()
        ledger.items.setdefault(id(item), deque()).append(entry)

    return put


def _noting_get(original: Callable[..., Any]) -> Callable[..., Any]:
    def get(self: Any) -> Any:
        item = original(self)
        if ledger := vars(self).get(_LEDGER):
            _last_taken.set((id(self), id(item)))
            entries = ledger.items.get(id(item))
            entry = entries.popleft() if entries else None
            if not entries:
                ledger.items.pop(id(item), None)
            if entry:
                _take(entry)
                entry.is_taken = True
            elif _held(self):
                current_work.set(Work(None))
                enter_trace(None)
        return item

    return get


def _take(item: Item) -> None:
    before = current_work.get()
    is_a_cases_own = before and before.watch and not isinstance(before, Handed)
    if item.ledger.is_a_pool or is_a_cases_own or isinstance(before, Aside):
        return
    stack = Stack.from_frame(sys._getframe())
    if not stack.is_in_a_loop:
        return
    taker = stack.frames[0]
    item.taken_at, item.origin = (taker.f_code, taker.f_lineno), before
    if isinstance(before, Item):
        item.origin, before.can_serve_others = before.origin, True
        collects = not _COLLECTING.isdisjoint(taker.f_code.co_names) or "<" in taker.f_code.co_name
        if not before.is_handled and (collects or before.taken_at != item.taken_at):
            earlier = {*before.rivals, before.watch} - {item.watch}
            item.rivals |= {watch for watch in earlier if watch and watch.is_watched}
    item.worker = item.ledger.worker = this_worker()
    rejoin(item.values)
    current_work.set(item)


def _held(jobs: object) -> Item | None:
    """Returns the item of this queue that the calling code is working on."""
    work = current_work.get()
    return work if isinstance(work, Item) and work.ledger is vars(jobs).get(_LEDGER) else None


def _noting_look(original: Callable[..., Any]) -> Callable[..., Any]:
    def look(self: Any) -> Any:
        if item := _held(self):
            item.can_serve_others = True
        return original(self)

    return look


def _noting_done(original: Callable[..., None]) -> Callable[..., None]:
    def task_done(self: Any) -> None:
        if item := _held(self):
            item.can_serve_others = item.is_handled = True
        original(self)

    return task_done
