"""The `ctx` that a flow receives."""

import inspect
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from evalgate.schema.jsonvalue import Json, copy_json, lenient_json
from evalgate.schema.run import Step
from evalgate.schema.trace import Trace, describe_exception, snapshot
from evalgate.targets.ai import Ai
from evalgate.targets.calling import call_fully
from evalgate.targets.stepnames import StepNames


@dataclass(frozen=True)
class Event:
    name: str
    data: Json


class Steps:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._names = StepNames(trace)
        self._handed_out: list[tuple[str, Coroutine[Any, Any, Any]]] = []
        self.ai = Ai(trace, self._names, self._watch)

    def run(
        self, name: str, fn: Callable[..., Any], *args: Any, type: str = "code"
    ) -> Coroutine[Any, Any, Any]:
        """Runs `fn(*args)` as a named step. Its value is returned as JSON would give it back."""
        if not isinstance(name, str) or not callable(fn):
            raise TypeError(
                'write ctx.step.run("name", function, *args), passing the function uncalled'
            )
        pending = self._run(name, fn, args, type)
        self._watch(name, pending)
        return pending

    def _watch(self, name: str, pending: Coroutine[Any, Any, Any]) -> None:
        self._handed_out.append((name, pending))

    def require_awaited(self) -> None:
        for name, pending in self._handed_out:
            if inspect.getcoroutinestate(pending) == inspect.CORO_CREATED:
                pending.close()
                self._trace.stop(f"the step {name!r} never ran: put `await` before it")

    async def _run(
        self, name: str, fn: Callable[..., Any], args: tuple[Any, ...], type: str
    ) -> Any:
        step = Step(name, type, self._names.claim(name), input=[snapshot(arg) for arg in args])
        self._trace.add(step)
        try:
            value = lenient_json(await call_fully(fn, *args), f"the value of step {name!r}")
        except BaseException as error:
            self._trace.end(step, error=describe_exception(error))
            raise
        self._trace.end(step, value)
        return copy_json(value)


class FlowContext:
    def __init__(self, trace: Trace, name: str, data: Json) -> None:
        self.event = Event(name, data)
        self.step = Steps(trace)
