"""Runs a plan's cases concurrently, and hands on each graded run as it finishes."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

from evalgate.definitions.replay import mocks_for
from evalgate.definitions.suite import SuiteCase
from evalgate.runner.capture import printed_tail, start_capture
from evalgate.runner.execute import execute
from evalgate.runner.fixtures import run_inside
from evalgate.runner.grading import grade, summarize
from evalgate.runner.plan import Plan
from evalgate.schema.results import Attempt, Outcome
from evalgate.schema.run import Run
from evalgate.schema.secrets import learn_secrets
from evalgate.schema.threads import threads_join_their_run
from evalgate.targets.runtime import enter_runtime


class Graded(NamedTuple):
    case_index: int
    run: Run
    attempt: Attempt
    repeat: int


OnGraded: TypeAlias = Callable[[Graded], Awaitable[None]]


async def run_plan(plan: Plan, on_graded: OnGraded) -> str | None:
    """Returns why every case is undecided, if the suite's fixture raised."""
    pending = itertools.product(enumerate(plan.entries), range(plan.repeats))

    async def take_cases() -> None:
        for (index, entry), repeat in pending:
            run, attempt = await _run_case(plan, entry)
            await on_graded(Graded(index, run, attempt, repeat))

    async def run_all() -> None:
        learn_secrets()
        enter_runtime(plan.runtime)
        width = min(plan.concurrency, len(plan.entries) * plan.repeats)
        lanes = [asyncio.create_task(take_cases()) for _ in range(width)]
        try:
            await asyncio.gather(*lanes)
        finally:
            for lane in lanes:
                if not lane.cancelling():
                    lane.cancel()
            await asyncio.wait(lanes)

    with threads_join_their_run():
        if plan.suite.around_suite is not None:
            return await run_inside("around_suite", plan.suite.around_suite, (), run_all)
        await run_all()
        return None


async def _run_case(plan: Plan, entry: SuiteCase) -> tuple[Run, Attempt]:
    case = entry.case
    run = Run(case.name, case.variables, case.messages, case.expected)
    outcomes: list[Outcome] = []
    printed = start_capture()

    async def run_and_grade() -> None:
        await execute(plan.target, run, plan.runtime, mocks_for(plan.suite, case))
        outcomes.extend(await grade(run, entry.graders, plan.runtime.timeout))
        if run.outage and (
            run.error or any(o.severity == "gate" and not o.passed for o in outcomes)
        ):
            # What a target makes of an outage says nothing about the change under test.
            run.error, run.undecided = None, f"unavailable: {run.outage}"
            outcomes.clear()

    if plan.suite.around_case is None:
        await run_and_grade()
    elif broke := await run_inside("around_case", plan.suite.around_case, (case,), run_and_grade):
        run.undecided = broke
    if printed:
        run.printed = printed_tail(printed)
    return run, summarize(run, outcomes)
