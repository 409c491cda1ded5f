"""A target's calls to a model: which model, and what the journal keeps of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import overload

from evalgate.llm.exchange import Message, Reply, Request
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.run import Step
from evalgate.schema.trace import Trace, describe_exception
from evalgate.targets.runtime import current_runtime


class UnusableReply(EvalgateError):
    """The model answered, but not with something that the target can go on with."""


@overload
def current_model(default: str) -> str: ...
@overload
def current_model(default: None = None) -> str | None: ...
def current_model(default: str | None = None) -> str | None:
    """The model given with `--model`, or else `default`. Outside a run it is `default`."""
    try:
        return current_runtime().model_override or default
    except RuntimeError:
        return default


@contextmanager
def journalled(trace: Trace, step: Step) -> Iterator[Step]:
    """Records a step, which ends with the `output` that the block gave it, or with its error."""
    trace.add(step)
    try:
        yield step
    except BaseException as error:
        trace.end(step, step.output, describe_exception(error))
        raise
    trace.end(step, step.output)


async def ask(step: Step, request: Request, *, opening: bool = True) -> Reply:
    """Only a conversation's `opening` prompt is stored: steps and calls hold the rest."""
    runtime = current_runtime()
    step.input = {"model": request.model}
    if runtime.store_prompts and opening:
        step.input["messages"] = [_stored(message) for message in request.messages]
        if request.system:
            step.input["system"] = request.system
    reply = await runtime.models.generate(request)
    step.output = reply.message.text
    if reply.stop == "refusal" and not reply.message.text:
        raise UnusableReply(f"{request.model} refused to answer in {step.name!r}")
    return reply


def cut_off(step: Step) -> UnusableReply:
    return UnusableReply(
        f"the reply in {step.name!r} was cut off by the token limit; raise max_tokens"
    )


def _stored(message: Message) -> JsonObject:
    stored: JsonObject = {"role": message.role, "content": message.text}
    if message.calls:
        calls: Json = [
            {"id": c.id, "name": c.name, "args": c.args, "output": c.output, "error": c.error}
            for c in message.calls
        ]
        stored["calls"] = calls
    return stored
