"""Stores a long series of quick suites in batches, since storing one costs more than running it.

Only a suite that passed waits for a batch, so a kill cannot lose a miss.
"""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeGuard

from evalgate.client.backend import Backend
from evalgate.client.ensure import ensure_request
from evalgate.client.local import Call, LocalBackend
from evalgate.definitions.catalog import Catalog
from evalgate.definitions.suite import Suite
from evalgate.gate.cases import attempt_status
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.recorder import (
    LINGER_SECONDS,
    Recorder,
    finish_request,
    start_recording,
    start_request,
)
from evalgate.runner.suite import Graded, hand_over
from evalgate.schema.errors import EvalgateError
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.refusals import Conflict, NotFound
from evalgate.service.suite_runs.uploads import AddResults

_QUICK_SECONDS = 0.05
# After this many quick passes in a row, the next suite is expected to be one too.
_STREAK = 10
# Less than the linger, so that a batch is mostly stored between suites, when no case is timed.
_BATCH_SECONDS = 0.15


def _can_batch(backend: Backend | None) -> TypeGuard[LocalBackend]:
    return isinstance(backend, LocalBackend) and backend.is_on_sqlite


async def find_unchanged(
    backend: Backend, suites: Sequence[tuple[Suite, Catalog]]
) -> dict[Suite, JsonObject]:
    """Ensure by hash in one transaction, and give the replies of the suites that need no more."""
    if not _can_batch(backend):
        return {}

    def probe(call: Call) -> list[JsonObject]:
        return [call("ensure_suite", request) for request in requests]

    requests = [ensure_request(suite, catalog) for suite, catalog in suites]
    for request in requests:
        request.added_cases, request.detail = "keep", True
    replies = zip(suites, await backend.in_one_transaction(probe), strict=True)
    return {suite: reply for (suite, _), reply in replies if reply["result"] == "unchanged"}


def share_a_batcher(
    jobs: Sequence[LocalJob], note: Callable[[EvalgateError], None]
) -> "Batcher | None":
    """Give stored jobs one batcher, if their backend allows. `note` takes a batch's failure."""
    backend = jobs[0].backend
    if not _can_batch(backend):
        return None
    batcher = Batcher(backend, note)
    for job in jobs:
        job.batcher = batcher
    return batcher


class Batcher:
    """Opens each suite's run at once, or holds the suite back for a batch."""

    def __init__(self, backend: LocalBackend, note: Callable[[EvalgateError], None]) -> None:
        self._backend, self._note = backend, note
        self._streak = 0
        # The suites that have no suite run yet: those that are running, and those that have passed.
        self._running: set[LateRecorder] = set()
        self._passed: list[LateRecorder] = []
        self._timer: asyncio.TimerHandle | None = None
        self._waiting_since = 0.0
        self._storing: asyncio.Task[None] | None = None
        # Storing must not be taken for the work of the case or fixture that it interrupts.
        self._context = contextvars.copy_context()

    async def start(self, job: LocalJob) -> "LateRecorder":
        recorder = LateRecorder(self, job)
        if self._streak < _STREAK or job.suite.variant or job.suite.around_suite:
            await self.flush()
            recorder.opened = await start_recording(job, job.plan.entries, self._backend)
            return recorder
        self._running.add(recorder)
        if self._timer is None:
            self._waiting_since = time.monotonic()
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(LINGER_SECONDS, self._store_soon, context=self._context)
        return recorder

    async def ended(self, recorder: "LateRecorder", *, is_quick_pass: bool) -> bool:
        """Take the suite into the batch if it can wait, or else see that its suite run is open."""
        self._streak = self._streak + 1 if is_quick_pass else 0
        can_wait = is_quick_pass and recorder in self._running
        if can_wait:
            self._running.remove(recorder)
            self._passed.append(recorder)
        if not can_wait or time.monotonic() > self._waiting_since + _BATCH_SECONDS:
            await self.flush()
        return can_wait

    async def flush(self) -> None:
        """Store the suites that have passed, and open the suite runs of those that are running."""
        self._store_soon()
        if self._storing:
            await asyncio.shield(self._storing)

    def _store_soon(self) -> None:
        if self._timer:
            self._timer.cancel()
            work = self._store(self._storing, self._passed, self._running)
            self._timer, self._passed, self._running = None, [], set()
            self._storing = asyncio.create_task(work, context=self._context.copy())

    async def _store(
        self,
        earlier: asyncio.Task[None] | None,
        passed: list["LateRecorder"],
        running: set["LateRecorder"],
    ) -> None:
        if earlier:
            await earlier
        try:
            await self._store_passed(passed)
        except EvalgateError as error:
            # The next suite then opens its suite run first, and stops the invocation if it cannot.
            self._streak = 0
            self._note(error)
        for recorder in sorted(running, key=lambda each: each.began):
            await recorder.open(self._backend)
            if not recorder.opened:
                self._streak = 0

    async def _store_passed(self, batch: Sequence["LateRecorder"]) -> None:
        def store(call: Call) -> list[str]:
            requests = [start_request(each.job, each.job.plan.entries) for each in batch]
            run_ids = [call("start_run", request)["runId"] for request in requests]
            for each, run_id in zip(batch, run_ids, strict=True):
                results = [graded.attempt.with_detail(graded.run) for graded in each.graded]
                call("add_results", AddResults(run_id, results))
            for each, run_id in zip(batch, run_ids, strict=True):
                sent = [graded.attempt for graded in each.graded]
                call("finish_run", finish_request(run_id, None, each.warnings, sent))
            return run_ids

        try:
            run_ids = await self._backend.in_one_transaction(store) if batch else []
        except (Conflict, NotFound):  # Another process has changed one of the saved suites.
            for each in batch:
                await each.open(self._backend)
                await each.close(None)
        else:
            for each, run_id in zip(batch, run_ids, strict=True):
                each.job.began(run_id)


class LateRecorder:
    """Acts as a `Recorder` for a suite whose suite run may be opened only after it has begun."""

    def __init__(self, batcher: Batcher, job: LocalJob) -> None:
        self.job, self.began = job, time.monotonic()
        self.opened: Recorder | None = None
        # What it holds until then.
        self.graded: list[Graded] = []
        self.warnings: Sequence[str] = ()
        self._model_unused = False
        self._batcher = batcher
        self._failure: EvalgateError | None = None

    def add(self, graded: Graded) -> Awaitable[None] | None:
        if self.opened:
            return self.opened.add(graded)
        if not self._failure:
            self.graded.append(graded)
        return None

    async def finish(
        self, undecided: str | None, warnings: Sequence[str] = (), *, model_unused: bool = False
    ) -> None:
        self.warnings, self._model_unused = warnings, model_unused
        is_quick = time.monotonic() < self.began + _QUICK_SECONDS
        is_quick_pass = is_quick and not undecided and self._has_passed()
        if not await self._batcher.ended(self, is_quick_pass=is_quick_pass):
            await self.close(undecided)

    async def open(self, backend: LocalBackend) -> None:
        try:
            opened = await start_recording(self.job, self.job.plan.entries, backend)
        except EvalgateError as error:
            self._failure, self.graded = error, []
            return
        self.opened, held, self.graded = opened, self.graded, []
        for graded in held:
            await hand_over(graded, opened.add)

    async def close(self, undecided: str | None) -> None:
        if self._failure:
            raise self._failure
        assert self.opened
        await self.opened.finish(undecided, self.warnings, model_unused=self._model_unused)

    def _has_passed(self) -> bool:
        result, policy = self.job.result, self.job.policy
        return all(
            len(case.attempts) == result.repeats
            and all(attempt_status(each, policy) == "passed" for each in case.attempts)
            for case in result.cases
        )
