"""Tells the backend that a suite run's process lives, even while a case blocks the event loop."""

import asyncio
import time
from contextlib import suppress
from threading import Event, Lock, Thread

from evalgate.client.backend import Backend
from evalgate.service.suite_runs.uploads import AddResults

_BEAT_SECONDS = 5


class Heartbeat:
    """Beats from a thread of its own, which a suite run that ends soon is spared."""

    def __init__(self, backend: Backend, run_id: str) -> None:
        self._backend, self._run_id = backend, run_id
        self._first_due = time.monotonic() + _BEAT_SECONDS
        self._ended = Event()
        _STARTER.add(self)

    def end(self) -> None:
        self._ended.set()

    def start(self) -> None:
        if not self._ended.is_set():
            Thread(target=self._beat, name=f"evalgate-{self._run_id}", daemon=True).start()

    def _beat(self) -> None:
        async def beat() -> None:
            async with self._backend.twin() as backend:
                await backend.call("add_results", AddResults(self._run_id, []))

        pause = min(self._first_due - time.monotonic(), _BEAT_SECONDS)
        while not self._ended.wait(pause):
            # A lost beat loses nothing, and a case's mocks of the network may raise anything.
            with suppress(Exception):
                asyncio.run(beat())
            pause = _BEAT_SECONDS


class _Starter:
    """Starts the heartbeats that have not ended by the time that the first of them is due."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._waiting: list[Heartbeat] = []
        self._thread: Thread | None = None

    def add(self, heartbeat: Heartbeat) -> None:
        with self._lock:
            # A forked process has the list, and not the thread.
            if not (self._waiting and self._thread and self._thread.is_alive()):
                self._waiting = []
                self._thread = Thread(target=self._start, name="evalgate-heartbeats", daemon=True)
                self._thread.start()
            self._waiting.append(heartbeat)

    def _start(self) -> None:
        Event().wait(_BEAT_SECONDS)
        with self._lock:
            due, self._waiting = self._waiting, []
        for heartbeat in due:
            heartbeat.start()


_STARTER = _Starter()
