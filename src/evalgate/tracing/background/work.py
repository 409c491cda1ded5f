"""The pieces of work that a case hands over: threads, tasks, timers, jobs and a queue's items."""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType
from typing import Any, Protocol

from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import ToolCall
from evalgate.tracing.background.reach import Reach
from evalgate.tracing.background.stacks import Stack, Worker, is_alive, place_of
from evalgate.tracing.threads import carry
from evalgate.tracing.trace import Trace
from evalgate.tracing.workers import without_partial


class Owner(Protocol):
    """The case that some work is done for."""

    trace: Trace
    is_open: bool
    # A number of its own if its tools are mocked, and otherwise 0.
    replay: int
    handed: list["Handed"]
    lent: list[tuple["Work", str]]

    @property
    def is_watched(self) -> bool: ...

    def flag_missed(self, name: str, reason: str, **details: object) -> None: ...

    def refuse(self, reason: str) -> None: ...

    def note(self, work: "Work", call: ToolCall, who: str) -> None: ...

    def hear(self, work: "Work", line: JsonObject) -> None: ...


class Work:
    """What the running code is part of. This base is a target's own code."""

    # Whether its worker may go on to act for another case.
    can_serve_others = False
    # Other cases, any of which a call made here may be for.
    rivals: frozenset[Owner] = frozenset()
    # What it descends from, that could have been acting for another case when it began.
    _doubtful_parents: tuple["Work", ...] = ()

    def __init__(self, watch: Owner | None) -> None:
        self.watch = watch

    @property
    def doubtful(self) -> tuple["Work", ...]:
        """Lists the workers whose outliving the case means a call may have been another case's."""
        return (*self._doubtful_parents, self) if self.can_serve_others else self._doubtful_parents

    def is_alive(self) -> bool:
        return False


class Aside(Work):
    """A case's fixture and graders, whose tool calls are nobody's."""

    def __init__(self) -> None:
        self.watch = None
        # Not while the target runs, nor after the case: a thread begun here may serve the app.
        self.is_active = True

    def __enter__(self) -> None:
        self._token = current_work.set(self)

    def __exit__(self, kind: object, *details: object) -> None:
        self.is_active = False
        if kind is not GeneratorExit:  # An abandoned task is collected in another context.
            current_work.reset(self._token)


class Handed(Work):
    """Work that goes on beside the target, and perhaps after it."""

    can_serve_others = True
    # When it is to start, by the monotonic clock.
    due = 0.0

    def __init__(
        self,
        parent: Work,
        kind: str,
        fn: object,
        *given: object,
        is_pending: Callable[[], bool] | None = None,
    ) -> None:
        """It runs `fn` on `given`. Without `is_pending`, it ends with its `worker`."""
        super().__init__(parent.watch)
        self.kind, self.fn, self.given = kind, fn, given
        self.is_pending = is_pending
        self.worker: Worker | None = None
        self.started = time.monotonic()
        self.rivals = parent.rivals
        self._doubtful_parents = parent.doubtful
        self._tools: set[str] | None = None

    @property
    def what(self) -> str:
        """Describes it by its kind, and the function that it runs."""
        name = name_of(self.fn) if self.fn is not None else self.stack().function
        return f"{self.kind} running {name}" if name else self.kind

    def hand_over(self) -> None:
        """Has the case wait for it."""
        if self.watch and self.watch.is_open:
            self.watch.handed.append(self)

    def is_alive(self) -> bool:
        if self.is_pending:
            return self.is_pending()
        return self.worker is not None and is_alive(self.worker)

    def is_unfinished(self) -> bool:
        return self.is_alive()

    def stack(self) -> Stack:
        return Stack.of(self.worker)

    def is_serving(self) -> bool:
        """Whether it is one of the app's workers, which has no end to wait for."""
        return self.stack().is_serving

    def tools(self) -> set[str]:
        """Names the tools that it may call."""
        if self._tools is None:
            reach = Reach([self.fn, *self.given, *self.stack().frames])
            self._tools = set() if reach.is_only_held_by(self.fn) else reach.tools
        return self._tools


class OneOff(Handed):
    """One call or one item, as opposed to a worker."""

    can_serve_others = False

    def is_serving(self) -> bool:
        return False


class Service(Handed):
    """A process that is taken to run for as long as the app does."""

    def is_serving(self) -> bool:
        return True


def name_of(fn: Any) -> str:
    """Names a function or a coroutine, and where it is defined."""
    fn = inspect.unwrap(without_partial(fn))
    code = getattr(fn, "__code__", None) or getattr(fn, "cr_code", None)
    if isinstance(code, CodeType):
        return place_of(code)
    return str(getattr(fn, "__qualname__", type(fn).__qualname__))


current_work: ContextVar[Work | None] = ContextVar("evalgate_work", default=None)
carry(current_work)
# The tasks in which our own code works for a case, as when an agent calls several tools at once.
inner_tasks: "dict[asyncio.Task[Any], Owner]" = {}
