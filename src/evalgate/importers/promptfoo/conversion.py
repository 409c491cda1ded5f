"""Converts a promptfoo configuration into YAML suites. Nothing that it names is run."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from evalgate.definitions.promptfoo import javascript as js
from evalgate.importers.promptfoo import writing
from evalgate.importers.promptfoo.config import (
    References,
    config_file,
    load_config,
    read_env,
    suite_settings,
)
from evalgate.importers.promptfoo.context import Import, NotCarried
from evalgate.importers.promptfoo.labels import unique_label
from evalgate.importers.promptfoo.models import adopt_addresses
from evalgate.importers.promptfoo.prompts import read_prompts
from evalgate.importers.promptfoo.providers import read_providers
from evalgate.importers.promptfoo.suites import Group, Matrix
from evalgate.importers.promptfoo.tests import Tests
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import learn_secrets
from evalgate.schema.text import plural


class Imported(NamedTuple):
    files: list[Path]
    # What is not carried over, with the names of the cases that it holds back.
    left_out: dict[str, list[str]]
    notes: list[str]


def import_config(config: Path, out: Path) -> Imported:
    """Write a configuration's suites under `out`. Raises ConfigError, with nothing written."""
    learn_secrets()
    file = config_file(config)
    folder = file.absolute().parent.resolve()
    references = References(folder)
    given = load_config(file, references)
    title = js.join([given.get("description")], "").strip() or _title_of(file)
    job = Import(folder, f"{_file_name(title)}_checks")
    try:
        groups, settings = _convert(given, references, job)
    except DefinitionError as error:
        raise error.within(str(file)) from None
    way_back = Path(os.path.relpath(folder, out.resolve())).as_posix()
    texts: dict[str, str] = {}
    names: set[str] = set()
    for group in groups:
        name = unique_label(title, names, 100)
        stem = _file_name(title) + (f"_{len(names)}" if len(names) > 1 else "")
        texts[f"{stem}.eval.yaml"] = writing.suite_text(name, group, settings, way_back, job)
    if job.functions:
        texts[f"{job.module}.py"] = writing.module_text(way_back, job)
    if tables := writing.settings_text(job):
        texts["pyproject.toml"] = tables
    left_out = {what: list(places) for what, places in job.left_out.items()}
    return Imported(writing.write_all(out, texts), left_out, list(job.notes))


def _convert(
    config: JsonObject, references: References, job: Import
) -> tuple[list[Group], JsonObject]:
    job.env = read_env(config.get("env"), job)
    settings, faults = suite_settings(config, job)
    try:
        adopt_addresses(job)
    except NotCarried as error:
        faults.append(f"an address in the environment: {error}")
    providers = list(read_providers(config.get("targets") or config["providers"], job))
    matrix = Matrix(job, read_prompts(config.get("prompts"), job), providers, faults)
    grader = (config.get("commandLineOptions") or {}).get("grader")
    unchecked = 0
    for number, test in enumerate(Tests(job, references).of(config), 1):
        if grader:
            test.fields["options"].setdefault("provider", grader)
        matrix.add(test, number)
        unchecked += not (test.fields["assert"] or test.faults)
    if unchecked:
        job.note(f"With no assertion, {plural(unchecked, 'test')} can fail only by an error.")
    return list(matrix.groups()), settings | ({"concurrency": 1} if matrix.is_serial else {})


def _title_of(file: Path) -> str:
    """Name a configuration that has no description, after its file or else its folder."""
    own = file.stem.replace("promptfooconfig", "").strip("._-")
    return own or file.resolve().parent.name or "promptfoo"


def _file_name(title: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", title.lower())[:40].strip("_")
    return name if name[:1].isalpha() else f"promptfoo_{name}".rstrip("_")
