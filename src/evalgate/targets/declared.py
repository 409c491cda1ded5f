"""A flow that is data: steps that run in order and pass values on as variables."""

from collections.abc import Collection, Container
from dataclasses import dataclass
from typing import Any

from evalgate.llm.seeding import messages_from_wire
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject, copy_json
from evalgate.schema.trace import Trace
from evalgate.targets.binding import refuse_near_misses
from evalgate.targets.defined import DefinedTarget
from evalgate.targets.flowsteps import Action, RunAgent, Scope, SetVariable
from evalgate.targets.runtime import Runtime
from evalgate.targets.stepper import Stepper
from evalgate.targets.templates import check_paths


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

    def refuse_misspelt(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> None:
        filled = {*variables, *(["messages"] if messages else ())}
        read: set[str] = set()
        unfilled: set[str] = set()
        for step in self._enabled:
            read.update(str(path[0]) for path in step.action.paths())
            unfilled |= read - filled
            if step.variable:
                filled.add(step.variable)
        spare = {n: value for n, value in variables.items() if n not in read and n not in meant}
        refuse_near_misses(spare, unfilled, f"the flow {self.name!r}")
        for action in (step.action for step in self._enabled):
            if not isinstance(action, RunAgent) or action.message:
                continue
            if agent := action.agent or action.prepared:
                agent.refuse_misspelt(variables, messages, variables.keys() - spare.keys())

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
        scope = Scope(Stepper(trace), self._variables(variables, messages), seeded)
        value = None
        for step in self._enabled:
            entry = scope.stepper.new(step.name, step.action.type, step.id)
            value = await step.action.run(scope, entry)
            if step.variable:
                scope.variables[step.variable] = value
        return value

    def _places_messages(self) -> bool:
        return any(path[0] == "messages" for s in self._enabled for path in s.action.paths())

    def _variables(self, variables: JsonObject, messages: list[JsonObject]) -> JsonObject:
        if not self._places_messages():
            return variables
        return variables | {"messages": messages or variables.get("messages", [])}
