"""Collects suites as pytest tests, and resolves the paths that select them."""

import os
from collections.abc import Generator, Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from evalgate.definitions.discovery import FoundSuite
from evalgate.definitions.filenames import PATTERNS, is_suite_file
from evalgate.pipeline.selection import NOTHING, Selection
from evalgate.pytest_support.engine import Engine
from evalgate.pytest_support.nodes import CaseItem, SuiteFile, SuiteItem, SuiteNode
from evalgate.pytest_support.selection import complete_selection
from evalgate.schema.errors import EvalgateError
from evalgate.schema.results import Problem
from evalgate.schema.text import one_line, printable

_Collectors = list[pytest.Collector]


def requested(config: pytest.Config) -> list[Path]:
    here = config.invocation_params.dir
    return [Path(os.path.abspath(here / arg.partition("::")[0])) for arg in config.args]


def working_folder(config: pytest.Config) -> Path:
    """Where pytest was started, unless it was pointed somewhere else."""
    here, paths = config.invocation_params.dir, requested(config)
    if all(path.is_relative_to(here) or not path.exists() for path in paths):
        return here
    common = Path(os.path.commonpath([path for path in paths if path.exists()]))
    return common if common.is_dir() else common.parent


def wanted_files(config: pytest.Config, files: Iterable[Path]) -> list[Path]:
    """Keep the suite files that the command line selects. `testpaths` hides none."""
    if config.args_source is pytest.Config.ArgsSource.ARGS:
        paths = requested(config)
        paths += [path.resolve() for path in paths]
        files = [file for file in files if any(map(file.is_relative_to, paths))]
    ignored = [Path(os.path.abspath(path)) for path in config.getoption("ignore") or ()]
    globs = [os.path.abspath(glob) for glob in config.getoption("ignore_glob") or ()]
    return [
        file
        for file in files
        if not any(map(file.is_relative_to, ignored))
        and not any(fnmatch(str(path), glob) for path in (file, *file.parents) for glob in globs)
    ]


def unreached(config: pytest.Config, files: Iterable[Path]) -> list[Path]:
    """The files that pytest's own walk would miss."""
    starts, skipped = requested(config), config.getini("norecursedirs")

    def reaches(start: Path, file: Path) -> bool:
        return file.is_relative_to(start) and not any(
            fnmatch(folder, pattern)
            for folder in file.relative_to(start).parts[:-1]
            for pattern in skipped
        )

    return [file for file in files if not any(reaches(start, file) for start in starts)]


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._engine: Engine | None = None
        self._problems: list[Problem] = []
        # A file that did not load is here too, with no suites, so that pytest leaves it alone.
        self._suites: dict[Path, list[FoundSuite]] = {}
        self._files: dict[Path, SuiteFile] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        config = self._config
        if config.pluginmanager.has_plugin("dsession"):  # xdist's workers do the collecting.
            return
        try:
            engine = self._engine = Engine(
                working_folder(config), lambda _, files: wanted_files(config, files)
            )
        except EvalgateError as error:
            self._problems.append(Problem(str(error)))
            return
        workspace = engine.workspace
        self._problems += workspace.problems
        files = wanted_files(config, dict.fromkeys(f.path for f in workspace.suites))
        if not files and not self._problems:
            message = (
                f"No suite is in a {PATTERNS} file under {', '.join(config.args)}, {NOTHING}. "
                "Check the paths and the `exclude` setting, or run `evalgate init`."
            )
            self._problems.append(Problem(message))
        config.args = [*config.args, *map(str, unreached(config, files))]
        self._suites = {(workspace.folder / p.file).resolve(): [] for p in self._problems if p.file}
        try:
            runs = Selection().in_variants(workspace.suites, engine.settings)
        except EvalgateError as error:
            runs = workspace.suites
            self._problems.append(Problem(str(error)))
        for found in runs:
            self._suites.setdefault(found.path.resolve(), []).append(found)

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, _Collectors, _Collectors]:
        others = yield
        if not is_suite_file(file_path.name) or (real := file_path.resolve()) not in self._suites:
            return others
        if real not in self._files:
            self._files[real] = SuiteFile.from_parent(
                parent, path=file_path, engine=self._engine, suites=self._suites[real]
            )
        # pytest takes any Python file on its command line for a test module.
        holds_tests = any(fnmatch(file_path.name, p) for p in self._config.getini("python_files"))
        return [self._files[real], *(others if holds_tests else ())]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # However they were ordered, a suite's cases run together and once.
        groups: dict[SuiteNode | int, dict[Any, None]] = {}
        for position, item in enumerate(session.items):
            group = item.parent if isinstance(item, SuiteItem) else position
            groups.setdefault(group, {})[item] = None
        to_run = {}
        for node in [key for key in groups if isinstance(key, SuiteNode)]:
            tests, cases = complete_selection(node, list(groups[node]))
            groups[node] = dict.fromkeys(tests)
            if cases:
                to_run[node] = cases
        if not self._problems and not self._config.getoption("collectonly"):
            self._plan(to_run)
        session.items[:] = [
            item
            for key, items in groups.items()
            if not (self._problems and isinstance(key, SuiteNode))
            for item in items
        ]
        for problem in self._problems:
            where = one_line(problem.file or "evalgate")
            text = printable(f"{where}: {problem.message}")
            session.ihook.pytest_collectreport(
                report=pytest.CollectReport(where, "failed", text, [])
            )

    def _plan(self, selected: dict[SuiteNode, list[CaseItem]]) -> None:
        causes: dict[str, Problem] = {}
        for node, items in selected.items():
            try:
                node.plan(items)
            except EvalgateError as error:
                message = f"suite {node.found.suite.title!r}: {error}"
                causes.setdefault(str(error), Problem(message, node.found.file))
        self._problems += causes.values()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> object:
        from evalgate.pytest_support.scheduling import whole_suite_scheduler

        return None if config.getoption("dist") == "each" else whole_suite_scheduler(config, log)

    def pytest_unconfigure(self) -> None:
        if self._engine is not None:
            self._engine.close()
