"""Runs any callable as a target."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Container, Iterator
from types import CoroutineType
from typing import Any

from evalgate.schema.jsonvalue import JsonObject, copy_json
from evalgate.targets.base import TakeTurn, Target
from evalgate.targets.binding import Binder
from evalgate.targets.output import drain, is_pending, resolve
from evalgate.targets.tools.mocks import guard_replay
from evalgate.tracing.trace import Trace
from evalgate.tracing.workers import in_thread, is_async


class FunctionTarget(Target):
    def __init__(self, fn: Callable[..., Any], name: str) -> None:
        self.name = name
        self.fn = fn
        self.binder = Binder(fn, name)
        self._on_loop = is_async(fn) or inspect.isasyncgenfunction(fn)
        self.execute_blocking = None if self._on_loop else self._bind_and_call

    def refuse_misspelt(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> None:
        self.binder.refuse_misspelt(variables, messages, meant)

    def takes_any_text(self, names: Collection[str]) -> bool:
        return all(self.binder.annotations.get(name, str) is str for name in names)

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        self.binder.bind(copy_json(variables), messages)
        return self.binder.unused(variables, messages)

    def ignores(self, variable: str) -> bool:
        from evalgate.targets.reads import never_reads

        if variable in self.binder.parameters:
            return never_reads(self.fn, variable)
        rest = inspect.isfunction(self.fn) and inspect.getfullargspec(self.fn).varkw
        return bool(rest and never_reads(self.fn, rest, variable))

    def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> Awaitable[object]:
        return self._call(trace, *self.binder.bind(variables, messages))

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> list[str]:
        return self.binder.check_turns(variables, messages, meant)

    def converse(self, trace: Trace) -> TakeTurn:
        return lambda turn: self._call(trace, *self.binder.bind_turn(turn))

    async def _call(self, trace: Trace, args: list[Any], kwargs: dict[str, Any]) -> object:
        guard_replay(trace)
        if self._on_loop:
            value = self.fn(*args, **kwargs)
            if type(value) is CoroutineType:
                value = await value
        else:
            value = await in_thread(self._call_timed, trace, args, kwargs)
        return await resolve(trace, value) if is_pending(value) else value

    def _bind_and_call(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        guard_replay(trace)
        args, kwargs = self.binder.bind(variables, messages)
        return self._call_timed(trace, args, kwargs)

    def _call_timed(self, trace: Trace, args: list[Any], kwargs: dict[str, Any]) -> object:
        """Call and time the function on its thread, so that a busy event loop adds no latency."""
        trace.start_clock()
        value = self.fn(*args, **kwargs)
        if type(value) is not str and isinstance(value, Iterator):
            value = drain(trace, value)
        if not is_pending(value):
            trace.stop_clock()
        return value
