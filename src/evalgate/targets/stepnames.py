"""Gives each step an id that is the same on every execution of a flow."""

import asyncio
import itertools
import weakref
from dataclasses import dataclass
from typing import Any

from evalgate.schema.trace import Trace

_clock = itertools.count(1)
# When each task was created, and by which task.
_births: "weakref.WeakKeyDictionary[asyncio.Future[Any], tuple[int, Any]]" = (
    weakref.WeakKeyDictionary()
)


class _NotingBirths:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        if self._inner is None:
            task = asyncio.Task(coro, loop=loop, **options)
        else:
            task = self._inner(loop, coro, **options)
        parent = asyncio.current_task(loop)
        _births[task] = (next(_clock), parent and weakref.ref(parent))
        return task


@dataclass
class _Use:
    task: Any
    at: int
    count: int


class StepNames:
    """A repeated name counts up, which is stable only if its uses cannot swap places."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._uses: dict[str, _Use] = {}
        self._ids: set[str] = set()
        loop = asyncio.get_running_loop()
        if not isinstance(loop.get_task_factory(), _NotingBirths):
            loop.set_task_factory(_NotingBirths(loop.get_task_factory()))

    def claim(self, name: str) -> str:
        task = asyncio.current_task()
        last = self._uses.get(name)
        if last and last.task is not task and not _follows(task, last):
            self._trace.stop(
                f"the step name {name!r} is used in two concurrent tasks; "
                f'give each its own, such as f"{name}-{{index}}"'
            )
        count = last.count + 1 if last else 0
        while (step_id := f"{name}:{count}" if count else name) in self._ids:
            count += 1
        self._uses[name] = _Use(task, next(_clock), count)
        self._ids.add(step_id)
        return step_id

    def reserve(self, name: str, step_id: str) -> None:
        """Counts a use inside a recalled step, which is not executed again to claim it."""
        count = 0 if step_id == name else int(step_id.rpartition(":")[2])
        self._uses[name] = _Use(asyncio.current_task(), next(_clock), count)
        self._ids.add(step_id)


def _follows(task: Any, last: _Use) -> bool:
    born_later = _births.get(task, (0, None))[0] > last.at
    if last.task.done():
        return born_later or _descends(last.task, task)
    return born_later and _descends(task, last.task)


def _descends(task: Any, ancestor: Any) -> bool:
    while task is not None and task is not ancestor:
        parent = _births.get(task, (0, None))[1]
        task = parent and parent()
    return task is not None
