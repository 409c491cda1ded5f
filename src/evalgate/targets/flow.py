"""`@flow`: an async function whose steps are journalled."""

import functools
import inspect
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from typing import Any

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, copy_json
from evalgate.schema.trace import Trace
from evalgate.targets.awaiting import AwaitGuard
from evalgate.targets.base import Target
from evalgate.targets.binding import Binder
from evalgate.targets.context import FlowContext
from evalgate.targets.output import resolve
from evalgate.targets.replays import guard_replay
from evalgate.targets.stepper import Stepper
from evalgate.targets.triggers import Trigger, read_triggers


class Flow(Target):
    def __init__(
        self, fn: Callable[..., Any], name: str, app: str, triggers: list[Trigger]
    ) -> None:
        functools.update_wrapper(self, fn)
        self.name = name
        self.app: str = app
        self.triggers = triggers
        self.fn = fn
        self._binder = Binder(fn, name, skip=1)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Lets one flow call another as a function, with its own `ctx`."""
        return self.fn(*args, **kwargs)

    @property
    def parameter_names(self) -> Collection[str]:
        return self._binder.parameters

    def refuse_misspelt(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> None:
        self._binder.refuse_misspelt(variables, messages, meant)

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        self._binder.bind(copy_json(variables), messages)
        code = getattr(inspect.unwrap(self.fn), "__code__", None)
        reads_event = not self._binder.parameters or "event" in getattr(code, "co_names", ())
        return self._binder.unused({} if reads_event else variables, messages)

    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        guard_replay(trace)
        stepper, guard = Stepper(trace), AwaitGuard(trace)
        ctx = FlowContext(stepper, guard)
        bare = self._binder.parameters.get("input")
        if stepper.journal.data is None and bare and bare.default is bare.empty:
            variables = {"input": None}
        args, kwargs = self._binder.bind(variables, messages)
        output = await resolve(trace, self.fn(ctx, *args, **kwargs))
        guard.require_awaited()
        return output


def flow(
    name: str, *, app: str = "default", triggers: Sequence[Mapping[str, str]] = ()
) -> Callable[[Callable[..., Any]], Flow]:
    """Makes a flow of an async function whose first parameter is `ctx`."""
    if not isinstance(name, str) or not name.strip():
        raise DefinitionError('@flow needs a name: write @flow("support-triage")')
    if not isinstance(app, str) or not app.strip():
        raise DefinitionError(f'the app of flow {name!r} must be a name, such as app="support"')
    try:
        subscribed = read_triggers(triggers)
    except DefinitionError as error:
        raise error.within(f"flow {name!r}") from None

    def decorate(fn: Callable[..., Any]) -> Flow:
        if not (inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn)):
            raise DefinitionError(f"flow {name!r} must be an async function: write `async def`")
        if next(iter(inspect.signature(fn).parameters), None) not in ("ctx", "_ctx", "_"):
            raise DefinitionError(f"flow {name!r} must take `ctx` as its first parameter")
        return Flow(fn, name, app, subscribed)

    return decorate
