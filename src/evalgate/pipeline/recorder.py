"""Sends the results of a suite that runs here to the backend, in batches as they finish."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from itertools import starmap, zip_longest

from evalgate.client.backend import Backend, new_key
from evalgate.definitions.suite import SuiteCase
from evalgate.graders.base import Grader
from evalgate.pipeline.heartbeats import Heartbeat
from evalgate.pipeline.job import Job
from evalgate.runner.suite import Graded
from evalgate.schema.codec import encode, restore
from evalgate.schema.errors import EvalgateError, Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.limits import MIB
from evalgate.schema.results import PROVENANCE, RunResult
from evalgate.schema.secrets import mask, mask_json
from evalgate.schema.thresholds import ThresholdSpec
from evalgate.service.suite_runs.uploads import (
    AddResults,
    CaseGrader,
    FinishRun,
    PlannedCase,
    ReportedDrift,
    StartRun,
)

# Past either, cases wait for the store, so that memory does not hold every output.
_MAX_WAITING = 2000
_MAX_WAITING_BYTES = 8 * MIB
LINGER_SECONDS = 0.25
# A loop that never waits takes the interpreter lock back before the store's thread can wake. So
# while that is at work, the loop stands back for a moment after this many results.
_STAND_BACK_EVERY, _STAND_BACK_SECONDS = 16, 0.00001
# A loop that is this late was blocked by a case, or its process was suspended.
_STALL_SECONDS = 5


class Recorder:
    """Uploads a suite run's results. A store that fails stops no case: `finish` raises that."""

    def __init__(self, backend: Backend, run_id: str) -> None:
        self._backend = backend
        self._run_id = run_id
        self._waiting: list[RunResult] = []
        self._waiting_bytes = 0
        self._added: list[RunResult] = []
        self._due = asyncio.Event()
        self._room = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._is_sending = self._closing = False
        self._failure: EvalgateError | None = None
        self._sender = asyncio.create_task(self._send())
        self._heartbeat = Heartbeat(backend, run_id)

    def add(self, graded: Graded) -> Awaitable[None] | None:
        """Take a result. If too many are waiting, give what to await before the next."""
        if self._sender.done():
            return None
        run = graded.run
        self._added.append(graded.attempt)
        self._waiting.append(graded.attempt.with_detail(run))
        self._waiting_bytes += len(run.text) + 1000 * (len(run.steps) + len(run.tool_calls))
        if len(self._waiting) >= _MAX_WAITING or self._waiting_bytes >= _MAX_WAITING_BYTES:
            self._room.clear()
            self._due.set()
            return self._wait_for_room()
        if self._is_sending and not len(self._waiting) % _STAND_BACK_EVERY:
            time.sleep(_STAND_BACK_SECONDS)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._due.set)
        return None

    async def _wait_for_room(self) -> None:
        await self._room.wait()

    async def finish(
        self, undecided: str | None, warnings: Sequence[str] = (), *, model_unused: bool = False
    ) -> None:
        self._closing = True
        self._due.set()
        try:
            await asyncio.shield(self._sender)
            if self._failure:
                raise self._failure
            request = finish_request(self._run_id, undecided, warnings, self._added)
            request.model_unused = model_unused or None
            await self._call("finish_run", request)
        finally:
            self._heartbeat.end()

    async def _call(self, name: str, request: AddResults | FinishRun) -> None:
        """Sends again if time ran out while this process, and not the backend, stood still."""
        loop = asyncio.get_running_loop()
        stalled, looked = False, time.monotonic()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal stalled, timer, looked
            stalled = stalled or time.monotonic() - looked > _STALL_SECONDS
            timer.cancel()
            timer, looked = loop.call_later(_STALL_SECONDS / 5, look), time.monotonic()

        timer = loop.call_later(0, look)
        try:
            while True:
                try:
                    await self._backend.call(name, request)
                    return
                except Unavailable:
                    look()
                    if not stalled:
                        raise
                    stalled = False
        finally:
            timer.cancel()

    async def _send(self) -> None:
        try:
            while self._waiting or not self._closing:
                if not self._closing:
                    await self._due.wait()
                batch, self._waiting, self._waiting_bytes = self._waiting, [], 0
                self._timer = None
                self._due.clear()
                self._room.set()
                if batch:
                    self._is_sending = True
                    await self._call("add_results", AddResults(self._run_id, batch))
                    self._is_sending = False
        except EvalgateError as error:
            self._failure = error
        finally:
            self._room.set()


async def start_recording(job: Job, entries: Sequence[SuiteCase], backend: Backend) -> Recorder:
    """Open the job's suite run in the store."""
    request = start_request(job, entries)

    async def send(saved: JsonObject) -> JsonObject:
        request.suite_id, request.content_hash = saved["suiteId"], saved["contentHash"]
        request.warnings = mask_json(job.result.warnings) or None
        started: JsonObject = await backend.call("start_run", request)
        return started

    async def begin() -> Recorder:
        run_id: str = (await job.on_own_suite(backend, send))["runId"]
        job.began(run_id)
        return Recorder(backend, run_id)

    beginning = asyncio.create_task(begin())
    try:
        return await asyncio.shield(beginning)
    except asyncio.CancelledError:
        # The store may have opened it all the same, and would show it as running.
        with suppress(EvalgateError):
            await (await beginning).finish(None)
        raise


def finish_request(
    run_id: str, undecided: str | None, warnings: Sequence[str], sent: list[RunResult]
) -> FinishRun:
    return FinishRun(run_id, undecided, [*map(mask, warnings)] or None, sent=sent)


def start_request(job: Job, entries: Sequence[SuiteCase]) -> StartRun:
    result = job.result
    request = StartRun(
        result.suite_id or "",
        job.content_hash,
        strict=job.policy.strict,
        require_verdicts=job.policy.require_verdicts,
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
                _outlines(entry.graders, entry.grader_turns),
                case.expected_label,
                case.input_fingerprint,
                list(case.grader_keys),
                case.known_failure and mask(case.known_failure),
            )
            for case, entry in zip(result.cases, entries, strict=True)
        ],
        drift=[ReportedDrift(each["name"], each["change"]) for each in result.drift],
        thresholds=[restore(ThresholdSpec, mask_json(encode(t))) for t in result.thresholds]
        or None,
        shard=job.shard,
    )
    for key, value in result.provenance.items():
        setattr(request, PROVENANCE[key], value)
    return request


@functools.lru_cache(maxsize=256)
def _outlines(graders: tuple[Grader, ...], turns: tuple[int | None, ...]) -> list[CaseGrader]:
    """Cached, since most of a suite's cases share their graders."""
    return [*starmap(CaseGrader.of, zip_longest(graders, turns))]
