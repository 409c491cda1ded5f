"""What the suites of one pytest session share: settings, imports, models and the event loop."""

import shlex
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from evalgate.definitions.discovery import FoundSuite, discover
from evalgate.definitions.suite import SuiteCase
from evalgate.gate.verdict import Policy
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.planner import Planner
from evalgate.pipeline.projects import Choose, load_project_settings
from evalgate.pytest_support.isolation import apart_from_tests, guarding_process
from evalgate.schema.errors import ExitCode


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
