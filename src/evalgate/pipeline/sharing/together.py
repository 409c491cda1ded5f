"""Runs a group of suites on one set of slots, and hands them back in their order."""

import asyncio
import functools
from collections import deque
from collections.abc import Callable, Sequence

from evalgate.pipeline.job import Job, Observer
from evalgate.pipeline.local import LocalJob
from evalgate.runner.share import Share
from evalgate.schema.errors import EvalgateError
from evalgate.tracing.background.watch import current_suite
from evalgate.tracing.slots import Slots

# Suites that have no case in flight, and only wait for the store or for late calls.
_MOST_FINISHING = 16
_EFFECT_POLL_SECONDS = 0.005


class Together:
    """Lets each suite's cases begin once the suite before has begun its last.

    So earlier suites get the slots and the budget first. Suites are opened in the store just far
    enough ahead to refill the slots. What stops a suite stops those after it, while those before
    it finish, as they would have in turn.
    """

    def __init__(
        self,
        concurrency: int,
        observer: Observer,
        note: Callable[[EvalgateError], None],
        finished: Callable[[Job], None],
    ) -> None:
        """`finished` gets each job that ran to its end, in order, and may raise."""
        self._observer, self._note, self._finished = observer, note, finished
        self._concurrency, self._slots = concurrency, Slots(concurrency)
        self._room = asyncio.Semaphore(2 * concurrency + _MOST_FINISHING)
        self._tasks: list[asyncio.Task[None]] = []
        self._opened: asyncio.Queue[asyncio.Task[None]] = asyncio.Queue()
        self._ended = 0

    async def run(self, jobs: Sequence[Job]) -> None:
        opener = self._opener = asyncio.create_task(self._open(jobs))
        try:
            for job in jobs:
                await asyncio.shield(await self._opened.get())
                self._finished(job)
                self._ended += 1
        finally:
            self._stop_from(0)
            await asyncio.gather(opener, *self._tasks, return_exceptions=True)

    async def _open(self, jobs: Sequence[Job]) -> None:
        waiting: deque[Share] = deque()
        share = None
        for place, job in enumerate(jobs):
            await self._room.acquire()
            share = Share(self._slots, share, functools.partial(self._stop_from, place + 1))
            task = asyncio.create_task(self._run_job(job, share, place))
            self._tasks.append(task)
            self._opened.put_nowait(task)
            await share.is_ready.wait()
            waiting.append(share)
            while waiting and (
                not waiting[0].left or sum(each.left for each in waiting) >= self._concurrency
            ):
                await waiting.popleft().has_begun_all.wait()
            # A variant that changes nothing ends the run, before the next is paid for.
            while job.without_effect and not job.read_model_override and self._ended <= place:
                await asyncio.sleep(_EFFECT_POLL_SECONDS)

    async def _run_job(self, job: Job, share: Share, place: int) -> None:
        current_suite.set(share)
        try:
            assert isinstance(job, LocalJob)
            self._observer.suite_started(job.result)
            await job.run(self._observer, self._note, share)
        except BaseException:
            self._stop_from(place + 1)
            raise
        finally:
            share.close()
            self._room.release()

    def _stop_from(self, place: int) -> None:
        for task in (self._opener, *self._tasks[place:]):
            # Once only: a second cancellation would cut the storing of its results short.
            if not task.cancelling():
                task.cancel()
