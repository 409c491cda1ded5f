"""Runs a plan's cases concurrently, and hands on each graded run as it finishes."""

import asyncio
import functools
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from evalgate.definitions.replay import mocks_for
from evalgate.definitions.suite import SuiteCase
from evalgate.llm.observing import observing_models
from evalgate.runner.capture import printed_tail, start_capture
from evalgate.runner.concurrency import run_concurrently
from evalgate.runner.execute import execute
from evalgate.runner.fixtures import run_inside
from evalgate.runner.grading import grade, summarize
from evalgate.runner.missed import reads_calls, rests_on_calls, withhold
from evalgate.runner.plan import Plan
from evalgate.runner.timing import FairTiming
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.run import Run
from evalgate.schema.secrets import learn_secrets
from evalgate.targets.base import enter_runtime
from evalgate.tracing.background.hooks import following_work
from evalgate.tracing.background.watch import Watch, last_calls
from evalgate.tracing.background.work import Aside
from evalgate.tracing.threads import threads_join_their_run

if TYPE_CHECKING:
    from evalgate.llm.metering import AttemptMeter

_CLAIM_POLL_SECONDS = 0.02


class Graded(NamedTuple):
    case_index: int
    run: Run
    attempt: RunResult
    repeat: int


OnGraded: TypeAlias = Callable[[Graded], Awaitable[None]]


async def run_plan(plan: Plan, on_graded: OnGraded) -> str | None:
    """Returns why every case is undecided, if the suite's fixture raised."""

    # Graded cases for which a tool may yet be called, oldest first.
    held: deque[tuple[Watch, Graded]] = deque()

    async def hand_on(watch: Watch, graded: Graded) -> None:
        watch.release()
        if graded.run.missed_calls:
            graders, attempt = plan.entries[graded.case_index].graders, graded.attempt
            attempt.outcomes = withhold(graded.run, graders, attempt.outcomes)
        await on_graded(graded)

    async def run_one(index: int, entry: SuiteCase, repeat: int, timing: FairTiming | None) -> None:
        watches: list[Watch] = []
        run_case = functools.partial(_run_case, plan, watches)
        with _metered(plan, entry.case.name, repeat) as meter:
            run, attempt = await (
                timing.run(entry, meter, run_case) if timing else run_case(entry, meter)
            )
        watch, graded = watches[0], Graded(index, run, attempt, repeat)
        for only_timed in watches[1:]:
            only_timed.release()
        if watch.is_final or not rests_on_calls(run, entry.graders, attempt.outcomes):
            await hand_on(watch, graded)
        else:
            held.append((watch, graded))
        while held and held[0][0].is_final:
            await hand_on(*held.popleft())

    async def run_all() -> None:
        width = min(plan.concurrency, len(plan.entries) * plan.repeats)
        timing = FairTiming.for_cases(plan.entries, width)
        work = (
            run_one(index, entry, repeat, timing)
            for index, entry in enumerate(plan.entries)
            for repeat in range(plan.repeats)
        )
        try:
            await run_concurrently(work, width)
        finally:
            if timing:
                timing.close()

    broke = await in_suite(plan, run_all)
    while held:
        if held[0][0].claims:  # By a case of another suite, on a server.
            await asyncio.sleep(_CLAIM_POLL_SECONDS)
        else:
            await hand_on(*held.popleft())
    return broke


async def in_suite(plan: Plan, cases: Callable[[], Awaitable[None]]) -> str | None:
    """Runs `cases` observed, and inside the suite's fixture. Returns what broke, if that did."""

    async def run_all() -> None:
        learn_secrets()
        enter_runtime(plan.runtime)
        await cases()
        await last_calls()

    try:
        with threads_join_their_run(), following_work(), observing_models():
            if plan.suite.around_suite is None:
                await run_all()
                return None
            with _metered(plan, None, 0) as meter:
                fixture, timeout = plan.suite.around_suite, plan.runtime.timeout
                broke = await run_inside("around_suite", fixture, (), run_all, timeout)
                if meter and meter.denials:
                    return str(meter.denials[0])
                if meter:
                    meter.ran_to_its_end = broke is None
                return broke
    finally:
        if plan.metering and plan.metering.recording_folder:
            plan.metering.recording_folder.save_unfinished()


async def run_target(plan: Plan, entry: SuiteCase, run: Run, watch: Watch | None = None) -> None:
    mocks = mocks_for(plan.suite, entry.case, plan.target)
    watch = watch or Watch(run, plan.runtime.timeout, lambda: reads_calls(entry.graders))
    await execute(plan.target, run, plan.runtime, mocks, watch=watch)
    plan.review(entry, run)


def _metered(
    plan: Plan, case: str | None, repeat: int
) -> AbstractContextManager["AttemptMeter | None"]:
    """`case` is None for the suite's fixture."""
    if plan.metering is None:
        return nullcontext()
    return plan.metering.attempt(
        plan.suite.name,
        case,
        repeat,
        repeats=1 if case is None else plan.repeats,
        all_repeats=plan.repeats >= plan.suite.repeats,
    )


async def _run_case(
    plan: Plan, watches: list[Watch], entry: SuiteCase, meter: "AttemptMeter | None"
) -> tuple[Run, RunResult]:
    case = entry.case
    run = Run(case.name, case.variables, case.messages, case.expected)
    watch = Watch(run, plan.runtime.timeout, lambda: reads_calls(entry.graders))
    watches.append(watch)
    if entry.problem:
        run.error = entry.problem
        return run, summarize(run, [])
    outcomes: list[Outcome] = []
    printed = start_capture()

    async def run_and_grade() -> None:
        fixture_ms = meter.replayed_ms if meter else 0
        await run_target(plan, entry, run, watch)
        if meter:
            meter.raise_if_aborted()
            run.duration_ms += meter.replayed_ms - fixture_ms
            if meter.denials:
                run.error, run.traceback, run.undecided = None, "", str(meter.denials[0])
        outcomes.extend(await grade(run, entry.graders, plan.runtime.timeout))
        plan.checkout.check_new_imports()  # A grader may import too.

    fixture, timeout = plan.suite.around_case, plan.runtime.timeout
    with Aside():
        if fixture is None:
            await run_and_grade()
        elif broke := await run_inside("around_case", fixture, (case,), run_and_grade, timeout):
            run.undecided = broke
    if printed:
        run.printed = printed_tail(printed)
    if meter and meter.denials:
        run.undecided = str(meter.denials[0])
    attempt = summarize(run, outcomes)
    if meter:
        attempt.replayed_calls = meter.replayed_calls
        meter.ran_to_its_end = not (run.error or run.undecided or any(o.crashed for o in outcomes))
    return run, attempt
