"""Sends a filled prompt to a model, a Python function or a service, or echoes it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from evalgate.definitions.fields import Fields, inside, is_number, is_object
from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo import javascript as js
from evalgate.definitions.promptfoo.nunjucks import render
from evalgate.definitions.promptfoo.prompts import conversation
from evalgate.definitions.promptfoo.python import load_function
from evalgate.llm.exchange import Request
from evalgate.llm.names import parse_model
from evalgate.llm.providers.base import count
from evalgate.schema.errors import ConfigError, DefinitionError, EvalgateError
from evalgate.schema.jsonvalue import Json, JsonObject, as_text, gradable_json, strings_in
from evalgate.schema.run import Usage
from evalgate.schema.text import quote, shorten
from evalgate.schema.thinking import without_thinking
from evalgate.targets.base import Runtime, current_runtime
from evalgate.targets.flows.steps import Stepper
from evalgate.targets.model import UnusableReply, apply_fork, current_model
from evalgate.tracing.workers import call_fully

# A whole `{{ env.NAME }}`, with any filters.
ENV_TAG = re.compile(r"""\{\{\s*env(?:\.|\[['"])(\w+)(?:['"]\])?\s*(\|[^{}]*)?\}\}""")


class Call(NamedTuple):
    """What a provider is given for one run."""

    stepper: Stepper
    prompt: str
    # The prompt before it was filled, as `raw`, and its `label`.
    source: JsonObject
    variables: JsonObject
    env: Mapping[str, str]


class Provider:
    """The echo provider, and the base of the others."""

    is_remote = False

    def __init__(self, label: str) -> None:
        self.label = label
        self.id = label

    def prepare(self, runtime: Runtime, env: Mapping[str, str]) -> None:
        """Raise ConfigError for what would stop every run."""

    async def answer(self, call: Call) -> Json:
        call.stepper.trace.run.usage.append(Usage("echo", 0, 0, 0.0))
        return call.prompt


class _NotImported(Provider):
    def __init__(self, label: str, reason: str) -> None:
        super().__init__(label)
        self._reason = reason

    async def answer(self, call: Call) -> Json:
        raise EvalgateError(
            f"not carried over from promptfoo: {self._reason}. Give the suite another provider."
        )


class _Model(Provider):
    def __init__(self, label: str, model: str, params: JsonObject) -> None:
        super().__init__(label)
        self.id = str(parse_model(model))
        self._params = params

    def prepare(self, runtime: Runtime, env: Mapping[str, str]) -> None:
        runtime.models.check(runtime.model_override or self.id)

    async def answer(self, call: Call) -> Json:
        step = call.stepper.new("answer", "prompt")
        request = Request(current_model(self.id), conversation(call.prompt), params=self._params)
        request = apply_fork(request, call.stepper.take_fork(step))

        async def work() -> str:
            step.input = {"model": request.model}
            reply = await current_runtime().models.generate(request)
            # As in promptfoo, a refusal and a reply that was cut off are graded on their text.
            if not reply.message.text and reply.stop != "end":
                raise UnusableReply(
                    f"{request.model} gave no text, and stopped with {shorten(reply.reason, 400)}"
                )
            return reply.message.text

        text = without_thinking(await call.stepper.perform(step, work))
        form = self._params.get("response_format")
        has_schema = isinstance(form, dict) and form.get("type") == "json_schema"
        return value if has_schema and (value := js.parsed(text)) is not js.NOT_JSON else text


class _Python(Provider):
    def __init__(self, label: str, reference: str, config: JsonObject, folder: Path) -> None:
        super().__init__(label)
        path, name = files.split_function(reference)
        self._path, self._name = files.existing(folder / path), name or "call_api"
        self._config = {"basePath": str(folder), **config}

    def prepare(self, runtime: Runtime, env: Mapping[str, str]) -> None:
        _require_variables(self._config, self.label, env)
        # Its code reads the configuration's `env` from the environment.
        os.environ.update({name: env[name] for name in env if name not in os.environ})
        load_function(self._path, self._name)

    async def answer(self, call: Call) -> Json:
        options = {"id": self.id, "config": with_env(self._config, call.env)}
        context = {"vars": call.variables, "prompt": call.source, "test": {"vars": call.variables}}
        function = load_function(self._path, self._name)
        result = await call_fully(function, call.prompt, options, context)
        if not isinstance(result, dict) or not result.keys() & {"output", "error"}:
            raise EvalgateError(
                f"{self._path.name}:{self._name} must return a dict with 'output' or 'error'; "
                f"got {shorten(repr(result))}"
            )
        usage = call.stepper.trace.run.usage
        # Calls that were observed are already counted.
        if not usage and (is_number(cost := result.get("cost")) or "tokenUsage" in result):
            tokens = [count(result, "tokenUsage", key) for key in ("prompt", "completion")]
            usage.append(Usage(self.label, tokens[0], tokens[1], cost if is_number(cost) else None))
        if result.get("error"):
            raise EvalgateError(
                f"{self.label} returned the error {quote(as_text(result['error']))}"
            )
        return gradable_json(result.get("output"), "the output")


class _Http(Provider):
    is_remote = True

    def __init__(self, label: str, given: JsonObject) -> None:
        from evalgate.definitions.promptfoo.service import Service

        super().__init__(label)
        self._given, self._service = given, Service(label, given)

    def prepare(self, runtime: Runtime, env: Mapping[str, str]) -> None:
        _require_variables(self._given, self.label, env)

    async def answer(self, call: Call) -> Json:
        variables = call.variables | {"prompt": call.prompt}
        return await self._service.call(call.stepper.trace, variables, call.env)


def read_provider(label: str, given: Json, folder: Path) -> Provider:
    """Read one entry of `providers`."""
    if isinstance(given, str):
        return Provider(label) if given == "echo" else _Model(label, given, {})
    fields = Fields(given, "a provider")
    provider: Provider
    if model := fields.text("model"):
        provider = _Model(label, model, fields.take("params", is_object, "a map") or {})
    elif reference := fields.text("python"):
        config = fields.take("config", is_object, "a map") or {}
        provider = _Python(label, reference, config, folder)
    elif service := fields.take("http", is_object, "a map"):
        with inside("http"):
            provider = _Http(label, service)
    elif reason := fields.text("notImported"):
        provider = _NotImported(label, reason)
    else:
        fields.finish()
        raise DefinitionError("a provider is echo, or has one of model, python and http")
    provider.id = provider.id if model else fields.text("id") or label
    fields.finish()
    return provider


def with_env(value: Json, env: Mapping[str, str], *, defaults: bool = True) -> Json:
    """Fill each `{{ env.NAME }}` that has a value or a default, and leave every other tag."""

    def fill(tag: re.Match[str]) -> str:
        return render(tag[0], {}, env) if tag[1] in env or (defaults and tag[2]) else tag[0]

    if isinstance(value, dict):
        return {key: with_env(item, env, defaults=defaults) for key, item in value.items()}
    if isinstance(value, list):
        return [with_env(item, env, defaults=defaults) for item in value]
    return ENV_TAG.sub(fill, value) if isinstance(value, str) else value


def _require_variables(value: Json, label: str, env: Mapping[str, str]) -> None:
    for text in strings_in(value):
        for name, filters in ENV_TAG.findall(text):
            if not env.get(name) and not re.search(r"\|\s*(d|default)\b", filters):
                raise ConfigError(
                    f"the provider {label!r} needs {name}. Set it in the environment or in .env."
                )
