"""Says which outcomes a span could change by coming late."""

from collections.abc import Sequence

from evalgate.graders.base import Grader
from evalgate.graders.trace import TraceGrader
from evalgate.graders.unknowns import needs_trace
from evalgate.schema.results import Outcome
from evalgate.tracing.background.reach import ANY


def span_could_fail(grader: Grader) -> bool:
    """Whether one more span could undo the grader's pass."""
    return grader.could_fail(ANY) if isinstance(grader, TraceGrader) else needs_trace(grader)


def rests_on_spans(graders: Sequence[Grader], outcomes: Sequence[Outcome]) -> bool:
    return any(
        (span_could_fail if outcome.passed else needs_trace)(graders[outcome.grader_index])
        for outcome in outcomes
        if outcome.grader_index < len(graders) and not outcome.crashed
    )
