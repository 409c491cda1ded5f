"""Defines the target that sends one of several prompts to one of several providers."""

import os
from collections import ChainMap
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from evalgate.definitions.fields import Fields, inside, is_count, is_object
from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo import javascript as js
from evalgate.definitions.promptfoo.nunjucks import KnownEnv
from evalgate.definitions.promptfoo.prompts import OUTPUT, PREFIX, SUFFIX, fill, prompts_in
from evalgate.definitions.promptfoo.providers import Call, Provider, read_provider
from evalgate.definitions.promptfoo.python import load_function
from evalgate.schema.errors import ConfigError, DefinitionError, EvalgateError, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject, copy_json, strict_json
from evalgate.schema.run import Run, Usage
from evalgate.schema.text import plural, quote
from evalgate.targets.base import Runtime, Target
from evalgate.targets.flows.steps import Stepper
from evalgate.targets.model import current_variant
from evalgate.targets.tools.mocks import guard_replay
from evalgate.tracing.trace import Trace
from evalgate.tracing.workers import call_fully

_PROMPT_STEP = "prompt"


class _Prompt(NamedTuple):
    label: str
    template: str = ""
    # The file and the name of a function that gives the template, and the `config` that it gets.
    function: tuple[Path, str, JsonObject] | None = None
    not_imported: str | None = None


def variant_names(
    prompts: Collection[str], providers: Collection[str]
) -> dict[str, tuple[str, str]]:
    """Name each pair of a prompt and a provider, by what sets it apart."""
    form = "{1}" if len(prompts) == 1 else "{0}" if len(providers) == 1 else "{0} on {1}"
    return {form.format(a, b): (a, b) for b in providers for a in prompts}


def rendered_prompt(run: Run) -> str | None:
    """Find the prompt that a run of this target sent."""
    return next((step.output for step in run.steps if step.name == _PROMPT_STEP), None)


class PromptfooTarget(Target):
    """Fills the prompt of the running variant, and asks its provider.

    A case's variables only fill templates: they never name code or a file.
    """

    serves_mocks = False

    def __init__(
        self,
        name: str,
        prompts: Mapping[str, _Prompt],
        providers: Mapping[str, Provider],
        env: dict[str, str],
    ) -> None:
        self.name = name
        self.is_remote = any(provider.is_remote for provider in providers.values())
        names = variant_names(prompts, providers)
        self.pairs = {name: (prompts[a], providers[b]) for name, (a, b) in names.items()}
        self._env = ChainMap(env, os.environ)

    def require_variants(self, names: Collection[str]) -> None:
        """Refuse variants that would leave a prompt or a provider untested."""
        if len(self.pairs) > 1 and (missing := [name for name in self.pairs if name not in names]):
            raise DefinitionError(
                f"no variant runs {quote(missing)}. Add each under `variants`, as in "
                f"{quote(missing[0])}: {{}}, or remove its prompt or provider.",
                path="variants",
            )

    def prepare(self, runtime: Runtime, replay: bool) -> None:
        prompt, provider = self._pair(runtime.options.variant)
        provider.prepare(runtime, self._env)
        if prompt.function:
            load_function(*prompt.function[:2])

    def check_input(self, variables: JsonObject, messages: list[JsonObject]) -> list[str]:
        return ["messages"] if messages else []

    async def execute(
        self, trace: Trace, variables: JsonObject, messages: list[JsonObject]
    ) -> object:
        guard_replay(trace)
        prompt, provider = self._pair(current_variant() if len(self.pairs) > 1 else None)
        if prompt.not_imported:
            raise EvalgateError(
                f"not carried over from promptfoo: {prompt.not_imported}. Rewrite the prompt."
            )
        own = {key: v for key, v in variables.items() if key not in (PREFIX, SUFFIX, OUTPUT)}

        async def work() -> str:
            if prompt.function:
                # It may hold the case's text, which must not reach the environment's keys.
                template = await _template_of(prompt.function, own, provider)
                return fill(template, own, KnownEnv(self._env.maps[0]))
            return fill(prompt.template, variables, self._env)

        stepper = Stepper(trace)
        text = await stepper.perform(stepper.new(_PROMPT_STEP, "template"), work)
        if OUTPUT in variables:
            trace.run.usage.append(Usage(OUTPUT, 0, 0, 0.0))
            return variables[OUTPUT]
        source = {"raw": prompt.template, "label": prompt.label}
        trace.start_clock()
        output = await provider.answer(Call(stepper, text, source, own, self._env))
        trace.stop_clock()
        if output is None:
            raise EvalgateError(f"{provider.label} gave no output")
        return output

    def _pair(self, variant: str | None) -> tuple[_Prompt, Provider]:
        if len(self.pairs) == 1:
            return next(iter(self.pairs.values()))
        if variant not in self.pairs:
            raise ConfigError(
                f"the variant {variant!r} names no prompt and provider of {self.name!r}. "
                + suggestion(variant or "", self.pairs)
            )
        return self.pairs[variant]


async def _template_of(
    function: tuple[Path, str, JsonObject], variables: JsonObject, provider: Provider
) -> str:
    path, name, config = function
    about = {"id": provider.id, "label": provider.label}
    context = copy_json({"vars": variables, "provider": about, "config": config})
    result = strict_json(await call_fully(load_function(path, name), context), f"what {name} gave")
    if isinstance(result, dict) and "prompt" in result:
        if result.get("config"):
            raise EvalgateError(f"{name} returned a config. Move it to the provider's params.")
        result = result["prompt"]
    if not isinstance(result, str | list | dict):
        raise EvalgateError(f"{path.name}:{name} must return text, or a list of messages")
    return result if isinstance(result, str) else js.stringify(result)


def promptfoo_target(given: JsonObject, folder: Path) -> PromptfooTarget:
    """Read `target: {promptfoo: ...}`. `folder` is the suite file's."""
    fields = Fields(given, "promptfoo")
    name = fields.text("name", required=True)
    folder = (folder / (fields.text("folder") or ".")).resolve()
    listed = {
        key: fields.take(key, lambda v: is_object(v) and bool(v), "a map by label", required=True)
        for key in ("prompts", "providers")
    }
    env = fields.take("env", is_object, "a map of variables") or {}
    fields.finish()
    prompts, providers = {}, {}
    for label, each in listed["prompts"].items():
        with inside(f"prompts.{label}", f"prompt {label!r}"):
            prompts[label] = _read_prompt(label, each, folder)
    for label, each in listed["providers"].items():
        with inside(f"providers.{label}", f"provider {label!r}"):
            providers[label] = read_provider(label, each, folder)
    return PromptfooTarget(name, prompts, providers, {k: js.to_text(v) for k, v in env.items()})


def _read_prompt(label: str, given: Json, folder: Path) -> _Prompt:
    if isinstance(given, str):
        return _Prompt(label, given)
    fields = Fields(given, "a prompt that is not text")
    if file := fields.text("file"):
        found = prompts_in(folder / file, folder)
        part, parts = (fields.take(key, is_count, "a number from 1") or 1 for key in ("part", "of"))
        if len(found) != parts or part > parts:
            raise DefinitionError(
                f"{file} holds {plural(len(found), 'prompt')}, and this is part {part} of {parts}. "
                f"List each under prompts, as in {{file: {file}, part: 1, of: {len(found)}}}.",
                path="file",
            )
        prompt = _Prompt(label, found[part - 1][1])
    elif reference := fields.text("python"):
        path, name = files.split_function(reference)
        if name is None:
            raise DefinitionError("name the function too, as in prompts.py:build", path="python")
        config = fields.take("config", is_object, "a map") or {}
        prompt = _Prompt(label, function=(files.existing(folder / path), name, config))
    elif reason := fields.text("notImported"):
        prompt = _Prompt(label, not_imported=reason)
    else:
        fields.finish()
        raise DefinitionError("a prompt is text, or has one of file and python")
    fields.finish()
    return prompt
