"""Runs the tool loop: ask the model, run its calls, and ask again until it answers."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import NamedTuple

from evalgate.llm.exchange import Message, Request
from evalgate.llm.fitting import unsigned
from evalgate.llm.providers import claude
from evalgate.schema.dataclass import dataclass
from evalgate.schema.jsonpath import JsonPath
from evalgate.schema.jsonvalue import Json, JsonObject, copy_json
from evalgate.schema.run import Step, ToolCall
from evalgate.schema.text import plural, shorten
from evalgate.schema.thinking import without_thinking
from evalgate.targets.base import Runtime, current_runtime
from evalgate.targets.flows.steps import Stepper
from evalgate.targets.model import (
    PARAMETERS,
    UnusableReply,
    apply_fork,
    ask,
    current_model,
    truncation_error,
)
from evalgate.targets.templates import Template
from evalgate.targets.tools.toolbox import ToolRef, call_tools

DEFAULT_MAX_TURNS = 10


class Answer(NamedTuple):
    """How a tool loop ended."""

    step: Step
    # What it added to the conversation: tool calls and their results, and last the answer.
    messages: list[Message]

    @property
    def text(self) -> str:
        return without_thinking(self.messages[-1].text)


@dataclass(frozen=True)
class ToolLoop:
    """A model, a system prompt and tools: what an agent and a prompt step have in common."""

    model: str
    system: Template | None = None
    tools: Mapping[str, ToolRef] = field(default_factory=dict)
    max_turns: int = DEFAULT_MAX_TURNS
    # Those with a field in the wire form, by its name, and then the others.
    parameters: JsonObject = field(default_factory=dict)
    params: JsonObject = field(default_factory=dict)

    @property
    def paths(self) -> list[JsonPath]:
        return self.system.paths if self.system else []

    def config(self) -> JsonObject:
        """Return the wire form, without defaults."""
        config: JsonObject = {"model": self.model, **self.parameters}
        if self.params:
            config["params"] = copy_json(self.params)
        if self.system:
            config["systemPrompt"] = self.system.source
        if self.max_turns != DEFAULT_MAX_TURNS:
            config["loopConfig"] = {"maxTurns": self.max_turns}
        for tool in self.tools.values():
            listed = config.setdefault("tools", {})
            if spec := tool.own_spec:
                listed.setdefault("runtimeTools", []).append(
                    {
                        "name": spec.name,
                        "description": spec.description,
                        "parametersSchema": copy_json(spec.parameters),
                        "toolType": "local",
                        "config": {},
                    }
                )
            else:
                listed.setdefault("toolIds", []).append(tool.name)
        return config

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        for tool in self.tools.values():
            tool.prepare(runtime, replay)
            tool.spec(runtime)
        runtime.models.check(runtime.model_override or self.model)

    async def run(
        self,
        stepper: Stepper,
        first: Step,
        variables: JsonObject,
        conversation: list[Message],
        instruction: str = "",
    ) -> Answer:
        """Run the loop until the model answers. Each model turn is a step like `first`."""
        runtime = current_runtime()
        model = current_model(self.model)
        system = self.system.text(variables) if self.system else ""
        system = "\n\n".join(filter(None, (system, instruction)))
        specs = [tool.spec(runtime) for tool in self.tools.values()]
        params = {PARAMETERS[key]: value for key, value in self.parameters.items()} | self.params
        calls: list[ToolCall] = []
        added: list[Message] = []
        fork = None
        for turn in range(self.max_turns):
            step = stepper.new(first.name, first.type) if turn else first
            # A change made at one turn holds for the rest of the conversation.
            if change := stepper.take_fork(step):
                fork = change.over(fork)
                # From Claude 5 on, thinking is refused after any prompt but its own.
                if change.prompt is not None and claude.is_at_least(fork.model or model, 5):
                    added = [unsigned(message) for message in added]
            request = Request(model, (*conversation, *added), system or None, specs, params=params)
            said = await self._turn(stepper, step, apply_fork(request, fork), opening=not turn)
            added += said
            if not (calls := said[-1].calls):
                return Answer(step, added)
        last = shorten(", ".join(dict.fromkeys(call.name for call in calls)))
        raise UnusableReply(
            f"{first.name!r} gave no answer in {plural(self.max_turns, 'turn')}, and was still "
            f"calling {last}. Raise max_turns, or tell the model when to stop."
        )

    async def _turn(
        self, stepper: Stepper, step: Step, request: Request, *, opening: bool
    ) -> list[Message]:
        """Run one turn and its tool calls. Returns the messages to add."""
        calls: list[ToolCall] = []
        answer: Message | None = None

        async def work() -> Json:
            nonlocal answer
            reply = await ask(step, request, opening=opening)
            if reply.stop == "length":
                raise truncation_error(step, reply)
            if asked := reply.message.calls:
                turn = {"callIds": [c.id for c in asked], "native": reply.message.native}
                step.memo = (step.memo or {}) | turn
                stepper.trace.end(step, step.output)
                calls.extend(
                    ToolCall(call.name, call.args, call.id or f"call_{step.position}_{index}")
                    for index, call in enumerate(asked)
                )
                await call_tools(stepper.trace, self.tools, calls)
            else:
                answer = reply.message
            return step.output

        text = await stepper.perform(step, work)
        memo = step.memo or {}
        if "callIds" not in memo:
            return [answer or Message("assistant", text)]
        # Calls that the tools made themselves come after those that the model asked for.
        made = (calls or stepper.journal.recall_calls(str(step.id)))[: len(memo["callIds"])]
        results = [replace(call, id=id) for call, id in zip(made, memo["callIds"], strict=True)]
        asked = [ToolCall(call.name, call.args, call.id) for call in results]
        native = memo["native"] and tuple(memo["native"])
        return [Message("assistant", text, asked, native), Message("tool", calls=results)]
