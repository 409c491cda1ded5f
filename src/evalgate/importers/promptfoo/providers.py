"""Converts a configuration's providers into those of the `promptfoo` target."""

import os
import re
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo.providers import with_env
from evalgate.importers.promptfoo.config import as_list, names_in, read_env, unknown_key
from evalgate.importers.promptfoo.context import Import, NotCarried
from evalgate.importers.promptfoo.keys import without_keys
from evalgate.importers.promptfoo.models import VENDORS, model_spec
from evalgate.importers.promptfoo.services import service_spec
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.secrets import mask
from evalgate.schema.text import quote

_KEYS = ("id", "label", "config", "prompts", "transform", "delay", "env")
_URL = ("http://", "https://")


class Provider(NamedTuple):
    """A provider as the configuration gives it."""

    id: str
    fields: JsonObject

    @property
    def label(self) -> str:
        """Its label, or else a short name that holds no part of a url."""
        if label := self.fields.get("label"):
            return str(label)
        if _is_service(self.id):
            return "http"
        if self.fields.get("id", self.id) != self.id:
            return str(self.fields["id"])
        return Path(self.id).name if self.id.startswith((files.SCHEME, "python:")) else self.id

    @property
    def names(self) -> list[str]:
        return [str(n) for n in (self.id, self.fields.get("id"), self.fields.get("label")) if n]

    @property
    def prompts(self) -> list[str] | None:
        return names_in(self.fields.get("prompts"), f"'prompts' of the provider {self.label!r}")


def read_providers(given: Json, job: Import, *, in_file: bool = False) -> Iterator[Provider]:
    for entry in as_list(given):
        name: Json
        if isinstance(entry, dict) and len(entry) == 1 and not entry.keys() & set(_KEYS):
            ((name, fields),) = entry.items()
        else:
            name, fields = (entry.get("id"), entry) if isinstance(entry, dict) else (entry, None)
        if not isinstance(name, str) or not isinstance(fields, dict | None):
            raise DefinitionError(
                "a provider is a name such as openai:gpt-5.4-mini, or a map with that as its 'id'"
            )
        if name.startswith(files.SCHEME) and name.endswith(files.DATA) and not in_file:
            for file in files.find(job.folder, name):
                for found in read_providers(files.read_data(file), job, in_file=True):
                    beside = {key: value for key, value in (fields or {}).items() if key != "id"}
                    yield found._replace(fields=found.fields | beside)
        else:
            yield Provider(name.strip(), fields or {})


def convert(
    provider: Provider, overrides: JsonObject, job: Import, optional: Container[str] = ()
) -> tuple[Json, list[str]]:
    """Give a provider's form in a suite, and what it leaves out.

    `overrides` are the settings that a prompt or a test lays over a model's own. Those in
    `optional` may be meant for a prompt's function instead.
    """
    subject = f"the provider {provider.label!r}"
    faults = [unknown_key(key, subject, _KEYS) for key in provider.fields if key not in _KEYS]
    if provider.fields.get("transform"):
        faults.append(f"the transform of {subject}")
    try:
        spec, unread = _spec(provider, overrides, job)
    except NotCarried as error:
        what = f"{subject}: {error}"
        return {"not_imported": mask(what)}, [what]
    unread = [key for key in unread if key not in optional]
    return spec, faults + [f"the setting {quote(key, 60)} of {subject}" for key in unread]


def _spec(provider: Provider, overrides: JsonObject, job: Import) -> tuple[Json, list[str]]:
    name, label = provider.id, provider.label
    config = _config(provider, job)
    own_env = read_env(provider.fields.get("env"), job)
    if own_env:
        name, config = with_env([name, config], own_env, defaults=False)
    env = job.env | own_env
    path, function = files.split_function(name.removeprefix("python:"))
    if name == "echo":
        return "echo", [*overrides]
    if _is_service(name):
        url = config.pop("url", None) or (name if name not in ("http", "https") else None)
        spec = service_spec(url, config, label, job)
        return {"http": spec}, [*config, *overrides]
    if name.startswith("python:") or (name.startswith(files.SCHEME) and path.endswith(".py")):
        if config.pop("pythonExecutable", None):
            job.note(f"{label!r} runs in the gate's own Python. Install what it imports there.")
        file = Path(os.path.relpath(files.existing(job.folder / path), job.folder)).as_posix()
        spec = {"python": f"{file}:{function}" if function else file, "id": name}
        kept = without_keys(config, label, job)
        return spec | ({"config": kept} if kept else {}), [*overrides]
    if name.partition(":")[0] not in VENDORS:
        kind = "JavaScript" if path.endswith(files.JAVASCRIPT) else "its kind"
        raise NotCarried(f"{kind} has no equivalent")
    config |= files.with_files(overrides, job.folder)
    return model_spec(name, config, env, label, job), [*config]


def _config(provider: Provider, job: Import) -> JsonObject:
    given = files.with_files(provider.fields.get("config"), job.folder)
    config = files.require(given, dict, f"'config' of the provider {provider.label!r}", "a map")
    return {key: value for key, value in config.items() if value is not None}


def _is_service(name: str) -> bool:
    return (
        name in ("http", "https") or name.startswith(_URL) or bool(re.match(r"\{\{.*\}\}/", name))
    )


def grading_model(given: Json, job: Import) -> str:
    """Name the model of a provider that grades or embeds."""
    provider, *others = [*read_providers(given, job)] or [Provider("", {})]
    if others or provider.id.partition(":")[0] not in VENDORS:
        raise NotCarried(f"the grading provider {provider.label!r}, which is not a known model")
    env = job.env | read_env(provider.fields.get("env"), job)
    config = _config(provider, job)
    return str(model_spec(provider.id, config, env, provider.label, job, grades=True)["model"])
