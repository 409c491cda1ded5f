"""Crosses tests, prompts and providers, and groups the pairs with equal cases into suites."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from evalgate.definitions.casefiles.promptfoo import metadata_tags
from evalgate.definitions.casefiles.shapes import refuse_indented_checks
from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo import javascript as js
from evalgate.definitions.promptfoo.prompts import (
    OUTPUT,
    PREFIX,
    SUFFIX,
    conversation,
    fill,
    is_json,
)
from evalgate.definitions.promptfoo.service import Service
from evalgate.definitions.promptfoo.target import variant_names
from evalgate.definitions.variants import MAX_VARIANTS
from evalgate.importers.promptfoo import variables
from evalgate.importers.promptfoo.assertions import convert_assertions
from evalgate.importers.promptfoo.config import names_in
from evalgate.importers.promptfoo.context import Context, Import, NotCarried
from evalgate.importers.promptfoo.keys import without_keys
from evalgate.importers.promptfoo.labels import is_picked, unique_label
from evalgate.importers.promptfoo.prompts import Prompt
from evalgate.importers.promptfoo.providers import Provider, convert, read_providers
from evalgate.importers.promptfoo.tests import Test
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject, canonical
from evalgate.schema.limits import MAX_CASES

# Read here or with the assertions. promptfoo lays any other option over the provider's config.
_OPTIONS = (
    *("prefix", "suffix", "disableVarExpansion", "disableDefaultAsserts", "disableConversationVar"),
    *("transform", "postprocess", "provider", "rubricPrompt", "factuality", "runSerially"),
)
_UNSUPPORTED_OPTIONS = ("transformVars", "storeOutputAs", "repeat")
# The output of a case whose input is not known, so that no provider is paid for it.
_NO_OUTPUT = "not imported"


class Converted(NamedTuple):
    """A provider, with the settings of one prompt and test laid over it."""

    label: str
    spec: Json
    faults: list[str]

    def has(self, key: str) -> bool:
        return isinstance(self.spec, dict) and key in self.spec


class Group(NamedTuple):
    """What becomes one suite."""

    prompts: dict[str, Json]
    providers: dict[str, Json]
    cases: list[JsonObject]


@dataclass
class Matrix:
    """The cases of each pair of a prompt and a provider."""

    job: Import
    prompts: list[Prompt]
    providers: list[Provider]
    # What is not carried over of the whole configuration, and so holds back every case.
    faults: list[str]
    is_serial: bool = False
    _cases: dict[tuple[str, str], list[JsonObject]] = field(default_factory=dict)
    _converted: dict[str, Converted] = field(default_factory=dict)
    _labels: set[str] = field(default_factory=set)
    _names: set[str] = field(default_factory=set)

    def add(self, test: Test, number: int) -> None:
        title = js.join([test.fields.get("description")], "").strip() or f"test {number}"
        self.is_serial |= bool(test.fields["options"].get("runSerially"))
        try:
            pairs = list(self._pairs(test.fields))
            if not pairs:
                raise DefinitionError(
                    "its 'prompts' and 'providers' leave nothing to run it with. Check the labels."
                )
            for given in variables.combinations(
                test.fields, self.job, MAX_CASES - len(self._names)
            ):
                name = unique_label(title, self._names, 200)
                made: dict[str, tuple[JsonObject, Context]] = {}
                for prompt, provider in pairs:
                    if prompt.label not in made:
                        made[prompt.label] = self._case(name, test, given, prompt)
                    case = self._with_provider(*made[prompt.label], provider)
                    self._cases.setdefault((prompt.label, provider.label), []).append(case)
        except DefinitionError as error:
            raise error.within(
                f"test {title!r}" if "description" in test.fields else title
            ) from None

    def groups(self) -> Iterator[Group]:
        """Group the pairs. In each group, every prompt goes with every provider."""
        providers = {each.label: each for each in self._converted.values()}
        prompts = {prompt.label: self._prompt_spec(prompt) for prompt in self.prompts}
        alike: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for (prompt, provider), cases in self._cases.items():
            # A service's model calls cannot be metered or replayed, which holds for a whole suite.
            alike[canonical([cases, providers[provider].has("http")])].append((prompt, provider))
        for pairs in alike.values():
            rows: dict[tuple[str, ...], list[str]] = defaultdict(list)
            for provider in dict.fromkeys(label for _, label in pairs):
                own = [prompt for prompt, label in pairs if label == provider]
                for start in range(0, len(own), MAX_VARIANTS):
                    rows[tuple(own[start : start + MAX_VARIANTS])].append(provider)
            for labels, served in rows.items():
                step = MAX_VARIANTS // len(labels)
                if len(variant_names(labels, served)) < len(labels) * len(served):
                    step = 1
                for start in range(0, len(served), step):
                    yield Group(
                        {label: prompts[label] for label in labels},
                        {label: providers[label].spec for label in served[start : start + step]},
                        self._cases[pairs[0]],
                    )

    def _prompt_spec(self, prompt: Prompt) -> Json:
        if prompt.config and isinstance(prompt.spec, dict) and "python" in prompt.spec:
            return prompt.spec | {"config": without_keys(prompt.config, prompt.label, self.job)}
        return prompt.spec

    def _pairs(self, test: JsonObject) -> Iterator[tuple[Prompt, Converted]]:
        picks = {key: names_in(test.get(key), repr(key)) for key in ("prompts", "providers")}
        known = (*_OPTIONS, *_UNSUPPORTED_OPTIONS)
        options = {key: value for key, value in test["options"].items() if key not in known}
        own = next(read_providers(test.get("provider"), self.job), None)
        seen = set()
        for index, provider in enumerate(self.providers):
            for prompt in self.prompts if is_picked(provider.names, picks["providers"]) else ():
                if all(is_picked(prompt.names, p) for p in (provider.prompts, picks["prompts"])):
                    overrides = (prompt.config or {}) | options
                    found = self._convert(-1 if own else index, own or provider, overrides, prompt)
                    if (prompt.label, found.label) not in seen:
                        seen.add((prompt.label, found.label))
                        yield prompt, found

    def _convert(
        self, index: int, provider: Provider, overrides: JsonObject, prompt: Prompt
    ) -> Converted:
        own = sorted(prompt.config or ()) if prompt.template is None else []
        key = canonical([index, provider.id, provider.fields, overrides, own])
        if key not in self._converted:
            spec, faults = convert(provider, overrides, self.job, optional=own)
            self._converted[key] = Converted(
                unique_label(provider.label, self._labels), spec, faults
            )
        return self._converted[key]

    def _case(
        self, name: str, test: Test, given: JsonObject, prompt: Prompt
    ) -> tuple[JsonObject, Context]:
        options = test.fields["options"]
        faults = [*self.faults, *test.faults, *prompt.faults]
        faults += [f"the option {key!r}" for key in _UNSUPPORTED_OPTIONS if options.get(key)]
        inputs = dict(given)

        def fill_prompt() -> str:
            if prompt.template is None:
                raise NotCarried(f"an assertion that reads the prompt {prompt.label!r}")
            return fill(prompt.template, inputs, _Placeholders(self.job.env))

        context = Context(self.job, name, given, fill_prompt)
        is_known = not test.is_missing
        try:
            context.variables = inputs = variables.resolved(given, self.job)
            is_text = prompt.template is None or not is_json(prompt.template)
            inputs = variables.rendered(context) if is_text else dict(inputs)
            for key, option in ((PREFIX, "prefix"), (SUFFIX, "suffix")):
                if options.get(option) and prompt.template is not None:
                    inputs[key] = context.render(js.to_text(options[option]))
        except NotCarried as error:
            faults, is_known = [*faults, str(error)], False
        for key, value in inputs.items():
            try:
                refuse_indented_checks({key: value}, "vars")
            except DefinitionError:
                faults.append(f"{key!r} inside 'vars', which holds checks and is indented too far")
                inputs[key] = js.stringify(value)
        if output := test.fields.get("providerOutput") or (None if is_known else _NO_OUTPUT):
            inputs[OUTPUT] = files.with_files(output, self.job.folder)
        if prompt.template is not None and is_known:
            try:
                fill_prompt()
            except NotCarried as error:
                faults.append(str(error))
        fields = test.fields | {"vars": context.variables}
        expect = [] if test.is_missing else convert_assertions(fields, context)
        case: JsonObject = {
            "name": name,
            "variables": inputs,
            "tags": metadata_tags("", test.fields["metadata"]),
        }
        case["expect"] = [*expect, *map(context.not_carried, dict.fromkeys(faults))]
        return {key: value for key, value in case.items() if value or key == "variables"}, context

    def _with_provider(self, case: JsonObject, context: Context, provider: Converted) -> JsonObject:
        """Add what is not carried over of a provider, or of the request that it would get."""
        faults = list(provider.faults)
        text = None
        with suppress(NotCarried):
            text = None if OUTPUT in case["variables"] else context.prompt
        try:
            if provider.has("model") and text is not None:
                conversation(text)
            elif provider.has("http"):
                service = Service(provider.label, provider.spec["http"])
                given = case["variables"] | {"prompt": text or ""}
                service.request(given, _Placeholders(self.job.env))
        except NotCarried as error:
            faults.append(str(error))
        added = [context.not_carried(fault) for fault in faults]
        return case | {"expect": [*case["expect"], *added]} if added else case


class _Placeholders(dict[str, str]):
    """The configuration's `env`, with a stand-in for each variable that is read in a run."""

    def get(self, name: str, default: object = None) -> str:
        return super().get(name, f"${name}")
