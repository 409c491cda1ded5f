"""Executes queued runs, or recovers them from their journals, and closes them."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace

from evalgate.runner.plan import make_runtime
from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.events import RUN_FINISHED
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import RunDetail, RunResult
from evalgate.schema.run import Run
from evalgate.service.context import Service
from evalgate.service.runs import delivery, events
from evalgate.service.runs.forking import execute_stored
from evalgate.service.runs.journal import StoredJournal, has_masked_input, stored_expectation
from evalgate.service.runs.starting import require_flow
from evalgate.service.suites.snapshots import saved_targets
from evalgate.store import lifecycle
from evalgate.store.lifecycle import StoredRun
from evalgate.store.rows import read_in_thread
from evalgate.store.runs import (
    FAILED,
    RUNNING,
    SUCCEEDED,
    UNFINISHED,
    read_journal,
    replace_journal,
)
from evalgate.targets.base import Runtime, Target

_DEFAULT_TIMEOUT_SECONDS = 3600
_WATCH_SECONDS = 0.5
# A run that kills its worker would otherwise go on to kill every other.
_MAX_ATTEMPTS = 20

_log = logging.getLogger(__name__)


class _Job:
    def __init__(self, service: Service, key: str) -> None:
        self.service = service
        self.key = key
        self._concurrency = asyncio.Semaphore(self.service.session.concurrency)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._executing: set[str] = set()
        # Those whose side effects are sent, however they end.
        self._live: list[str] = []
        self._binding = asyncio.Lock()
        self._bound: tuple[Target, Runtime] | None = None

    async def perform(self) -> None:
        ids = await self._unfinished()
        self._tasks = {run_id: asyncio.create_task(self._run(run_id)) for run_id in ids}
        watching = asyncio.create_task(self._stop_the_cancelled())
        try:
            endings = await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        finally:
            watching.cancel()
        for run_id in self._live:
            await delivery.enqueue_pending(self.service, run_id)
        await events.announce(self.service, ids)
        for error in endings:
            if isinstance(error, Exception):
                raise error

    async def _unfinished(self) -> list[str]:
        return await read_in_thread(self.service.store, lifecycle.runs_of_job, self.key)

    async def _stop_the_cancelled(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            with suppress(Unavailable):
                unfinished = await self._unfinished()
                for run_id in self._executing.difference(unfinished):
                    self._tasks[run_id].cancel()

    async def _run(self, run_id: str) -> None:
        async with self._concurrency:
            taken = await asyncio.to_thread(self._take, run_id)
            if taken is None:
                return
            stored, journal = taken
            if not stored.shadow:
                self._live.append(run_id)
            run = Run(
                variables=journal.variables,
                messages=stored.detail.input.messages,
                expectation=stored_expectation(stored),
                started_at=time.time(),
            )
            self._executing.add(run_id)
            try:
                misconfigured = await self._execute(stored, run, journal)
            finally:
                self._executing.discard(run_id)
            if journal.outage:
                raise journal.outage
            await asyncio.to_thread(self._close, stored, run, journal, misconfigured)

    def _take(self, run_id: str) -> tuple[StoredRun, StoredJournal] | None:
        with self.service.store.write_in_turn(run_id) as connection:
            run = lifecycle.run_by_id(connection, run_id)
            if run is None or run.status not in UNFINISHED:
                return None
            attempt = run.attempt + (run.status == RUNNING)
            lifecycle.update_run(connection, run_id, status=RUNNING, attempt=attempt)
            entries = read_journal(connection, run_id)
        return run, StoredJournal(self.service, run, attempt, entries)

    async def _execute(self, stored: StoredRun, run: Run, journal: StoredJournal) -> bool:
        """Execute the run. Returns whether a misconfiguration, such as a refused key, ended it."""
        try:
            _require_runnable(stored, journal)
            async with self._binding:
                # A job's runs are all of one flow.
                self._bound = self._bound or await asyncio.to_thread(_bind, self.service, stored)
            flow, runtime = self._bound
            what = "a scorer" if stored.origin.get("eventName") == RUN_FINISHED else "a flow run"
            with self.service.session.unrecorded(what, stored.eval_set_id or self.key) as meter:
                await execute_stored(flow, run, runtime, journal)
            if meter and meter.denials:
                run.error, run.traceback, run.undecided = None, "", str(meter.denials[0])
        except ConfigError as error:
            run.error, run.undecided = str(error), None
            return True
        except Unavailable:
            raise
        except Exception:
            _log.exception("The run %s could not be executed.", stored.id)
            run.undecided = "the worker failed while running it; its log says why"
        return False

    def _close(
        self, stored: StoredRun, run: Run, journal: StoredJournal, misconfigured: bool
    ) -> None:
        run.duration_ms += journal.resumed_ms
        run.started_at = stored.started_at
        result = RunResult.of(run, [])
        result.detail = replace(
            RunDetail.of(run), input=stored.detail.input, steps=[], tool_calls=[]
        )
        columns = lifecycle.result_columns(result, misconfigured=misconfigured)
        status = SUCCEEDED if run.error is None and run.undecided is None else FAILED
        with self.service.store.write_in_turn(stored.id) as connection:
            if lifecycle.is_current(connection, stored.id, journal.attempt):
                entries = journal.final_entries(run, read_journal(connection, stored.id))
                replace_journal(connection, stored.id, entries)
                lifecycle.end_run(connection, stored.id, status, **columns)


async def run_many(service: Service, payload: JsonObject) -> None:
    """Execute a job's runs. An unavailable store has it retried; other faults end a run."""
    await _Job(service, payload["key"]).perform()


run_one = run_many


def check_requirements(service: Service, payload: JsonObject) -> None:
    with service.store.read() as connection:
        ids = lifecycle.runs_of_job(connection, payload["key"])
        run = lifecycle.run_by_id(connection, ids[0]) if ids else None
    if run is not None:
        _bind(service, run)


def _bind(service: Service, run: StoredRun) -> tuple[Target, Runtime]:
    with service.store.read() as connection:
        flow = require_flow(service, connection, run.account, run.target_name, run.app)
        saved = saved_targets(connection, run.account)
    catalog = service.catalog.for_requests().with_saved(saved)
    timeout = service.session.timeout or _DEFAULT_TIMEOUT_SECONDS
    session = service.session
    runtime = make_runtime(catalog, session.models, session.options, timeout, session.otlp)
    flow.prepare(runtime, False)
    return flow, runtime


def _require_runnable(run: StoredRun, journal: StoredJournal) -> None:
    if journal.attempt > _MAX_ATTEMPTS:
        raise ConfigError(f"it was cut short {_MAX_ATTEMPTS} times, and is not recovered again")
    if has_masked_input(run):
        raise ConfigError(
            "its input holds a masked secret, which cannot be run as if it were the original. "
            "Let the flow read the secret from its environment."
        )
