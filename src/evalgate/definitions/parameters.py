"""Describes a target's input, in a form that a store can check new cases against.

It holds only names and a hash: no code, default value or prompt leaves the checkout.
"""

import inspect
import keyword
from collections.abc import Container, Iterable, Iterator

from evalgate.definitions.agent import define_agent
from evalgate.definitions.suite import Suite
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import mask_json
from evalgate.targets.agents.agent import Agent
from evalgate.targets.base import DefinedTarget, Target, TargetName
from evalgate.targets.binding import Binder, is_required
from evalgate.targets.flows.declared import CallTool, DeclaredFlow, Prompt, RunAgent
from evalgate.targets.flows.flow import Flow
from evalgate.targets.function import FunctionTarget

_TYPES = {each.__name__: each for each in (bool, int, float, str, list, dict)}


def parameters_of(suite: Suite, target: Target | TargetName | None) -> JsonObject | None:
    """Describe the input of a suite's target. None if it takes anything, or is only a name."""
    described: JsonObject
    if isinstance(target, FunctionTarget):
        described = _of_function(target.binder)
    elif isinstance(target, Flow):
        described = _of_function(target.binder)
        described["takesRest"] |= target.reads_event
        if target.reads_event:
            described["takesTurns"] = True
    elif isinstance(target, Agent):
        described = _of_templates(str(path[0]) for path in target.loop.paths)
        described["agentTools"] = list(target.loop.tools)
    elif isinstance(target, DeclaredFlow):
        described = _of_templates(n for n in target.input_names() if n != "messages")
        if not {"message", "messages"}.isdisjoint(target.input_names()):
            described["takesTurns"] = True
        described["flowTools"] = [*dict.fromkeys(_tools_of(target))]
    elif isinstance(target, Target) and not target.serves_mocks:
        described = {"named": [], "takesRest": True, "takesTurns": True, "servesMocks": False}
    else:
        return None
    if isinstance(target, DefinedTarget):
        described["definitionHash"] = target.stored_form()[1]
    # A name that the repository uses is no misspelling: a check or a fixture may read it.
    described["variables"] = sorted({n for entry in suite.entries for n in entry.case.variables})
    masked: JsonObject = mask_json(described)
    return masked


def stand_in(name: str, parameters: JsonObject) -> Target:
    """Build a target that accepts and refuses the same input. It is never run."""
    named = {p["name"]: p for p in parameters["named"]}
    named = {n: p for n, p in named.items() if n.isidentifier() and not keyword.iskeyword(n)}
    if (tools := parameters.get("agentTools")) is not None:
        prompt = " ".join(f"{{{{{each}}}}}" for each in named) or None
        return define_agent(name=name, model="openai:any", system_prompt=prompt, tools=tools)
    kinds = inspect.Parameter
    listed = [
        kinds(
            each,
            kinds.KEYWORD_ONLY,
            default=kinds.empty if given["required"] else None,
            annotation=_TYPES.get(given.get("type"), kinds.empty),
        )
        for each, given in named.items()
    ]
    if parameters["takesRest"]:
        listed.append(kinds("_" + max(named, key=len, default=""), kinds.VAR_KEYWORD))

    def function() -> None: ...

    function.__signature__ = inspect.Signature(listed)  # type: ignore[attr-defined]
    remote = _RemoteFunction(function, name)
    remote.takes_turns = bool(parameters.get("takesTurns"))
    return remote


class _RemoteFunction(FunctionTarget):
    # Whether the real target may receive a turn by other means than a named parameter.
    takes_turns = False

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> list[str]:
        return [] if self.takes_turns else super().check_turns(variables, messages, meant)

    def intercepts(self, tool_name: str, runtime: object) -> bool:
        """Accept every mock: the tools are known only where the code is."""
        return True


def _tools_of(flow: DeclaredFlow) -> Iterator[str]:
    """Yield the tools of a flow's enabled steps, less those of agents that it only names."""
    for action in (step.action for step in flow.steps if step.enabled):
        if isinstance(action, CallTool):
            yield action.tool.name
        elif isinstance(action, Prompt):
            yield from action.loop.tools
        elif isinstance(action, RunAgent) and action.agent:
            yield from action.agent.loop.tools


def _of_function(binder: Binder) -> JsonObject:
    named = []
    for name, parameter in binder.parameters.items():
        annotation = binder.annotations.get(name)
        kind = next((key for key, each in _TYPES.items() if annotation is each), None)
        named.append({"name": name, "required": is_required(parameter), "type": kind})
    return {"named": named, "takesRest": binder.takes_rest}


def _of_templates(names: Iterable[str]) -> JsonObject:
    named = [{"name": name, "required": True, "type": None} for name in dict.fromkeys(names)]
    return {"named": named, "takesRest": True}
