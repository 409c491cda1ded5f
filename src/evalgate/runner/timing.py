"""Keeps the time that a case loses to other cases out of its `latency` and `latency_ms`.

Whether a case was waiting for the loop or the processor while others held them cannot be seen.
So a miss that they could explain is measured again, with nothing else running.
"""

import asyncio
import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence

from evalgate.definitions.suite import SuiteCase
from evalgate.graders.base import Grader
from evalgate.graders.output import latency
from evalgate.llm.meter import enter_meter
from evalgate.runner.case import Attempt
from evalgate.schema.errors import Aborted
from evalgate.schema.results import RunResult
from evalgate.schema.run import Run
from evalgate.schema.text import shorten
from evalgate.schema.thresholds import ThresholdSpec
from evalgate.tracing.waits import Contention, LoadMeter

# A threshold reads every case's time. Below this share of it, a loss is not worth a second run.
_TOLERATED_LOSS = 0.2


class FairTiming:
    """Runs a suite's cases side by side, and one alone when its latency must be measured again."""

    def __init__(self, concurrency: int, thresholds: Sequence[ThresholdSpec]) -> None:
        self._thresholds = thresholds
        self._load = LoadMeter()
        # Once this is used up, the cases plainly do hold each other up, and take turns instead.
        self._second_runs_left = concurrency
        self._entrance = asyncio.Lock()
        self._running = 0
        self._alone: Attempt | None = None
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
        self._load.close()

    def enter(self, attempt: Attempt) -> bool:
        """Let a case begin beside the others, unless it must wait its turn. It must `leave`."""
        if self._entrance.locked():  # A case is being timed alone, or waits to be.
            return False
        is_timed = self._is_timed(attempt.entry)
        if is_timed and self._second_runs_left <= 0:
            return False
        self._admit(attempt, is_timed)
        return True

    async def enter_in_turn(self, attempt: Attempt) -> None:
        is_timed = self._is_timed(attempt.entry)
        if is_timed and self._second_runs_left <= 0:
            await self._enter_alone(attempt)
        else:
            async with self._entrance:
                self._admit(attempt, is_timed)

    def leave(self, attempt: Attempt) -> None:
        if attempt is self._alone:
            self._alone = None
            self._entrance.release()
            return
        self._running -= 1
        if not self._running:
            self._idle.set()

    def is_in_doubt(self, attempt: Attempt) -> bool:
        """Whether the case's time may have crossed a limit or a bound while others ran."""
        run = attempt.run
        return attempt.contention is not None and bool(
            self._thresholds or run.turns or run.duration_ms > _tightest_ms(attempt.entry.graders)
        )

    def _is_timed(self, entry: SuiteCase) -> bool:
        return bool(_limits(entry.graders) or (self._thresholds and self._bounds(entry)))

    def _admit(self, attempt: Attempt, is_timed: bool) -> None:
        attempt.contention = Contention(self._load) if is_timed else None
        self._running += 1

    async def _enter_alone(self, attempt: Attempt) -> None:
        await self._entrance.acquire()
        try:
            while self._running:
                self._idle.clear()
                await self._idle.wait()
        except BaseException:
            self._entrance.release()
            raise
        self._alone = attempt

    def _bounds(self, entry: SuiteCase) -> list[float]:
        return [
            spec.at_most
            for spec in self._thresholds
            if spec.at_most is not None and spec.tag in (None, *entry.case.tags)
        ]

    async def correct(self, attempt: Attempt, result: RunResult) -> RunResult:
        """Time a case again if the others may have pushed it past a limit or a bound.

        The second run gives nothing but its duration.
        """
        run, entry, contention = attempt.run, attempt.entry, attempt.contention
        assert contention
        limits, bounds = _limits(entry.graders), self._bounds(entry)
        # By turn, and under None for the whole run.
        taken = _durations(run)
        lost: dict[int | None, float] = dict(enumerate(contention.losses_ms, 1))
        lost[None] = contention.lost_ms
        least = {turn: ms - lost.get(turn, 0) for turn, ms in taken.items()}
        timed = {
            outcome.grader_index: outcome.turn
            for outcome in result.outcomes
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
            return result

        self._second_runs_left -= 1
        failure = run.undecided or await self._time_alone(attempt, least)
        outcomes = list(result.outcomes)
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
        retimed.replayed_calls = result.replayed_calls
        if failure and is_inflated:
            # Its time is not known, so a threshold reads it as missing.
            run.duration_ms = retimed.duration_ms = 0.0
        return retimed

    async def _time_alone(self, first: Attempt, least: dict[int | None, float]) -> str | None:
        """Corrects the run's duration and spend. Returns what went wrong, if it could not."""
        run, meter = first.run, first.meter
        ungraded = dataclasses.replace(first.entry, graders=(), grader_turns=())
        again = Attempt(first.plan, ungraded, meter and meter.again())
        enter_meter(again.meter)
        try:
            await self._enter_alone(again)
            try:
                await again.start()
            finally:
                self.leave(again)
                again.watch.release()
        except Aborted as error:
            return str(error)
        finally:
            enter_meter(meter)
        again.finish()
        second = again.run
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


def _durations(run: Run) -> dict[int | None, float]:
    return {None: run.duration_ms, **{n: turn.duration_ms for n, turn in enumerate(run.turns, 1)}}


@functools.lru_cache(maxsize=256)
def _tightest_ms(graders: tuple[Grader, ...]) -> float:
    return min((limit.max_ms for limit in _limits(graders).values()), default=math.inf)


@functools.lru_cache(maxsize=256)
def _limits(graders: tuple[Grader, ...]) -> dict[int, latency]:
    return {index: grader for index, grader in enumerate(graders) if type(grader) is latency}
