"""Defines `mockable`, which copies a framework's tools so that they are traced and mocked.

No framework is imported: a tool is known by the names of its classes. Each copy is intercepted
at the tool's own function, so that the framework still validates, approves and handles errors.
The call is recorded with the model's own arguments, which the framework has by then converted.
"""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from types import CellType, FunctionType
from typing import Any, TypeVar, get_args, overload

from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, parse_json
from evalgate.schema.run import ToolCall
from evalgate.targets.tools.declared import declare_copy
from evalgate.targets.tools.mocks import MockedError
from evalgate.targets.tools.tool import (
    Tool,
    given_arguments,
    intercept,
    is_from_a_framework,
    recorded_by_caller,
    tool_of,
)
from evalgate.tracing.threads import carry
from evalgate.tracing.trace import Trace, snapshot
from evalgate.tracing.workers import without_partial

T = TypeVar("T")
# Raised by a tool that waits for a person. It is run again from its start once they answer.
_PAUSES = ("GraphInterrupt", "ApprovalRequired")

_asked: ContextVar[tuple[Tool, Mapping[str, Any]] | None] = ContextVar(
    "evalgate_asked_tool", default=None
)
carry(_asked)


@overload
def mockable(tools: Mapping[str, T], /) -> dict[str, T]: ...
@overload
def mockable(tools: list[T] | tuple[T, ...] | Iterator[T], /) -> list[T]: ...
@overload
def mockable(tools: T, /) -> T: ...
def mockable(tools: Any, /) -> Any:
    """Copy tools so that their calls join the current run and take its mocks, as a `@tool`'s do.

    It takes the tools of LangChain, the OpenAI Agents SDK or pydantic-ai, or plain functions: a
    list, a dict by name, or one. The originals are unchanged, so give the app what is returned.
    """
    if isinstance(tools, Mapping):
        return {name: _copy(each, f"tools[{name!r}]", name) for name, each in tools.items()}
    # A LangChain tool is a pydantic model, and so iterable.
    if isinstance(tools, Iterable) and not (isinstance(tools, str) or hasattr(tools, "model_copy")):
        return [_copy(each, f"tools[{index}]") for index, each in enumerate(tools)]
    return _copy(tools, "its argument")


def _copy(given: Any, where: str, key: object = None) -> Any:
    if _is_a(given, "langchain_core", "BaseTool"):
        return _langchain_tool(given)
    if _is_a(given, "agents", "FunctionTool"):
        return _agents_tool(given)
    if _is_a(given, "pydantic_ai", "Tool"):
        return _pydantic_ai_tool(given, given.name)
    if _is_a(given, "pydantic_ai", "AbstractToolset"):
        return _pydantic_ai_toolset(given, where, lambda name: name)
    if callable(given) and not isinstance(given, type) and not is_from_a_framework(type(given)):
        return _function(given, where, key)
    raise _refusal(given, where)


def _is_a(value: object, package: str, name: str) -> bool:
    return any(
        kind.__name__ == name and str(kind.__module__).partition(".")[0] == package
        for kind in type(value).__mro__
    )


def _refusal(given: object, where: str) -> DefinitionError:
    what = f"the class {given.__name__}" if isinstance(given, type) else type(given).__name__
    return DefinitionError(
        f"mockable() cannot intercept {where} ({what}). It takes functions, and the function tools "
        "of LangChain, the OpenAI Agents SDK and pydantic-ai. Give the agent a hosted or other "
        "tool beside them, as in [*mockable(tools), other]: it cannot be mocked."
    )


@dataclass(frozen=True)
class _Copy(Tool):
    """A tool that a framework calls."""

    # Whether its function returns LangChain's pair of content and artifact.
    has_artifact: bool = False
    mocked_error: type[MockedError] = MockedError

    @contextmanager
    def asked(self, arguments: object) -> Iterator[None]:
        """Note the model's arguments for a call that the framework is about to make."""
        token = _asked.set((self, arguments) if isinstance(arguments, Mapping) else None)
        try:
            with recorded_by_caller():
                yield
        finally:
            _asked.reset(token)

    def around(self, fn: Callable[..., Any], *, is_gated: bool = False) -> Callable[..., Any]:
        wrapper = intercept(self, fn)
        declare_copy(self.name, wrapper, is_gated=is_gated)
        return wrapper

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> JsonObject:
        asked = _asked.get()
        if asked and asked[0] is self:
            return given_arguments(asked[1])
        return super().arguments(args, kwargs)

    def begin(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
        for call in trace.executed:
            is_paused = call.name == self.name and (call.error or "").startswith(_PAUSES)
            if is_paused and call.args == self.arguments(args, kwargs):
                trace.executed.remove(call)
                break
        return super().begin(trace, args, kwargs)

    def running(self, fn: Callable[..., Any]) -> AbstractContextManager[None]:
        # One call may pass through the tool's async and sync forms, and a `@tool` of its name.
        inner = tool_of(fn)
        own = [self] if (asked := _asked.get()) and asked[0] is self else []
        return recorded_by_caller(*own, *([inner] if inner and inner.name == self.name else []))

    def result(self, value: object) -> Json:
        if self.has_artifact and isinstance(value, tuple) and value:
            value = value[0]
        if _is_a(value, "langgraph", "Command"):
            update = getattr(value, "update", None)
            said = update.get("messages") if isinstance(update, dict) else None
            value = said[-1] if isinstance(said, list) and said else value
        for package, name, field in (
            ("langchain_core", "ToolMessage", "content"),
            ("pydantic_ai", "ToolReturn", "return_value"),
        ):
            value = getattr(value, field) if _is_a(value, package, name) else value
        return snapshot(value)

    @functools.cached_property
    def result_adapter(self) -> Any:
        # A mock gives what the model is to read, and not the framework's envelope for it.
        is_wrapped = self.has_artifact or _names_a_framework(self.annotations.get("return"))
        return None if is_wrapped else super().result_adapter

    def answer(self, serve: Callable[[], Any]) -> Any:
        try:
            output = serve()
        except MockedError as error:
            raise self.mocked_error(*error.args) from None
        return (output, None) if self.has_artifact else output


def _names_a_framework(annotation: Any) -> bool:
    return is_from_a_framework(annotation) or any(map(_names_a_framework, get_args(annotation)))


def _spec(name: str, fn: Callable[..., Any], **options: Any) -> _Copy:
    return _Copy(name, fn, inspect.signature(fn), **options)


def _is_copied(fn: object, name: str) -> bool:
    spec = tool_of(fn)
    return isinstance(spec, _Copy) and spec.name == name


def _function(fn: Callable[..., Any], where: str, key: object) -> Callable[..., Any]:
    own = tool_of(fn)
    name = key if isinstance(key, str) else own.name if own else None
    name = name or getattr(fn, "__name__", None) or getattr(without_partial(fn), "__name__", None)
    if not isinstance(name, str) or not name or name == "<lambda>":
        raise DefinitionError(
            f'mockable(): {where} has no name. Name it, as in mockable({{"look_up": function}}).'
        )
    if own and own.name == name:
        return fn
    wrapper = _spec(name, fn).around(fn)
    if not hasattr(fn, "__name__"):
        wrapper.__name__ = wrapper.__qualname__ = name
        wrapper.__doc__ = inspect.getdoc(without_partial(fn))
    return wrapper


def _langchain_tool(tool: Any) -> Any:
    kind: Any = type(tool)
    if _is_a(tool, "langchain_core", "StructuredTool") or _is_a(tool, "langchain_core", "Tool"):
        holds_functions = all(is_from_a_framework(fn) for fn in (kind._run, kind._arun))
    else:
        holds_functions = False
    if holds_functions:
        found = {key: fn for key in ("func", "coroutine") if (fn := getattr(tool, key))}
    else:
        # The default `_arun` calls `_run`, and LangChain tests whether it has been replaced.
        is_default = kind._arun.__qualname__ == "BaseTool._arun"
        found = {"_run": kind._run} | ({} if is_default else {"_arun": kind._arun})
    first = next(iter(found.values()), kind._run)
    if _is_copied(first, tool.name):
        return tool
    spec = _spec(
        tool.name,
        first,
        has_artifact=tool.response_format == "content_and_artifact",
        mocked_error=_langchain_error(),
    )
    wrappers = {key: spec.around(fn) for key, fn in found.items()}

    def asked(self: Any, given: object) -> AbstractContextManager[None]:
        if isinstance(given, dict):
            return spec.asked(self._filter_injected_args(given))
        return spec.asked({next(iter(self.args), "input"): given})

    def run(self: Any, tool_input: object, *args: Any, **kwargs: Any) -> Any:
        with asked(self, tool_input):
            return kind.run(self, tool_input, *args, **kwargs)

    async def arun(self: Any, tool_input: object, *args: Any, **kwargs: Any) -> Any:
        with asked(self, tool_input):
            return await kind.arun(self, tool_input, *args, **kwargs)

    methods = {"run": run, "arun": arun} | ({} if holds_functions else wrappers)
    twin = tool.model_copy(update=wrappers if holds_functions else None)
    namespace = {"__module__": kind.__module__, "__doc__": kind.__doc__, **methods}
    object.__setattr__(twin, "__class__", type(kind)(kind.__name__, (kind,), namespace))
    return twin


@functools.cache
def _langchain_error() -> type[MockedError]:
    """Make the error of a mock one that `handle_tool_error` handles."""
    handled = sys.modules["langchain_core.tools.base"].ToolException
    return type("MockedError", (MockedError, handled), {"__module__": __name__})


def _agents_tool(tool: Any) -> Any:
    twin = copy.copy(tool)
    # The SDK's own invoker turns an exception into text for the model. Intercept inside it.
    if hasattr(twin.on_invoke_tool, "_invoke_tool_impl"):
        holder, slot = copy.copy(twin.on_invoke_tool), "_invoke_tool_impl"
        twin.on_invoke_tool = holder
    else:
        holder, slot = twin, "on_invoke_tool"
    original = getattr(holder, slot)
    if _is_copied(original, tool.name):
        return twin
    is_gated = bool(getattr(tool, "needs_approval", 0) or getattr(tool, "tool_input_guardrails", 0))

    async def awaited(context: object, arguments: str) -> Any:
        return await original(context, arguments)

    # `function_tool` keeps its function in a closure, between the checks of its input and output.
    names = original.__code__.co_freevars if type(original) is FunctionType else ()
    if is_from_a_framework(original) and "the_func" in names:
        cells = dict(zip(names, original.__closure__, strict=True))
        spec = _spec(tool.name, cells["the_func"].cell_contents)
        cells["the_func"] = CellType(spec.around(spec.fn, is_gated=is_gated))
        inner: Any = FunctionType(
            original.__code__, original.__globals__, closure=tuple(cells.values())
        )
    else:
        spec = _spec(tool.name, awaited)
        inner = spec.around(awaited, is_gated=is_gated)

    @functools.wraps(original)
    async def invoke(context: object, arguments: str) -> Any:
        given: Json = {}
        with suppress(ValueError, DefinitionError):
            given = parse_json(arguments)
        with spec.asked(given if isinstance(given, dict) else {}):
            return await inner(context, arguments)

    setattr(holder, slot, spec.mark(invoke))
    return twin


def _pydantic_ai_tool(tool: Any, name: str) -> Any:
    twin, schema = copy.copy(tool), copy.copy(tool.function_schema)
    if _is_copied(schema.function, name):
        return twin
    spec = _spec(name, schema.function)
    is_gated = bool(tool.requires_approval or getattr(tool, "args_validator", None))
    twin.function = schema.function = spec.around(schema.function, is_gated=is_gated)

    async def call(validated: dict[str, Any], context: Any) -> Any:
        with spec.asked(_pydantic_ai_arguments(context) or validated):
            return await type(schema).call(schema, validated, context)

    schema.call, twin.function_schema = call, schema
    return twin


def _pydantic_ai_arguments(context: Any) -> JsonObject | None:
    """Find the arguments that the model wrote, unless an approval may have replaced them."""
    for message in () if context.tool_call_approved else reversed(context.messages):
        for part in message.parts:
            if part.part_kind == "tool-call" and part.tool_call_id == context.tool_call_id:
                arguments: JsonObject = part.args_as_dict()
                return arguments
    return None


def _pydantic_ai_toolset(toolset: Any, where: str, shown: Callable[[str], str]) -> Any:
    """Copy a toolset. `shown` gives the name under which the model sees one of its tools."""
    twin = copy.copy(toolset)

    def renamed(name: str) -> str:
        if _is_a(toolset, "pydantic_ai", "PrefixedToolset"):
            name = f"{toolset.prefix}_{name}"
        elif _is_a(toolset, "pydantic_ai", "RenamedToolset"):
            name = next((new for new, old in toolset.name_map.items() if old == name), name)
        return shown(name)

    if _is_a(toolset, "pydantic_ai", "FunctionToolset"):
        twin.tools = {key: _pydantic_ai_tool(t, shown(key)) for key, t in toolset.tools.items()}
    elif _is_a(toolset, "pydantic_ai", "WrapperToolset"):
        twin.wrapped = _pydantic_ai_toolset(toolset.wrapped, where, renamed)
    elif _is_a(toolset, "pydantic_ai", "CombinedToolset"):
        twin.toolsets = [_pydantic_ai_toolset(each, where, shown) for each in toolset.toolsets]
    else:
        raise _refusal(toolset, where)
    return twin
