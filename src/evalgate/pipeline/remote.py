"""A suite whose target the server runs. The verdict is still computed here, from its results."""

from collections.abc import Callable
from dataclasses import dataclass

from evalgate.client.backend import Backend, start
from evalgate.client.waiting import raise_problem, wait_for_suite_run
from evalgate.pipeline.job import Job, Observer
from evalgate.schema.codec import restore
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import SuiteResult
from evalgate.schema.secrets import mask


@dataclass
class RemoteJob(Job):
    backend: Backend
    # It holds the checkout's cases and settings, so no later ensure changes what is run.
    request: JsonObject
    _override_used: bool = False

    @property
    def read_model_override(self) -> bool:
        return self._override_used

    async def run(self, observer: Observer, note: Callable[[EvalgateError], None]) -> None:
        result = self.result
        reply = await start(self.backend, "run_eval", self.request | {"detail": True})
        result.run_id = reply["runId"]
        record = await wait_for_suite_run(self.backend, reply, observer.cases_finished_elsewhere)
        written_at = {mask(case.name): case for case in result.cases}
        graded = restore(SuiteResult, record)
        for case in graded.cases:
            if here := written_at.get(case.name):
                case.file, case.line = here.file, here.line
        result.cases = graded.cases
        result.warnings += graded.warnings
        self._override_used = bool(record.get("modelOverrideUsed"))
        raise_problem(record)
