"""The pieces of work that a case hands over: threads, tasks, timers, jobs and a queue's items."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from evalgate.schema.threads import carry
from evalgate.targets.background.reach import Reach
from evalgate.targets.background.stacks import Stack, Worker, is_alive

if TYPE_CHECKING:
    from evalgate.targets.background.watch import Watch


class Work:
    """What the running code is part of. This base is a target's own code."""

    # Other cases, any of which a call made here may be for.
    rivals: frozenset["Watch"] = frozenset()
    # What it descends from, that could have been acting for another case when it began.
    _doubtful_parents: tuple["Work", ...] = ()

    def __init__(self, watch: "Watch | None") -> None:
        self.watch = watch

    @property
    def can_serve_others(self) -> bool:
        return False

    @property
    def doubtful(self) -> tuple["Work", ...]:
        """If one of these outlives the case, a call made here may have been another case's."""
        return (*self._doubtful_parents, self) if self.can_serve_others else self._doubtful_parents

    def is_alive(self) -> bool:
        return False


class Aside(Work):
    """A case's fixture and graders, whose tool calls are nobody's."""

    def __init__(self) -> None:
        super().__init__(None)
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

    # When it is to start, by the monotonic clock.
    due = 0.0

    def __init__(
        self,
        parent: Work,
        what: str,
        roots: tuple[object, ...],
        is_pending: Callable[[], bool] | None = None,
    ) -> None:
        """`roots` are what it will run. Without `is_pending`, it lasts as long as its `worker`."""
        super().__init__(parent.watch)
        self.what = what
        self.roots = roots
        self.is_pending = is_pending
        self.worker: Worker | None = None
        self.started = time.monotonic()
        self.rivals = parent.rivals
        self._doubtful_parents = parent.doubtful
        self._tools: set[str] | None = None

    def hand_over(self) -> None:
        """Has the case wait for it."""
        if self.watch and self.watch.is_open:
            self.watch.handed.append(self)

    @property
    def can_serve_others(self) -> bool:
        return True

    def is_alive(self) -> bool:
        if self.is_pending:
            return self.is_pending()
        return self.worker is not None and is_alive(self.worker)

    def is_unfinished(self) -> bool:
        return self.is_alive()

    def stack(self) -> Stack:
        return Stack.of(self.worker) if self.worker else Stack([])

    def is_serving(self) -> bool:
        """Whether it is one of the app's workers, which has no end to wait for."""
        return self.stack().is_serving

    def tools(self) -> set[str]:
        """Those that it may call."""
        if self._tools is None:
            self._tools = Reach([*self.roots, *self.stack().frames]).tools
        return self._tools


class Scheduled(Handed):
    """One call at a set time."""

    @property
    def can_serve_others(self) -> bool:
        return False

    def is_serving(self) -> bool:
        return False


class Service(Handed):
    """A process that is taken to run for as long as the app does."""

    def is_serving(self) -> bool:
        return True


current_work: ContextVar[Work | None] = ContextVar("evalgate_work", default=None)
carry(current_work)
