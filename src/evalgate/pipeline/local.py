"""A suite whose target runs in this process. Its results go to the backend as they finish."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from evalgate.client.backend import Backend
from evalgate.client.running import run_key
from evalgate.graders.base import Grader
from evalgate.pipeline.details import Details
from evalgate.pipeline.job import Job, Observer
from evalgate.pipeline.recording import Recorder
from evalgate.runner.plan import Plan
from evalgate.runner.suite import Graded, run_plan
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import RunResult
from evalgate.schema.secrets import mask, mask_json


@dataclass
class LocalJob(Job):
    plan: Plan
    # None when the suite is virtual.
    backend: Backend | None
    # None unless an HTML report was asked for.
    details: Details | None

    @property
    def read_model_override(self) -> bool:
        return self.plan.runtime.override_was_read

    async def run(self, observer: Observer, note: Callable[[EvalgateError], None]) -> None:
        result = self.result
        recorder = await self._start_recording(self.backend) if self.backend else None

        async def on_graded(graded: Graded) -> None:
            case = result.cases[graded.case_index]
            case.attempts.append(graded.attempt)
            if self.details:
                self.details.offer(result, graded)
            if len(case.attempts) == result.repeats:
                observer.case_finished(result, case)
            if recorder:
                await recorder.add(graded)

        undecided = None
        try:
            undecided = await run_plan(self.plan, on_graded)
            for case in result.cases if undecided else ():
                case.attempts = case.attempts or [RunResult()]
                for attempt in case.attempts:
                    attempt.undecided = undecided
        finally:
            try:
                if recorder:
                    await asyncio.shield(recorder.finish(undecided))
            except EvalgateError as error:
                note(error)

    async def _start_recording(self, backend: Backend) -> Recorder:
        result = self.result
        request: JsonObject = {
            **run_key(),
            "strict": self.policy.strict,
            "requireVerdicts": self.policy.require_verdicts,
            "minScore": result.min_score,
            "repeats": result.repeats,
            "file": result.file,
            "drift": result.drift,
            "cases": [
                {
                    "name": mask(case.name),
                    "fingerprint": case.fingerprint,
                    "tags": mask_json(list(case.tags)),
                    "file": case.file,
                    "line": case.line,
                    **({"added": True} if case.added else {}),
                    "graders": [_outline(grader) for grader in entry.graders],
                }
                for case, entry in zip(result.cases, self.plan.entries, strict=True)
            ],
        }
        started = await self.on_own_suite(
            backend, lambda saved: backend.call("start_run", request | saved, trusted=True)
        )
        run_id: str = started["runId"]
        result.run_id = run_id
        return Recorder(backend, run_id)


def _outline(grader: Grader) -> JsonObject:
    """What the backend holds the grader's outcomes to."""
    return {
        key: grader.wire[key] for key in ("kind", "severity", "threshold") if key in grader.wire
    }
