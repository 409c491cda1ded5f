"""Runs the durable queue on the process's one DBOS instance."""

import asyncio
import contextvars
import json
import logging
import os
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from dbos import DBOS, DBOSConfig, Serializer, SetWorkflowID
from dbos import error as dbos_errors
from sqlalchemy.exc import SQLAlchemyError

from evalgate.schema.errors import ConfigError, Unavailable
from evalgate.schema.jsonvalue import Json, JsonObject
from evalgate.schema.refusals import Refusal
from evalgate.schema.text import shorten
from evalgate.service import jobs
from evalgate.service.context import Service
from evalgate.service.peers import describe_code
from evalgate.store import lifecycle
from evalgate.store.values import new_id
from evalgate.worker.heartbeat import WORKFLOW, Heartbeat, queue_of, queues_of, signature_of

_CONFLICT = (
    "the app makes or destroys a DBOS instance of its own, but a process can have only one, and "
    "evalgate's queue needs it. Move DBOS(...), DBOS.launch() and DBOS.destroy() to the app's own "
    "entry point, out of what --app imports and its flows call. A flow can reach the app's "
    "workflows with DBOSClient."
)
# DBOS runs only what its own version queued, so this must not follow evalgate's.
_APPLICATION_VERSION = "1"
_POLL_SECONDS = 0.1
_SLOW_POLL_SECONDS = 0.5
# How long a job whose code no worker has waits for one to start.
_GRACE_SECONDS = 15
_ENQUEUE_SECONDS = 30
_MAX_RETRY_SECONDS = 10
_REMEMBERED_KEYS = 50_000

_log = logging.getLogger(__name__)


class Instance(DBOS):
    """Refuses a second `DBOS(...)`, which would get this one whatever database it asks for."""

    _ours: DBOSConfig | None = None

    def __init__(self, *, config: DBOSConfig, **options: str | None) -> None:
        # Python calls this again for each later `DBOS(...)`.
        if config is not Instance._ours:
            raise ConfigError(_CONFLICT)
        super().__init__(config=config, **options)

    @classmethod
    def create(cls, config: DBOSConfig) -> None:
        if os.environ.get("DBOS__CLOUD") == "true":
            raise ConfigError(
                "DBOS__CLOUD is set, which would send evalgate's jobs to the database of the "
                "DBOS app. Unset it for this command."
            )
        Instance._ours = config
        if not isinstance(cls(config=config), cls):
            raise ConfigError(_CONFLICT)

    @classmethod
    def close(cls) -> None:
        Instance._ours = None
        cls.destroy()

    def _destroy(self, *, workflow_completion_timeout_sec: int) -> None:
        if Instance._ours is not None:
            raise ConfigError(_CONFLICT)
        super()._destroy(workflow_completion_timeout_sec=workflow_completion_timeout_sec)


class _JsonSerializer(Serializer):
    """Stores payloads as JSON. The default is pickle, which would run whatever a row holds."""

    def serialize(self, data: Json) -> str:
        return json.dumps(data, default=repr)

    def deserialize(self, serialized_data: str) -> Json:
        return json.loads(serialized_data)

    def name(self) -> str:
        return "evalgate_json"


class DurableQueue:
    """Queues jobs in DBOS, and performs them on the event loop that it was made on.

    DBOS is global, so a process has one.
    """

    inline = False

    def __init__(self, service: Callable[[], Service]) -> None:
        self._service = service
        self._loop = asyncio.get_running_loop()
        self._heartbeat: Heartbeat | None = None
        self._signature = ""
        # When the jobs that lack a thing stop waiting for it. They share one wait.
        self._deadlines: dict[str, float] = {}
        self._running: set[Future[None]] = set()
        # Unfinished jobs are offered again every few seconds; this spares the database.
        self._queued: OrderedDict[str, None] = OrderedDict()
        # DBOS waits out an outage, and must not take the threads of requests with it.
        self._threads = ThreadPoolExecutor(2)

        @DBOS.workflow(name=WORKFLOW)
        def workflow(job: str, payload: JsonObject) -> None:
            self._wait_for(job, str(DBOS.workflow_id), payload)

        self._workflow = workflow

    def start(self, *, works: bool) -> None:
        """Launch DBOS. This blocks, so call it off the event loop."""
        store = self._service().store
        code = describe_code(new_id("worker"), self._service().catalog)
        self._signature = code.signature
        queues = queues_of() | (queues_of(self._signature) if works else {})
        # Creates the database, and puts SQLite in WAL mode, before DBOS opens it.
        with store.write("workers"):
            pass
        try:
            Instance.create(
                {
                    "name": "evalgate",
                    "system_database_url": store.url.render_as_string(hide_password=False),
                    "sys_db_pool_size": 10,
                    "application_version": _APPLICATION_VERSION,
                    "executor_id": code.id,
                    "serializer": _JsonSerializer(),
                    "use_listen_notify": False,
                    "enable_otlp": False,
                    "log_level": "ERROR",
                }
            )
            DBOS.listen_queues(list(queues) if works else [])
            DBOS.launch()
            for name, limit in queues.items():
                interval = _SLOW_POLL_SECONDS if signature_of(name) else _POLL_SECONDS
                DBOS.register_queue(name, worker_concurrency=limit, polling_interval_sec=interval)
        except (dbos_errors.DBOSException, SQLAlchemyError) as error:
            raise ConfigError(
                f"the queue cannot start in {store.label}: {shorten(str(error), 400)}"
            ) from None
        if works:
            with store.write("workers") as connection:
                # Those that it replaces. One that is alive puts its own row back.
                lifecycle.forget_code(connection, apps_key=code.apps_key)
                lifecycle.record_code(connection, code)
            self._heartbeat = Heartbeat(store, code, self._insert)
            self._heartbeat.start()

    async def stop(self) -> None:
        """Shut DBOS down. Jobs under way stay pending, for the next worker to recover."""
        if self._heartbeat:
            self._heartbeat.stop()
        await asyncio.to_thread(Instance.close)
        for job in tuple(self._running):
            job.cancel()

    async def enqueue(self, job: str, key: str, payload: JsonObject) -> None:
        if key in self._queued:
            return
        await self._send(job, key, payload)
        self._queued[key] = None
        if len(self._queued) > _REMEMBERED_KEYS:
            self._queued.popitem(last=False)

    async def _send(self, job: str, key: str, payload: JsonObject, signature: str = "") -> None:
        try:
            async with asyncio.timeout(_ENQUEUE_SECONDS):
                await self._loop.run_in_executor(
                    self._threads, self._insert, job, key, payload, signature
                )
        except (SQLAlchemyError, TimeoutError) as error:
            raise Unavailable("the queue's database does not answer. Try again.") from error

    def _insert(self, job: str, key: str, payload: JsonObject, signature: str = "") -> None:
        with SetWorkflowID(key):
            DBOS.enqueue_workflow(queue_of(job, signature), self._workflow, job, payload)

    def _wait_for(self, job: str, key: str, payload: JsonObject) -> None:
        # In an empty context, or DBOS would take what the job does for part of this workflow.
        running = contextvars.Context().run(
            asyncio.run_coroutine_threadsafe, self._perform(job, key, payload), self._loop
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

    async def _perform(self, job: str, key: str, payload: JsonObject) -> None:
        delay = 0.5
        while True:
            try:
                if not await self._reroute(job, key, payload):
                    await jobs.perform(self._service(), job, payload)
                return
            except Unavailable as error:
                _log.warning("The job %s will be tried again: %s", job, error)
            await asyncio.sleep(delay)
            delay = min(2 * delay, _MAX_RETRY_SECONDS)

    async def _reroute(self, job: str, key: str, payload: JsonObject) -> bool:
        """Give a job that cannot run here to workers with other code, each kind of them once.

        False if it can run here, or nowhere: performing it then ends its run with the reason.
        """
        declined = [*payload.get("declinedBy", ()), self._signature]
        while lack := await asyncio.to_thread(
            jobs.missing_requirement, self._service(), job, payload
        ):
            if other := await asyncio.to_thread(self._other_than, declined):
                await self._send(job, f"{key}>{other}", payload | {"declinedBy": declined}, other)
                return True
            # A refusal is for code that its sender had, so a worker with it may be starting.
            if not isinstance(lack, Refusal) or not self._is_worth_waiting(str(lack)):
                break
            await asyncio.sleep(_SLOW_POLL_SECONDS)
        return False

    def _other_than(self, signatures: list[str]) -> str | None:
        with self._service().store.read() as connection:
            known = lifecycle.all_code(connection)
        return next((code.signature for code in known if code.signature not in signatures), None)

    def _is_worth_waiting(self, lack: str) -> bool:
        now = time.monotonic()
        self._deadlines = {
            k: end for k, end in self._deadlines.items() if now < end + _GRACE_SECONDS
        }
        return now < self._deadlines.setdefault(lack, now + _GRACE_SECONDS)
