"""Names the queues, and tells other workers that this one lives and what code it has.

The names are stored with queued work.
"""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from dbos import DBOS
from sqlalchemy.exc import SQLAlchemyError

from evalgate.schema.errors import Unavailable
from evalgate.schema.jsonvalue import JsonObject
from evalgate.service.jobs import LIGHT_JOBS
from evalgate.store import lifecycle
from evalgate.store.database import Store

WORKFLOW = "evalgate_job"
_HEAVY, _LIGHT = "jobs", "light_jobs"
_JOBS_AT_ONCE = {_HEAVY: 4, _LIGHT: 64}
_BEAT_SECONDS = 1
# Counted in polls that succeeded, so an outage of the database makes nobody look dead.
_DEAD_AFTER_POLLS = 6
_RETURNED_AT_ONCE = 200

_log = logging.getLogger(__name__)


def queue_of(job: str, signature: str = "") -> str:
    """Name a job's queue: with no signature, the one that every worker takes from."""
    return _name(_LIGHT if job in LIGHT_JOBS else _HEAVY, signature)


def queues_of(signature: str = "") -> dict[str, int]:
    """Map a signature's queues to how many of their jobs a worker takes at once."""
    return {_name(shared, signature): limit for shared, limit in _JOBS_AT_ONCE.items()}


def signature_of(queue: str) -> str:
    shared, _, signature = queue.partition("@")
    return signature if shared in _JOBS_AT_ONCE else ""


def _name(shared: str, signature: str) -> str:
    return f"{shared}@{signature}" if signature else shared


class Heartbeat(threading.Thread):
    """Shows that a busy worker is alive, even while a target blocks the event loop."""

    def __init__(
        self,
        store: Store,
        code: lifecycle.WorkerCode,
        enqueue: Callable[[str, str, JsonObject], None],
    ) -> None:
        super().__init__(name="evalgate-heartbeat", daemon=True)
        self._store = store
        self._code = code
        self._enqueue = enqueue
        self._beats = 0
        self._is_listed = False
        # For each other worker that has a job: its last beat, and how often that was seen.
        self._watched: dict[str, tuple[int | None, int]] = {}
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                with suppress(Unavailable, SQLAlchemyError):
                    self._poll()
            except Exception:
                if not self._stopping.is_set():
                    _log.exception("The worker's heartbeat failed.")
            self._stopping.wait(_BEAT_SECONDS)

    def stop(self) -> None:
        self._stopping.set()

    def _poll(self) -> None:
        # By name, since the team's own DBOS app may keep its workflows in this database too.
        pending = DBOS.list_workflows(
            name=WORKFLOW, status="PENDING", load_input=False, load_output=False
        )
        signatures = self._signatures()
        awaited = set(filter(_is_awaited, set(signatures.values())))
        busy = {workflow.executor_id for workflow in pending if workflow.executor_id}
        busy |= {worker for worker, signature in signatures.items() if signature in awaited}
        if self._code.id in busy:
            self._beats += 1
            with self._store.write("workers") as connection:
                lifecycle.record_beat(connection, self._code.id, self._beats)
        elif self._is_listed:
            with self._store.write("workers") as connection:
                lifecycle.forget_worker(connection, self._code.id)
        self._is_listed = self._code.id in busy
        for dead in self._silent(busy - {self._code.id}):
            # Each job moves by one conditional update, so of two rescuers only one moves it.
            DBOS.recover_workflows([dead])
            with self._store.write("workers") as connection:
                lifecycle.forget_worker(connection, dead)
                lifecycle.forget_code(connection, id=dead)
        self._return_stranded(set(signatures.values()))

    def _signatures(self) -> dict[str, str]:
        """Map workers to their signatures. Register this one again if it was taken for dead."""
        with self._store.read() as connection:
            known = {code.id: code.signature for code in lifecycle.all_code(connection)}
        if self._code.id not in known:
            with self._store.write("workers") as connection:
                lifecycle.record_code(connection, self._code)
        return known | {self._code.id: self._code.signature}

    def _return_stranded(self, signatures: set[str]) -> None:
        """Offer to all workers the jobs that were routed to code which no worker has now."""
        served = {"", *signatures}
        unserved = [q.name for q in DBOS.list_queues() if signature_of(q.name) not in served]
        if not unserved:
            return
        for stranded in DBOS.list_workflows(
            status="ENQUEUED", queue_name=unserved, limit=_RETURNED_AT_ONCE, load_output=False
        ):
            if stranded.input:
                job, payload = stranded.input["args"]
                # Under one key, so of two rescuers only one adds it.
                self._enqueue(job, f"{stranded.workflow_id}>", payload)
            DBOS.cancel_workflow(stranded.workflow_id)

    def _silent(self, others: set[str]) -> list[str]:
        before, self._watched = self._watched, {}
        if not others:
            return []
        with self._store.read() as connection:
            beats = lifecycle.all_beats(connection)
        for other in others:
            last, polls = before.get(other, (None, 0))
            self._watched[other] = beats.get(other), polls + 1 if beats.get(other) == last else 1
        return [other for other, (_, polls) in self._watched.items() if polls > _DEAD_AFTER_POLLS]


def _is_awaited(signature: str) -> bool:
    """Whether a job waits for the workers with this code."""
    queues = list(queues_of(signature))
    return bool(
        DBOS.list_workflows(
            status="ENQUEUED", queue_name=queues, limit=1, load_input=False, load_output=False
        )
    )
