"""Loads a promptfoo configuration, follows its `$ref`s, and reads its top-level settings."""

import os
from pathlib import Path
from urllib.parse import unquote

from evalgate.definitions.casefiles.faults import TOO_DEEP, Fault, located
from evalgate.definitions.fields import is_count, is_number
from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo import javascript as js
from evalgate.definitions.promptfoo.nunjucks import FILTERS, TAG
from evalgate.definitions.promptfoo.yamlvalue import anchored_keys
from evalgate.importers.promptfoo.context import Import
from evalgate.importers.promptfoo.keys import is_key
from evalgate.schema.errors import DefinitionError, suggestion
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_DEPTH, MAX_REQUEST_BYTES, MIB
from evalgate.schema.secrets import add_secrets
from evalgate.schema.text import quote

_NAMES = tuple(f"promptfooconfig{suffix}" for suffix in (".yaml", ".yml", ".json"))
_READ = ("description", "prompts", "providers", "targets", "tests", "defaultTest", "scenarios")
_SETTINGS = ("env", "evaluateOptions", "commandLineOptions", "nunjucksFilters")
# These decide how results are shown or kept, and no verdict.
_HARMLESS = (
    *("$schema", "tags", "metadata", "sharing", "outputPath", "writeLatestResults", "tracing"),
    *("derivedMetrics", "assertionTemplates", "definitions"),
)
_HARMLESS_OPTIONS = (
    *("cache", "showProgressBar", "progressBar", "delay", "verbose", "share", "table", "write"),
    *("output", "tableCellMaxLength", "watch", "maxEvalTimeMs", "silent", "description"),
)
_UNSUPPORTED = {
    "extensions": "the hooks in 'extensions'",
    **dict.fromkeys(("redteam", "plugins", "strategies"), "red teaming"),
}


class References:
    """Replaces each `{$ref: ...}` with what it points to, in the same file or another."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._documents: dict[Path, Json] = {}
        self._room = MAX_REQUEST_BYTES
        # The top-level keys that something points into, with their files.
        self.used: set[tuple[Path, str]] = set()

    def resolved(self, document: Json, file: Path) -> Json:
        self._documents[file] = document
        return self._walk(document, file, 0)

    def _walk(self, value: Json, file: Path, depth: int) -> Json:
        self._room -= len(value) + 16 if isinstance(value, str) else 16
        if self._room < 0:
            limit = f"{MAX_REQUEST_BYTES // MIB} MiB"
            raise located(file, None, f"it is past the limit of {limit} once $ref is expanded")
        if depth > MAX_DEPTH:
            raise located(file, None, f"{TOO_DEEP}. Does a $ref lead back to itself?")
        if isinstance(value, list):
            return [self._walk(item, file, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        reference = value.get("$ref")
        # Inside a JSON schema, a reference is the schema's own.
        if not isinstance(reference, str) or self._is_foreign(reference, file):
            return {key: self._walk(item, file, depth + 1) for key, item in value.items()}
        found = self._walk(*self._follow(reference, file), depth + 1)
        beside = self._walk({k: v for k, v in value.items() if k != "$ref"}, file, depth)
        return found | beside if isinstance(found, dict) else found

    def _is_foreign(self, reference: str, file: Path) -> bool:
        root, first = self._documents[file], reference.removeprefix("#/").partition("/")[0]
        is_known = isinstance(root, dict) and first in root
        return reference == "#" or (first in ("$defs", "definitions") and not is_known)

    def _follow(self, reference: str, file: Path) -> tuple[Json, Path]:
        name, _, pointer = reference.removeprefix(files.SCHEME).partition("#")
        subject, source = f"the $ref {quote(reference)}", file
        if "://" in name:
            raise located(
                file, None, f"{subject} is not fetched. Save it as a file, and name that."
            )
        if name:
            places = [folder / unquote(name) for folder in (file.parent, self._folder, Path())]
            source = files.existing(next(filter(os.path.isfile, places), places[0])).resolve()
            if source not in self._documents:
                self._documents[source] = files.load(source)
        value = self._documents[source]
        parts = [unquote(p).replace("~1", "/").replace("~0", "~") for p in pointer.split("/")[1:]]
        self.used.update((source, part) for part in parts[:1])
        for part in parts:
            if isinstance(value, list):
                value = {str(index): item for index, item in enumerate(value)}
            if not isinstance(value, dict) or part not in value:
                hint = suggestion(part, value if isinstance(value, dict) else ())
                raise located(file, None, f"{subject} leads nowhere at {quote(part)}. {hint}")
            value = value[part]
        return value, source


def config_file(given: Path) -> Path:
    """Find the configuration, which may be given by its folder."""
    if given.is_dir():
        given = next((given / n for n in _NAMES if (given / n).is_file()), given / _NAMES[0])
    if given.suffix in files.JAVASCRIPT:
        raise located(given, None, "the import runs no JavaScript. Save its value as JSON or YAML.")
    if files.existing(given).suffix.lower() not in files.DATA:
        raise located(given, None, "not a promptfoo configuration, which ends in .yaml or .json")
    return given


def load_config(file: Path, references: References) -> JsonObject:
    """Load a configuration, less the keys that only hold what others refer to."""
    written = files.read_data(file)
    config = references.resolved(written, file.resolve())
    if not isinstance(config, dict) or not (config.get("providers") or config.get("targets")):
        near = suggestion("providers", config) if isinstance(config, dict) else ""
        found = f" It has {near[13:-1]}." if near.startswith("Did") else ""
        raise located(file, None, f"a promptfoo configuration needs a list of 'providers'.{found}")
    try:
        shared = anchored_keys(files.read_text(file))
    except Fault as fault:
        raise located(file, fault.line, fault) from None
    shared |= {key for source, key in references.used if source == file.resolve()}
    known = (*_READ, *_SETTINGS, *_UNSUPPORTED)
    return {key: value for key, value in config.items() if key in known or key not in shared}


def read_env(given: Json, job: Import) -> dict[str, str]:
    """Read an `env` map. Keys are left out, to be set where the gate runs."""
    env = {}
    for name, value in files.require(given, dict, "'env'", "a map of variables").items():
        text = js.to_text(value)
        if is_key(name, text):
            add_secrets({text: name})
            job.note(f"The key in env.{name} was not copied. Set {name} where the gate runs.")
        elif value is not None and not TAG.search(text):
            env[name] = text
        elif value is not None and text.replace(" ", "") != f"{{{{env.{name}}}}}":
            job.note(f"env.{name} is a template, and was not copied. Set it where the gate runs.")
    return env


def suite_settings(config: JsonObject, job: Import) -> tuple[JsonObject, list[str]]:
    """Convert the settings of the whole run. Also lists those that are not carried over."""
    settings: JsonObject = {}
    faults = []
    for key, value in config.items():
        if key in _UNSUPPORTED:
            faults += [_UNSUPPORTED[key]] if value else []
        elif key not in (*_READ, *_SETTINGS, *_HARMLESS) and not key.startswith("x-"):
            faults.append(unknown_key(key, "the configuration", (*_READ, *_SETTINGS)))
    if config.get("derivedMetrics"):
        job.note("derivedMetrics decide no verdict, and were left out. See metrics and thresholds.")
    filters = files.require(config.get("nunjucksFilters"), dict, "'nunjucksFilters'", "a map")
    faults += [f"the JavaScript filter {name!r}" for name in filters if name in FILTERS]
    for group in ("evaluateOptions", "commandLineOptions"):
        for key, value in files.require(config.get(group), dict, repr(group), "a map").items():
            if key in ("repeat", "maxConcurrency") and is_count(value):
                settings["repeats" if key == "repeat" else "concurrency"] = value
            elif key == "timeoutMs" and is_number(value):
                settings |= {"timeout": value / 1000} if value > 0 else {}
            elif key not in (*_HARMLESS_OPTIONS, "grader"):
                faults.append(f"the setting {group}.{key}")
    return settings, faults


def unknown_key(key: str, where: str, known: tuple[str, ...]) -> str:
    hint = suggestion(key, known)
    nearest = f" ({hint[0].lower()}{hint[1:]})" if hint.startswith("Did") else ""
    return f"the key {quote(key, 60)} of {where}{nearest}"


def as_list(value: Json) -> list[Json]:
    return [] if value is None else value if isinstance(value, list) else [value]


def names_in(value: Json, what: str) -> list[str] | None:
    """Read a list of labels, by which a test or a provider picks prompts or providers."""
    if value is not None and not all(isinstance(each, str) for each in as_list(value)):
        raise DefinitionError(f"{what} must be a list of labels")
    return None if value is None else as_list(value)
