"""Runs suites inside one pytest session, apart from its ordinary tests."""

import asyncio
import dataclasses
import os
import shlex
import sys
from collections.abc import AsyncIterator, Collection, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import pytest

from evalgate.definitions.discovery import FoundSuite, discover
from evalgate.definitions.filenames import SUFFIXES
from evalgate.definitions.measures import thresholds_for
from evalgate.definitions.suite import SuiteCase
from evalgate.gate.effect import attempts_of, leave_untested
from evalgate.gate.verdict import CaseVerdict, Policy, SuiteVerdict, decide_case, decide_suite
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.job import idle_variant
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.planner import Planner
from evalgate.pipeline.selection import Choose, load_project_settings
from evalgate.pipeline.session import guarded_imports
from evalgate.pipeline.settings import Settings
from evalgate.runner.capture import routed_output
from evalgate.runner.suite import Item, SuiteRunner
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import RunResult, SuiteResult
from evalgate.schema.text import printable

_CANCELLED = "the around_suite fixture was cancelled"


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
    suites = (file for suffix in SUFFIXES for file in folder.rglob(f"*{suffix}"))
    return has_tests and "site-packages" not in folder.parts and not any(suites)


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
            with guarded_imports(settings):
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
            written = self._planner.as_written(found.suite).in_variant(found.suite)
            job = await self._planner.job_for(found, written, entries)
            assert isinstance(job, LocalJob)
            self.jobs.append(job)

        with self.imports_of(found):
            self.run(make_job())
        return self.jobs[-1]

    def close(self) -> None:
        self.run(self._planner.close())


class SuiteRun:
    """One suite's selected cases, run in batches inside a fixture that stays open between tests.

    A batch always runs to its end, so no timeout counts down while pytest, or pdb, has control.
    """

    def __init__(
        self, engine: Engine, job: LocalJob, *, skippable: Collection[int], stops_early: bool
    ) -> None:
        """`skippable` cases run only when their own test does."""
        self._engine = engine
        self._job, self.result = job, job.result
        # Why the variant has no results, if it had no effect.
        self.idle: str | None = None
        self._skippable = skippable
        self._stops_early = stops_early
        self._reported: set[int] = set()
        self._settled: dict[int, CaseVerdict] | None = None
        self._suite_failed = False
        self._whole: SuiteVerdict | None = None
        self._runner = SuiteRunner(job.plan, job.result)
        # The runner's task, which waits inside the suite's fixture between batches.
        self._task: asyncio.Task[SuiteResult] | None = None
        self._next: list[Item] | None = None
        self._paused, self._resumed = asyncio.Event(), asyncio.Event()

    def verdict(self, index: int) -> CaseVerdict:
        """Runs the case if need be, and as much of the suite as it takes to know if it blocks."""
        cases = self.result.cases
        if index in self._reported:  # A plugin is retrying the test.
            cases[index].attempts = []
            self._settled, self._suite_failed, self._whole = None, False, None
        self._reported.add(index)
        if not cases[index].attempts:
            ahead = 0 if self._stops_early else self._runner.plan.width - 1
            self._run([index, *islice(self._waiting(index + 1), ahead)])
            self._require_effect()
        case = self._decide(index)
        case.blocking = case.status != "passed" and not case.known
        # Whether an abstention passes depends on how the suite's other cases were judged.
        abstained = case.status == "passed" and case.has_abstention(self._engine.policy)
        if abstained or (case.blocking and self.result.min_score < 1):
            self._settle(whole=abstained)
            if self._settled is not None:
                return self._settled.get(index, case)
        return case

    def whole_verdict(self) -> SuiteVerdict:
        """Run the cases that are left, and decide the suite with its thresholds."""
        if self._whole is None:
            if batch := list(self._waiting(0)):
                self._run(batch)
                self._require_effect()
            plan, result, counted = self._runner.plan, self.result, self._counted()
            # Skip marks leave cases out, as a filter does.
            applied = thresholds_for(plan.suite, [plan.entries[i] for i in counted])
            specs = [
                dataclasses.replace(spec, skipped=each.skipped)
                for spec, each in zip(result.thresholds, applied, strict=True)
            ]
            cases = [result.cases[i] for i in counted]
            scored = dataclasses.replace(result, cases=cases, thresholds=specs)
            self._whole = decide_suite(scored, self._engine.policy)
        return self._whole

    def _require_effect(self) -> None:
        """Run cases until one shows that the variant has an effect, so that none passes before."""
        waiting = iter(self._waiting(0))
        while fault := idle_variant(self._job):
            if batch := list(islice(waiting, self._runner.plan.width)):
                self._run(batch)
            else:
                self.idle = fault
                leave_untested(attempts_of(self.result))

    def _counted(self) -> list[int]:
        cases = enumerate(self.result.cases)
        return [i for i, case in cases if case.attempts or i not in self._skippable]

    def _decide(self, index: int) -> CaseVerdict:
        result = self.result
        return decide_case(
            result.cases[index], self._engine.policy, result.repeats, result.min_passes
        )

    def _waiting(self, start: int) -> Iterable[int]:
        cases = self.result.cases
        later = range(start, len(cases))
        return (i for i in later if not cases[i].attempts and i not in self._skippable)

    def _settle(self, *, whole: bool) -> None:
        """Unless `whole`, stops as soon as the suite has failed."""
        if self._settled is not None or (self._suite_failed and not whole):
            return
        cases, counted = self.result.cases, self._counted()
        # A missed threshold fails its own test, and no case's.
        scored = dataclasses.replace(self.result, cases=[cases[i] for i in counted], thresholds=[])

        def so_far() -> SuiteVerdict:
            return decide_suite(scored, self._engine.policy)

        waiting = self._waiting(0)
        size = self._runner.plan.concurrency if self._stops_early else None
        missed = True
        while batch := list(islice(waiting, size)):
            if missed and not whole and so_far().status == "failed":
                self._suite_failed = True
                return
            self._run(batch)
            missed = any(self._decide(index).status != "passed" for index in batch)
        self._settled = dict(zip(counted, so_far().cases, strict=True))

    def _run(self, batch: list[int]) -> None:
        self._engine.run(self._advance(self._runner.items_of(batch)))
        if self._task and self._task.done():
            for case in (self.result.cases[index] for index in batch):
                case.attempts = case.attempts or [RunResult(undecided=self._fault(self._task))]

    def leave(self) -> str | None:
        """Finish the suite. Return what went wrong, if around_suite raised on the way out."""
        task = self._task
        if task is None or task.done():
            return None
        self._engine.run(self._advance(None))
        # pytest comes back to a suite when a plugin retries its last test.
        self._task = None
        return self._fault(task) if task.done() else None

    def _fault(self, ended: "asyncio.Task[SuiteResult]") -> str | None:
        return _CANCELLED if ended.cancelled() else self._runner.fault

    async def _advance(self, items: list[Item] | None) -> None:
        """Let the runner do one batch, or with None leave the fixture."""
        self._next = items
        self._paused.clear()
        self._resumed.set()
        if self._task is None:
            self._task = asyncio.create_task(self._runner.run_batches(self._batches()))
            self._task.add_done_callback(lambda _: self._paused.set())
        task = self._task
        if task.done():
            return
        try:
            await self._paused.wait()
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        if task.done() and not task.cancelled():
            task.result()

    async def _batches(self) -> AsyncIterator[list[Item]]:
        while self._next is not None:
            yield self._next
            self._resumed.clear()
            self._paused.set()
            await self._resumed.wait()
