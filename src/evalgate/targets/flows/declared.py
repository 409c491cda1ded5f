"""Runs a declared flow: steps that are data, and pass values on as variables."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterator
from typing import Any, ClassVar

from evalgate.llm.exchange import Message
from evalgate.llm.seeding import messages_from_wire
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ConfigError, DefinitionError
from evalgate.schema.jsonpath import JsonPath
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, copy_json
from evalgate.schema.run import Step, ToolCall
from evalgate.schema.text import quote
from evalgate.targets.agents.agent import Agent
from evalgate.targets.agents.loop import ToolLoop
from evalgate.targets.base import (
    DefinedTarget,
    Runtime,
    TakeTurn,
    TargetName,
    TurnInput,
    current_runtime,
)
from evalgate.targets.binding import refuse_near_misses
from evalgate.targets.flows.history import History
from evalgate.targets.flows.steps import Stepper
from evalgate.targets.model import UnusableReply, read_reply
from evalgate.targets.templates import TURN_VARIABLES, Template, check_paths, turn_variables
from evalgate.targets.tools.toolbox import ToolRef, call_tool
from evalgate.targets.unasked import Unasked
from evalgate.tracing.trace import Trace, describe_exception

_ASK_FOR_JSON = "Reply with one JSON value and nothing else."
_THE_TURN = Template("{{message}}")


@dataclass(frozen=True)
class Scope:
    """One run of a flow, or one turn of a conversation, as its steps see it."""

    stepper: Stepper
    variables: JsonObject
    # The case's conversation, unless the flow places it itself as {{messages}}.
    seeded: list[Message]
    # In a conversation, what the model steps continue in place of `seeded`.
    history: History | None = None

    def history_of(self, action: "Action") -> History | None:
        return self.history if self.history and self.history.follows(action) else None


class Action(ABC):
    type: ClassVar[str]
    asks_a_model: ClassVar[bool] = False

    @abstractmethod
    def config(self) -> JsonObject: ...

    @abstractmethod
    def paths(self) -> list[JsonPath]:
        """List the placeholders that it fills."""

    @abstractmethod
    async def run(self, scope: Scope, step: Step) -> Json:
        """Adds `step` to the trace, and returns its value."""

    def prepare(self, runtime: Runtime, replay: bool) -> None:  # noqa: B027
        """Checks keys and binds names."""

    def tool_names(self, runtime: Runtime) -> Collection[str]:
        return ()

    def continues_conversation(self, places_messages: bool) -> bool:
        """Whether its model is given the case's conversation."""
        return self.asks_a_model and not places_messages


@dataclass(eq=False, repr=False)
class Fill(Action):
    type = "template"
    key: ClassVar[str] = "template"
    template: Template

    def config(self) -> JsonObject:
        return {self.key: self.template.source}

    def paths(self) -> list[JsonPath]:
        return self.template.paths

    async def run(self, scope: Scope, step: Step) -> Json:
        async def work() -> Json:
            value = self.template.value(scope.variables)
            return value if isinstance(self, SetVariable) else as_text(value)

        return await scope.stepper.perform(step, work)


class SetVariable(Fill):
    """Fills a template and keeps the value's type, where `Fill` makes it text."""

    type = "set-variable"
    key = "value"


@dataclass(eq=False, repr=False)
class CallTool(Action):
    type = "tool-call"
    tool: ToolRef
    parameters: Template

    def config(self) -> JsonObject:
        return {"toolId": self.tool.name, "parameters": self.parameters.source}

    def paths(self) -> list[JsonPath]:
        return self.parameters.paths

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        self.tool.prepare(runtime, replay)

    def tool_names(self, runtime: Runtime) -> Collection[str]:
        return (self.tool.name,)

    async def run(self, scope: Scope, step: Step) -> Json:
        async def work() -> Json:
            step.input = self.parameters.value(scope.variables)
            call = ToolCall(self.tool.name, step.input, f"call_{step.position}")
            trace, journal = scope.stepper.trace, scope.stepper.journal
            trace.add(call)
            stand_ins = journal.stand_ins if journal.is_eval else None
            return await call_tool(trace, {self.tool.name: self.tool}, call, stand_ins)

        return await scope.stepper.perform(step, work)


@dataclass(eq=False, repr=False)
class Prompt(Action):
    type = "prompt"
    asks_a_model = True
    loop: ToolLoop
    user_prompt: Template
    previous: Template | None
    wants_json: bool

    def config(self) -> JsonObject:
        config = self.loop.config() | {"userPrompt": self.user_prompt.source}
        if self.previous:
            config["previousMessages"] = self.previous.source
        return config | {"responseFormat": "json"} if self.wants_json else config

    def paths(self) -> list[JsonPath]:
        earlier = self.previous.paths if self.previous else []
        return [*self.loop.paths, *earlier, *self.user_prompt.paths]

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        self.loop.prepare(runtime, replay)

    def tool_names(self, runtime: Runtime) -> Collection[str]:
        return self.loop.tools

    async def run(self, scope: Scope, step: Step) -> Json:
        variables = scope.variables
        prompt, history = self.user_prompt.text(variables), scope.history_of(self)
        if history:
            earlier, asked = history.earlier(self), history.asking(prompt, self.user_prompt.paths)
        else:
            given = self.previous and self.previous.value(variables)
            earlier = _conversation(given) if self.previous else scope.seeded
            asked = [Message("user", prompt)]
        instruction = _ASK_FOR_JSON if self.wants_json else ""
        answer = await self.loop.run(scope.stepper, step, variables, earlier + asked, instruction)
        try:
            value = read_reply(answer.text) if self.wants_json else answer.text
        except UnusableReply as error:
            answer.step.error = describe_exception(error)
            raise UnusableReply(f"in the step {step.name!r}, {error}") from None
        if history:
            history.note(self, asked, answer, value)
        return value

    def continues_conversation(self, places_messages: bool) -> bool:
        if self.previous is None:
            return not places_messages
        return isinstance(self.previous.source, str) and self.previous.paths == [("messages",)]


def _conversation(value: Json) -> list[Message]:
    if not isinstance(value, list) or not all(isinstance(m, dict) and "role" in m for m in value):
        raise DefinitionError(f"previousMessages must be a list of messages; got {quote(value)}")
    return messages_from_wire(value)


@dataclass(eq=False, repr=False)
class RunAgent(Action):
    type = "execute-agent"
    asks_a_model = True
    name: str
    # None when it is given by name.
    agent: Agent | None
    message: Template | None
    prepared: Agent | None = None

    def config(self) -> JsonObject:
        return {"agentId": self.name} | ({"message": self.message.source} if self.message else {})

    def paths(self) -> list[JsonPath]:
        known = self.agent or self.prepared
        return [*(known.loop.paths if known else ()), *(self.message.paths if self.message else ())]

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        self.prepared = self._bound(runtime)
        self.prepared.prepare(runtime, replay)

    def tool_names(self, runtime: Runtime) -> Collection[str]:
        return self._bound(runtime).loop.tools

    async def run(self, scope: Scope, step: Step) -> Json:
        async def work() -> Json:
            agent = self._bound(current_runtime())
            if history := scope.history_of(self):
                message = self.message or _THE_TURN
                asked = history.asking(message.text(scope.variables), message.paths)
                opening = history.earlier(self) + asked
            else:
                said = {"message": self.message.text(scope.variables)} if self.message else None
                opening = agent.opening(said or scope.variables, scope.seeded)
            step.input = {"agent": self.name}
            first = scope.stepper.new(agent.name, "prompt")
            answer = await agent.loop.run(scope.stepper, first, scope.variables, opening)
            if history:
                history.note(self, asked, answer, answer.text)
            return answer.text

        return await scope.stepper.perform(step, work)

    def _bound(self, runtime: Runtime) -> Agent:
        found = self.agent or runtime.resolver.find_target(TargetName("agent", self.name))
        if not isinstance(found, Agent):
            raise ConfigError(
                f"no agent is named {self.name!r}. Give the step the agent itself, or define it "
                "at module level in a suite file or an --app module."
            )
        return found


@dataclass(frozen=True)
class DeclaredStep:
    name: str
    action: Action
    # Where its value goes.
    variable: str | None = None
    id: str | None = None
    enabled: bool = True

    def to_wire(self) -> JsonObject:
        config = copy_json(self.action.config())
        if self.variable:
            key = "variableName" if isinstance(self.action, SetVariable) else "outputVariable"
            config[key] = self.variable
        wire: JsonObject = {"type": self.action.type, "name": self.name, "config": config}
        if self.id:
            wire["id"] = self.id
        return wire if self.enabled else wire | {"enabled": False}


class DeclaredFlow(DefinedTarget):
    def __init__(self, name: str, steps: list[DeclaredStep], labels: JsonObject) -> None:
        self.name = name
        self.steps = steps
        # Suites, which are defined a layer above this one.
        self.evals: tuple[Any, ...] = ()
        self._labels = labels
        self._enabled = [step for step in steps if step.enabled]

    @property
    def definition(self) -> JsonObject:
        return {"name": self.name, **self._labels, "steps": [s.to_wire() for s in self.steps]}

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        for step in self._enabled:
            step.action.prepare(runtime, replay)

    def tool_names(self, runtime: Runtime) -> Collection[str]:
        return {name for step in self._enabled for name in step.action.tool_names(runtime)}

    def input_names(self) -> Iterator[str]:
        """Yield each variable that a step reads before any step has set it."""
        produced: set[str | None] = set()
        for step in self._enabled:
            yield from (str(path[0]) for path in step.action.paths() if path[0] not in produced)
            produced.add(step.variable)

    def refuse_misspelt(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> None:
        read = {path[0] for step in self._enabled for path in step.action.paths()}
        unfilled = set(self.input_names()) - {*variables, *(["messages"] if messages else ())}
        spare = {n: value for n, value in variables.items() if n not in read and n not in meant}
        refuse_near_misses(spare, unfilled, f"the flow {self.name!r}")
        for action in (step.action for step in self._enabled):
            if not isinstance(action, RunAgent) or action.message:
                continue
            if agent := action.agent or action.prepared:
                agent.refuse_misspelt(variables, messages, variables.keys() - spare.keys())

    def refuse_unasked(
        self, variables: JsonObject, messages: list[JsonObject], unasked: Unasked
    ) -> None:
        named = {str(path[0]) for step in self._enabled for path in step.action.paths()}
        scope, seeded = dict(variables), [] if self._places_messages() else messages
        for step in self._enabled:
            action = step.action
            if (
                isinstance(action, RunAgent)
                and not action.message
                and (agent := action.agent or action.prepared)
            ):
                agent.refuse_unasked(scope, seeded, unasked, named)
            if step.variable:
                scope[step.variable] = None
                unasked = unasked._replace(names=[n for n in unasked.names if n != step.variable])

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        messages_from_wire(messages)
        given = self._variables(variables, messages)
        produced: set[str] = set()
        taken: set[str | int] = set()
        for step in self._enabled:
            action = step.action
            try:
                check_paths(action.paths(), given, produced)
            except DefinitionError as error:
                raise error.within(f"step {step.name!r}") from None
            taken.update(path[0] for path in action.paths())
            if isinstance(action, RunAgent) and not (
                action.message and (action.agent or action.prepared)
            ):
                taken.update(variables)
            if action.asks_a_model:
                taken.add("messages")
            if step.variable:
                produced.add(step.variable)
        offered = [*variables, "messages"] if messages else variables
        return [name for name in offered if name not in taken]

    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        seeded = [] if self._places_messages() else messages_from_wire(messages)
        return await self._run(Scope(Stepper(trace), self._variables(variables, messages), seeded))

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> list[str]:
        wanted = set(self.input_names())
        if not (wanted & {"message", "messages"} or self._continuing()):
            raise DefinitionError(
                f"the flow {self.name!r} could not receive the turns: no step uses {{{{message}}}} "
                "or {{messages}}. Put {{message}} where the user's turn goes.",
                path="input.turns",
            )
        given = variables | dict.fromkeys(TURN_VARIABLES, "")
        so_far = [*messages, {"role": "user", "content": ""}]
        self.refuse_misspelt(given, so_far, {*TURN_VARIABLES, *filter(meant.__contains__, given)})
        try:
            unused = self.check_input(given, so_far)
        except DefinitionError as error:
            if "message" in wanted or wanted <= {*given, "messages"}:
                raise
            raise DefinitionError(
                f"{error} The user's turn is {{{{message}}}}.", path=error.path
            ) from None
        messages_from_wire(messages)
        return [name for name in unused if name in variables]

    def converse(self, trace: Trace) -> TakeTurn:
        stepper = Stepper(trace)
        history = History(self._continuing(), messages_from_wire(trace.run.messages))

        async def speak(turn: TurnInput) -> object:
            stepper.begin_turn()
            history.begin_turn(turn.message)
            variables = self._variables(turn_variables(turn), turn.messages)
            reply = await self._run(Scope(stepper, variables, [], history))
            history.end_turn(reply)
            return reply

        return speak

    async def _run(self, scope: Scope) -> Json:
        value = None
        for step in self._enabled:
            entry = scope.stepper.new(step.name, step.action.type, step.id)
            value = await step.action.run(scope, entry)
            if step.variable:
                scope.variables[step.variable] = value
                if scope.history:
                    action = step.action
                    scope.history.assign(step.variable, action.paths(), action.asks_a_model)
        return value

    def _continuing(self) -> list[Action]:
        """List the steps whose model is given the conversation."""
        places, actions = self._places_messages(), []
        for step in self._enabled:
            if step.action.continues_conversation(places):
                actions.append(step.action)
            # From here on, {{messages}} is what the flow has made of it.
            if places and step.variable == "messages":
                break
        return actions

    def _places_messages(self) -> bool:
        return any(path[0] == "messages" for s in self._enabled for path in s.action.paths())

    def _variables(self, variables: JsonObject, messages: list[JsonObject]) -> JsonObject:
        if not self._places_messages():
            return variables
        return variables | {"messages": messages or variables.get("messages", [])}
