"""Runs one invocation of the gate: discover, ensure, plan, run, record and score."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from evalgate.definitions.catalog import Catalog
from evalgate.definitions.discovery import FoundSuite, Workspace, discover
from evalgate.definitions.suite import SuiteCase
from evalgate.gate.effect import attempts_of, leave_untested
from evalgate.gate.verdict import Policy
from evalgate.pipeline.details import Details
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.job import (
    MODEL_UNUSED,
    Job,
    Observer,
    Ran,
    idle_variant,
    ignoring_model_override,
    usual_model,
)
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.planner import Converged, Planner, worth_batching
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.session import hold_process, open_service
from evalgate.pipeline.settings import Settings
from evalgate.runner.session import Session
from evalgate.schema.errors import ConfigError, EvalgateError, Interrupted
from evalgate.schema.results import Problem, Results
from evalgate.schema.text import plural, shorten

if TYPE_CHECKING:
    from evalgate.pipeline.batching import Batcher
    from evalgate.pipeline.resuming.resumption import Resumption


class Invocation:
    def __init__(
        self,
        settings: Settings,
        selection: Selection,
        policy: Policy,
        observer: Observer,
        resumption: "Resumption | None" = None,
    ) -> None:
        self._settings = settings
        self._selection = selection
        self._policy = policy
        self._observer = observer
        self._resumption = resumption
        self._results = Results()

    def run(self, loop: EventLoop) -> Results:
        """Run the selected suites. What goes wrong is in the results, beside what finished."""
        started = time.perf_counter()
        settings, results = self._settings, self._results
        try:
            try:
                hold_process(settings)
                planner = self._planner()
                workspace = planner.workspace = discover(
                    settings.root, settings.folder, settings.apps, settings.exclude
                )
                results.problems += workspace.problems
                idle = [] if results.problems else self._selection.idle_exclusions(workspace)
                for warning in idle:
                    self._observer.warn(warning)
                if not results.problems and not loop.interrupted:
                    loop.run(self._plan_and_run(workspace, planner))
            finally:
                loop.raising = False
        except Interrupted:
            pass
        except EvalgateError as error:
            self._note(error)
        results.interrupted = loop.interrupted
        results.duration_ms = (time.perf_counter() - started) * 1000
        return results

    def _planner(self) -> Planner:
        return Planner(self._settings, self._policy)

    def _note(self, error: EvalgateError) -> None:
        problem = Problem(str(error), None, error.exit_code)
        if problem not in self._results.problems:
            self._results.problems.append(problem)

    async def _plan_and_run(self, workspace: Workspace, planner: Planner) -> None:
        planner.details = Details(self._policy) if self._settings.html else None
        try:
            jobs = await self._plan(workspace, planner)
            if not self._results.problems:
                await self._run_jobs(workspace, planner.session, jobs)
        finally:
            await planner.close()

    async def _run_jobs(
        self, workspace: Workspace, session: Session, jobs: dict[FoundSuite, Job]
    ) -> None:
        settings, results, metering = self._settings, self._results, session.metering
        local = [job for job in jobs.values() if isinstance(job, LocalJob)]
        if metering:
            from evalgate.pipeline.metering import require_effect, review_recordings

            require_effect(settings, [job.plan for job in local])
        if self._selection.shard is not None:
            from evalgate.pipeline.shard import note_model_use, take_shard

            jobs = take_shard(results, jobs, self._selection, settings, self._policy)
            local = [job for job in local if job.result.cases]
        if self._resumption:
            await self._resumption.begin([*jobs.values()], session)
        for job in jobs.values():
            job.is_debugging = bool(self._selection.names or self._selection.failed)
        results.suites = [job.result for job in jobs.values()]
        self._observer.begin(sum(len(suite.cases) for suite in results.suites), self._policy)
        batcher = self._batcher_for(local)
        try:
            for group in self._groups(workspace, session, jobs):
                await self._run_group(group, session)
        finally:
            if batcher:
                await batcher.flush()
        if results.split:
            note_model_use(results.split, jobs)
        elif settings.model:
            require_model_used(list(jobs.values()), settings.model)
        if self._policy.confirm:
            from evalgate.pipeline.confirm import confirm_misses

            await confirm_misses(results, self._policy, jobs, workspace, self._observer, self._note)
        if metering:
            review_recordings(metering, settings, self._selection, workspace, local)
        for job in local:
            await job.store_warnings()
        await self._run_scorers(workspace.catalog, session)

    def _batcher_for(self, jobs: Sequence[LocalJob]) -> "Batcher | None":
        stored = [job for job in jobs if job.backend]
        if not worth_batching(self._settings, len(stored)):
            return None
        from evalgate.pipeline.batching import share_a_batcher

        return share_a_batcher(stored, self._note)

    def _groups(
        self, workspace: Workspace, session: Session, jobs: dict[FoundSuite, Job]
    ) -> Iterator[list[Job]]:
        """Yield the suites that run at the same time, with their imports active."""
        if len(jobs) > 1 and session.concurrency > 1:
            from evalgate.pipeline.sharing.groups import groups_of

            yield from groups_of(jobs, workspace.importer)
            return
        for found, job in jobs.items():
            workspace.importer.activate(found.path)
            yield [job]

    async def _run_group(self, group: list[Job], session: Session) -> None:
        observer = self._observer
        if len(group) > 1:
            from evalgate.pipeline.sharing.together import Together

            await Together(session.concurrency, observer, self._note, self._finished).run(group)
        else:
            observer.suite_started(group[0].result)
            await group[0].run(observer, self._note)
            self._finished(group[0])

    def _finished(self, job: Job) -> None:
        self._observer.suite_finished(job.result)
        if not self._results.split:
            self._require_effect(job)

    def _require_effect(self, job: Job) -> None:
        """Stop at a variant that changed nothing, before the others are paid for."""
        if fault := job.refused_variant():
            leave_untested(attempts_of(job.result))
            raise ConfigError(fault)
        if idle_variant(job):
            job.result.warnings.append(str(job.without_effect))

    async def _run_scorers(self, catalog: Catalog, session: Session) -> None:
        """Score the runs in the local store. A failure is a warning, never part of the verdict."""
        settings = self._settings
        stored = [suite.run_id for suite in self._results.suites if suite.run_id]
        # A kept result is scored where it was first stored, and only once.
        stored += self._resumption.earlier_suite_runs if self._resumption and stored else []
        if settings.url or not stored or not catalog.scorers():
            return
        from evalgate.service.jobs import InlineQueue
        from evalgate.service.runs.events import announce_suite_run
        from evalgate.store.lifecycle import errors_of_runs

        # --model is the target's, and never a scorer's.
        settings = dataclasses.replace(settings, model=None)
        service = open_service(settings, catalog, InlineQueue, session.start_metering)
        try:
            for suite_run_id in stored:
                started = await announce_suite_run(service, suite_run_id)
                with service.store.read() as connection:
                    errors = errors_of_runs(connection, started)
                for name, listed in errors.items():
                    failed, cause = plural(len(listed), "run"), shorten(listed[0])
                    self._observer.warn(f"the scorer {name!r} failed on {failed}: {cause}")
        except EvalgateError as error:
            self._observer.warn(f"the scorers did not finish: {error}")
        finally:
            await service.session.close()
            service.store.close()

    async def _converge(
        self, workspace: Workspace, planner: Planner
    ) -> dict[FoundSuite, Converged]:
        """Ensure every suite, whatever the filters, and return those that they select."""
        chosen = self._selection.suites(workspace)
        runs: dict[str, list[FoundSuite]] = {}
        for run in self._selection.in_variants(chosen, self._settings):
            runs.setdefault(run.suite.name, []).append(run)
        self._results.selected = self._selection.coverage(chosen)
        stores = not all(found.suite.virtual for found in chosen)
        converged = {}
        wanted = workspace.suites if stores else chosen
        await planner.look_ahead(wanted, workspace.catalog)
        for found in wanted:
            suite = await planner.converge(found.suite, workspace.catalog.seen_from(found.module))
            for run in runs.get(found.suite.name, ()):
                converged[run] = suite.in_variant(run.suite)
            for warning in suite.result.warnings:
                self._observer.warn(warning)
        return converged

    async def _plan(self, workspace: Workspace, planner: Planner) -> dict[FoundSuite, Job]:
        suites = await self._converge(workspace, planner)
        self._selection.require_matches({f.suite.title: each.entries for f, each in suites.items()})
        jobs, causes = {}, set[tuple[str, str]]()
        for found, converged in suites.items():
            try:
                if entries := self._selection.cases(found.suite.title, converged.entries):
                    converged.result.warnings += self._selection.notes(
                        len(entries), len(converged.entries)
                    )
                    jobs[found] = await self._job(planner, found, converged, entries)
            except ConfigError as error:
                # What is wrong with a suite is mostly wrong in each of its variants.
                if (cause := (found.suite.name, str(error))) not in causes:
                    causes.add(cause)
                    message = f"suite {found.suite.title!r}: {error}"
                    self._results.problems.append(Problem(message, found.file))
        return jobs

    async def _job(
        self, planner: Planner, found: FoundSuite, suite: Converged, entries: Sequence[SuiteCase]
    ) -> Job:
        return await planner.job_for(found, suite, entries)


def require_model_used(jobs: Sequence[Ran], model: str) -> None:
    """Refuse a single --model that nothing read. A variant that has a model answers for itself."""
    unmoved = [job for job in ignoring_model_override(jobs) if not job.without_effect]
    if len(unmoved) == len(jobs):
        raise ConfigError(MODEL_UNUSED)
    for job in unmoved:
        if other := usual_model(job, model):
            raise ConfigError(
                f"suite {job.result.title!r} ran on {other}. {MODEL_UNUSED} "
                "If that suite keeps its own model, select the others."
            )
        job.result.warnings.append(MODEL_UNUSED)
