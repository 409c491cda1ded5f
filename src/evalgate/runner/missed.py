"""Leaves a grader undecided when a tool call that the run may have made would change its answer."""

import dataclasses
import functools
from collections.abc import Sequence

from evalgate.graders.base import Grader
from evalgate.graders.custom import check
from evalgate.graders.judging.judge import judge
from evalgate.graders.trace import TraceGrader
from evalgate.schema.limits import MAX_GRADERS
from evalgate.schema.results import Outcome
from evalgate.schema.run import Run
from evalgate.tracing.background.reach import ANY, Reach

# The ways in which a check can get at `run.tool_calls`.
_READS_CALLS = frozenset({"tool_calls", "getattr", "attrgetter", "vars", "asdict", "__dict__"})


def withhold(run: Run, graders: Sequence[Grader], outcomes: list[Outcome]) -> list[Outcome]:
    if not run.missed_calls:
        return outcomes
    missed = run.missed_calls.copy()
    withheld = []
    for outcome in outcomes:
        why = next(
            (why for name, why in missed.items() if _depends_on(run, graders, outcome, name)), ""
        )
        if why:
            outcome = dataclasses.replace(
                outcome, passed=False, crashed=True, verdict=None, reasoning=f"cannot tell: {why}"
            )
        withheld.append(outcome)
    return withheld


def rests_on_calls(run: Run, graders: Sequence[Grader], outcomes: list[Outcome]) -> bool:
    return any(_depends_on(run, graders, outcome, ANY) for outcome in outcomes)


def reads_calls(graders: Sequence[Grader]) -> bool:
    for grader in graders:
        kind: type = type(grader)
        if _may_read_calls(kind) and (not isinstance(grader, check) or _reads_calls(grader)):
            return True
    return False


@functools.cache
def _may_read_calls(kind: type) -> bool:
    """Cached: this is asked for every case, and `isinstance` is slow on an abstract class."""
    return issubclass(kind, TraceGrader | judge | check)


def _depends_on(run: Run, graders: Sequence[Grader], outcome: Outcome, name: str) -> bool:
    """Whether more calls of this tool could change the outcome."""
    # A failed assertion is numbered on from the graders.
    if outcome.crashed or run.error or outcome.grader_index >= len(graders):
        return False
    grader = graders[outcome.grader_index]
    if isinstance(grader, TraceGrader):
        if not run.has_trace:
            return grader.could_fail(name) or grader.could_pass(run, name)
        return grader.could_fail(name) if outcome.passed else grader.could_pass(run, name)
    if isinstance(grader, check):
        return outcome.passed and _reads_calls(grader)
    return isinstance(grader, judge) and outcome.verdict != "fail"


@functools.lru_cache(maxsize=MAX_GRADERS)
def _reads_calls(grader: check) -> bool:
    reach = Reach([grader.fn])
    return ANY in reach.tools or not _READS_CALLS.isdisjoint(reach.names)
