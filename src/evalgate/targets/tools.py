"""`@tool`: a function whose calls join the current run."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast, overload

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.run import ToolCall
from evalgate.schema.trace import Trace, current_trace, describe_exception, snapshot
from evalgate.targets.calling import is_async

F = TypeVar("F", bound=Callable[..., Any])

# What agent frameworks hand a tool beside the model's arguments.
_FRAMEWORK_TYPES = {"RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime"}


@dataclass(frozen=True)
class Tool:
    name: str
    fn: Callable[..., Any]
    signature: inspect.Signature

    def begin(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
        call = ToolCall(self.name, self._arguments(args, kwargs))
        trace.add(call)
        return call

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> JsonObject:
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError:  # The call itself is about to say why.
            given = dict(zip(self.signature.parameters, args, strict=False)) | kwargs
        else:
            for parameter in self.signature.parameters.values():
                if parameter.kind is parameter.VAR_KEYWORD:
                    given.update(given.pop(parameter.name, {}))
        return {
            name: snapshot(value)
            for name, value in given.items()
            if name not in ("self", "cls") and type(value).__name__ not in _FRAMEWORK_TYPES
        }


@overload
def tool(fn: F, /) -> F: ...
@overload
def tool(*, name: str | None = None) -> Callable[[F], F]: ...
def tool(fn: F | None = None, /, *, name: str | None = None) -> F | Callable[[F], F]:
    """Records each call of a function in the current run. Outside a run it is a plain call."""
    if fn is None:
        return lambda function: _wrap(function, name)
    return _wrap(fn, name)


def _wrap(fn: F, name: str | None) -> F:
    name = name or getattr(fn, "__name__", None)
    if not callable(fn) or not isinstance(name, str):
        raise DefinitionError('@tool goes on a function; to rename it, write @tool(name="...")')
    spec = Tool(name, fn, inspect.signature(fn))

    def traced(*args: Any, **kwargs: Any) -> Any:
        trace = current_trace()
        if trace is None:
            return fn(*args, **kwargs)
        with _Recording(trace, spec.begin(trace, args, kwargs)) as recording:
            return recording.returned(fn(*args, **kwargs))

    async def traced_async(*args: Any, **kwargs: Any) -> Any:
        trace = current_trace()
        if trace is None:
            return await fn(*args, **kwargs)
        with _Recording(trace, spec.begin(trace, args, kwargs)) as recording:
            return recording.returned(await fn(*args, **kwargs))

    # A real function, so that any framework reads its signature and docstring as before.
    return cast(F, functools.wraps(fn)(traced_async if is_async(fn) else traced))


@dataclass
class _Recording:
    trace: Trace
    call: ToolCall

    def __enter__(self) -> "_Recording":
        return self

    def returned(self, value: Any) -> Any:
        self.trace.end(self.call, snapshot(value))
        return value

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.trace.end(self.call, error=describe_exception(error))
