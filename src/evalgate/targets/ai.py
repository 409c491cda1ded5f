"""`ctx.step.ai`: model calls as steps of a flow."""

from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evalgate.llm.exchange import Message, Request
from evalgate.llm.seeding import messages_from_wire
from evalgate.schema.jsonvalue import lenient_json, strict_json
from evalgate.targets.awaiting import AwaitGuard
from evalgate.targets.model import ask, current_model, cut_off, forked
from evalgate.targets.stepper import Stepper
from evalgate.targets.structured import Shape


@dataclass(frozen=True)
class Generated:
    text: str
    # The parsed reply, when `output=` was given.
    output: Any = None


class Ai:
    def __init__(self, stepper: Stepper, guard: AwaitGuard) -> None:
        self._stepper = stepper
        self._guard = guard

    def generate(
        self,
        name: str,
        *,
        model: str,
        prompt: str | None = None,
        messages: Sequence[Mapping[str, Any]] | None = None,
        system: str | None = None,
        output: Any = None,
        **params: Any,
    ) -> Coroutine[Any, Any, Generated]:
        """Asks a model, as a step of type `prompt`. `output` is a JSON schema or pydantic model."""
        if not isinstance(name, str) or not isinstance(model := current_model(model), str):
            raise TypeError('write ctx.step.ai.generate("name", model="provider:model", ...)')
        if not isinstance(prompt, str | None) or not isinstance(system, str | None):
            raise TypeError("prompt and system must be text; a conversation goes in messages=")
        if not isinstance(messages, list | tuple | None) or (prompt is None and not messages):
            raise TypeError('ai.generate needs prompt="...", or a list of messages=[...]')
        conversation = messages_from_wire(lenient_json(messages or [], "messages"))
        if prompt is not None:
            conversation.append(Message("user", prompt))
        shape = None if output is None else Shape(output)
        given = strict_json({k: v for k, v in params.items() if v is not None}, "a parameter")
        request = Request(
            model, conversation, system, schema=shape.schema if shape else None, params=given
        )
        return self._guard.watch("step", name, self._generate(name, request, shape))

    async def _generate(self, name: str, request: Request, shape: Shape | None) -> Generated:
        step = self._stepper.new(name, "prompt")
        request = forked(request, self._stepper.take_fork(step))
        parsed = []

        async def work() -> str:
            reply = await ask(step, request)
            text = reply.message.text
            asked_to_be_short = "max_tokens" in request.params and text and shape is None
            if reply.stop == "length" and not asked_to_be_short:
                raise cut_off(step, reply)
            if shape:
                parsed.append(shape.read(text))
            return text

        text = await self._stepper.perform(step, work)
        return Generated(text, parsed[0] if parsed else shape and shape.read(text))
