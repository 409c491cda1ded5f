"""Defines `@tool`, a function whose calls join the current run, and derives its schema."""

import dataclasses
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import MethodType
from typing import Any, TypeVar, cast, get_args, overload

from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonpath import place
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.run import ToolCall
from evalgate.targets.binding import Binder, type_adapter
from evalgate.targets.journal import mocks_for
from evalgate.targets.tools.mocks import STUB, refuse_stray_call, trace_in_child
from evalgate.tracing.background.children import own_ticket, report, report_refusal
from evalgate.tracing.background.reach import TOOL_MARK, tool_packages
from evalgate.tracing.background.watch import note_call, trace_for_call
from evalgate.tracing.scope import raise_if_stopped
from evalgate.tracing.trace import MockServer, Trace, current_trace, describe_exception, snapshot
from evalgate.tracing.workers import is_async, without_partial

F = TypeVar("F", bound=Callable[..., Any])
# What agent frameworks hand a tool beside the model's arguments.
_FRAMEWORK_TYPES = {"RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime"}
_names: set[str] = set()
_recorded: ContextVar["Tool | None"] = ContextVar("evalgate_recorded_tool", default=None)


@dataclass(frozen=True)
class Tool:
    name: str
    fn: Callable[..., Any]
    signature: inspect.Signature

    @property
    def streams(self) -> bool:
        return inspect.isgeneratorfunction(self.fn) or inspect.isasyncgenfunction(self.fn)

    @functools.cached_property
    def result_adapter(self) -> Any:
        """Makes a mock's JSON into the models or dataclasses that callers expect, if they do."""
        returns = Binder(self.fn, self.name).annotations.get("return")
        if self.streams:
            returns = next(iter(get_args(returns)), None)
        return type_adapter(returns) if _has_attributes(returns) else None

    def begin(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
        call = ToolCall(self.name, self._arguments(args, kwargs))
        trace.add(call)
        if ticket := own_ticket():
            report(ticket, call, has_ended=False)
        else:
            note_call(trace, call)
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
    """Records each call in the current run, and serves its mocks. Elsewhere it is a plain call."""
    if fn is None:
        return lambda function: _wrap(function, name)
    return _wrap(fn, name)


def _wrap(fn: F, name: str | None) -> F:
    name = name or getattr(fn, "__name__", None)
    if not callable(fn) or not isinstance(name, str):
        raise DefinitionError('@tool goes on a function; to rename it, write @tool(name="...")')
    spec = Tool(name, fn, inspect.signature(fn))

    def traced(*args: Any, **kwargs: Any) -> Any:
        trace = _recording_trace(spec)
        if trace is None:
            return fn(*args, **kwargs)
        with _Recording(trace, spec.begin(trace, args, kwargs)) as recording:
            if mocks := mocks_for(trace, recording.call):
                return recording.mocked(spec, mocks)
            return recording.returned(fn(*args, **kwargs))

    async def traced_async(*args: Any, **kwargs: Any) -> Any:
        trace = _recording_trace(spec)
        if trace is None:
            return await fn(*args, **kwargs)
        with _Recording(trace, spec.begin(trace, args, kwargs)) as recording:
            if mocks := mocks_for(trace, recording.call):
                return recording.mocked(spec, mocks)
            return recording.returned(await fn(*args, **kwargs))

    # A real function, so that any framework reads its signature and docstring as before.
    wrapper = functools.wraps(fn)(traced_async if is_async(fn) else traced)
    setattr(wrapper, TOOL_MARK, spec)
    _names.add(name)
    tool_packages.add(str(getattr(fn, "__module__", None)).partition(".")[0])
    return cast(F, wrapper)


def tool_of(obj: object) -> Tool | None:
    """Find the tool behind a `@tool` function, method, partial or decorated function."""
    fn = without_partial(obj)
    # Not a plain getattr: `obj` may be any module-level value, such as a lazy proxy.
    fn = fn.__func__ if type(fn) is MethodType else fn
    marked = inspect.getattr_static(fn, TOOL_MARK, None)
    return marked if isinstance(marked, Tool) else None


def is_tool_name(name: str) -> bool:
    return name in _names


def declared_tool_names() -> frozenset[str]:
    return frozenset(_names)


@contextmanager
def already_recorded(fn: object) -> Iterator[None]:
    """Keep `@tool` from recording a call that its caller records. Other decorators still run."""
    token = _recorded.set(tool_of(fn))
    try:
        yield
    finally:
        _recorded.reset(token)


def _recording_trace(spec: Tool) -> Trace | None:
    """Find the trace that a call joins, if any. Raises if a replay could reach the real tool."""
    raise_if_stopped()
    trace: Trace | None
    if ticket := own_ticket():
        trace = trace_in_child(spec.name, ticket)
    else:
        trace = trace_for_call(spec.name, current_trace())
        if trace is None or trace.mocks is None:
            refuse_stray_call(spec.name, trace)
    return None if _recorded.get() is spec else trace


@dataclass
class _Recording:
    trace: Trace
    call: ToolCall

    def __enter__(self) -> "_Recording":
        return self

    def returned(self, value: Any) -> Any:
        self.trace.end(self.call, snapshot(value))
        return value

    def mocked(self, spec: Tool, mocks: MockServer) -> Any:
        output = self.returned(mocks.serve(self.trace, self.call))
        if not spec.streams:
            return self._converted(spec, output)
        given = output if isinstance(output, list) else [output]
        chunks = [self._converted(spec, chunk) for chunk in given]
        return _async_stream(chunks) if inspect.isasyncgenfunction(spec.fn) else (c for c in chunks)

    def _converted(self, spec: Tool, output: Json) -> Any:
        if output is STUB or spec.result_adapter is None:
            return output
        from pydantic import ValidationError

        try:
            return spec.result_adapter.validate_python(output)
        except ValidationError as error:
            first = error.errors()[0]
            self.trace.stop(
                f"the mock's output does not fit what {spec.name} returns: at "
                f"{place(first['loc'])}, {first['msg']}. Change the mock."
            )

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self.trace.end(self.call, error=describe_exception(error))
        if ticket := own_ticket():
            report(ticket, self.call, has_ended=True)
            if self.trace.mocks and self.trace.fault:  # Such as a call with no mock left.
                report_refusal(ticket, self.trace.fault)


async def _async_stream(chunks: list[Any]) -> AsyncIterator[Any]:
    for chunk in chunks:
        yield chunk


def description_of(fn: Callable[..., Any]) -> str:
    return inspect.getdoc(without_partial(fn)) or ""


def parameters_schema(binder: Binder, name: str) -> JsonObject:
    from pydantic import PydanticUserError, TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    # A model passes every argument by name, and only resolved annotations can be described.
    hints = {key: binder.annotations.get(key, Any) for key in binder.parameters}
    by_name: Any = lambda: None  # noqa: E731
    by_name.__annotations__ = hints
    by_name.__signature__ = inspect.Signature(
        [p.replace(kind=p.KEYWORD_ONLY, annotation=hints[k]) for k, p in binder.parameters.items()]
    )
    try:
        schema = TypeAdapter(by_name).json_schema(schema_generator=Untitled)
    except PydanticUserError as error:
        raise DefinitionError(
            f"the parameters of the tool {name!r} cannot be described to a model "
            f"({error.message.partition('. ')[0]}). Annotate them with JSON types, dataclasses "
            "or pydantic models."
        ) from None
    schema.pop("additionalProperties", None)
    described: JsonObject = strict_json(schema, f"the schema of the tool {name!r}")
    return described


def _has_attributes(annotation: Any) -> bool:
    """Whether values of this type have attributes, which plain JSON would lack."""
    return (
        dataclasses.is_dataclass(annotation)
        or hasattr(annotation, "model_validate")
        or any(map(_has_attributes, get_args(annotation)))
    )
