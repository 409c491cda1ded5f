"""Finds a run's report files before the command line is parsed.

A usage error or a kill during start-up must not leave an earlier green report behind.
"""

import itertools
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from evalgate.pipeline.settings import peek_settings
from evalgate.reports.files import REPORT_KINDS, ReportFiles
from evalgate.schema.errors import ConfigError

_PATH_FLAGS = {
    f"--{name}" for name in (*REPORT_KINDS, "cwd", "app", "baseline", "record", "replay")
}


def early_reports(arguments: Sequence[str]) -> ReportFiles:
    words = [word for word in arguments if not word.startswith("-")]
    if "--help" in arguments:
        return ReportFiles({})
    flags = _flag_values(arguments)
    if words[:1] == ["audit"]:
        return _reports({"json": flags.get("json", [])})
    if words[:1] == ["compare"]:
        return _reports(flags, _positionals(arguments))
    if words[:1] == ["merge"]:
        settings = peek_settings(Path(flags.get("cwd", ["."])[-1]))
        baselines = [*flags.get("baseline", ()), settings.get("baseline")]
        return _reports(flags, [*_positionals(arguments), *baselines])
    if words[:1] == ["regrade"]:
        settings = peek_settings(Path(flags.get("cwd", ["."])[-1]))
        named = {**{name: [value] for name, value in settings.items()}, **flags}
        return _reports(named, named.get("baseline", ()))
    if words[:1] == ["run"] or words[:2] == ["eval", "run"]:
        values: dict[str, list[object]] = {}
        for cwd in flags.get("cwd", ["."]):
            paths = _filter_paths(arguments[arguments.index("run") :], cwd)
            for name, value in peek_settings(Path(cwd), paths).items():
                values.setdefault(name, []).append(value)
        given: dict[str, Sequence[object]] = {**values, **flags}
        return _reports(given, given.get("baseline", ()))
    return ReportFiles({})


def _reports(values: Mapping[str, Sequence[object]], inputs: Sequence[object] = ()) -> ReportFiles:
    """Collect the report files that `values` name, less any that the command is about to read.

    A repeated flag is about to be refused, so all but its last file are marked incomplete here.
    """
    last = {}
    for kind in REPORT_KINDS:
        named = [Path(v).absolute() for v in values.get(kind, ()) if v and isinstance(v, str)]
        paths = [p for p in named if not any(is_baseline(p, each) for each in inputs)]
        for path in paths[:-1]:
            with suppress(ConfigError):
                ReportFiles({kind: path}).mark_incomplete()
        if paths:
            last[kind] = paths[-1]
    return ReportFiles(last)


def _filter_paths(arguments: Sequence[str], cwd: str) -> list[Path]:
    """Guess which words are filters that lead into a folder."""
    return [
        Path(os.path.realpath(os.path.join(cwd, word)))
        for before, word in itertools.pairwise(arguments)
        if before not in _PATH_FLAGS and os.path.isdir(os.path.join(cwd, word.partition("/")[0]))
    ]


def is_baseline(report: Path, baseline: object) -> bool:
    return isinstance(baseline, str) and os.path.realpath(report) == os.path.realpath(baseline)


def _positionals(arguments: Sequence[str]) -> list[str]:
    """Every word but the values of the report flags."""
    flags = [f"--{kind}" for kind in REPORT_KINDS]
    return [word for before, word in itertools.pairwise(arguments) if before not in flags]


def _flag_values(arguments: Sequence[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for word, following in zip(arguments, [*arguments[1:], "--"], strict=True):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if equals or not following.startswith("--"):
                values.setdefault(name, []).append(value if equals else following)
    return values
