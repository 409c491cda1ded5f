"""Reads an agent, from `define_agent` or from the wire form."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from evalgate.definitions.fields import (
    Fields,
    camel_case,
    inside,
    is_count,
    is_list,
    is_number,
    is_object,
    is_text,
    template,
)
from evalgate.llm.exchange import ToolSpec
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import JsonObject, strict_json
from evalgate.schema.text import shorten
from evalgate.targets.agents.agent import Agent
from evalgate.targets.agents.loop import DEFAULT_MAX_TURNS, ToolLoop
from evalgate.targets.tools.tool import tool_of
from evalgate.targets.tools.toolbox import ToolRef
from evalgate.tracing.workers import function_name

_PARAMETERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "temperature": (lambda value: is_number(value) and value >= 0, "a number, 0 or more"),
    "maxTokens": (is_count, "a whole number, 1 or more"),
    "topP": (lambda value: is_number(value) and 0 <= value <= 1, "a number from 0 to 1"),
    "seed": (lambda value: type(value) is int, "a whole number"),
}
# Parts of a request that are not parameters, and what to do instead.
_NOT_PARAMS = {
    "model": "use model",
    "tools": "use tools",
    "stream": "replies are read whole",
    "background": "replies are read whole",
    **dict.fromkeys(("system", "instructions", "systemInstruction"), "use the system prompt"),
    **dict.fromkeys(("messages", "input", "contents"), "the conversation comes from the case"),
}


def define_agent(
    *,
    name: str,
    model: str,
    system_prompt: str | None = None,
    tools: Iterable[Callable[..., Any] | str] = (),
    max_turns: int = DEFAULT_MAX_TURNS,
    temperature: float | None = None,
    max_tokens: int | None = None,
    params: Mapping[str, Any] | None = None,
    **unknown: object,
) -> Agent:
    """Validates an agent and returns it. Nothing is run or stored."""
    refuse_unknown_keys(unknown, ("name", "model", *(define_agent.__kwdefaults__ or ())))
    config = {
        "model": model,
        "systemPrompt": system_prompt,
        "tools": list(tools) if isinstance(tools, Iterator) else tools,
        "maxTurns": max_turns,
        "temperature": temperature,
        "maxTokens": max_tokens,
        "params": params,
    }
    return _agent({"name": name, "config": config})


def agent_from_wire(definition: Mapping[str, Any]) -> Agent:
    """Read an agent's wire form. Its tools are names, bound where it runs."""
    return _agent(strict_json(definition, "the agent"))


def _agent(given: object) -> Agent:
    fields = Fields(given, "an agent")
    name = fields.text("name", required=True)
    with inside("", f"agent {shorten(name)!r}"):
        labels = fields.labels("description", "icon")
        settings = fields.take("config", is_object, "an object", required=True)
        fields.finish()
        with inside("config"):
            config = Fields(settings, "config")
            loop = read_loop(config)
            config.finish()
    return Agent(name, loop, labels)


def read_loop(config: Fields) -> ToolLoop:
    """Takes the fields that an agent shares with a prompt step."""
    model = config.take("model", is_text, 'text such as "openai:gpt-5.4-mini"', required=True)
    system = config.optional_text("systemPrompt")
    params = _params(config)
    parameters: JsonObject = {}
    for key, (fits, wanted) in _PARAMETERS.items():
        if (value := config.take(key, fits, wanted)) is not None:
            parameters[key] = int(value) if value == int(value) else value
    config.take(
        "reasoning", lambda value: value is False, "left out: set reasoning_effort in params"
    )
    config.take("errorHandling", lambda value: value == "fail", '"fail", the only one supported')
    listed = config.take("tools", lambda v: is_list(v) or is_object(v), "a list of tools")
    with inside("tools"):
        tools = _tools(listed or ())
    prompt = template(system, "systemPrompt") if system else None
    turns: int | None = config.take("maxTurns", is_count, "a whole number, 1 or more")
    nested = config.take("loopConfig", is_object, "an object")
    with inside("loopConfig"):
        loop = Fields(nested or {}, "loopConfig")
        turns = loop.take("maxTurns", is_count, "a whole number, 1 or more") or turns
        loop.finish()
    return ToolLoop(model, prompt, tools, turns or DEFAULT_MAX_TURNS, parameters, params)


def _params(config: Fields) -> JsonObject:
    """Take `params`. One that has a field of its own is moved there, and is checked as that."""
    given = config.take("params", is_object, 'an object such as {"reasoning_effort": "low"}')
    params: JsonObject = {}
    for key, value in strict_json(given or {}, "params").items():
        if value is None:
            continue
        path, field = f"params.{key}", camel_case(key)
        if key in _NOT_PARAMS:
            raise DefinitionError(f"params cannot set {key}: {_NOT_PARAMS[key]}", path=path)
        if field not in _PARAMETERS:
            params["reasoning_effort" if field == "reasoningEffort" else key] = value
        elif config.left.get(field) in (None, value):
            config.left[field] = value
        else:
            raise DefinitionError(f"{key} is both in params and beside it; keep one", path=path)
    return params


def tool_ref(given: object) -> ToolRef:
    if isinstance(given, str) and (name := given.removeprefix("tool:")).strip():
        return ToolRef(name)
    if callable(given):
        marked = tool_of(given)
        if own_name := marked.name if marked else function_name(given):
            return ToolRef(own_name, given)
        raise DefinitionError('a lambda has no name; write tool(name="...")(lambda ...)')
    raise DefinitionError(
        f"a tool is a function (uncalled) or its name; got {shorten(repr(given))}"
    )


def _tools(given: Any) -> dict[str, ToolRef]:
    groups = {"": given}
    if is_object(given):
        fields = Fields(given, "tools")
        groups = {key: fields.take(key, is_list, "a list") for key in ("runtimeTools", "toolIds")}
        fields.finish()
    tools: dict[str, ToolRef] = {}
    for key, entries in groups.items():
        for index, entry in enumerate(entries or ()):
            with inside(f"{key}[{index}]"):
                tool = _declared_tool(entry) if is_object(entry) else tool_ref(entry)
                if tools.setdefault(tool.name, tool) is not tool:
                    raise DefinitionError(f"two tools are named {shorten(tool.name)!r}; keep one")
    return tools


def _declared_tool(given: object) -> ToolRef:
    fields = Fields(given, "a tool")
    name = fields.text("name", required=True)
    description = fields.optional_text("description") or ""
    schema = fields.take("parametersSchema", is_object, "a JSON schema")
    fields.take("toolType", lambda value: value == "local", '"local", the only one supported')
    fields.take("config", lambda value: value == {}, "empty for a local tool")
    fields.finish()
    parameters = {"type": "object"} if schema is None else strict_json(schema, "parametersSchema")
    return ToolRef(name, declared=ToolSpec(name, description, parameters))
