"""Writes the files of an import: all of them or none, and none over a file that is there."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from evalgate.definitions.casefiles.yamltext import dump_yaml
from evalgate.definitions.fields import is_count
from evalgate.definitions.promptfoo.target import variant_names
from evalgate.importers.promptfoo.context import Import
from evalgate.importers.promptfoo.suites import Group
from evalgate.schema.errors import ConfigError
from evalgate.schema.jsonvalue import JsonObject

_MODULE = '''\
"""Calls the Python assertions of a promptfoo configuration."""

from pathlib import Path

HERE = (Path(__file__).parent / {folder!r}).resolve()
'''


def suite_text(name: str, group: Group, settings: JsonObject, folder: str, job: Import) -> str:
    """Write a suite. `folder` leads from its file to the configuration's."""
    specs = [*group.prompts.values(), *group.providers.values()]
    reads_files = any(isinstance(each, dict) and each.keys() & {"file", "python"} for each in specs)
    target: JsonObject = {"folder": folder} if reads_files and folder != "." else {}
    target |= {"prompts": group.prompts, "providers": group.providers}
    suite: JsonObject = {
        "name": name,
        "target": {"promptfoo": target | ({"env": job.env} if job.env else {})},
    }
    if len(variants := variant_names(group.prompts, group.providers)) > 1:
        suite["variants"] = {variant: {} for variant in variants}
    scripts = [
        each for each in group.providers.values() if isinstance(each, dict) and "python" in each
    ]
    if scripts:
        # promptfoo calls a Python provider for one test at a time, unless told otherwise.
        counts = [each.get("config", {}).get("workers") for each in scripts]
        settings = {"concurrency": min(n if is_count(n) else 1 for n in counts)} | settings
    shared = _shared_graders(group.cases)
    cases = []
    for case in group.cases:
        own = case["expect"][len(shared) :]
        cases.append({k: v for k, v in (case | {"expect": own}).items() if v or k == "variables"})
    suite |= settings | ({"graders": shared} if shared else {}) | {"cases": cases}
    return "# Imported from promptfoo.\n" + dump_yaml(suite)


def _shared_graders(cases: list[JsonObject]) -> list[JsonObject]:
    """List the graders that every case starts with, such as those of `defaultTest`."""
    shared = []
    for first, *others in zip(*(case["expect"] for case in cases), strict=False):
        if not others or any(json.dumps(other) != json.dumps(first) for other in others):
            break
        shared.append(first)
    return shared


def module_text(folder: str, job: Import) -> str:
    functions = (source.replace("NAME", name, 1).strip() for source, name in job.functions.items())
    return "\n\n".join([_MODULE.format(folder=folder), *(f"{each}\n" for each in functions)])


def settings_text(job: Import) -> str:
    """Write the providers' tables, less those that change nothing."""

    def toml(value: object) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{toml(k)} = {toml(v)}" for k, v in value.items()) + " }"
        return json.dumps(value, ensure_ascii=False)

    return "\n".join(
        f"[tool.evalgate.providers.{name}]\n"
        + "".join(f"{key} = {toml(value)}\n" for key, value in table.items())
        for name, table in job.tables.items()
        if table != {"kind": name} or name == "openai-responses"
    )


def write_all(out: Path, texts: Mapping[str, str]) -> list[Path]:
    paths = [out / name for name in texts]
    new_folders = [folder for folder in (out, *out.parents) if not os.path.lexists(folder)]
    written: list[Path] = []
    try:
        for path in paths:
            if os.path.lexists(path):
                raise ConfigError(
                    f"{path} already exists, and an import overwrites nothing. "
                    "Move it, or choose another folder with --out."
                )
        out.mkdir(parents=True, exist_ok=True)
        for path, text in zip(paths, texts.values(), strict=True):
            with path.open("x", encoding="utf-8", newline="\n") as file:
                written.append(path)
                file.write(text)
    except BaseException as error:
        for path in written:
            path.unlink(missing_ok=True)
        for folder in new_folders:
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError):
            cause = "it is not a folder" if out.is_file() else error.strerror
            raise ConfigError(
                f"cannot write in {out}: {cause}. Choose another folder with --out."
            ) from None
        raise
    return paths
