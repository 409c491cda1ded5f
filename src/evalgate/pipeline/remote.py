"""A suite whose target the server runs. The verdict is still computed here, from its results."""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from evalgate.client.backend import Backend
from evalgate.pipeline.job import Job, Observer
from evalgate.schema.errors import ConfigError, EvalgateError, ExitCode, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.records import suite_from_record
from evalgate.schema.refusals import Refusal
from evalgate.schema.secrets import mask

# How long a server may be away, as for a restart, and how long a batch may make no progress.
_ABSENCE_SECONDS = 30
_STALL_SECONDS = 900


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
        try:
            reply = await self._start({})
        except Refusal as refusal:
            if refusal.code != "REPLAY_MODE_CASES_UNSUPPORTED_ON_BATCH":
                raise
            reply = await self._start({"mode": "sync"})
        result.run_id = reply["runId"]
        record = await await_run(self.backend, reply, observer.cases_finished_elsewhere)
        written_at = {mask(case.name): case for case in result.cases}
        graded = suite_from_record(record)
        for case in graded.cases:
            if here := written_at.get(case.name):
                case.file, case.line = here.file, here.line
        result.cases, result.min_score = graded.cases, graded.min_score
        result.drift = graded.drift
        result.warnings += graded.warnings
        self._override_used = bool(record.get("modelOverrideUsed"))
        if problem := record.get("problem"):
            is_ours = problem["exitCode"] == ExitCode.MISCONFIGURED
            raise (ConfigError if is_ours else Unavailable)(problem["message"])

    async def _start(self, extra: JsonObject) -> JsonObject:
        request = self.options | extra | {"detail": True, "idempotencyKey": os.urandom(16).hex()}
        request |= {"strict": self.policy.strict, "requireVerdicts": self.policy.require_verdicts}
        if self.content_hash is not None:
            return await self.call_on_own_suite(self.backend, "run_eval", request)
        request["definition"] = self.suite.stored_form()[0]
        reply: JsonObject = await self.backend.call("run_eval", request)
        return reply


async def await_run(
    backend: Backend, reply: JsonObject, on_progress: Callable[[int], None] = lambda count: None
) -> JsonObject:
    """The record of a run that was asked for with `detail`, once it has ended."""
    if reply.get("mode") != "batch":
        on_progress(reply["totalCases"])
        return reply
    wanted = {"runId": reply["runId"]}
    finished, pause = 0, 0.05
    heard = moved = time.monotonic()
    while time.monotonic() - moved < _STALL_SECONDS:
        try:
            summary = await backend.call("get_run", wanted | {"summary": True})
            heard = time.monotonic()
            if summary["finishedCases"] > finished:
                on_progress(summary["finishedCases"] - finished)
                finished, moved = summary["finishedCases"], heard
            if summary["finishedAt"] is not None:
                record: JsonObject = await backend.call("get_run", wanted)
                return record
        except Unavailable:
            if time.monotonic() - heard > _ABSENCE_SECONDS:
                raise
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 1)
    raise Unavailable(
        f"the batch {reply['runId']} has finished no case in {_STALL_SECONDS // 60} minutes. "
        "A server started with --no-worker needs an `evalgate worker`."
    )
