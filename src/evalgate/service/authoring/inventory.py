"""Lists the tools, instructions and variables of a suite's target."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from evalgate.definitions.suite import Suite
from evalgate.llm.exchange import ToolSpec
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Invalid
from evalgate.schema.results import TargetType
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.text import quote
from evalgate.service.context import Service
from evalgate.service.suites.targets import target_from_wire
from evalgate.store import targets
from evalgate.store.suites import SuiteRow
from evalgate.targets.agents.agent import Agent
from evalgate.targets.agents.loop import ToolLoop
from evalgate.targets.base import Target, TargetName
from evalgate.targets.flows.declared import CallTool, DeclaredFlow, Prompt, RunAgent
from evalgate.targets.tools.toolbox import Implementation, ToolRef


@dataclass(frozen=True)
class Outline:
    """The parts of a defined flow or agent, with secrets masked."""

    name: str
    type: TargetType
    definition: JsonObject
    definition_hash: str
    # Each {"name", "description", "parameters"}.
    tools: list[JsonObject]
    instructions: str
    # Those that a case must give.
    variables: list[str]
    # Whether it has only the tools' names, as the gate last sent them.
    is_partial: bool = False


def gated_outline(service: Service, connection: Connection, suite: SuiteRow) -> Outline:
    """Outline the target as the gate last ran it, if what is known here is older or missing."""
    seen = (suite.external and suite.parameters) or {}
    names, digest = seen.get("agentTools") or seen.get("flowTools"), seen.get("definitionHash")
    try:
        known = target_outline(service, connection, suite)
    except Invalid as refusal:
        if not digest or refusal.code != "NO_DEFINITION":
            raise
        known = None
    if known and (digest in (None, known.definition_hash) or _is_newer(service, connection, suite)):
        # An agent's hash leaves out part of its definition, and a flow's the agents that it names.
        listed = {tool["name"] for tool in known.tools}
        is_same = digest == known.definition_hash
        more = [_named_tool(name) for name in names or () if is_same and name not in listed]
        return replace(known, tools=known.tools + more)
    described = {tool["name"]: tool for tool in known.tools} if known else {}
    tools = [described.get(name) or _named_tool(name) for name in names or ()]
    ((kind, name),) = suite.definition["target"].items()
    return Outline(name, kind, {}, str(digest), tools, "", [], is_partial=True)


def _named_tool(name: str) -> JsonObject:
    return {"name": name, "description": "", "parameters": {"type": "object"}}


def _is_newer(service: Service, connection: Connection, suite: SuiteRow) -> bool:
    """Whether the definition here was loaded by this very command, or saved since the gate ran."""
    ((kind, name),) = suite.definition["target"].items()
    if _Parts(service, connection, suite.account, True).loaded(TargetName(kind, name), suite.name):
        return service.queue.inline
    row = targets.target_by_id(connection, suite.account, kind, suite.target_id)
    return row is not None and row.updated_at > suite.updated_at


def target_outline(service: Service, connection: Connection, suite: SuiteRow) -> Outline:
    """Outline the target that the suite would run: the code's if it is external, else the saved."""
    kind: TargetType = "agent" if suite.target_id.startswith("agent") else "flow"
    row = targets.target_by_id(connection, suite.account, kind, suite.target_id)
    assert row is not None
    parts = _Parts(service, connection, suite.account, suite.external)
    try:
        target = parts.find(TargetName(kind, row.name), suite.name)
        if isinstance(target, Agent):
            parts.add_agent(target, has_message=False)
        elif isinstance(target, DeclaredFlow):
            parts.add_flow(target)
    except ConfigError as error:
        raise Invalid(mask(str(error))) from None
    if not isinstance(target, Agent | DeclaredFlow):
        raise _no_definition(kind, row.name)
    tools = [
        {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
        for spec in parts.tools.values()
    ]
    instructions = mask("\n\n".join(dict.fromkeys(parts.prompts)))
    variables = mask_json(list(dict.fromkeys(parts.variables)))
    return Outline(row.name, kind, *target.stored_form(), mask_json(tools), instructions, variables)


def _no_definition(kind: str, name: str) -> Invalid:
    return Invalid(
        f"the {kind} {quote(name)} has no definition here to read tools and instructions from. "
        f"If it is made by define_{kind}, run `evalgate {kind}s ensure`, or load its module with "
        "--app. A function, a @flow, an http_target or a command_target has no definition.",
        "NO_DEFINITION",
    )


@dataclass
class _Parts:
    """Collects the parts of a target, finding the agents and tools that it names."""

    service: Service
    connection: Connection
    account: str
    code_first: bool
    tools: dict[str, ToolSpec] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    # A case's conversation is not among its variables.
    _provided: set[str] = field(default_factory=lambda: {"messages"})

    def find(self, wanted: TargetName, suite_name: str | None = None) -> Target | None:
        if self.code_first:
            return self.loaded(wanted, suite_name) or self._saved(wanted)
        return self._saved(wanted) or self.loaded(wanted, suite_name)

    def _saved(self, wanted: TargetName) -> Target | None:
        where = self.connection, self.account, wanted.type
        name = wanted.name
        saved = targets.target_by_id(*where, name) or targets.target_named(*where, name)
        if saved is None or not saved.definition or saved.definition.get("external"):
            return None
        return target_from_wire(wanted.type, saved.definition)

    def loaded(self, wanted: TargetName, suite_name: str | None) -> Target | None:
        # A target written inside `define_eval(...)` has no module-level name of its own.
        for suite in self._suites():
            target = suite.target
            is_wanted = TargetName(target.type, target.name) == wanted
            if suite.name == suite_name and is_wanted and isinstance(target, Target):
                return target
        return self.service.catalog.for_requests().find_target(wanted)

    def _suites(self) -> Iterator[Suite]:
        for module in self.service.catalog.modules:
            for value in list(vars(module).values()):
                members = value if type(value) in (list, tuple) else [value]
                yield from (member for member in members if type(member) is Suite)

    def add_agent(self, agent: Agent, *, has_message: bool) -> None:
        self._add_loop(agent.loop)
        self._need([str(path[0]) for path in agent.loop.paths])
        if not has_message and "input" not in self.variables:
            self._need(["message"])

    def add_flow(self, flow: DeclaredFlow) -> None:
        for step in (step for step in flow.steps if step.enabled):
            action = step.action
            self._need([str(path[0]) for path in action.paths()])
            if isinstance(action, Prompt):
                self._add_loop(action.loop)
                self.prompts.append(action.user_prompt.source)
            elif isinstance(action, CallTool):
                self._add_tool(action.tool)
            elif isinstance(action, RunAgent):
                self.add_agent(self._agent(action), has_message=action.message is not None)
            if step.variable:
                self._provided.add(step.variable)

    def _agent(self, action: RunAgent) -> Agent:
        found = action.agent or self.find(TargetName("agent", action.name))
        if not isinstance(found, Agent):
            raise _no_definition("agent", action.name)
        return found

    def _add_loop(self, loop: ToolLoop) -> None:
        if loop.system:
            self.prompts.append(loop.system.source)
        for tool in loop.tools.values():
            self._add_tool(tool)

    def _add_tool(self, tool: ToolRef) -> None:
        spec = tool.own_spec
        if spec is None and (fn := self.service.catalog.find_tool(tool.name)):
            spec = Implementation(tool.name, fn).spec
        self.tools.setdefault(tool.name, spec or ToolSpec(tool.name, "", {"type": "object"}))

    def _need(self, names: list[str]) -> None:
        self.variables += [name for name in names if name not in self._provided]
