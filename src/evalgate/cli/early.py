"""Finds a run's report files before the command line is parsed.

A usage error or a kill during start-up must not leave an earlier green report behind.
"""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from evalgate.pipeline.settings import peek_settings
from evalgate.reports.files import REPORT_KINDS, ReportFiles


def early_reports(arguments: Sequence[str]) -> ReportFiles:
    words = [word for word in arguments if not word.startswith("-")]
    if "--help" in arguments:
        return ReportFiles({})
    if words[:1] == ["audit"]:
        return _reports({"json": _flag_values(arguments).get("json")})
    if words[:1] == ["compare"]:
        return _reports(_flag_values(arguments), _positionals(arguments))
    if words[:1] == ["run"] or words[:2] == ["eval", "run"]:
        flags = _flag_values(arguments)
        values = peek_settings(Path(flags["cwd"]) if "cwd" in flags else None) | flags
        return _reports(values, [values.get("baseline")])
    return ReportFiles({})


def _reports(values: Mapping[str, object], inputs: Sequence[object] = ()) -> ReportFiles:
    """The files that `values` name, less any that the command is about to read."""
    named = {kind: value for kind in REPORT_KINDS if isinstance(value := values.get(kind), str)}
    paths = {kind: Path(value).absolute() for kind, value in named.items() if value}
    return ReportFiles(
        {k: p for k, p in paths.items() if not any(is_baseline(p, each) for each in inputs)}
    )


def is_baseline(report: Path, baseline: object) -> bool:
    return isinstance(baseline, str) and os.path.realpath(report) == os.path.realpath(baseline)


def _positionals(arguments: Sequence[str]) -> list[str]:
    """Every word but the values of the report flags."""
    flags = [f"--{kind}" for kind in REPORT_KINDS]
    return [word for before, word in itertools.pairwise(arguments) if before not in flags]


def _flag_values(arguments: Sequence[str]) -> dict[str, str]:
    values = {}
    for word, following in zip(arguments, [*arguments[1:], "--"], strict=True):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if equals or not following.startswith("--"):
                values[name] = value if equals else following
    return values
