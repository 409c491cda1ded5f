"""A suite whose target runs in this process. Its results go to the backend as they finish."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import dataclass

from evalgate.client.backend import Backend, new_key
from evalgate.graders.base import Grader
from evalgate.pipeline.details import Details
from evalgate.pipeline.job import Job, Observer
from evalgate.pipeline.recording import Recorder
from evalgate.runner.plan import Plan
from evalgate.runner.suite import Graded, SuiteRunner
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.secrets import mask, mask_json
from evalgate.service.suite_runs.uploads import (
    CaseGrader,
    FinishRun,
    PlannedCase,
    ReportedDrift,
    StartRun,
)


@dataclass
class LocalJob(Job):
    plan: Plan
    # None when the suite is virtual.
    backend: Backend | None
    # None unless an HTML report was asked for.
    details: Details | None
    # How many warnings the store has. None until it has closed the suite run.
    _stored_warnings: int | None = None

    @property
    def read_model_override(self) -> bool:
        return self.plan.used_model_override

    async def run(self, observer: Observer, note: Callable[[EvalgateError], None]) -> None:
        result = self.result
        recorder = await self._start_recording(self.backend) if self.backend else None

        async def on_graded(graded: Graded) -> None:
            case = result.cases[graded.case_index]
            if self.details:
                self.details.offer(result, graded)
            if len(case.attempts) == result.repeats:
                observer.case_finished(result, case)
            if recorder:
                await recorder.add(graded)

        runner = SuiteRunner(self.plan, result, on_graded)
        try:
            await runner.run()
        finally:
            try:
                if recorder:
                    await asyncio.shield(recorder.finish(runner.fault, result.warnings))
                    self._stored_warnings = len(result.warnings)
            except EvalgateError as error:
                note(error)

    async def store_warnings(self) -> None:
        """Store the warnings that were known only once every suite had run."""
        result, stored = self.result, self._stored_warnings
        if self.backend and result.run_id and stored is not None and result.warnings[stored:]:
            warnings = mask_json(result.warnings)
            await self.backend.call("finish_run", FinishRun(result.run_id, warnings=warnings))

    async def _start_recording(self, backend: Backend) -> Recorder:
        result = self.result
        outline = functools.cache(_outline)
        request = StartRun(
            "",
            strict=self.policy.strict,
            require_verdicts=self.policy.require_verdicts,
            repeats=result.repeats,
            file=result.file,
            idempotency_key=new_key(),
            min_score=result.min_score,
            cases=[
                PlannedCase(
                    mask(case.name),
                    case.fingerprint,
                    [*map(mask, case.tags)],
                    case.file,
                    case.line,
                    case.added,
                    [*map(outline, entry.graders)],
                )
                for case, entry in zip(result.cases, self.plan.entries, strict=True)
            ],
            drift=[ReportedDrift(each["name"], each["change"]) for each in result.drift],
        )

        async def send(saved: JsonObject) -> JsonObject:
            request.suite_id, request.content_hash = saved["suiteId"], saved["contentHash"]
            request.warnings = mask_json(result.warnings) or None
            started: JsonObject = await backend.call("start_run", request)
            return started

        run_id: str = (await self.on_own_suite(backend, send))["runId"]
        result.run_id = run_id
        return Recorder(backend, run_id)


def _outline(grader: Grader) -> CaseGrader:
    wire = grader.wire
    return CaseGrader(wire["kind"], wire.get("severity", "gate"), wire.get("threshold"))
