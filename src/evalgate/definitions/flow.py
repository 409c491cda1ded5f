"""Reads a declared flow and its steps, from `define_flow` or from the wire form."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evalgate.definitions.agent import read_loop, tool_ref
from evalgate.definitions.case import Source, caller_source
from evalgate.definitions.fields import (
    Fields,
    inside,
    is_list,
    is_number,
    is_object,
    is_text,
    template,
)
from evalgate.definitions.suite import Suite, define_eval, forget_definition
from evalgate.graders.base import snake_case
from evalgate.schema.errors import DefinitionError, refuse_unknown_keys
from evalgate.schema.jsonvalue import strict_json
from evalgate.schema.limits import MAX_STEPS
from evalgate.schema.text import shorten
from evalgate.targets.agents.agent import Agent
from evalgate.targets.base import TargetName
from evalgate.targets.flows.declared import (
    Action,
    CallTool,
    DeclaredFlow,
    DeclaredStep,
    Fill,
    Prompt,
    RunAgent,
    SetVariable,
)


def define_flow(
    *,
    name: str,
    steps: Sequence[Mapping[str, Any]],
    evals: Sequence[Suite | Mapping[str, Any]] = (),
    **unknown: object,
) -> DeclaredFlow:
    """Validates a flow and returns it. `evals` are suites whose target defaults to this flow."""
    refuse_unknown_keys(unknown, ("name", "steps", "evals"))
    flow = _flow({"name": name, "steps": steps})
    source = caller_source()
    suites: dict[str, Suite] = {}
    with inside("evals", f"flow {shorten(name)!r}"):
        if not is_list(evals):
            raise DefinitionError('evals must be a list, such as [{"cases": [...]}]')
        for index, given in enumerate(evals):
            with inside(f"[{index}]", f"evals[{index}]"):
                suite = _inline_suite(given, flow, source)
                if suites.setdefault(suite.name, suite) is not suite:
                    raise DefinitionError(
                        f"two suites are named {suite.name!r}; give one its own name", path="name"
                    )
    flow.evals = tuple(suites.values())
    return flow


def flow_from_wire(definition: Mapping[str, Any]) -> DeclaredFlow:
    """Read a flow's wire form. Its tools and agents are names, bound where it runs."""
    return _flow(strict_json(definition, "the flow"))


def _flow(given: object) -> DeclaredFlow:
    fields = Fields(given, "a flow")
    name = fields.text("name", required=True)
    with inside("", f"flow {shorten(name)!r}"):
        labels = fields.labels("description")
        steps = fields.take("steps", is_list, "a list of steps", required=True)
        fields.finish()
        return DeclaredFlow(name, _read_steps(steps), labels)


def _inline_suite(given: object, flow: DeclaredFlow, source: Source) -> Suite:
    if isinstance(given, Suite):
        suite, source = given, given.source or source
    elif isinstance(given, Mapping):
        arguments = {snake_case(str(k)): v for k, v in given.items()}
        arguments["target"] = arguments.get("target") or flow
        suite = define_eval(**arguments)
    else:
        raise DefinitionError(f"an eval is a dict or a suite, not a {type(given).__name__}")
    forget_definition(suite)
    target = flow if suite.target == TargetName("flow", flow.name) else suite.target
    return dataclasses.replace(suite, target=target, source=source)


def _read_steps(given: Sequence[object]) -> list[DeclaredStep]:
    if len(given) > MAX_STEPS:
        raise DefinitionError(f"it is past the limit of {MAX_STEPS:,} steps", path="steps")
    ordered: list[tuple[float | None, DeclaredStep]] = []
    for index, entry in enumerate(given):
        with inside(f"steps[{index}]", f"steps[{index}]"):
            fields = Fields(entry, "a step")
            order = fields.take("order", is_number, "a number")
            if index and (order is None) != (ordered[0][0] is None):
                raise DefinitionError("give every step an order, or none", path="order")
            ordered.append((order, _step(fields, index)))
    steps = [step for _, step in sorted(ordered, key=lambda pair: pair[0] or 0)]
    if not any(step.enabled for step in steps):
        raise DefinitionError("it has no enabled step, so nothing would run", path="steps")
    return steps


def _step(fields: Fields, index: int) -> DeclaredStep:
    kind = fields.text("type", required=True)
    if kind not in _READERS:
        raise DefinitionError(
            f"the step type {shorten(kind)!r} is not supported. Use one of {', '.join(_READERS)}, "
            "or write the flow in Python with @flow.",
            path="type",
        )
    if fields.left.pop("when", None) is not None:
        raise DefinitionError(
            "'when' is not supported. Write a flow with conditions in Python, with @flow.",
            path="when",
        )
    step_id = fields.optional_text("id")
    name = fields.optional_text("name") or step_id or f"{kind}-{index + 1}"
    enabled = fields.take("enabled", lambda value: isinstance(value, bool), "true or false")
    nested = fields.take("config", is_object, "an object")
    with inside("config"):
        config = Fields(nested or {}, "config")
        for key, value in fields.left.items():
            if config.left.setdefault(key, value) is not value:
                raise DefinitionError(f"{key} is both on the step and in its config", path=key)
        if kind == SetVariable.type:
            variable = config.text("variableName", also=("variable",), required=True)
        else:
            variable = config.optional_text("outputVariable")
        # Nothing watches a run as it streams, so this changes nothing.
        config.left.pop("streamOutput", None)
        action = _READERS[kind](config)
        config.finish()
    return DeclaredStep(name, action, variable, step_id, enabled is not False)


def _prompt(config: Fields) -> Action:
    loop = read_loop(config)
    prompt = config.text("userPrompt", also=("text", "prompt"), required=True)
    previous = config.take(
        "previousMessages", _is_conversation, "a list of messages, or a variable's name"
    )
    if isinstance(previous, str) and "{{" not in previous:
        previous = "{{" + previous + "}}"
    form = config.take("responseFormat", lambda v: v in ("text", "json"), '"text" or "json"')
    earlier = None if previous is None else template(previous, "previousMessages")
    return Prompt(loop, template(prompt, "userPrompt"), earlier, form == "json")


def _is_conversation(value: Sequence[object]) -> bool:
    return is_text(value) or (
        is_list(value) and all(isinstance(item, Mapping) and "role" in item for item in value)
    )


def _template(config: Fields) -> Action:
    text = config.take("template", lambda value: isinstance(value, str), "text", required=True)
    return Fill(template(text, "template"))


def _set_variable(config: Fields) -> Action:
    if "value" not in config.left:
        raise DefinitionError("value is missing", path="value")
    return SetVariable(template(config.left.pop("value"), "value"))


def _tool_call(config: Fields) -> Action:
    tool = config.take(
        "toolId",
        lambda value: is_text(value) or callable(value),
        "a tool or its name",
        also=("toolName", "tool"),
        required=True,
    )
    parameters = config.take("parameters", is_object, "an object", also=("args",))
    with inside("toolId"):
        ref = tool_ref(tool)
    return CallTool(ref, template(parameters or {}, "parameters"))


def _execute_agent(config: Fields) -> Action:
    agent = config.take(
        "agentId",
        lambda value: is_text(value) or isinstance(value, Agent),
        "an agent or its name",
        also=("agent",),
        required=True,
    )
    text = config.text("message")
    message = template(text, "message") if text else None
    if isinstance(agent, Agent):
        return RunAgent(agent.name, agent, message)
    return RunAgent(agent.removeprefix("agent:"), None, message)


_READERS: dict[str, Callable[[Fields], Action]] = {
    Prompt.type: _prompt,
    Fill.type: _template,
    SetVariable.type: _set_variable,
    CallTool.type: _tool_call,
    RunAgent.type: _execute_agent,
}
