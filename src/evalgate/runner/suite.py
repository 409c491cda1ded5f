"""Runs a plan's cases concurrently, and hands on each graded run as it finishes."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from evalgate.definitions.replay import mocks_for
from evalgate.definitions.suite import SuiteCase
from evalgate.llm.observing import observing_models
from evalgate.runner.capture import printed_tail, start_capture
from evalgate.runner.execute import execute
from evalgate.runner.fixtures import run_inside
from evalgate.runner.grading import grade, summarize
from evalgate.runner.lanes import in_lanes
from evalgate.runner.plan import Plan
from evalgate.schema.results import Attempt, Outcome
from evalgate.schema.run import Run
from evalgate.schema.secrets import learn_secrets
from evalgate.schema.threads import threads_join_their_run
from evalgate.targets.runtime import enter_runtime

if TYPE_CHECKING:
    from evalgate.llm.metering import AttemptMeter


class Graded(NamedTuple):
    case_index: int
    run: Run
    attempt: Attempt
    repeat: int


OnGraded: TypeAlias = Callable[[Graded], Awaitable[None]]


async def run_plan(plan: Plan, on_graded: OnGraded) -> str | None:
    """Returns why every case is undecided, if the suite's fixture raised."""

    async def run_one(index: int, entry: SuiteCase, repeat: int) -> None:
        with _metered(plan, entry.case.name, repeat) as meter:
            run, attempt = await _run_case(plan, entry, meter)
        await on_graded(Graded(index, run, attempt, repeat))

    async def run_all() -> None:
        work = (
            run_one(index, entry, repeat)
            for index, entry in enumerate(plan.entries)
            for repeat in range(plan.repeats)
        )
        await in_lanes(work, min(plan.concurrency, len(plan.entries) * plan.repeats))

    return await in_suite(plan, run_all)


async def in_suite(plan: Plan, cases: Callable[[], Awaitable[None]]) -> str | None:
    """Runs `cases` observed, and inside the suite's fixture. Returns what broke, if that did."""

    async def run_all() -> None:
        learn_secrets()
        enter_runtime(plan.runtime)
        await cases()

    try:
        with threads_join_their_run(), observing_models():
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
        if plan.metering and plan.metering.shelf:
            plan.metering.shelf.save_unfinished()


async def run_target(plan: Plan, entry: SuiteCase, run: Run) -> None:
    await execute(plan.target, run, plan.runtime, mocks_for(plan.suite, entry.case, plan.target))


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
    plan: Plan, entry: SuiteCase, meter: "AttemptMeter | None"
) -> tuple[Run, Attempt]:
    case = entry.case
    run = Run(case.name, case.variables, case.messages, case.expected)
    outcomes: list[Outcome] = []
    printed = start_capture()

    async def run_and_grade() -> None:
        fixture_ms = meter.replayed_ms if meter else 0
        await run_target(plan, entry, run)
        if meter:
            meter.raise_if_aborted()
            run.duration_ms += meter.replayed_ms - fixture_ms
            if meter.denials:
                run.error, run.traceback, run.undecided = None, "", str(meter.denials[0])
        outcomes.extend(await grade(run, entry.graders, plan.runtime.timeout))

    fixture, timeout = plan.suite.around_case, plan.runtime.timeout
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
