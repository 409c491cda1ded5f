"""One suite's selected cases, run in batches inside a fixture that stays open between tests.

A batch always runs to its end, so no timeout counts down while pytest, or pdb, has control.
"""

import asyncio
import contextvars
import dataclasses
from collections.abc import Collection, Iterable
from itertools import islice

from evalgate.gate.verdict import CaseVerdict, SuiteVerdict, decide_case, decide_suite
from evalgate.pipeline.job import Silence
from evalgate.pipeline.local import LocalJob
from evalgate.pytest_support.engine import Engine
from evalgate.runner.fixtures import run_inside
from evalgate.schema.errors import EvalgateError
from evalgate.schema.results import RunResult
from evalgate.targets.base import enter_runtime
from evalgate.tracing.threads import threads_join_their_run

_CANCELLED = "the around_suite fixture was cancelled"


class SuiteRun:
    def __init__(
        self, engine: Engine, job: LocalJob, *, skippable: Collection[int], stops_early: bool
    ) -> None:
        """`skippable` cases run only when their own test does."""
        self._engine = engine
        self._job = job
        self.result = job.result
        self._bare_suite = dataclasses.replace(job.plan.suite, around_suite=None)
        self._skippable = skippable
        self._stops_early = stops_early
        self._reported: set[int] = set()
        self._settled: dict[int, CaseVerdict] | None = None
        self._suite_failed = False
        self._holder: asyncio.Task[str | None] | None = None
        self._leaving = asyncio.Event()
        # The context variables as around_suite set them. None until it is entered.
        self._inside: contextvars.Context | None = None

    def verdict(self, index: int) -> CaseVerdict:
        """Runs the case if need be, and as much of the suite as it takes to know if it blocks."""
        cases = self.result.cases
        if index in self._reported:  # A plugin is retrying the test.
            cases[index].attempts = []
            self._settled, self._suite_failed = None, False
        self._reported.add(index)
        if not cases[index].attempts:
            ahead = 0 if self._stops_early else self._job.plan.concurrency - 1
            self._run([index, *islice(self._waiting(index + 1), ahead)])
        case = self._decide(index)
        case.blocking = case.status != "passed"
        # Whether an abstention passes depends on how the suite's other cases were judged.
        abstained = case.status == "passed" and case.has_abstention(self._engine.policy)
        if abstained or (case.blocking and self.result.min_score < 1):
            self._settle(whole=abstained)
            if self._settled is not None:
                return self._settled.get(index, case)
        return case

    def _decide(self, index: int) -> CaseVerdict:
        result = self.result
        return decide_case(
            result.cases[index], self._engine.policy, result.repeats, result.min_passes
        )

    def _waiting(self, start: int) -> Iterable[int]:
        cases = self.result.cases
        later = range(start, len(cases))
        return (i for i in later if not cases[i].attempts and i not in self._skippable)

    def _settle(self, *, whole: bool) -> None:
        """Unless `whole`, stops as soon as the suite has failed."""
        if self._settled is not None or (self._suite_failed and not whole):
            return
        cases = self.result.cases
        counted = [i for i, case in enumerate(cases) if case.attempts or i not in self._skippable]
        scored = dataclasses.replace(self.result, cases=[cases[i] for i in counted])

        def so_far() -> SuiteVerdict:
            return decide_suite(scored, self._engine.policy)

        waiting = self._waiting(0)
        size = self._job.plan.concurrency if self._stops_early else None
        missed = True
        while batch := list(islice(waiting, size)):
            if missed and not whole and so_far().status == "failed":
                self._suite_failed = True
                return
            self._run(batch)
            missed = any(self._decide(index).status != "passed" for index in batch)
        self._settled = dict(zip(counted, so_far().cases, strict=True))

    def _run(self, batch: list[int]) -> None:
        self._engine.run(self._run_batch(batch))

    async def _run_batch(self, batch: list[int]) -> None:
        job = self._job
        cases = [self.result.cases[index] for index in batch]
        holder = self._holder or await self._enter()
        if self._inside is None or holder.done():
            for case in cases:
                case.attempts = [RunResult(undecided=_complaint(holder))]
            return
        entries = [job.plan.entries[index] for index in batch]
        part = dataclasses.replace(
            job,
            plan=dataclasses.replace(job.plan, suite=self._bare_suite, entries=entries),
            result=dataclasses.replace(self.result, cases=cases),
        )
        await asyncio.create_task(part.run(Silence(), _raise), context=self._inside.copy())

    async def _enter(self) -> "asyncio.Task[str | None]":
        plan = self._job.plan
        ready = asyncio.Event()

        async def stay() -> None:
            self._inside = contextvars.copy_context()
            ready.set()
            await self._leaving.wait()

        async def hold() -> str | None:
            enter_runtime(plan.runtime)
            with threads_join_their_run():
                if fixture := plan.suite.around_suite:
                    return await run_inside("around_suite", fixture, (), stay, plan.runtime.timeout)
                await stay()
                return None

        holder = self._holder = asyncio.create_task(hold())
        holder.add_done_callback(lambda _: ready.set())
        await ready.wait()
        return holder

    def leave(self) -> str | None:
        """Returns what went wrong, if around_suite raised on the way out."""
        holder, entered = self._holder, self._inside is not None
        if holder is None:
            return None

        async def release() -> None:
            self._leaving.set()
            if not entered:
                holder.cancel()
            await asyncio.wait([holder])

        self._engine.run(release())
        self._holder = self._inside = None
        self._leaving.clear()
        return _complaint(holder) if entered else None


def _complaint(holder: "asyncio.Task[str | None]") -> str | None:
    return _CANCELLED if holder.cancelled() else holder.result()


def _raise(error: EvalgateError) -> None:
    raise error
