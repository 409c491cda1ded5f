"""Reads an ordinary `evalgate run` command line without typer.

Typer, and the pydantic that it converts values with, would be a third of a small run's time.
`cli/run.py` declares the flags, and a test holds this module to what typer makes of them.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


_NEGATABLE = (
    *("strict", "virtual", "deployed", "confirm"),
    *("allow_removed", "require_verdicts", "prune"),
)
_TEXTS = (
    *("label", "url", "db", "junit", "json", "markdown", "html", "baseline", "regression"),
    *("shard", "judge_model", "record", "replay"),
)
# The parameter that each flag sets, and either its value or the type of the word that follows.
_FLAGS: dict[str, tuple[str, bool | type]] = {
    **{_flag(name): (name, True) for name in (*_NEGATABLE, "failed", "resume", "pdb")},
    **{_flag(f"no_{name}"): (name, False) for name in _NEGATABLE},
    **{_flag(name): (name, str) for name in _TEXTS},
    **{_flag(name): (name, int) for name in ("repeats", "concurrency")},
    **{_flag(name): (name, float) for name in ("alpha", "timeout", "max_cost")},
    **dict.fromkeys(("-q", "--quiet"), ("quiet", True)),
    **dict.fromkeys(("-v", "--verbose"), ("verbose", True)),
    "-s": ("live", True),
    "--cwd": ("cwd", Path),
    "--app": ("apps", list),
    "-k": ("keyword", list),
    "--case": ("names", list),
    "--tag": ("tags", list),
    "--exclude-tag": ("exclude_tags", list),
    "--model": ("model", list),
    "--variant": ("variants", list),
}


def read_run(arguments: Sequence[str]) -> dict[str, Any] | None:
    """Return the parameters of `run`, or None unless the line is plainly a valid run."""
    command = ["eval", "run"] if "eval" in arguments[:1] else ["run"]
    if list(arguments[: len(command)]) != command:
        return None
    values: dict[str, Any] = dict.fromkeys(["filters", *(name for name, _ in _FLAGS.values())])
    words = iter(arguments[len(command) :])
    for word in words:
        flag, equals, attached = word.partition("=") if word.startswith("--") else (word, "", "")
        kind: bool | type
        if not word.startswith("-"):
            name, kind, value = "filters", list, _convert(word, list)
        elif flag not in _FLAGS:
            return None
        else:
            name, kind = _FLAGS[flag]
            if isinstance(kind, bool):
                value = None if equals else kind
            else:
                typed = attached if equals else next(words, "")
                value = None if typed.startswith("-") else _convert(typed, kind)
        if value is None or (kind is not list and values[name] is not None):
            return None
        values[name] = [*(values[name] or ()), value] if kind is list else value
    return values


def _convert(typed: str, kind: type) -> object:
    """Convert what was typed, or return None if typer must judge it."""
    if not typed or not typed.isprintable():
        return None
    if kind is int:
        return int(typed) if re.fullmatch(r"[0-9]{1,9}", typed) else None
    if kind is float:
        return float(typed) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", typed) else None
    if kind is Path:
        return Path(typed) if os.access(typed, os.R_OK) else None
    return typed
