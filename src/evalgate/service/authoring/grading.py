"""Works out what a new case's graders need: a comparison, a point to freeze at, and a mode."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from evalgate.definitions.case import Case
from evalgate.definitions.turns import needs_expected
from evalgate.graders.base import Finding, Grader, OutputGrader
from evalgate.graders.judging.judge import judge, judges
from evalgate.graders.metrics import Metric
from evalgate.graders.output import contains, latency, matches_expected, no_error
from evalgate.graders.scores import scored
from evalgate.graders.tool_calls import called_tool, tool_calls
from evalgate.graders.trace import (
    completed,
    cost,
    max_tokens,
    max_tool_calls,
    not_called_tool,
    tool_order,
    used_no_tools,
)
from evalgate.graders.unknowns import unknown_part
from evalgate.schema.run import Expected, Run

# These can tell from one action, or hold at any point of a run.
_OF_ONE_ACTION = (called_tool, not_called_tool, used_no_tools, max_tool_calls, tool_calls)
_OF_ANY_POINT = (no_error, latency, cost, max_tokens, completed)


def comparer_for(graders: Sequence[Grader], *, others_expect: bool) -> Grader | None:
    """Choose a grader for an expected answer, unless one of these reads it already.

    A judge or a user's function is taken to read it if the suite's other cases have one.
    """
    gates = [grader for grader in graders if grader.severity == "gate"]
    if any(map(needs_expected, gates)):
        return None
    judging = [grader for grader in gates if isinstance(grader, judge)]
    if others_expect and (judging or any(grader.code for grader in gates)):
        return None
    # Where answers are judged their wording varies, and equality would never hold.
    if models := [each.model for each in judging if not each.judge_flow_id]:
        return judges.matches_expected(model=models[0])
    return matches_expected()


def fitted_to(comparer: Grader, expected: Expected, output: object) -> Grader | None:
    """Adapt a comparison to a captured output: plain text never equals an object or a list."""
    if not isinstance(comparer, matches_expected):
        return comparer
    if not expected.answers:
        return None
    text = (expected.text or "").strip()
    is_plain = expected.answers == [expected.text] and text[:1] not in "{["
    return contains(text) if is_plain and isinstance(output, dict | list) else comparer


def fork_for(graders: Sequence[Grader], actions: Mapping[int, str]) -> int | None:
    """Find the first action that the graders are about, since they see none that is frozen."""
    return min(_graded_actions(graders, actions), default=None)


def needs_whole_run(graders: Sequence[Grader], actions: Mapping[int, str]) -> bool:
    """Whether the graders read more than the one action at which "next_step" ends."""
    deciding = [g for g in graders if g.severity == "gate" or isinstance(g, Metric)] or graders
    for grader in deciding:
        if isinstance(grader, tool_calls) and len(grader.calls) > 1:
            return True
        if not isinstance(grader, _OF_ONE_ACTION + _OF_ANY_POINT):
            return True
    return len(_graded_actions(deciding, actions)) > 1


def wanted_tools(graders: Sequence[Grader]) -> list[str]:
    """List the tools that a run must call to pass."""
    names: list[str] = []
    for grader in graders:
        if isinstance(grader, called_tool) and grader.times != 0:
            names.append(grader.name)
        elif isinstance(grader, tool_order):
            names += grader.names
        elif isinstance(grader, tool_calls):
            names += [call["name"] for call in grader.calls]
    return [*dict.fromkeys(names)]


def _graded_actions(graders: Sequence[Grader], actions: Mapping[int, str]) -> set[int]:
    found: set[int] = set()
    for grader in graders:
        if isinstance(grader, called_tool | not_called_tool):
            calls = [index for index, name in actions.items() if name == grader.name]
            if isinstance(grader, not_called_tool):
                found.update(calls[:1])
            else:
                found.update(calls[-1:] if grader.times is None else calls)
        elif isinstance(grader, used_no_tools):
            found.update([*actions][:1])
        elif isinstance(grader, max_tool_calls) and len(actions) > grader.n:
            found.update(actions)
        elif isinstance(grader, tool_order | tool_calls):
            names = wanted_tools([grader])
            found.update(index for index, name in actions.items() if name in names)
    return found


def passes_case(run: Run, graders: Sequence[Grader], case: Case) -> bool:
    """Whether a stored run passes, as far as can be told with no model and no user's code."""
    if len(case.turns) < len(run.turns):
        run = _first_turns(run, len(case.turns))
    return _passes_gates(run, graders, case.expected) and all(
        _passes_gates(run.for_turn(number), turn.expect, turn.expected)
        for number, turn in enumerate(case.turns, 1)
    )


def _first_turns(run: Run, count: int) -> Run:
    """Cut a conversation short, as if it had ended after that many turns."""
    last, kept = run.for_turn(count), run.turns[:count]
    calls = max((index + 1 for turn in kept for index in turn.tool_calls), default=0)
    return replace(
        run,
        turns=kept,
        tool_calls=run.tool_calls[:calls],
        output=last.output,
        text=last.text,
        error=last.error,
        undecided=last.undecided,
    )


def _passes_gates(run: Run, graders: Sequence[Grader], expected: Expected | None) -> bool:
    if run.error or run.undecided:
        return False
    run = replace(run, expectation=expected)
    return all(_passes(run, grader) for grader in graders if grader.severity == "gate")


def _passes(run: Run, grader: Grader) -> bool:
    is_plain = isinstance(
        grader, (OutputGrader, tool_order, scored, *_OF_ONE_ACTION, *_OF_ANY_POINT)
    )
    if not is_plain or inspect.iscoroutinefunction(grader.grade) or unknown_part(run, grader):
        return False
    # A grader raises when it cannot tell.
    with suppress(Exception):
        finding = grader.grade(run)
        return isinstance(finding, Finding) and finding.passed
    return False
