"""The tool loop: ask the model, carry out its calls, and ask again until it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from evalgate.llm.exchange import Message, Request
from evalgate.schema.jsonpath import JsonPath
from evalgate.schema.jsonvalue import JsonObject, copy_json
from evalgate.schema.run import Step, ToolCall
from evalgate.schema.text import plural, shorten
from evalgate.schema.trace import Trace
from evalgate.targets.model import UnusableReply, ask, current_model, cut_off, journalled
from evalgate.targets.runtime import Runtime, current_runtime
from evalgate.targets.stepnames import StepNames
from evalgate.targets.templates import Template
from evalgate.targets.toolbox import ToolRef, call_tools

DEFAULT_MAX_TURNS = 10
# The wire's name of each model parameter, and a request's.
PARAMETERS = {
    "temperature": "temperature",
    "maxTokens": "max_tokens",
    "topP": "top_p",
    "seed": "seed",
}


@dataclass(frozen=True)
class ToolLoop:
    """What an agent and a prompt step have in common."""

    model: str
    system: Template | None = None
    tools: Mapping[str, ToolRef] = field(default_factory=dict)
    max_turns: int = DEFAULT_MAX_TURNS
    parameters: JsonObject = field(default_factory=dict)

    @property
    def paths(self) -> list[JsonPath]:
        return self.system.paths if self.system else []

    def config(self) -> JsonObject:
        """The wire form. Defaults are left out."""
        config: JsonObject = {"model": self.model, **self.parameters}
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
        trace: Trace,
        names: StepNames,
        first: Step,
        variables: JsonObject,
        conversation: list[Message],
        instruction: str = "",
    ) -> Step:
        """Returns the last turn. Each is a step like `first`, followed by its calls."""
        runtime = current_runtime()
        model = current_model(self.model)
        system = self.system.text(variables) if self.system else ""
        system = "\n\n".join(filter(None, (system, instruction)))
        specs = [tool.spec(runtime) for tool in self.tools.values()]
        params = {PARAMETERS[key]: value for key, value in self.parameters.items()}
        calls: list[ToolCall] = []
        for turn in range(self.max_turns):
            step = Step(first.name, first.type, names.claim(first.name)) if turn else first
            request = Request(model, tuple(conversation), system or None, specs, params=params)
            with journalled(trace, step):
                reply = await ask(step, request, opening=not turn)
                if reply.stop == "length":
                    raise cut_off(step)
            asked = reply.message.calls
            if not asked:
                return step
            calls = [
                ToolCall(call.name, call.args, call.id or f"call_{step.position}_{index}")
                for index, call in enumerate(asked)
            ]
            await call_tools(trace, self.tools, calls)
            results = [replace(ran, id=call.id) for call, ran in zip(asked, calls, strict=True)]
            conversation = [*conversation, reply.message, Message("tool", calls=results)]
        last = shorten(", ".join(dict.fromkeys(call.name for call in calls)))
        raise UnusableReply(
            f"{first.name!r} gave no answer in {plural(self.max_turns, 'turn')}, and was still "
            f"calling {last}. Raise max_turns, or tell the model when to stop."
        )
