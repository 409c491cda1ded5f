"""One invocation of the gate: discover, plan, ensure, run, record."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Protocol

from evalgate.client.backend import Backend
from evalgate.client.ensure import ensure_suite
from evalgate.definitions.discovery import FoundSuite, Workspace, discover
from evalgate.definitions.suite import DEFAULT_TIMEOUT
from evalgate.gate.verdict import Policy
from evalgate.pipeline.backends import open_backend
from evalgate.pipeline.locations import blank_results
from evalgate.pipeline.models import model_options, open_models
from evalgate.pipeline.recording import Recorder
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.session import Session
from evalgate.pipeline.settings import Settings
from evalgate.runner.plan import Plan, plan_suite
from evalgate.runner.suite import Graded, run_plan
from evalgate.schema.errors import ConfigError, EvalgateError, Interrupted
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import Attempt, CaseResult, Problem, Results, SuiteResult
from evalgate.schema.secrets import mask_json


class Observer(Protocol):
    def begin(self, total_cases: int, policy: Policy) -> None: ...
    def suite_started(self, suite: SuiteResult) -> None: ...
    def case_finished(self, suite: SuiteResult, case: CaseResult) -> None: ...
    def suite_finished(self, suite: SuiteResult) -> None: ...
    def warn(self, message: str) -> None: ...


@dataclass
class _Job:
    found: FoundSuite
    plan: Plan
    result: SuiteResult
    content_hash: str | None = None


class Invocation:
    def __init__(
        self, settings: Settings, selection: Selection, policy: Policy, observer: Observer
    ) -> None:
        self._settings = settings
        self._selection = selection
        self._policy = policy
        self._observer = observer
        self._results = Results()
        self._models = open_models(settings)

    def run(self, session: Session) -> Results:
        """Whatever goes wrong is in the results, beside the cases that finished."""
        started = time.perf_counter()
        settings, results = self._settings, self._results
        try:
            try:
                workspace = discover(
                    settings.root, settings.folder, settings.apps, settings.exclude
                )
                results.problems += workspace.problems
                for warning in workspace.warnings:
                    self._observer.warn(warning)
                jobs = [] if results.problems else self._plan(workspace)
                if not results.problems and not session.interrupted:
                    results.suites = [job.result for job in jobs]
                    session.run(self._run_jobs(workspace, jobs))
            finally:
                session.raising = False
        except Interrupted:
            pass
        except EvalgateError as error:
            self._note(error)
        results.interrupted = session.interrupted
        results.duration_ms = (time.perf_counter() - started) * 1000
        return results

    def _note(self, error: EvalgateError, file: str | None = None) -> None:
        problem = Problem(str(error), file, error.exit_code)
        if problem not in self._results.problems:
            self._results.problems.append(problem)

    def _plan(self, workspace: Workspace) -> list[_Job]:
        chosen = self._selection.suites(workspace)
        self._selection.require_matches([found.suite.entries for found in chosen])
        jobs = []
        for found in chosen:
            suite = found.suite
            if not (entries := self._selection.cases(suite.entries)):
                continue
            workspace.importer.activate(found.path)
            try:
                plan = plan_suite(
                    suite,
                    entries,
                    workspace.catalog.seen_from(found.module),
                    self._models,
                    model_options(self._settings),
                    timeout=self._timeout(suite.timeout),
                    concurrency=self._settings.concurrency,
                )
            except EvalgateError as error:
                self._results.problems.append(Problem(f"suite {suite.name!r}: {error}", found.file))
                continue
            cases = blank_results(workspace, found, entries)
            result = SuiteResult(suite.name, suite.target.type, cases, found.file, suite.min_score)
            result.warnings += plan.warnings
            jobs.append(_Job(found, plan, result))
        return jobs

    def _timeout(self, suites_own: float) -> float:
        """The flag beats a suite's own timeout, which beats a project-wide setting."""
        if "timeout" in self._settings.flagged or suites_own == DEFAULT_TIMEOUT:
            return self._settings.timeout or suites_own
        return suites_own

    async def _run_jobs(self, workspace: Workspace, jobs: list[_Job]) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._models.close)
            backend = None
            if not (self._settings.virtual or all(job.found.suite.virtual for job in jobs)):
                backend = await stack.enter_async_context(open_backend(self._settings))
                await self._ensure(workspace, jobs, backend)
            await self._run_all(workspace, jobs, backend)
        if self._settings.model:
            self._require_model_used(jobs)

    def _require_model_used(self, jobs: list[_Job]) -> None:
        """A pass on the usual model must not be taken for a pass on the one that was asked for."""
        unmoved = [
            job
            for job in jobs
            if not job.plan.runtime.override_was_read
            and any(
                not (a.error or a.undecided) for case in job.result.cases for a in case.attempts
            )
        ]
        message = "--model had no effect: the target never read it. Code calls current_model()."
        if len(unmoved) == len(jobs):
            raise ConfigError(message)
        for job in unmoved:
            job.result.warnings.append(message)

    async def _ensure(self, workspace: Workspace, jobs: list[_Job], backend: Backend) -> None:
        selected = {job.found.suite: job for job in jobs}
        for found in workspace.suites:
            if not found.suite.virtual:
                reply = await ensure_suite(backend, found.suite)
                if job := selected.get(found.suite):
                    job.result.ensure, job.result.suite_id = reply["result"], reply["suiteId"]
                    job.content_hash = reply["contentHash"]

    async def _run_all(
        self, workspace: Workspace, jobs: list[_Job], backend: Backend | None
    ) -> None:
        self._observer.begin(sum(len(job.result.cases) for job in jobs), self._policy)
        # One suite at a time: a suite's fixture and its imports are not another's to see.
        for job in jobs:
            workspace.importer.activate(job.found.path)
            self._observer.suite_started(job.result)
            await self._run_job(job, backend if job.result.suite_id else None)
            self._observer.suite_finished(job.result)

    async def _run_job(self, job: _Job, backend: Backend | None) -> None:
        result = job.result
        recorder = await self._start_recording(job, backend) if backend else None

        async def on_graded(graded: Graded) -> None:
            case = result.cases[graded.case_index]
            case.attempts.append(graded.attempt)
            self._observer.case_finished(result, case)
            if recorder:
                await recorder.add(graded)

        undecided = None
        try:
            undecided = await run_plan(job.plan, on_graded)
            for case in result.cases if undecided else ():
                case.attempts = case.attempts or [Attempt()]
                for attempt in case.attempts:
                    attempt.undecided = undecided
        finally:
            try:
                if recorder:
                    await asyncio.shield(recorder.finish(undecided))
            except EvalgateError as error:
                self._note(error)

    async def _start_recording(self, job: _Job, backend: Backend) -> Recorder | None:
        result = job.result
        request: JsonObject = {
            "suiteId": result.suite_id,
            "contentHash": job.content_hash,
            "strict": self._policy.strict,
            "requireVerdicts": self._policy.require_verdicts,
            "minScore": result.min_score,
            "file": result.file,
            "cases": [
                {
                    "name": mask_json(case.name),
                    "fingerprint": case.fingerprint,
                    "tags": mask_json(list(case.tags)),
                    "file": case.file,
                    "line": case.line,
                }
                for case in result.cases
            ],
        }
        try:
            run_id: str = (await backend.start_run(request))["runId"]
        except EvalgateError as error:
            self._note(error)
            return None
        result.run_id = run_id
        return Recorder(backend, run_id)
