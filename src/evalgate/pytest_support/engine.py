"""Runs suites inside one pytest session, apart from its ordinary tests."""

import os
import shlex
import sys
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import pytest

from evalgate.definitions.discovery import SUFFIX, FoundSuite, discover
from evalgate.definitions.suite import SuiteCase
from evalgate.gate.verdict import Policy
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.planner import Planner
from evalgate.pipeline.selection import Choose, load_project_settings
from evalgate.pipeline.settings import Settings
from evalgate.runner.capture import routed_output
from evalgate.schema.errors import ExitCode
from evalgate.schema.text import printable


@contextmanager
def apart_from_tests(settings: Settings) -> Iterator[None]:
    """Hides the folders of ordinary tests, whose `helpers.py` is not a suite's `helpers.py`."""
    path_before = list(sys.path)
    folders = {entry for entry in path_before if _holds_only_tests(Path(entry), settings)}
    tops = {name for name, module in list(sys.modules.items()) if _folder(module) in folders}
    hidden = {name: sys.modules.pop(name) for name in tops if "." not in name}
    try:
        yield
    finally:
        sys.modules.update(hidden)
        sys.path += [entry for entry in path_before if entry not in sys.path]


def _holds_only_tests(folder: Path, settings: Settings) -> bool:
    if folder in (settings.root, settings.folder) or not folder.is_relative_to(settings.root):
        return False
    has_tests = (folder / "conftest.py").exists() or any(folder.glob("test_*.py"))
    return has_tests and "site-packages" not in folder.parts and not any(folder.rglob(f"*{SUFFIX}"))


def _folder(module: object) -> str | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return os.path.dirname(file) if isinstance(file, str) else None


@contextmanager
def guarding_process() -> Iterator[None]:
    """Masks what suites print, and keeps their `os._exit(0)` from ending pytest green."""
    stream, exit_now, ours = sys.stderr, os._exit, os.getpid()

    def guarded(status: int) -> NoReturn:
        if status == 0 and os.getpid() == ours:
            sys.exit(status)
        exit_now(status)

    with (
        patch.object(os, "_exit", guarded),
        routed_output(lambda text: print(printable(text), file=stream)),
    ):
        yield


class Engine:
    def __init__(self, folder: Path, choose: Choose) -> None:
        settings = self.settings = load_project_settings(folder, choose)
        self.policy = Policy(strict=settings.strict, require_verdicts=settings.require_verdicts)
        elsewhere = [] if settings.folder == Path.cwd() else ["--cwd", str(folder)]
        self.command = shlex.join(["evalgate", "run", *elsewhere])
        self.jobs: list[LocalJob] = []
        self._loop = EventLoop()
        # The backend is only asked for saved targets.
        self._planner = Planner(settings, self.policy, place="here")
        with apart_from_tests(settings), self._interruptible(), guarding_process():
            self.workspace = discover(
                settings.root, settings.folder, settings.apps, settings.exclude
            )
            self.workspace.importer.activate(None)
        self._planner.workspace = self.workspace

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        """Handle signals while suites' code runs, and then end pytest in its own way."""
        before = self._loop.interrupted
        try:
            with self._loop:
                yield
        finally:
            if not before and self._loop.interrupted == ExitCode.TERMINATED:
                pytest.exit("interrupted by SIGTERM", ExitCode.TERMINATED)
            if not before and self._loop.interrupted:
                raise KeyboardInterrupt

    @contextmanager
    def imports_of(self, found: FoundSuite) -> Iterator[None]:
        with apart_from_tests(self.settings):
            self.workspace.importer.activate(found.path)
            try:
                yield
            finally:
                self.workspace.importer.activate(None)

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        with self._interruptible(), guarding_process():
            self._loop.run(work)

    def plan(self, found: FoundSuite, entries: Sequence[SuiteCase]) -> LocalJob:
        async def make_job() -> None:
            written = self._planner.as_written(found.suite)
            job = await self._planner.job_for(found, written, entries)
            assert isinstance(job, LocalJob)
            self.jobs.append(job)

        with self.imports_of(found):
            self.run(make_job())
        return self.jobs[-1]

    def close(self) -> None:
        self.run(self._planner.close())
