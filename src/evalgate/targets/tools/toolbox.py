"""Binds and calls the tools of an agent or a declared flow."""

import asyncio
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evalgate.llm.exchange import ToolSpec
from evalgate.llm.observing.blame import provider_fault
from evalgate.schema.errors import Aborted, ConfigError, EvalgateError, Unavailable, suggestion
from evalgate.schema.jsonvalue import Json, copy_json, lenient_json
from evalgate.schema.run import ToolCall
from evalgate.schema.text import quote, shorten
from evalgate.targets.base import Runtime, current_runtime
from evalgate.targets.binding import Binder, is_required
from evalgate.targets.journal import mocks_for
from evalgate.targets.tools.tool import already_recorded, description_of, parameters_schema
from evalgate.tracing.trace import RunStopped, Trace, describe_exception, snapshot
from evalgate.tracing.workers import call_fully


class BadCall(EvalgateError):
    """A call that no tool can take."""


class Implementation:
    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        self.name = name
        self.fn = fn
        self._binder = Binder(fn, name)

    @functools.cached_property
    def spec(self) -> ToolSpec:
        schema = parameters_schema(self._binder, self.name)
        return ToolSpec(self.name, description_of(self.fn), schema)

    def with_arguments(self, given: Json) -> Callable[[], Any]:
        parameters = self._binder.parameters
        for name in self._binder.unused(given, []):
            raise BadCall(f"{self.name} has no parameter {name!r}. {suggestion(name, parameters)}")
        for name, parameter in parameters.items():
            if name not in given and is_required(parameter):
                raise BadCall(f"{self.name} needs the argument {name!r}")
        args, kwargs = self._binder.bind(copy_json(given))
        return functools.partial(self.fn, *args, **kwargs)


class ToolRef:
    """A tool given as a function, or by name and bound where the run happens."""

    def __init__(
        self, name: str, fn: Callable[..., Any] | None = None, declared: ToolSpec | None = None
    ) -> None:
        self.name = name
        self.fn = fn
        self._declared = declared
        self._own = None if fn is None else Implementation(name, fn)
        self._found: Implementation | None = None

    @property
    def own_spec(self) -> ToolSpec | None:
        """The spec that the definition holds, or None if it holds only the name."""
        return self._own.spec if self._own else self._declared

    def spec(self, runtime: Runtime) -> ToolSpec:
        if own := self.own_spec:
            return own
        found = self.implementation(runtime)
        return found.spec if found else ToolSpec(self.name, "", {"type": "object"})

    def implementation(self, runtime: Runtime) -> Implementation | None:
        if self._own:
            return self._own
        fn = runtime.resolver.find_tool(self.name)
        if fn is None:
            return None
        if self._found is None or self._found.fn is not fn:
            self._found = Implementation(self.name, fn)
        return self._found

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        if self.implementation(runtime) is None and not replay:
            raise ConfigError(self.unbound())

    def unbound(self) -> str:
        return (
            f"the tool {self.name!r} has no function here. Define a @tool of that name in a suite "
            'file or an --app module, or give every case tool_mocks under "continue".'
        )


async def call_tool(
    trace: Trace,
    tools: Mapping[str, ToolRef],
    call: ToolCall,
    stand_ins: dict[str, str] | None = None,
) -> Json:
    """Run a call that is already in the trace, and record how it ended.

    Text that replaces a result with no JSON form is added to `stand_ins`.
    """
    try:
        output = await _result(trace, tools, call, stand_ins)
    except BaseException as error:
        trace.end(call, error=describe_exception(error))
        raise
    trace.end(call, output)
    return output


async def call_tools(trace: Trace, tools: Mapping[str, ToolRef], calls: Sequence[ToolCall]) -> None:
    """Runs a turn's calls together. A tool's own failure stays in its call, for the model."""

    async def ending(call: ToolCall) -> BaseException | None:
        try:
            await call_tool(trace, tools, call)
        except (Unavailable, RunStopped, Aborted) as error:
            return error
        except Exception as error:
            return provider_fault(error, trace)
        except BaseException as error:  # SystemExit, leaving a task, would stop the event loop.
            return error
        return None

    for call in calls:
        trace.add(call)
    if trace.checkpoint and trace.checkpoint.ends_at(trace.executed):
        trace.checkpoint.stop(trace)
    for error in await asyncio.gather(*map(ending, calls)):
        if isinstance(error, Aborted):
            trace.abort(error)
        if error is not None:
            raise error
    if trace.fault:
        trace.stop(trace.fault)


async def _result(
    trace: Trace, tools: Mapping[str, ToolRef], call: ToolCall, stand_ins: dict[str, str] | None
) -> Json:
    tool = tools.get(call.name)
    if tool is None:
        raise BadCall(f"there is no tool {shorten(call.name)!r}. {suggestion(call.name, tools)}")
    if not isinstance(call.args, dict):
        raise BadCall(f"the arguments are not a valid JSON object: {quote(call.args)}")
    found = tool.implementation(current_runtime())
    # Before any mock is served: a replay refuses the arguments that the real tool would.
    ready = found.with_arguments(call.args) if found else None
    if mocks := mocks_for(trace, call):
        return mocks.serve(trace, call)
    if ready is None:
        trace.stop(tool.unbound())
    with already_recorded(ready):
        value = await call_fully(ready)
    if stand_ins is not None:
        try:
            return lenient_json(value, "the value", stand_ins)
        except Exception:
            stand_ins[snapshot(value)] = type(value).__name__
    return snapshot(value)
