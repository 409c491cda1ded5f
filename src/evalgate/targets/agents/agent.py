"""Defines an agent (a model, a system prompt and tools) and its Runtype-compatible hash."""

import hashlib
from collections.abc import Collection, Container
from decimal import Decimal

from evalgate.llm.exchange import Message
from evalgate.llm.seeding import messages_from_wire
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, readable
from evalgate.schema.text import quote, shorten
from evalgate.targets.agents.loop import ToolLoop
from evalgate.targets.base import DefinedTarget, Runtime, TakeTurn, TurnInput
from evalgate.targets.binding import refuse_near_misses
from evalgate.targets.flows.steps import Stepper
from evalgate.targets.templates import TURN_VARIABLES, check_paths, turn_variables
from evalgate.targets.unasked import Unasked
from evalgate.tracing.trace import Trace

_MAX_ARRAY_INDEX = 2**32 - 2
_HASHED_KEYS: tuple[str, ...] = ("name", "description", "icon", "config")
_TURN_NAMES = ("message", "input")


class Agent(DefinedTarget):
    type = "agent"

    def __init__(self, name: str, loop: ToolLoop, labels: JsonObject) -> None:
        self.name = name
        self.loop = loop
        self._labels = labels
        self._in_prompt = {path[0] for path in loop.paths}

    @property
    def definition(self) -> JsonObject:
        return {"name": self.name, **self._labels, "config": self.loop.config()}

    def _hash(self, definition: JsonObject) -> str:
        return agent_hash(definition)

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        self.loop.prepare(runtime, replay)

    def tool_names(self, runtime: Runtime) -> Collection[str]:
        return self.loop.tools

    def refuse_misspelt(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> None:
        # A lone variable is the user's turn, whatever its name.
        spoken = self._turn_variables(variables, messages_from_wire(messages))
        taken = {*self._in_prompt, *(spoken if len(spoken) == 1 else ())}
        spare = [name for name in variables if name not in taken and name not in meant]
        if not variables.keys() & _TURN_NAMES:
            refuse_near_misses(spare, _TURN_NAMES, f"the agent {self.name!r}")

    def refuse_unasked(
        self,
        variables: JsonObject,
        messages: list[JsonObject],
        unasked: Unasked,
        named: Container[str] = (),
    ) -> None:
        """Refuse a turn made of leftovers. `named` are those that a flow around it uses."""
        spoken = self._turn_variables(variables, messages_from_wire(messages))
        left = [name for name in unasked.names if name not in self._in_prompt]
        sent = [name for name in left if name in spoken]
        agent = f"the agent {self.name!r}"
        unasked.refuse_answers(sent, agent, "name it in the system prompt")
        if not unasked.are_columns:
            return
        if len(sent) > 1 and any(name not in named for name in sent):
            raise DefinitionError(
                f"the columns {quote(sent, 200)} would all be sent to {agent}, and one may hold "
                "the answer. Say which is the user's turn, as in load_cases(..., "
                f'variables={{"message": {quote(sent[0])}}}), or list them all in variables=.',
                path="input.variables",
            )
        for name in sent:
            turns = variables[name] if isinstance(variables[name], list) else ()
            if turns and all(isinstance(turn, dict) and "role" in turn for turn in turns):
                raise DefinitionError(
                    f"{shorten(name)!r} is a conversation, and would be sent to {agent} as one "
                    f"turn of JSON. Pass messages={quote(name)} to load_cases.",
                    path=f"input.variables.{name}",
                )
        if (
            "choices" in left
            and "choices" not in spoken
            and "choices" not in named
            and variables["choices"]
        ):
            raise DefinitionError(
                f"{agent} would be asked without the case's 'choices'. Put {{{{choices}}}} in its "
                "system prompt, or leave them out with variables=.",
                path="input.variables.choices",
            )

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        check_paths(self.loop.paths, variables, ())
        seeded = messages_from_wire(messages)
        self.opening(variables, seeded)
        taken = {*self._in_prompt, *self._turn_variables(variables, seeded)}
        return [name for name in variables if name not in taken]

    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        seeded, stepper = messages_from_wire(messages), Stepper(trace)
        # A frozen conversation already holds what the user said.
        resumes = trace.checkpoint and seeded and seeded[-1].role in ("user", "tool")
        conversation = seeded if resumes else self.opening(variables, seeded)
        first = stepper.new(self.name, "prompt")
        # From this, capture rebuilds the user's turn without the prompt being stored.
        first.memo = {"spoken": [] if resumes else self._turn_variables(variables, seeded)}
        return (await self.loop.run(stepper, first, variables, conversation)).text

    def check_turns(
        self, variables: JsonObject, messages: list[JsonObject], meant: Container[str] = ()
    ) -> list[str]:
        messages_from_wire(messages)
        check_paths(self.loop.paths, variables, TURN_VARIABLES)
        if "input" in variables and "input" not in self._in_prompt and "input" not in meant:
            raise DefinitionError(
                f"the agent {self.name!r} is sent the turns, and would never see the variable "
                "'input'. Make it the first turn, or remove it.",
                path="input.variables.input",
            )
        return [name for name in variables if name not in self._in_prompt]

    def converse(self, trace: Trace) -> TakeTurn:
        stepper, history = Stepper(trace), messages_from_wire(trace.run.messages)

        async def speak(turn: TurnInput) -> object:
            stepper.begin_turn()
            history.append(Message("user", turn.message))
            first = stepper.new(self.name, "prompt")
            answer = await self.loop.run(stepper, first, turn_variables(turn), history)
            history.extend(answer.messages)
            return answer.text

        return speak

    def opening(self, variables: JsonObject, seeded: list[Message]) -> list[Message]:
        """Build the conversation that the model is first asked to continue."""
        if spoken := self._turn_variables(variables, seeded):
            said = variables[spoken[0]] if len(spoken) == 1 else {n: variables[n] for n in spoken}
            return [*seeded, Message("user", as_text(said))]
        if all(message.role == "system" for message in seeded):
            raise DefinitionError(
                f"the agent {self.name!r} has nothing to answer. "
                'Add variables={"message": "..."}, or messages=[...].',
                path="input",
            )
        return seeded

    def _turn_variables(self, variables: JsonObject, seeded: list[Message]) -> list[str]:
        """Name the variables that make up the user's turn."""
        for name in _TURN_NAMES:
            if name in variables:
                return [name]
        if seeded and seeded[-1].role in ("user", "tool"):
            return []
        leftover = [name for name in variables if name not in self._in_prompt]
        return leftover if leftover or seeded else list(variables)


def agent_hash(definition: JsonObject) -> str:
    """Hash a definition as JavaScript serializes it, with config keys sorted and nulls dropped."""
    keys = [key for key in _HASHED_KEYS if key in definition]
    return hashlib.sha256(_js_object(definition, keys).encode(errors="surrogatepass")).hexdigest()


def _js_object(value: JsonObject, keys: list[str]) -> str:
    return "{" + ",".join(f"{readable(key)}:{_js_value(value[key])}" for key in keys) + "}"


def _js_value(value: Json) -> str:
    if isinstance(value, dict):
        return _js_object(
            value, sorted((k for k in value if value[k] is not None), key=_js_key_order)
        )
    if isinstance(value, list):
        return f"[{','.join(map(_js_value, value))}]"
    return js_number(value) if isinstance(value, float) else readable(value)


def js_number(value: float) -> str:
    """Write a number as JavaScript does."""
    if value == 0:
        return "0"
    return format(Decimal(repr(value)).normalize(), "f" if 1e-6 <= abs(value) < 1e21 else "e")


def _js_key_order(key: str) -> tuple[int, bytes]:
    """Order keys as JavaScript does: array indexes by value, then by UTF-16 code unit."""
    if (index := array_index(key)) is not None:
        return index, b""
    return _MAX_ARRAY_INDEX + 1, key.encode("utf-16-be", errors="surrogatepass")


def array_index(key: str) -> int | None:
    """Read a key that JavaScript takes for an index."""
    is_number = key.isdecimal() and len(key) <= 10 and str(int(key)) == key
    return int(key) if is_number and int(key) <= _MAX_ARRAY_INDEX else None
