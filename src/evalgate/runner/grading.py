"""Applies a case's graders to a run. A grader's crash is its own kind of outcome."""

import inspect
from collections.abc import Sequence

from evalgate.graders.base import Finding, Grader
from evalgate.runner.deadline import Overdue, within
from evalgate.schema.errors import EvalgateError
from evalgate.schema.results import Attempt, Outcome
from evalgate.schema.run import Run
from evalgate.schema.secrets import mask
from evalgate.schema.text import shorten_middle
from evalgate.schema.trace import describe_exception
from evalgate.schema.tracebacks import user_traceback

_EXCERPT_CHARACTERS = 500
_REASON_CHARACTERS = 2000


async def grade(run: Run, graders: Sequence[Grader], timeout: float) -> list[Outcome]:
    if run.undecided:
        return []
    return [await _outcome(index, grader, run, timeout) for index, grader in enumerate(graders)]


async def _outcome(index: int, grader: Grader, run: Run, timeout: float) -> Outcome:
    outcome = Outcome(index, grader.kind, grader.label, grader.severity, passed=False)
    error: BaseException | None = None
    try:
        finding = grader.grade(run)
    except Exception as raised:
        error = raised
    else:
        if not isinstance(finding, Finding):
            pending = finding
            if run.error and inspect.iscoroutine(pending):
                pending.close()
                finding = Finding(False, "not graded: the target gave no output")
            else:
                finding, error = await within(timeout, lambda: pending)
    if error is None:
        assert isinstance(finding, Finding)
        outcome.passed, outcome.reasoning = finding.passed, finding.reasoning
    else:
        outcome.crashed, outcome.reasoning = True, _crash_reason(error, timeout)
    if outcome.reasoning:
        outcome.reasoning = shorten_middle(outcome.reasoning, _REASON_CHARACTERS)
    return outcome


def _crash_reason(error: BaseException, timeout: float) -> str:
    if isinstance(error, Overdue):
        return f"the grader did not finish within {timeout:g} s"
    if isinstance(error, EvalgateError):
        return str(error)
    return f"the grader raised {describe_exception(error)}\n{user_traceback(error)}".rstrip()


def summarize(run: Run, outcomes: list[Outcome]) -> Attempt:
    """What reports need of a run: masked, and small enough to keep for every case."""
    return Attempt(
        outcomes=outcomes,
        output_excerpt=shorten_middle(run.text, _EXCERPT_CHARACTERS),
        error=run.error and shorten_middle(run.error, _REASON_CHARACTERS),
        undecided=run.undecided and shorten_middle(run.undecided, _REASON_CHARACTERS),
        traceback=run.traceback,
        printed=run.printed,
        duration_ms=run.duration_ms,
        model=run.model and mask(run.model),
        tokens=run.tokens,
    )
