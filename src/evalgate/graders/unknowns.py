"""Finds the graders that need a part of a run which its spans do not show."""

import functools

from evalgate.graders.base import Grader
from evalgate.graders.judging.faithfulness import faithfulness
from evalgate.graders.judging.judge import judge
from evalgate.graders.output import latency, no_error
from evalgate.graders.retrieval import RetrievalMetric
from evalgate.graders.scores import scored
from evalgate.graders.trace import TraceGrader, completed, cost, max_tokens, ran_step, step_order
from evalgate.schema.limits import MAX_GRADERS
from evalgate.schema.run import Run
from evalgate.tracing.background.reach import ANY, Reach

# The names by which a function gets at each part. It needs one name of each group.
_NAMES: dict[str, tuple[set[str], ...]] = {
    "input": ({"messages", "variables"},),
    "output": ({"output", "text"},),
    "arguments": ({"tool_calls"}, {"args"}),
    "results": ({"tool_calls"}, {"output"}),
    "context": ({"context"},),
    "ranking": ({"context_ids"},),
    "usage": ({"usage", "tokens", "cost_usd"},),
    "transcript": ({"transcript", "prompts"},),
    "steps": ({"steps", "tool_calls"},),
    "ending": ({"error", "duration_ms"},),
}
_ANY_NAME = frozenset({"getattr", "attrgetter", "vars", "asdict", "__dict__"})
_JUDGED = ("output", "input", "steps", "arguments", "results", "context")
_OF_THE_TRACE = frozenset(_NAMES) - {"input", "output", "ending"}


def unknown_part(run: Run, grader: Grader, passed: bool | None = None) -> str:
    """Say why a grader cannot tell, if it cannot. `passed` is its finding, once it has one."""
    if run.error or not run.unknown:
        return ""
    parts = _needs(grader)
    if isinstance(grader, ran_step | step_order) and passed is not False:
        parts = ()  # Only a miss is in doubt.
    elif isinstance(grader, max_tokens | cost):
        is_known = (run.cost_usd if isinstance(grader, cost) else run.tokens) is not None
        parts = () if is_known and "steps" not in run.unknown else parts
    elif isinstance(grader, RetrievalMetric) and run.context_ids is None:
        parts = (*parts, "output")
    elif isinstance(grader, judge) and all(call.args is not None for call in run.tool_calls):
        parts = tuple(part for part in parts if part != "arguments")  # It can read them as text.
    return next((run.unknown[part] for part in parts if part in run.unknown), "")


def needs_trace(grader: Grader) -> bool:
    """Whether a grader reads steps, tool calls, context or usage."""
    return isinstance(grader, TraceGrader) or not _OF_THE_TRACE.isdisjoint(_needs(grader))


@functools.lru_cache(maxsize=MAX_GRADERS)
def _needs(grader: Grader) -> tuple[str, ...]:
    if grader.members:
        return tuple(part for member in grader.members for part in _needs(member))
    if isinstance(grader, judge):
        return _JUDGED
    if isinstance(grader, faithfulness):
        return ("output",) if grader.context else ("output", "steps", "results", "context")
    if isinstance(grader, RetrievalMetric):
        return ("ranking",)
    if isinstance(grader, max_tokens | cost):
        return ("usage",)
    if isinstance(grader, ran_step | step_order):
        return ("steps",)
    if isinstance(grader, completed | no_error | latency):
        return ("ending",)
    if isinstance(grader, TraceGrader | scored):
        return ()
    if (code := grader.code) is None or code.parameter != "run":
        return ("output",)
    reach = Reach([code.fn])
    if ANY in reach.tools or not _ANY_NAME.isdisjoint(reach.names):
        return tuple(_NAMES)
    return tuple(
        part for part, groups in _NAMES.items() if all(group & reach.names for group in groups)
    )
