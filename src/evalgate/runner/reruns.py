"""Runs cases again after their planned runs, to confirm a miss."""

import dataclasses
import itertools
import time
from collections.abc import AsyncIterator, Iterator, Sequence

from evalgate.runner.plan import Plan
from evalgate.runner.suite import Graded, Item, OnGraded, SuiteRunner, hand_over
from evalgate.schema.run import Run
from evalgate.schema.secrets import mask


async def rerun(plan: Plan, rounds: Iterator[Sequence[Item]], keep: OnGraded) -> list[str]:
    """Run each round's items concurrently, all inside one entry of the suite's fixture.

    The first round has every case of the plan, and each later one is asked for once `keep` has
    had all the runs before it. A fixture that breaks leaves them undecided. Returns the warnings.
    """
    first = next(rounds)
    kept: list[Graded] = []

    async def batches() -> AsyncIterator[Sequence[Item]]:
        for items in itertools.chain([first], rounds):
            yield items

    async def on_graded(graded: Graded) -> None:
        graded.attempt.rerun = True
        kept[:] = [graded]
        await hand_over(graded, keep)

    runner = SuiteRunner(dataclasses.replace(plan, is_rerun=True, warnings=[]), None, on_graded)
    result = await runner.run_batches(batches())
    for last in kept if runner.bill else ():
        last.run.usage[:0] = runner.bill
        last.attempt.count_usage(last.run)
    for index, repeat, _ in first:
        case, attempt = plan.entries[index].case, result.cases[index].attempts[0]
        # The runner made this one up, since the fixture never let the case start.
        if not attempt.rerun:
            run = Run(case.name, case.variables, case.messages, case.expected)
            attempt.id, attempt.started_at = run.id, time.time()
            attempt.case, attempt.repeat = mask(case.name), repeat
            await on_graded(Graded(index, run, attempt))
    return result.warnings
