"""Runs and grades one case inside its fixture, and captures what it prints."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from evalgate.definitions.replay import mocks_for
from evalgate.definitions.suite import SuiteCase
from evalgate.llm.billing import billed_to
from evalgate.runner.capture import printed_tail, release_lines, start_capture
from evalgate.runner.execute import execute
from evalgate.runner.fixtures import run_inside
from evalgate.runner.grading import begin_grading, reads_calls
from evalgate.runner.late_spans import span_could_fail
from evalgate.runner.leftovers import wait_for_queued
from evalgate.runner.plan import Plan
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.run import Run, Usage
from evalgate.tracing.background.watch import Watch
from evalgate.tracing.background.work import Aside
from evalgate.tracing.slots import Slot, current_slots
from evalgate.tracing.waits import Contention

if TYPE_CHECKING:
    from evalgate.llm.metering import AttemptMeter
    from evalgate.runner.conversation import Conversation

_UNMETERED = nullcontext()


class Attempt:
    """One run of a case. Await what `start` gives, and then call `finish`."""

    def __init__(
        self, plan: Plan, entry: SuiteCase, meter: "AttemptMeter | None", run: Run | None = None
    ) -> None:
        """`run` is a finished one, which is graded without running the target."""
        case = entry.case
        self.plan, self.entry, self.meter = plan, entry, meter
        self._is_finished = run is not None
        self.run = run or Run(case.name, case.variables, case.messages, case.expected)
        self.watch = Watch(self.run, plan.runtime.timeout, partial(reads_calls, entry.graders))
        self._outcomes: list[Outcome] = []
        # Set only if its time is graded while others run.
        self.contention: Contention | None = None

    def start(self) -> Awaitable[None]:
        if self.entry.problem:
            return self._refuse()
        if self.plan.suite.around_case:
            return self._with_fixture()
        return in_case(self.plan, self.entry, self.run, self.work)

    def finish(self) -> RunResult:
        """Tell the meter how the run ended, and give the result."""
        run, meter, outcomes = self.run, self.meter, self._outcomes
        if meter is None or self.entry.problem:
            return RunResult.of(run, outcomes)
        if meter.denials:
            run.undecided = str(meter.denials[0])
        result = RunResult.of(run, outcomes)
        result.replayed_calls = meter.replayed_calls
        meter.ran_to_its_end = not (run.error or run.undecided or any(o.crashed for o in outcomes))
        return result

    async def _refuse(self) -> None:
        self.run.error = self.entry.problem

    async def _with_fixture(self) -> None:
        async def unbilled() -> None:
            with billed_to(None):
                await self.work()

        bill: list[Usage] = []
        with billed_to(bill):
            await in_case(self.plan, self.entry, self.run, unbilled)
        # After grading, so that the fixture's calls count against no limit on the target's.
        self.run.usage[:0] = bill

    async def work(self, *, graded: bool = True) -> None:
        """Do what belongs inside the case's fixture: run the target, and grade the run."""
        plan, entry, meter, run, watch = self.plan, self.entry, self.meter, self.run, self.watch
        if not self._is_finished:
            case, handed, fixture_ms = entry.case, watch.handed, meter.replayed_ms if meter else 0
            mocks = mocks_for(plan.suite, case, plan.target)
            conversation = _conversation(plan, entry) if case.turns or case.user else None
            await execute(
                plan.target, run, plan.runtime, mocks, None, watch, conversation, self.contention
            )
            if handed and plan.suite.around_case:
                await wait_for_queued(handed, plan.runtime.timeout)
            plan.review(entry, run)
            if meter:
                self._apply_meter(meter, fixture_ms)
        if graded:
            found = begin_grading(run, entry.graders, plan.runtime.timeout, entry.grader_turns)
            self._outcomes = found if isinstance(found, list) else await found
            plan.checkout.check_new_imports()  # A grader may import too.

    def _apply_meter(self, meter: "AttemptMeter", fixture_ms: float) -> None:
        meter.raise_if_aborted()
        run = self.run
        if not self.entry.case.is_conversation:  # Each turn has counted its own.
            run.duration_ms += meter.replayed_ms - fixture_ms
        if meter.denials:
            run.error, run.traceback, run.undecided = None, "", str(meter.denials[0])


def _conversation(plan: Plan, entry: SuiteCase) -> "Conversation":
    from evalgate.runner.conversation import Conversation
    from evalgate.runner.simulator import simulator_for

    user, runtime = entry.case.user, plan.runtime
    return Conversation(entry, runtime, simulator_for(user, runtime) if user else None)


async def in_case(
    plan: Plan, entry: SuiteCase, run: Run, work: Callable[[], Awaitable[None]]
) -> None:
    """Do `work` inside the case's fixture. The run gets what was printed, and a fixture's fault."""
    printed, fixture = start_capture(), plan.suite.around_case
    with Aside():
        if slots := current_slots.get():  # There are none with a fixture.
            is_patient = not entry.case.is_conversation and any(map(span_could_fail, entry.graders))
            async with Slot(slots, is_patient=is_patient).held():
                await work()
        elif fixture is None:
            await work()
        elif broke := await run_inside(
            "around_case", fixture, (entry.case,), work, plan.runtime.timeout
        ):
            run.undecided = broke
    if printed:
        release_lines(printed)
        run.printed = run.printed or printed_tail(printed)


def metered(
    plan: Plan, case: str | None, repeat: int = 0
) -> AbstractContextManager["AttemptMeter | None"]:
    """Record, replay and budget the model calls of a case, or with None of the suite's fixture."""
    if plan.metering is None:
        return _UNMETERED
    return plan.metering.attempt(
        plan.suite.title,
        case,
        repeat,
        repeats=1 if case is None else plan.repeats,
        all_repeats=plan.repeats >= plan.suite.repeats,
        is_rerun=plan.is_rerun,
    )
