"""Runs a suite in this process."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import field
from typing import TYPE_CHECKING

from evalgate.client.backend import Backend
from evalgate.pipeline.details import Details
from evalgate.pipeline.job import Job, Observer, to_its_end
from evalgate.runner.plan import Plan
from evalgate.runner.share import Share
from evalgate.runner.suite import Graded, SuiteRunner
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import EvalgateError
from evalgate.schema.secrets import mask_json

if TYPE_CHECKING:
    from evalgate.pipeline.batching import Batcher, LateRecorder
    from evalgate.pipeline.recorder import Recorder
    from evalgate.pipeline.resuming.progress import Progress

# Stored with a suite run whose results would not show that its invocation was cut short.
STOPPED_AFTER = "The run was interrupted after this suite's last case, so suites may be missing."


@dataclass
class LocalJob(Job):
    plan: Plan
    # None when the suite is virtual.
    backend: Backend | None
    # None unless an HTML report was asked for.
    details: Details | None
    # How many warnings the store has. None until it has closed the suite run.
    _stored_warnings: int | None = None
    # None unless the invocation can be resumed.
    progress: "Progress | None" = field(default=None, kw_only=True)
    # None unless it is one of many suites on a SQLite file.
    batcher: "Batcher | None" = field(default=None, kw_only=True)

    @property
    def read_model_override(self) -> bool:
        return self.plan.used_model_override

    async def run(
        self, observer: Observer, note: Callable[[EvalgateError], None], share: Share | None = None
    ) -> None:
        result, progress, recorder = self.result, self.progress, await self._start_recording()

        def record(graded: Graded) -> Awaitable[None] | None:
            if self.details and not graded.attempt.rerun:
                self.details.offer(result, graded)
            return recorder.add(graded) if recorder else None

        def on_graded(graded: Graded) -> Awaitable[None] | None:
            case = result.cases[graded.case_index]
            if progress:
                progress.graded(graded.attempt)
            if len(case.attempts) == result.repeats:
                observer.case_finished(result, case)
            return record(graded) if recorder or self.details else None

        runner = SuiteRunner(self.plan, result, on_graded, share)
        stopped, idle = [], None
        try:
            await (progress.run(runner, observer, record) if progress else runner.run())
            idle = self.refused_variant()
        except asyncio.CancelledError:
            if all(len(case.attempts) == result.repeats for case in result.cases):
                stopped = [STOPPED_AFTER]
            raise
        finally:
            try:
                is_unused = self.drop_unused_model()
                if recorder:
                    fault, warnings = runner.fault or idle, result.warnings + stopped
                    await to_its_end(recorder.finish(fault, warnings, model_unused=is_unused))
                    self._stored_warnings = len(result.warnings)
            except EvalgateError as error:
                if progress:
                    progress.not_stored(each for case in result.cases for each in case.attempts)
                note(error)

    async def _start_recording(self) -> "Recorder | LateRecorder | None":
        if self.backend is None:
            return None
        from evalgate.pipeline.recorder import start_recording

        if self.batcher:
            return await self.batcher.start(self)
        return await start_recording(self, self.plan.entries, self.backend)

    def began(self, run_id: str) -> None:
        super().began(run_id)
        if self.progress:
            self.progress.began(run_id)

    async def store_warnings(self) -> None:
        """Store the warnings that were known only once every suite had run."""
        result, stored = self.result, self._stored_warnings
        if self.backend and result.run_id and stored is not None and result.warnings[stored:]:
            from evalgate.service.suite_runs.uploads import FinishRun

            warnings = mask_json(result.warnings)
            await self.backend.call("finish_run", FinishRun(result.run_id, warnings=warnings))
