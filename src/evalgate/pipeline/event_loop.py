"""Runs one invocation's event loop, and handles its signals."""

import asyncio
import inspect
import os
import signal
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self

from evalgate.runner.deadline import breaking_stalls
from evalgate.runner.guards import DefaultExecutor, guard_tasks
from evalgate.schema.errors import ExitCode, Interrupted

_SIGNALS = {signal.SIGINT: ExitCode.INTERRUPTED, signal.SIGTERM: ExitCode.TERMINATED}
# How long fixtures get to clean up after a signal.
_GRACE_SECONDS = 5

# The command line guards os._exit against the user's code.
_exit_now = inspect.unwrap(os._exit)


class EventLoop:
    """The event loop that every suite shares, as do their module-level clients and locks."""

    def __init__(self) -> None:
        self.interrupted: ExitCode | None = None
        # While True, a signal raises Interrupted. Otherwise it is noted, and cancels `run`.
        self.raising = True
        self._loop = asyncio.new_event_loop()
        guard_tasks(self._loop)
        self._loop.set_default_executor(DefaultExecutor())
        self._task: asyncio.Task[Any] | None = None
        self._pid = os.getpid()
        self._given_up = False
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        self._previous = self._listen()
        asyncio.set_event_loop(self._loop)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        for task in asyncio.all_tasks(self._loop):
            task._log_destroy_pending = False  # type: ignore[attr-defined]

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` until it is done, or has been given up on after a signal."""
        self.raising = False
        # Again, since the user's modules may have replaced both as they loaded.
        self._listen()
        asyncio.set_event_loop(self._loop)
        loop = self._loop
        self._given_up = False
        task = self._task = loop.create_task(work)
        task.add_done_callback(lambda _: loop.stop())
        with breaking_stalls(loop, lambda: self.interrupted is not None):
            while not task.done() and not self._given_up:
                # asyncio lets these out of any task, a target's too; that task still fails.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_forever()
        self._task = None
        if task.done() and not (task.cancelled() and self.interrupted):
            task.result()

    def _listen(self) -> dict[signal.Signals, Any]:
        if threading.current_thread() is not threading.main_thread():
            return {}
        return {number: signal.signal(number, self._on_signal) for number in _SIGNALS}

    def _on_signal(self, number: int, frame: object) -> None:
        if os.getpid() != self._pid:  # A child that the target forked has inherited this handler.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if self.interrupted:
            _exit_now(self.interrupted)  # Asked twice. The report files still say "incomplete".
        self.interrupt(_SIGNALS[signal.Signals(number)])

    def interrupt(self, code: ExitCode = ExitCode.INTERRUPTED) -> None:
        """Stop the invocation as a signal does. Any thread may call this."""
        self.interrupted = code
        if self.raising:
            raise Interrupted
        if self._task is not None:
            self._loop.call_soon_threadsafe(self._cancel, self._task)

    def _cancel(self, task: "asyncio.Task[Any]") -> None:
        def give_up() -> None:
            if task is self._task:
                self._given_up = True
                self._loop.stop()

        task.cancel()
        self._loop.call_later(_GRACE_SECONDS, give_up)
