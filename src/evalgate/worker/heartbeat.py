"""Hands the jobs of a dead worker back to the queue, which DBOS does not do by itself."""

import logging
import threading
from contextlib import suppress

from dbos import DBOS
from sqlalchemy.exc import SQLAlchemyError

from evalgate.schema.errors import Unavailable
from evalgate.store import workers
from evalgate.store.database import Store

_BEAT_SECONDS = 1
# Counted in looks that succeeded, so an outage of the database makes nobody look dead.
_DEAD_AFTER_LOOKS = 6

_log = logging.getLogger(__name__)


class Heartbeat(threading.Thread):
    """A thread, so it beats while a target blocks the event loop. An idle worker writes nothing."""

    def __init__(self, store: Store, worker_id: str) -> None:
        super().__init__(name="evalgate-heartbeat", daemon=True)
        self._store = store
        self._worker_id = worker_id
        self._beats = 0
        self._is_listed = False
        # For each other worker that holds a job: its last beat, and how often that was seen.
        self._watched: dict[str, tuple[int | None, int]] = {}
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                with suppress(Unavailable, SQLAlchemyError):
                    self._look()
            except Exception:
                if not self._stopping.is_set():
                    _log.exception("The worker's heartbeat failed.")
            self._stopping.wait(_BEAT_SECONDS)

    def stop(self) -> None:
        self._stopping.set()

    def _look(self) -> None:
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        busy = {workflow.executor_id for workflow in pending if workflow.executor_id}
        if self._worker_id in busy:
            self._beats += 1
            with self._store.write("workers") as connection:
                workers.record_beat(connection, self._worker_id, self._beats)
        elif self._is_listed:
            self._forget(self._worker_id)
        self._is_listed = self._worker_id in busy
        for dead in self._silent(busy - {self._worker_id}):
            # Each job moves by one conditional update, so of two rescuers only one moves it.
            DBOS.recover_workflows([dead])
            self._forget(dead)

    def _silent(self, others: set[str]) -> list[str]:
        before, self._watched = self._watched, {}
        if not others:
            return []
        with self._store.read() as connection:
            beats = workers.all_beats(connection)
        for other in others:
            last, looks = before.get(other, (None, 0))
            self._watched[other] = beats.get(other), looks + 1 if beats.get(other) == last else 1
        return [other for other, (_, looks) in self._watched.items() if looks > _DEAD_AFTER_LOOKS]

    def _forget(self, worker_id: str) -> None:
        with self._store.write("workers") as connection:
            workers.forget_worker(connection, worker_id)
