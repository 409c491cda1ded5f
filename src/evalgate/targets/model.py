"""Makes a target's model calls: picks the model, journals the call and reads structured replies."""

import json
import re
from dataclasses import replace
from typing import Any, overload

from evalgate.llm.exchange import Message, Reply, Request
from evalgate.schema.errors import DefinitionError, EvalgateError
from evalgate.schema.jsonpath import place
from evalgate.schema.jsonvalue import Json, JsonObject, strict_json
from evalgate.schema.run import Step
from evalgate.schema.text import quote, shorten
from evalgate.schema.thinking import answer_in
from evalgate.targets.base import current_runtime
from evalgate.targets.journal import Fork

# The wire's name of each model parameter, and a request's.
PARAMETERS = {
    "temperature": "temperature",
    "maxTokens": "max_tokens",
    "topP": "top_p",
    "seed": "seed",
}
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class UnusableReply(EvalgateError):
    """The model answered, but not with something that the target can go on with."""


@overload
def current_model(default: str) -> str: ...
@overload
def current_model(default: None = None) -> str | None: ...
def current_model(default: str | None = None) -> str | None:
    """Return the model of the variant or of `--model`, or else `default`, as outside a run."""
    try:
        return current_runtime().model_override or default
    except RuntimeError:
        return default


@overload
def current_variant(default: str) -> str: ...
@overload
def current_variant(default: None = None) -> str | None: ...
def current_variant(default: str | None = None) -> str | None:
    """Return the name of the variant that is running, or else `default`, as outside a run."""
    try:
        runtime = current_runtime()
    except RuntimeError:
        return default
    runtime.variant_was_read = True
    return runtime.options.variant or default


def apply_fork(request: Request, fork: Fork | None) -> Request:
    """Replace the request's model, last user message and params with those of a fork."""
    if fork is None:
        return request
    messages = list(request.messages)
    if fork.prompt is not None:
        users = [index for index, message in enumerate(messages) if message.role == "user"]
        last = users[-1] if users else len(messages)
        messages[last : last + 1] = [Message("user", fork.prompt)]
    changed = {PARAMETERS.get(key, key): value for key, value in (fork.params or {}).items()}
    params = {key: value for key, value in (request.params | changed).items() if value is not None}
    return replace(request, model=fork.model or request.model, messages=messages, params=params)


async def ask(step: Step, request: Request, *, opening: bool = True) -> Reply:
    """Call the model for a step. Only a conversation's `opening` prompt is stored with it.

    The step's output is the reply as it was written, thinking included.
    """
    runtime = current_runtime()
    step.input = {"model": request.model}
    if runtime.options.store_prompts and opening:
        step.input["messages"] = [_stored(message) for message in request.messages]
        if request.system:
            step.input["system"] = request.system
    reply = await runtime.models.generate(request)
    step.output = reply.message.text
    if reply.stop == "refusal":
        said = f" after {quote(reply.message.text)}" if reply.message.text else ""
        raise UnusableReply(
            f"the reply stopped with {shorten(reply.reason, 400)}; {request.model} refused to "
            f"answer or to finish in {step.name!r}{said}"
        )
    if answer_in(reply.message.text) is None and not reply.message.calls:
        if reply.stop == "length":
            raise truncation_error(step, reply)
        raise UnusableReply(
            f"{request.model} gave no answer in {step.name!r}: it stopped inside its thinking, "
            f"{quote(reply.message.text)}. Check its stop sequences and chat template."
        )
    return reply


def truncation_error(step: Step, reply: Reply) -> UnusableReply:
    return UnusableReply(
        f"the reply in {step.name!r} was cut off by the token limit; raise max_tokens. "
        f"It stopped with {shorten(reply.reason)}"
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


def read_reply(text: str) -> Json:
    fenced = _FENCED.fullmatch(text.strip())
    try:
        return strict_json(json.loads(fenced[1] if fenced else text), "the reply")
    except (ValueError, RecursionError):
        raise UnusableReply(f"JSON was asked for, but the model replied {quote(text)}") from None


class OutputSchema:
    """Parses and validates a reply against a JSON schema or a pydantic model."""

    def __init__(self, output: Any) -> None:
        self._model = output if hasattr(output, "model_json_schema") else None
        if self._model is None and not isinstance(output, dict):
            raise DefinitionError(
                f"output must be a JSON schema or a pydantic model; got {shorten(repr(output))}"
            )
        self.schema: JsonObject = output.model_json_schema() if self._model else output
        self._validator = None if self._model else _validator(output)

    def read(self, text: str) -> Any:
        value = read_reply(text)
        if self._validator is not None:
            if error := next(self._validator.iter_errors(value), None):
                raise _mismatch(tuple(error.absolute_path), error.message, text)
            return value
        from pydantic import ValidationError

        assert self._model is not None
        try:
            return self._model.model_validate_json(json.dumps(value))
        except ValidationError as invalid:
            first = invalid.errors()[0]
            raise _mismatch(first["loc"], first["msg"], text) from None


def _validator(schema: JsonObject) -> Any:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    draft = validators.validator_for(schema, default=Draft202012Validator)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        raise DefinitionError(f"output is not a valid schema: {shorten(error.message)}") from None
    # The default registry downloads what it lacks; an empty one does not.
    return draft(schema, registry=Registry())


def _mismatch(path: tuple[str | int, ...], cause: str, text: str) -> UnusableReply:
    return UnusableReply(
        f"the reply does not fit `output`: at {place(path)}, {shorten(cause)}. It was {quote(text)}"
    )
