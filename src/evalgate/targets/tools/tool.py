"""Defines `@tool`, a function whose calls join the current run, and derives its schema."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import MethodType
from typing import Any, TypeVar, cast, get_args, get_origin, overload

from evalgate.schema.dataclass import compile_constructors, dataclass
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonpath import place
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.run import ToolCall
from evalgate.targets.binding import Binder, type_adapter
from evalgate.targets.journal import mocks_for
from evalgate.targets.tools.declared import declare
from evalgate.targets.tools.declared import declared_tool_names as declared_tool_names
from evalgate.targets.tools.declared import is_tool_name as is_tool_name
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
_INJECTED = {*_FRAMEWORK_TYPES, "InjectedToolArg", "RunnableConfig", "BaseCallbackManager"}
_FRAMEWORKS = {"agents", "langchain", "langchain_core", "langgraph", "pydantic_ai"}
_recorded: ContextVar[tuple["Tool", ...]] = ContextVar("evalgate_recorded_tools", default=())


@dataclass(frozen=True)
class Tool:
    name: str
    fn: Callable[..., Any]
    signature: inspect.Signature

    @property
    def streams(self) -> bool:
        return inspect.isgeneratorfunction(self.fn) or inspect.isasyncgenfunction(self.fn)

    @functools.cached_property
    def annotations(self) -> dict[str, Any]:
        return Binder(self.fn, self.name).annotations

    @functools.cached_property
    def _injected(self) -> set[str]:
        """The parameters that are no arguments of the model's."""
        hints = self.annotations if _FRAMEWORKS & sys.modules.keys() else {}
        return {"self", "cls", *(name for name, hint in hints.items() if _is_injected(hint))}

    @functools.cached_property
    def result_adapter(self) -> Any:
        """Makes a mock's JSON into the models or dataclasses that callers expect, if they do."""
        returns = self.annotations.get("return")
        if self.streams:
            returns = next(iter(get_args(returns)), None)
        return type_adapter(returns) if _has_attributes(returns) else None

    def begin(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
        call = ToolCall(self.name, self.arguments(args, kwargs))
        trace.add(call)
        if ticket := own_ticket():
            report(ticket, call, has_ended=False)
        else:
            note_call(trace, call)
        return call

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> JsonObject:
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError:  # The call itself is about to say why.
            given = dict(zip(self.signature.parameters, args, strict=False)) | kwargs
        else:
            for parameter in self.signature.parameters.values():
                if parameter.kind is parameter.VAR_KEYWORD:
                    given.update(given.pop(parameter.name, {}))
        return given_arguments({k: v for k, v in given.items() if k not in self._injected})

    def running(self, fn: Callable[..., Any]) -> AbstractContextManager[None]:
        """Surround a call of the real function."""
        return nullcontext()

    def result(self, value: object) -> Json:
        """Copy the real function's value for the trace."""
        return snapshot(value)

    def answer(self, serve: Callable[[], Any]) -> Any:
        """Return a mock's output as the caller expects it."""
        return serve()

    def mark(self, wrapper: F) -> F:
        setattr(wrapper, TOOL_MARK, self)
        return wrapper


def given_arguments(given: Mapping[str, Any]) -> JsonObject:
    """Copy a call's arguments for the trace, less the objects that a framework added."""
    return {
        name: snapshot(value)
        for name, value in given.items()
        if type(value).__name__ not in _FRAMEWORK_TYPES and not _is_injected(type(value))
    }


def is_from_a_framework(definition: object) -> bool:
    """Whether an agent framework defines this class or function."""
    return str(getattr(definition, "__module__", "")).partition(".")[0] in _FRAMEWORKS


def _is_injected(hint: Any) -> bool:
    """Whether a type, or a mark in `Annotated`, tells a framework to fill the parameter in."""
    kind = get_origin(hint) or hint
    bases = (kind if isinstance(kind, type) else type(kind)).__mro__
    is_marked = any(base.__name__ in _INJECTED and is_from_a_framework(base) for base in bases)
    return is_marked or any(map(_is_injected, get_args(hint)))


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
    declare(name)
    compile_constructors(ToolCall, _Recording)
    return intercept(Tool(name, fn, inspect.signature(fn)), fn)


def intercept(spec: Tool, fn: F) -> F:
    """Wrap a function of the tool, so that its calls are recorded and its mocks are served."""

    def traced(*args: Any, **kwargs: Any) -> Any:
        trace = _recording_trace(spec)
        if trace is None:
            return fn(*args, **kwargs)
        with _Recording(trace, spec.begin(trace, args, kwargs)) as recording:
            if mocks := mocks_for(trace, recording.call):
                return spec.answer(lambda: recording.mocked(spec, mocks))
            with spec.running(fn):
                return recording.returned(spec, fn(*args, **kwargs))

    async def traced_async(*args: Any, **kwargs: Any) -> Any:
        trace = _recording_trace(spec)
        if trace is None:
            return await fn(*args, **kwargs)
        with _Recording(trace, spec.begin(trace, args, kwargs)) as recording:
            if mocks := mocks_for(trace, recording.call):
                return spec.answer(lambda: recording.mocked(spec, mocks))
            with spec.running(fn):
                return recording.returned(spec, await fn(*args, **kwargs))

    # A real function, so that any framework reads its signature and docstring as before.
    wrapper = functools.wraps(fn)(traced_async if is_async(fn) else traced)
    package = str(getattr(fn, "__module__", None)).partition(".")[0]
    # A framework does not become part of the app by defining a tool.
    tool_packages.add("<framework>" if package in (*_FRAMEWORKS, "evalgate") else package)
    return cast(F, spec.mark(wrapper))


def tool_of(obj: object) -> Tool | None:
    """Find the tool behind a `@tool` function, method, partial or decorated function."""
    fn = without_partial(obj)
    # Not a plain getattr: `obj` may be any module-level value, such as a lazy proxy.
    fn = fn.__func__ if type(fn) is MethodType else fn
    marked = inspect.getattr_static(fn, TOOL_MARK, None)
    return marked if isinstance(marked, Tool) else None


def already_recorded(fn: object) -> AbstractContextManager[None]:
    """Keep `@tool` from recording a call that its caller records. Other decorators still run."""
    return recorded_by_caller(*filter(None, [tool_of(fn)]))


@contextmanager
def recorded_by_caller(*tools: Tool) -> Iterator[None]:
    token = _recorded.set(tools)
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
    return None if any(each is spec for each in _recorded.get()) else trace


@dataclass
class _Recording:
    trace: Trace
    call: ToolCall

    def __enter__(self) -> "_Recording":
        return self

    def returned(self, spec: Tool, value: Any) -> Any:
        self.trace.end(self.call, spec.result(value))
        return value

    def mocked(self, spec: Tool, mocks: MockServer) -> Any:
        output = mocks.serve(self.trace, self.call)
        self.trace.end(self.call, snapshot(output))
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
