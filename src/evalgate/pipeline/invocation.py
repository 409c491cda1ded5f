"""One invocation of the gate: discover, ensure, plan, run, record."""

import re
import time
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from evalgate.definitions.discovery import FoundSuite, Workspace, discover
from evalgate.gate.verdict import Policy
from evalgate.llm.names import parse_model
from evalgate.pipeline.backends import backend_on_demand
from evalgate.pipeline.details import Details
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.job import MODEL_UNUSED, Job, Observer, ignoring_model_override
from evalgate.pipeline.locations import blank_results
from evalgate.pipeline.models import open_metering, open_models
from evalgate.pipeline.planner import Converged, Planner
from evalgate.pipeline.scorers import run_scorers
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.schema.errors import ConfigError, EvalgateError, Interrupted
from evalgate.schema.results import Problem, Results

if TYPE_CHECKING:
    from evalgate.llm.metering import Metering


class Invocation:
    def __init__(
        self, settings: Settings, selection: Selection, policy: Policy, observer: Observer
    ) -> None:
        self._settings = settings
        self._selection = selection
        self._policy = policy
        self._observer = observer
        self._results = Results()

    def run(self, session: EventLoop) -> Results:
        """Whatever goes wrong is in the results, beside the cases that finished."""
        started = time.perf_counter()
        settings, results = self._settings, self._results
        try:
            try:
                metering = open_metering(settings)
                workspace = discover(
                    settings.root, settings.folder, settings.apps, settings.exclude
                )
                results.problems += workspace.problems
                idle = [] if results.problems else self._selection.idle_exclusions(workspace)
                for warning in idle:
                    self._observer.warn(warning)
                if not results.problems and not session.interrupted:
                    session.run(self._plan_and_run(workspace, metering))
            finally:
                session.raising = False
        except Interrupted:
            pass
        except EvalgateError as error:
            self._note(error)
        results.interrupted = session.interrupted
        results.duration_ms = (time.perf_counter() - started) * 1000
        return results

    def _note(self, error: EvalgateError) -> None:
        problem = Problem(str(error), None, error.exit_code)
        if problem not in self._results.problems:
            self._results.problems.append(problem)

    async def _plan_and_run(self, workspace: Workspace, metering: "Metering | None") -> None:
        async with AsyncExitStack() as stack:
            backend = backend_on_demand(self._settings, stack)
            models = open_models(self._settings, metering)
            stack.push_async_callback(models.close)
            details = Details(self._policy) if self._settings.html else None
            planner = Planner(
                self._settings, self._policy, models, backend, metering, details, workspace
            )
            jobs = await self._plan(workspace, planner)
            if self._results.problems:
                return
            if metering:
                from evalgate.pipeline.metering import review, warn_of_unseen_targets

                warn_of_unseen_targets(self._settings, list(jobs.values()))
            self._results.suites = [job.result for job in jobs.values()]
            self._observer.begin(sum(len(s.cases) for s in self._results.suites), self._policy)
            # One suite at a time: a suite's fixture and its imports are not another's to see.
            for found, job in jobs.items():
                workspace.importer.activate(found.path)
                self._observer.suite_started(job.result)
                await job.run(self._observer, self._note)
                self._observer.suite_finished(job.result)
        if self._settings.model:
            _require_model_used(list(jobs.values()), self._settings.model)
        if metering:
            review(metering, self._settings, self._selection, workspace, jobs, self._results)
        await run_scorers(
            self._settings, workspace.catalog, metering, self._results, self._observer
        )

    async def _converge(
        self, workspace: Workspace, planner: Planner
    ) -> dict[FoundSuite, Converged]:
        """Filters never narrow what is ensured."""
        chosen = self._selection.suites(workspace)
        self._results.selected = self._selection.coverage(chosen)
        stores = not all(found.suite.virtual for found in chosen)
        converged = {}
        for found in workspace.suites if stores else chosen:
            suite = await planner.converge(found.suite, workspace.catalog.seen_from(found.module))
            if found in chosen:
                converged[found] = suite
            for warning in suite.result.warnings:
                self._observer.warn(warning)
        return converged

    async def _plan(self, workspace: Workspace, planner: Planner) -> dict[FoundSuite, Job]:
        suites = await self._converge(workspace, planner)
        self._selection.require_matches([converged.entries for converged in suites.values()])
        jobs = {}
        for found, converged in suites.items():
            if not (entries := self._selection.cases(converged.entries)):
                continue
            workspace.importer.activate(found.path)
            converged.result.file = found.file
            converged.result.cases = blank_results(workspace, found, entries)
            catalog = workspace.catalog.seen_from(found.module)
            try:
                jobs[found] = await planner.job(converged, self._selection.case_filter, catalog)
            except ConfigError as error:
                message = f"suite {found.suite.name!r}: {error}"
                self._results.problems.append(Problem(message, found.file))
        return jobs


def usual_model(job: Job, asked: str) -> str | None:
    """Name a model that the target called, unless it also called the one that was asked for."""
    models = {a.model for case in job.result.cases for a in case.attempts if a.model}
    # A reply may give the name with a date.
    same = re.compile(rf"(.*[:/])?{re.escape(parse_model(asked).name)}(-\d{{3}}.*)?")
    return None if any(map(same.fullmatch, models)) else min(models, default=None)


def _require_model_used(jobs: list[Job], model: str) -> None:
    unmoved = ignoring_model_override(jobs)
    if len(unmoved) == len(jobs):
        raise ConfigError(MODEL_UNUSED)
    for job in unmoved:
        if other := usual_model(job, model):
            raise ConfigError(
                f"suite {job.suite.name!r} ran on {other}. {MODEL_UNUSED} "
                "If that suite keeps its own model, select the others."
            )
        job.result.warnings.append(MODEL_UNUSED)
