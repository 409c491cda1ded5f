"""The hooks: discover as `evalgate run` does, then plan what pytest selected."""

from collections.abc import Generator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

from evalgate.definitions.discovery import SUFFIX, FoundSuite
from evalgate.pipeline.selection import NOTHING
from evalgate.pytest_support import paths
from evalgate.pytest_support.engine import Engine
from evalgate.pytest_support.nodes import CaseItem, SuiteFile, SuiteNode
from evalgate.schema.errors import EvalgateError
from evalgate.schema.results import Problem
from evalgate.schema.text import one_line, printable

_Collectors = list[pytest.Collector]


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
                paths.working_folder(config), lambda _, files: paths.wanted_files(config, files)
            )
        except EvalgateError as error:
            self._problems.append(Problem(str(error)))
            return
        workspace = engine.workspace
        self._problems += workspace.problems
        files = paths.wanted_files(config, dict.fromkeys(f.path for f in workspace.suites))
        if not files and not self._problems:
            message = (
                f"No suite is in a *{SUFFIX} file under {', '.join(config.args)}, {NOTHING}. "
                "Check the paths and the `exclude` setting, or run `evalgate init`."
            )
            self._problems.append(Problem(message))
        config.args = [*config.args, *map(str, paths.unreached(config, files))]
        self._suites = {(workspace.folder / p.file).resolve(): [] for p in self._problems if p.file}
        for found in workspace.suites:
            self._suites.setdefault(found.path.resolve(), []).append(found)

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, _Collectors, _Collectors]:
        others = yield
        if not file_path.name.endswith(SUFFIX) or (real := file_path.resolve()) not in self._suites:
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
            groups.setdefault(item.parent if isinstance(item, CaseItem) else position, {})[item] = (
                None
            )
        if not self._problems and not self._config.getoption("collectonly"):
            self._plan({k: list(items) for k, items in groups.items() if isinstance(k, SuiteNode)})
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
                message = f"suite {node.found.suite.name!r}: {error}"
                causes.setdefault(str(error), Problem(message, node.found.file))
        self._problems += causes.values()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> object:
        from evalgate.pytest_support.scheduling import whole_suite_scheduler

        return None if config.getoption("dist") == "each" else whole_suite_scheduler(config, log)

    def pytest_unconfigure(self) -> None:
        if self._engine is not None:
            self._engine.close()
