"""A suite whose target the server runs. The verdict is still computed here, from its results."""

from collections.abc import Callable
from dataclasses import dataclass

from evalgate.client.backend import Backend
from evalgate.client.running import start
from evalgate.client.waiting import raise_problem, wait_for_suite_run
from evalgate.pipeline.job import Job, Observer
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.records import suite_from_record
from evalgate.schema.secrets import mask


@dataclass
class RemoteJob(Job):
    backend: Backend
    options: JsonObject
    _override_used: bool = False

    @property
    def read_model_override(self) -> bool:
        return self._override_used

    async def run(self, observer: Observer, note: Callable[[EvalgateError], None]) -> None:
        result = self.result
        reply = await self._start()
        result.run_id = reply["runId"]
        record = await wait_for_suite_run(self.backend, reply, observer.cases_finished_elsewhere)
        written_at = {mask(case.name): case for case in result.cases}
        graded = suite_from_record(record)
        for case in graded.cases:
            if here := written_at.get(case.name):
                case.file, case.line = here.file, here.line
        result.cases, result.min_score = graded.cases, graded.min_score
        result.drift = graded.drift
        result.warnings += graded.warnings
        self._override_used = bool(record.get("modelOverrideUsed"))
        raise_problem(record)

    async def _start(self) -> JsonObject:
        request = self.options | {"detail": True}
        request |= {"strict": self.policy.strict, "requireVerdicts": self.policy.require_verdicts}

        async def send(which: JsonObject) -> JsonObject:
            return await start(self.backend, "run_eval", request | which)

        if self.content_hash is None:
            return await send({"definition": self.suite.stored_form()[0]})
        return await self.on_own_suite(self.backend, send)
