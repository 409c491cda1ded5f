"""Runs and grades a planned suite's cases concurrently, and collects their results."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, TypeAlias

from evalgate.llm.billing import billed_to
from evalgate.llm.observing import observing_models
from evalgate.llm.observing.setting import Setting, enter_setting
from evalgate.runner.case import Attempt, metered
from evalgate.runner.fixtures import run_inside
from evalgate.runner.grading import rests_on_calls, withhold
from evalgate.runner.guards import guard_tasks
from evalgate.runner.late_spans import rests_on_spans
from evalgate.runner.plan import Plan
from evalgate.runner.share import CaseWork, Share
from evalgate.runner.timing import FairTiming
from evalgate.runner.warnings import metering_warnings
from evalgate.schema.results import RunResult, SuiteResult
from evalgate.schema.run import Run, Usage
from evalgate.schema.secrets import learn_secrets, mask
from evalgate.targets.base import enter_runtime
from evalgate.targets.tools.tool import is_tool_name
from evalgate.tracing.background.hooks import following_work
from evalgate.tracing.background.watch import Watch, last_calls
from evalgate.tracing.slots import Slots, current_slots
from evalgate.tracing.threads import threads_join_their_run
from evalgate.tracing.trace import Remote

_PAUSE_EVERY_SECONDS = 0.02
_FIRST_LANES = 16
# The turns of the event loop that a case takes if its target never waits.
_TURNS_OF_A_CASE = 2
_LOOK_AGAIN_SECONDS = 0.005
_CLAIM_POLL_SECONDS = 0.02


async def run_concurrently(work: Iterable[Awaitable[None]], width: int) -> None:
    """Await `width` items at a time. A failure or a cancellation stops all, and awaits them."""
    pending = iter(work)
    guard_tasks(asyncio.get_running_loop())
    pause_at, finished = 0.0, 0

    async def take() -> None:
        nonlocal pause_at, finished
        for item in pending:
            await item
            finished += 1
            # Work may never wait, and a signal is acted on only between waits.
            if time.monotonic() > pause_at:
                pause_at = time.monotonic() + _PAUSE_EVERY_SECONDS
                await asyncio.sleep(0)

    tasks = [asyncio.create_task(take()) for _ in range(min(width, _FIRST_LANES))]
    try:
        await asyncio.sleep(0)
        # Work that never waits gains nothing from more lanes, and is slower for their memory.
        while len(tasks) < width:
            before = finished
            for _ in range(_TURNS_OF_A_CASE):
                await asyncio.sleep(0)
            if any(map(asyncio.Task.done, tasks)):  # The work has run out, or has failed.
                break
            if finished - before < _FIRST_LANES / 2:
                tasks += [asyncio.create_task(take()) for _ in range(width - _FIRST_LANES)]
            else:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        if tasks:
            await asyncio.wait(tasks)


async def run_cases(
    plan: Plan, work: Iterable[CaseWork], count: int, share: Share | None = None
) -> None:
    """Await the work of `count` cases. One that waits for spans may let the next begin."""
    width, slots = plan.width, None
    if width > plan.concurrency:
        slots = share.slots if share else Slots(plan.concurrency)
    if share:
        work = share.admitted(work, count, holds=slots is None)
    token = current_slots.set(slots)
    try:
        await run_concurrently(work, min(width, count))
    finally:
        current_slots.reset(token)


class Item(NamedTuple):
    """One repeat of one of a plan's cases."""

    case_index: int
    repeat: int = 0
    # A finished run, which is graded without running the target.
    run: Run | None = None


class Graded(NamedTuple):
    case_index: int
    run: Run
    attempt: RunResult


# What it gives, if anything, is awaited before the next case takes this one's place.
OnGraded: TypeAlias = Callable[[Graded], Awaitable[None] | None]


async def hand_over(graded: Graded, on_graded: OnGraded) -> None:
    if waiting := on_graded(graded):
        await waiting


class SuiteRunner:
    """Fills in a suite's result, whose cases are in the plan's order.

    `on_graded` gets each whole run as it finishes; the result keeps only its summary.
    `share` is for a suite that runs beside others.
    """

    def __init__(
        self,
        plan: Plan,
        result: SuiteResult | None = None,
        on_graded: OnGraded | None = None,
        share: Share | None = None,
    ) -> None:
        self.plan = plan
        self.result = result or plan.blank_result()
        # Why every case is undecided, if the suite's fixture raised.
        self.fault: str | None = None
        # The model calls of the suite's fixture, until a run is charged with them.
        self.bill: list[Usage] = []
        self._on_graded, self._share = on_graded, share
        # Graded runs for which a tool may yet be called, oldest first.
        self._held: deque[tuple[Watch, Graded]] = deque()
        # The last run to finish is charged with the suite's fixture, so it waits for its clean-up.
        self._last: Graded | None = None
        self._uncollected = 0
        # Until when a batch of spans could yet change an outcome, on the monotonic clock.
        self._spans_due = 0.0

    def items_of(self, cases: Iterable[int]) -> list[Item]:
        return [Item(index, repeat) for index in cases for repeat in range(self.plan.repeats)]

    async def run(self, items: Sequence[Item] | None = None) -> SuiteResult:
        """Run the items, by default every repeat of every case."""
        chosen = self.items_of(range(len(self.plan.entries))) if items is None else items
        self._uncollected = len(chosen)
        return await self._in_suite(lambda: self._run_items(chosen))

    async def run_batches(self, batches: AsyncIterable[Sequence[Item]]) -> SuiteResult:
        """Finish each batch before asking for the next, all inside one entry of the fixture."""

        async def work() -> None:
            async for items in batches:
                await self._run_items(items)
                await last_calls()
                await self._collect_held()

        return await self._in_suite(work)

    async def _in_suite(self, work: Callable[[], Awaitable[None]]) -> SuiteResult:
        bill = self.bill
        try:
            with billed_to(bill):
                self.fault = await in_suite(self.plan, work)
            await self._collect_held()
        finally:
            if last := self._last:
                last.run.usage[:0] = bill
                last.attempt.count_usage(last.run)
                bill.clear()
                if self._on_graded:
                    await hand_over(last, self._on_graded)
        for case in self.result.cases if self.fault else ():
            if not case.attempts:
                case.attempts = [RunResult()]
                case.attempts[0].count_usage(Run(usage=bill))
                bill.clear()
            for attempt in case.attempts:
                attempt.undecided = self.fault
        self.result.warnings += metering_warnings(self.plan)
        return self.result

    async def _run_items(self, items: Sequence[Item]) -> None:
        width = min(self.plan.concurrency, len(items))
        running = (self.plan.entries[item.case_index] for item in items if item.run is None)
        timing = FairTiming.for_cases(running, width, self.plan.suite.thresholds)
        try:
            with billed_to(None):
                work = map(self._run_item, items, itertools.repeat(timing))
                await run_cases(self.plan, work, len(items), self._share)
            if (linger := self._spans_due - time.monotonic()) > 0:
                await asyncio.sleep(linger)
        finally:
            if timing:
                timing.close()

    async def _run_item(self, item: Item, timing: FairTiming | None) -> None:
        index, repeat, finished = item
        entry, held = self.plan.entries[index], self._held
        with metered(self.plan, entry.case.name, repeat) as meter:
            attempt = Attempt(self.plan, entry, meter, finished)
            if timing is None or finished:
                await attempt.start()
                result = attempt.finish()
            else:
                if not timing.enter(attempt):
                    await timing.enter_in_turn(attempt)
                try:
                    await attempt.start()
                finally:
                    timing.leave(attempt)
                result = attempt.finish()
                if timing.is_in_doubt(attempt):
                    result = await timing.correct(attempt, result)
        result.repeat = repeat
        watch, graded = attempt.watch, Graded(index, attempt.run, result)
        if (remote := _remote(watch)) and rests_on_spans(entry.graders, result.outcomes):
            self._spans_due = max(self._spans_due, remote.batch_due)
            held.append((watch, graded))
        elif watch.is_final() or not (
            watch.replay or rests_on_calls(attempt.run, entry.graders, result.outcomes)
        ):
            if waiting := self._collect(watch, graded):
                await waiting
        else:
            held.append((watch, graded))
        while held and _is_final(held[0][0]):
            if waiting := self._collect(*held.popleft()):
                await waiting

    def _collect(self, watch: Watch, graded: Graded) -> Awaitable[None] | None:
        index, run, attempt = graded
        watch.release()
        if (remote := _remote(watch)) and remote.conclude(run):
            attempt.count_usage(run)
        if watch.late_refusal and not (attempt.error or attempt.undecided):
            attempt.error = run.error = mask(watch.late_refusal)
        if watch.late_doubt and not (attempt.error or attempt.undecided):
            attempt.undecided = run.undecided = mask(watch.late_doubt)
        if run.missed_calls or run.turns:
            attempt.outcomes = withhold(run, self.plan.entries[index].graders, attempt.outcomes)
        if run.turns:
            attempt.keep_dialogue(run)
        self.result.cases[index].attempts.append(attempt)
        self._uncollected -= 1
        if self._uncollected == 0 and self.plan.suite.around_suite:
            self._last = graded
        elif self._on_graded:
            return self._on_graded(graded)
        return None

    async def _collect_held(self) -> None:
        while self._held:
            if self._held[0][0].claims:  # By a case of another suite, on a server.
                await asyncio.sleep(_CLAIM_POLL_SECONDS)
            elif waiting := self._collect(*self._held.popleft()):
                await waiting


def _remote(watch: Watch) -> Remote | None:
    return watch.trace.remote if watch.ended else None


def _is_final(watch: Watch) -> bool:
    remote = _remote(watch)
    return watch.is_final() and (remote is None or time.monotonic() > remote.ends)


def _receiving(plan: Plan) -> AbstractContextManager[object]:
    if not plan.receives_spans:
        return nullcontext()
    from evalgate.otel.receiver import receiving

    return receiving(plan.runtime.otlp.port)


async def in_suite(plan: Plan, cases: Callable[[], Awaitable[None]]) -> str | None:
    """Run `cases` observed, and inside the suite's fixture. Return what broke, if that did."""

    async def run_all() -> None:
        learn_secrets()
        enter_runtime(plan.runtime)
        await cases()
        await last_calls()

    enter_setting(Setting(plan.runtime.models.prices, is_tool_name))
    try:
        with _receiving(plan), threads_join_their_run(), following_work(), observing_models():
            if plan.suite.around_suite is None:
                await run_all()
                return None
            enter_runtime(plan.runtime)
            with metered(plan, None) as meter:
                fixture, timeout = plan.suite.around_suite, plan.runtime.timeout
                broke = await run_inside("around_suite", fixture, (), run_all, timeout)
                if meter and meter.denials:
                    return str(meter.denials[0])
                if meter:
                    meter.ran_to_its_end = broke is None
                return broke
    finally:
        if plan.metering and plan.metering.recording_folder:
            plan.metering.recording_folder.save_unfinished(plan.suite.title)
