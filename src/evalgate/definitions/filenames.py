"""Tells suite files by their names, and those whose names just miss."""

import re
from pathlib import Path

from evalgate.schema.errors import DefinitionError

YAML_SUFFIXES = (".eval.yaml", ".eval.yml")
SUFFIXES = ("_eval.py", *YAML_SUFFIXES)
# For messages.
ENDINGS = "_eval.py or .eval.yaml"
PATTERNS = "*_eval.py or *.eval.yaml"

_NEAR_MISS = re.compile(r"(?i)(.*[\W_])?evals?([\W_].*)?\.ya?ml(\.txt)?|.*\.eval(\.txt)?")
_TARGET = r"(?m)^target *:(\s|#.*)*+\{?\s*(python|flow|agent|http|command) *:|^grader *:"
_READ_CHARACTERS = 1_000_000


class NotASuite(DefinitionError):
    """A file has a suite's name and other content, as a case file may."""


def is_suite_file(name: str) -> bool:
    return name.endswith(SUFFIXES)


def file_id(path: str) -> str:
    """A suite file's path, less its suffix."""
    return next((path.removesuffix(suffix) for suffix in SUFFIXES if path.endswith(suffix)), path)


def is_misnamed_suite(folder: Path, name: str) -> bool:
    """Whether a file such as `x.evals.yaml` holds a suite, which discovery would pass over."""
    if "eval" not in name.lower() or is_suite_file(name) or not _NEAR_MISS.fullmatch(name):
        return False
    try:
        if not (folder / name).is_file():
            return False
        with (folder / name).open(encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(_READ_CHARACTERS)
    except OSError:
        return False
    return bool(re.search(_TARGET, text) and re.search(r"(?m)^cases *:", text))
