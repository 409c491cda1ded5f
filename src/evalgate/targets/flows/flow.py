"""Defines `@flow`, an async function with journalled steps, and the events that trigger it."""

import functools
import inspect
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import field
from typing import Any

from evalgate.schema.dataclass import compile_constructors, dataclass
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.events import RUN_FINISHED, check_event_name
from evalgate.schema.jsonvalue import Json, JsonObject, copy_json
from evalgate.targets.base import TakeTurn, Target, TurnInput
from evalgate.targets.binding import Binder, names_in_code
from evalgate.targets.flows.context import AwaitGuard, Eval, Event, FlowContext
from evalgate.targets.flows.filters import EXAMPLE, Filter, compile_filter
from evalgate.targets.flows.steps import STEP_RECORDS, Stepper
from evalgate.targets.output import resolve
from evalgate.targets.templates import TURN_VARIABLES, turn_variables
from evalgate.targets.tools.mocks import guard_replay
from evalgate.tracing.trace import Trace


def flow(
    name: str, *, app: str = "default", triggers: Sequence[Mapping[str, str]] = ()
) -> Callable[[Callable[..., Any]], "Flow"]:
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


class Flow(Target):
    def __init__(
        self, fn: Callable[..., Any], name: str, app: str, triggers: "list[Trigger]"
    ) -> None:
        functools.update_wrapper(self, fn)
        self.name = name
        self.app: str = app
        self.triggers = triggers
        self.fn = fn
        self.binder = Binder(fn, name, skip=1)
        compile_constructors(Event, Eval, *STEP_RECORDS)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Lets one flow call another as a function, with its own `ctx`."""
        return self.fn(*args, **kwargs)

    @property
    def parameter_names(self) -> Collection[str]:
        return self.binder.parameters

    @property
    def reads_event(self) -> bool:
        """Whether it may read its variables from `ctx.event`, and not as parameters."""
        code = getattr(inspect.unwrap(self.fn), "__code__", None)
        return "event" in getattr(code, "co_names", ())

    def refuse_misspelt(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> None:
        self.binder.refuse_misspelt(variables, messages, meant)

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        self.binder.bind(copy_json(variables), messages)
        reads_event = self.reads_event or not self.binder.parameters
        return self.binder.unused({} if reads_event else variables, messages)

    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        stepper = Stepper(trace)
        journal, bare = stepper.journal, self.binder.parameters.get("input")
        if journal.data is None and bare and bare.default is bare.empty:
            variables = {"input": None}
        args, kwargs = self.binder.bind(variables, messages)
        return await self._call(stepper, journal.data, journal.expected, args, kwargs)

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> list[str]:
        if not (self.reads_event and names_in_code(self.fn) & {"message", "messages"}):
            unused = self.binder.check_turns(variables, messages, meant)
            return [] if self.reads_event else unused
        # It reads the turn from ctx.event.data, so no parameter has to take it.
        self.binder.bind(copy_json(variables) | dict.fromkeys(TURN_VARIABLES, ""), messages)
        return []

    def converse(self, trace: Trace) -> TakeTurn:
        stepper = Stepper(trace)

        async def speak(turn: TurnInput) -> object:
            stepper.begin_turn()
            data = turn_variables(turn) | {"messages": turn.messages}
            return await self._call(stepper, data, turn.expected, *self.binder.bind_turn(turn))

        return speak

    async def _call(
        self, stepper: Stepper, data: Json, expected: Json, args: list[Any], kwargs: dict[str, Any]
    ) -> object:
        guard_replay(stepper.trace)
        guard = AwaitGuard(stepper.trace)
        ctx = FlowContext(stepper, guard, data, expected)
        output = await resolve(stepper.trace, self.fn(ctx, *args, **kwargs))
        guard.require_awaited()
        return output


@dataclass(frozen=True)
class Trigger:
    event: str
    filter: str | None = None
    _holds: Filter | None = field(init=False, default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_event_name(self.event, sending=False)
        if self.filter is not None:
            object.__setattr__(self, "_holds", compile_filter(self.filter))
        elif self.event == RUN_FINISHED:
            raise DefinitionError(
                "a RUN_FINISHED trigger needs a filter, or it would grade every run, its own too. "
                f"Add one, such as {EXAMPLE}."
            )

    def matches(self, event: JsonObject) -> bool:
        """Test an event's name and data. A filter that raises on it does not match."""
        if event["name"] != self.event:
            return False
        try:
            return self._holds is None or self._holds(event)
        except Exception:
            return False


def read_triggers(given: object) -> list[Trigger]:
    if not isinstance(given, list | tuple) or not all(isinstance(t, Mapping) for t in given):
        raise DefinitionError('triggers must be a list, such as [{"event": "ticket.created"}]')
    for trigger in given:
        refuse_unknown_keys(trigger, ("event", "if"))
    return [Trigger(trigger.get("event"), trigger.get("if")) for trigger in given]
