"""The queue, on DBOS, in the store's own database."""

import asyncio
import contextvars
import json
import logging
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from dbos import DBOS, Serializer, SetWorkflowID
from dbos import error as dbos_errors
from sqlalchemy.exc import SQLAlchemyError

from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.text import shorten
from evalgate.service import jobs
from evalgate.service.context import Service
from evalgate.store.columns import new_id
from evalgate.worker.heartbeat import Heartbeat

_HEAVY, _LIGHT = "jobs", "light_jobs"
# DBOS runs only what its own version queued, so this must not follow evalgate's.
_APPLICATION_VERSION = "1"
_JOBS_AT_ONCE = {_HEAVY: 4, _LIGHT: 64}
_POLL_SECONDS = 0.1
_ENQUEUE_SECONDS = 30
_MAX_RETRY_SECONDS = 10
_REMEMBERED_KEYS = 50_000

_log = logging.getLogger(__name__)


class _JsonSerializer(Serializer):
    """The default is pickle, which would run whatever a row holds."""

    def serialize(self, data: Json) -> str:
        return json.dumps(data, default=repr)

    def deserialize(self, serialized_data: str) -> Json:
        return json.loads(serialized_data)

    def name(self) -> str:
        return "evalgate_json"


class DurableQueue:
    """DBOS is global, so a process has one. Jobs run on the event loop that it was made on."""

    def __init__(self, service: Callable[[], Service]) -> None:
        self._service = service
        self._loop = asyncio.get_running_loop()
        self._heartbeat: Heartbeat | None = None
        self._running: set[Future[None]] = set()
        # Unfinished jobs are offered again every few seconds; this spares the database.
        self._queued: OrderedDict[str, None] = OrderedDict()
        # DBOS waits out an outage, and must not take the threads of requests with it.
        self._threads = ThreadPoolExecutor(2)

        @DBOS.workflow(name="evalgate_job")
        def workflow(job: str, payload: JsonObject) -> None:
            self._wait_for(job, payload)

        self._workflow = workflow

    def start(self, *, works: bool) -> None:
        """Blocks, so it is called off the event loop."""
        store = self._service().store
        worker_id = new_id("worker")
        # Creates the database, and puts SQLite in WAL mode, before DBOS opens it.
        with store.write("workers"):
            pass
        try:
            DBOS(
                config={
                    "name": "evalgate",
                    "system_database_url": store.url.render_as_string(hide_password=False),
                    "sys_db_pool_size": 10,
                    "application_version": _APPLICATION_VERSION,
                    "executor_id": worker_id,
                    "serializer": _JsonSerializer(),
                    "use_listen_notify": False,
                    "enable_otlp": False,
                    "log_level": "ERROR",
                }
            )
            DBOS.listen_queues(list(_JOBS_AT_ONCE) if works else [])
            DBOS.launch()
            for name, limit in _JOBS_AT_ONCE.items():
                DBOS.register_queue(
                    name, worker_concurrency=limit, polling_interval_sec=_POLL_SECONDS
                )
        except (dbos_errors.DBOSException, SQLAlchemyError) as error:
            raise ConfigError(
                f"the queue cannot start in {store.label}: {shorten(str(error), 400)}"
            ) from None
        if works:
            self._heartbeat = Heartbeat(store, worker_id)
            self._heartbeat.start()

    async def stop(self) -> None:
        """Jobs under way stay pending, for the next worker to recover."""
        if self._heartbeat:
            self._heartbeat.stop()
        await asyncio.to_thread(DBOS.destroy)
        for job in tuple(self._running):
            job.cancel()

    async def enqueue(self, job: str, key: str, payload: JsonObject) -> None:
        if key in self._queued:
            return
        try:
            async with asyncio.timeout(_ENQUEUE_SECONDS):
                await self._loop.run_in_executor(self._threads, self._insert, job, key, payload)
        except (SQLAlchemyError, TimeoutError) as error:
            raise Unavailable("the queue's database does not answer. Try again.") from error
        self._queued[key] = None
        if len(self._queued) > _REMEMBERED_KEYS:
            self._queued.popitem(last=False)

    def _insert(self, job: str, key: str, payload: JsonObject) -> None:
        queue = _LIGHT if job in jobs.LIGHT_JOBS else _HEAVY
        with SetWorkflowID(key):
            DBOS.enqueue_workflow(queue, self._workflow, job, payload)

    def _wait_for(self, job: str, payload: JsonObject) -> None:
        # In an empty context, or DBOS would take what the job does for part of this workflow.
        running = contextvars.Context().run(
            asyncio.run_coroutine_threadsafe, self._perform(job, payload), self._loop
        )
        self._running.add(running)
        try:
            running.result()
        except CancelledError:
            # DBOS would record an Exception as the job's end.
            raise SystemExit from None
        except Exception:
            _log.exception("The job %s failed.", job)
            raise
        finally:
            self._running.discard(running)

    async def _perform(self, job: str, payload: JsonObject) -> None:
        delay = 0.5
        while True:
            try:
                return await jobs.perform(self._service(), job, payload)
            except Unavailable as error:
                _log.warning("The job %s will be tried again: %s", job, error)
            await asyncio.sleep(delay)
            delay = min(2 * delay, _MAX_RETRY_SECONDS)
