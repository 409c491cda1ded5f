"""Expands a test's lists of variables, and fills the variables as promptfoo does."""

import itertools
import math
import os
import re
from collections.abc import Iterator

from evalgate.definitions.casefiles.faults import TOO_LARGE, TOO_MANY
from evalgate.definitions.promptfoo import files
from evalgate.definitions.promptfoo import javascript as js
from evalgate.definitions.promptfoo.nunjucks import TAG
from evalgate.definitions.promptfoo.prompts import is_literal
from evalgate.importers.promptfoo.context import Context, Import, NotCarried
from evalgate.schema.errors import DefinitionError
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.limits import MAX_CASE_BYTES, MAX_CASES
from evalgate.schema.paths import relative_path

_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}", re.A)
_ROOT = re.compile(r"\{\{\s*([A-Za-z_]\w*)|\{%\s*(?:if|for\s+\w+\s+in)\s+([A-Za-z_]\w*)")
_MEDIA = re.compile(
    r"(?i)\.(pdf|png|jpe?g|gif|bmp|webp|svg|tiff?|avif|hei[cf]|ico"
    r"|mp[34]|wav|ogg|aac|m4[av]|flac|wma|aiff|opus|webm|mov|avi|wmv|mkv)$"
)
# How often promptfoo goes over the variables that name others.
_PASSES = 5


def combinations(test: JsonObject, job: Import, room: int = MAX_CASES) -> Iterator[JsonObject]:
    """Yield the variables of each case that a test stands for."""
    expands = not test["options"].get("disableVarExpansion")
    choices = [_choices(value, job) if expands else [value] for value in test["vars"].values()]
    if math.prod(map(len, choices)) > room:
        raise DefinitionError(f"once lists of variables are expanded, {TOO_MANY}")
    return (dict(zip(test["vars"], each, strict=True)) for each in itertools.product(*choices))


def _choices(value: Json, job: Import) -> list[Json]:
    if isinstance(value, str) and value.startswith(files.SCHEME) and files.is_pattern(value):
        found = files.find(job.folder, value)
        return [
            files.SCHEME + relative_path(file, job.folder).replace(os.sep, "/") for file in found
        ]
    return value if isinstance(value, list) and value and isinstance(value[0], str) else [value]


def resolved(given: JsonObject, job: Import) -> JsonObject:
    """Load the variables that are files, and fill those that name others."""
    variables = {name: _loaded(name, value, job) for name, value in given.items()}
    for _ in range(_PASSES):
        for name, value in variables.items():
            found = _PLACEHOLDER.search(value) if isinstance(value, str) else None
            if found and found[1] in variables:
                other = js.to_text(variables[found[1]])
                if re.search(r"\$[$&`']", other):
                    raise NotCarried(f"the variable {name!r}, which takes in a $ pattern")
                if len(value) + len(other) > MAX_CASE_BYTES:
                    raise DefinitionError(f"with the variable {name!r}, {TOO_LARGE}")
                variables[name] = value.replace(found[0], other, 1)
    return variables


def rendered(context: Context) -> JsonObject:
    """Fill the variables that are templates, as promptfoo does for a prompt that is not JSON."""

    def fill(value: Json) -> Json:
        if not isinstance(value, str) or not TAG.search(value) or is_literal(value):
            return value
        names = {first or second for first, second in _ROOT.findall(value)}
        return context.render(value) if names <= {*context.variables, "env"} else value

    return {name: fill(value) for name, value in context.variables.items()}


def _loaded(name: str, value: Json, job: Import) -> Json:
    if not isinstance(value, str):
        return value
    if value.startswith("package:") or (value.startswith(files.SCHEME) and _is_program(value)):
        raise NotCarried(f"the variable {name!r}, which a program makes")
    if value.startswith(files.SCHEME):
        path = job.folder / value.removeprefix(files.SCHEME)
        if _MEDIA.search(value):
            raise NotCarried(f"the variable {name!r}, which is a {path.suffix} file")
        if path.suffix in (".yaml", ".yml"):
            return js.stringify(files.read_data(path))
        return files.read_text(path).strip(js.SPACE)
    return value.removesuffix("\n")


def _is_program(reference: str) -> bool:
    return files.split_function(reference)[0].endswith((".py", *files.JAVASCRIPT))
