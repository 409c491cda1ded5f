"""Reads a configuration's prompts."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo.prompts import SUFFIXES, prompts_in
from evalgate.importers.promptfoo.config import as_list, unknown_key
from evalgate.importers.promptfoo.context import Import
from evalgate.importers.promptfoo.labels import unique_label
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import quote

_KEYS = ("id", "raw", "label", "config", "display")
_ELSEWHERE = ("exec:", "portkey://", "langfuse://", "helicone://")


class Prompt(NamedTuple):
    label: str
    # As the target takes it.
    spec: Json
    # None if it is not known before a run.
    template: str | None
    # The names by which tests and providers pick it.
    names: tuple[str, ...] = ()
    # Overrides the provider's.
    config: JsonObject | None = None
    faults: tuple[str, ...] = ()


def read_prompts(given: Json, job: Import) -> list[Prompt]:
    if isinstance(given, dict):
        given = [{"raw": raw, "label": label} for raw, label in given.items()]
    prompts: list[Prompt] = []
    taken: set[str] = set()
    for entry in as_list(given or "{{prompt}}"):
        fields = entry if isinstance(entry, dict) else {"raw": entry}
        raw = fields.get("raw") or fields.get("id")
        if not isinstance(raw, str):
            raise DefinitionError(
                f"a prompt is text, or a map with 'raw' or 'id'; got {quote(entry, 60)}. "
                "Quote one that starts with a brace or holds ': '."
            )
        config = files.require(fields.get("config"), dict, "a prompt's 'config'", "a map")
        label = fields.get("label") or fields.get("display")
        unknown = [unknown_key(key, "a prompt", _KEYS) for key in fields if key not in _KEYS]
        for found in _prompts(raw, job):
            names = [str(name) for name in (label, fields.get("id"), *found.names) if name]
            own_id = fields.get("raw") and fields.get("id")
            wanted = str(label or found.label or own_id or f"prompt {len(prompts) + 1}")
            prompts.append(
                found._replace(
                    label=unique_label(wanted, taken),
                    names=tuple(names),
                    config=config,
                    faults=(*found.faults, *unknown),
                )
            )
    return prompts


def _prompts(raw: str, job: Import) -> Iterator[Prompt]:
    path, function = files.split_function(raw)
    if raw.startswith(_ELSEWHERE):
        yield _left_out(f"the prompt {quote(raw, 60)}")
    elif not _names_files(raw, path, job.folder):
        yield Prompt("", raw, raw, (raw,))
    else:
        for file in files.find(job.folder, path):
            name = Path(os.path.relpath(file, job.folder)).as_posix()
            if file.suffix == ".py" and function:
                spec: JsonObject = {"python": f"{name}:{function}"}
                yield Prompt(function, spec, None, (spec["python"],))
            elif file.suffix in SUFFIXES:
                yield from _file_prompts(file, name, job)
            else:
                yield _left_out(f"the prompt {name}, which is a program")


def _file_prompts(file: Path, name: str, job: Import) -> Iterator[Prompt]:
    found = prompts_in(file, job.folder)
    if not found:
        raise DefinitionError(f"{name} holds no prompt. Write one in it, or leave it out.")
    for part, (label, template) in enumerate(found, 1):
        several = len(found) > 1
        spec = {"file": name} | ({"part": part, "of": len(found)} if several else {})
        shown = label or (f"{file.stem} {part}" if several else file.stem)
        yield Prompt(shown, spec, template, (label or name,))


def _left_out(what: str) -> Prompt:
    return Prompt("", {"not_imported": what}, None, faults=(what,))


def _names_files(raw: str, path: str, folder: Path) -> bool:
    """Whether a prompt is a path. Without `file://`, it must look like one or lead to a file."""
    if raw.startswith(files.SCHEME):
        return True
    if "\n" in raw or "{{" in raw or not re.search(r"\.\w{1,5}$|/\*$", path):
        return False
    if not re.search(r"\s", path) and (path.endswith(SUFFIXES) or files.is_code(path)):
        return "://" not in path
    try:
        return bool(files.find(folder, path))
    except DefinitionError:
        return False
