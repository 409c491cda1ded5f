"""Keeps the time that a case loses to other cases out of its `latency` and `latency_ms`.

Whether a case was waiting for the loop or the processor while others held them cannot be seen.
So a miss that they could explain is measured again, with nothing else running.
"""

import asyncio
import dataclasses
import functools
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeAlias

from evalgate.definitions.suite import SuiteCase
from evalgate.graders.base import Grader
from evalgate.graders.output import latency
from evalgate.llm.meter import enter_meter
from evalgate.schema.errors import Aborted
from evalgate.schema.results import RunResult
from evalgate.schema.run import Run
from evalgate.schema.text import shorten
from evalgate.schema.thresholds import ThresholdSpec
from evalgate.tracing.waits import Contention, LoopLag, current_contention

if TYPE_CHECKING:
    from evalgate.llm.metering import AttemptMeter

RunCase: TypeAlias = Callable[[SuiteCase, "AttemptMeter | None"], Awaitable[tuple[Run, RunResult]]]

# A threshold reads every case's time. Below this share of it, a loss is not worth a second run.
_TOLERATED_LOSS = 0.2


class FairTiming:
    """Runs a suite's cases side by side, and one alone when its latency must be measured again."""

    def __init__(self, concurrency: int, thresholds: Sequence[ThresholdSpec]) -> None:
        self._thresholds = thresholds
        self._lag = LoopLag()
        # Once this is used up, the cases plainly do hold each other up, and take turns instead.
        self._second_runs_left = concurrency
        self._entrance = asyncio.Lock()
        self._running = 0
        self._idle = asyncio.Event()

    @classmethod
    def for_cases(
        cls, entries: Iterable[SuiteCase], concurrency: int, thresholds: Sequence[ThresholdSpec]
    ) -> "FairTiming | None":
        """Make one if a case's time is graded or bounded, and cases run side by side."""
        timed = [spec for spec in thresholds if spec.name == "latency_ms"]
        needed = concurrency > 1 and (timed or any(_limits(entry.graders) for entry in entries))
        return cls(concurrency, timed) if needed else None

    def close(self) -> None:
        self._lag.close()

    async def run(
        self, entry: SuiteCase, meter: "AttemptMeter | None", run_case: RunCase
    ) -> tuple[Run, RunResult]:
        """Runs and grades the case. A second run gives nothing but its duration."""
        limits = _limits(entry.graders)
        bounds = self._bounds(entry) if self._thresholds else ()
        if (limits or bounds) and self._second_runs_left <= 0:
            async with self._alone():
                return await run_case(entry, meter)
        if self._entrance.locked():  # A case is being timed alone, or waits to be.
            async with self._entrance:
                pass
        contention = Contention(self._lag)
        token = current_contention.set(contention if limits or bounds else None)
        self._running += 1
        try:
            run, attempt = await run_case(entry, meter)
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()
            current_contention.reset(token)
        if not (bounds or run.turns) and run.duration_ms <= _tightest_ms(entry.graders):
            return run, attempt
        return await self._correct(entry, meter, run_case, run, attempt, contention)

    def _bounds(self, entry: SuiteCase) -> list[float]:
        return [
            spec.at_most
            for spec in self._thresholds
            if spec.at_most is not None and spec.tag in (None, *entry.case.tags)
        ]

    async def _correct(
        self,
        entry: SuiteCase,
        meter: "AttemptMeter | None",
        run_case: RunCase,
        run: Run,
        attempt: RunResult,
        contention: Contention,
    ) -> tuple[Run, RunResult]:
        """Time a case again if the others may have pushed it past a limit or a bound."""
        limits, bounds = _limits(entry.graders), self._bounds(entry)
        # By turn, and under None for the whole run.
        taken = _durations(run)
        lost: dict[int | None, float] = dict(enumerate(contention.losses_ms, 1))
        lost[None] = contention.lost_ms
        least = {turn: ms - lost.get(turn, 0) for turn, ms in taken.items()}
        timed = {
            outcome.grader_index: outcome.turn
            for outcome in attempt.outcomes
            if outcome.grader_index in limits and (outcome.turn or not run.undecided)
        }
        uncertain = [
            index
            for index, turn in timed.items()
            if turn in taken and least[turn] <= limits[index].max_ms < taken[turn]
        ]
        is_inflated = contention.lost_ms > _TOLERATED_LOSS * run.duration_ms and any(
            bound < run.duration_ms for bound in bounds
        )
        if not (uncertain or (is_inflated and not run.undecided)) or run.error:
            return run, attempt

        self._second_runs_left -= 1
        failure = run.undecided or await self._time_alone(entry, meter, run_case, run, least)
        outcomes = list(attempt.outcomes)
        for position, outcome in enumerate(outcomes):
            if (index := outcome.grader_index) in timed:
                finding = limits[index].grade(run.for_turn(outcome.turn) if outcome.turn else run)
                outcome = outcomes[position] = dataclasses.replace(
                    outcome, passed=finding.passed, reasoning=finding.reasoning
                )
            if failure and index in uncertain:
                outcome.crashed = True
                outcome.reasoning += (
                    f", while other cases held it up, and timing it alone failed: "
                    f"{shorten(failure, 400)}. Use --concurrency 1."
                )
        retimed = RunResult.of(run, outcomes)
        retimed.replayed_calls = attempt.replayed_calls
        if failure and is_inflated:
            # Its time is not known, so a threshold reads it as missing.
            run.duration_ms = retimed.duration_ms = 0.0
        return run, retimed

    async def _time_alone(
        self,
        entry: SuiteCase,
        meter: "AttemptMeter | None",
        run_case: RunCase,
        run: Run,
        least: dict[int | None, float],
    ) -> str | None:
        """Corrects the run's duration and spend. Returns what went wrong, if it could not."""
        again, ungraded = (
            meter and meter.again(),
            dataclasses.replace(entry, graders=(), grader_turns=()),
        )
        enter_meter(again)
        try:
            async with self._alone():
                second, _ = await run_case(ungraded, again)
        except Aborted as error:
            return str(error)
        finally:
            enter_meter(meter)
        if not (meter and meter.has_recording):
            run.usage = [*second.usage, *run.usage]
            run.simulator_usage += second.simulator_usage
        if failure := second.error or second.undecided:
            return failure
        # A cache may make the second run quicker than the first could have been.
        run.duration_ms = max(second.duration_ms, least[None])
        for number, (turn, alone) in enumerate(zip(run.turns, second.turns, strict=False), 1):
            turn.duration_ms = max(alone.duration_ms, least[number])
        return None

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        async with self._entrance:
            while self._running:
                self._idle.clear()
                await self._idle.wait()
            yield


def _durations(run: Run) -> dict[int | None, float]:
    return {None: run.duration_ms, **{n: turn.duration_ms for n, turn in enumerate(run.turns, 1)}}


@functools.lru_cache(maxsize=256)
def _tightest_ms(graders: tuple[Grader, ...]) -> float:
    return min((limit.max_ms for limit in _limits(graders).values()), default=math.inf)


@functools.lru_cache(maxsize=256)
def _limits(graders: tuple[Grader, ...]) -> dict[int, latency]:
    return {index: grader for index, grader in enumerate(graders) if type(grader) is latency}
