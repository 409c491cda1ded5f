"""Checks the results of an external suite run against the graders of their cases."""

import functools
import json
import math
import operator
from collections.abc import Sequence
from typing import cast

from evalgate.graders.base import KINDS
from evalgate.graders.labels import class_key, label
from evalgate.graders.metrics import Metric
from evalgate.schema.codec import restore
from evalgate.schema.results import Outcome, RunResult
from evalgate.schema.scores import ASSERTION_KIND
from evalgate.schema.text import plural, quote
from evalgate.schema.thresholds import Range
from evalgate.service.suite_runs.uploads import CaseGrader
from evalgate.service.suites.saved import invalid
from evalgate.store.suite_runs import SuiteRun

_JUDGE, _SCORED = "ai", "scored"
# Wider than a metric's own allowance for rounding, so that no honest pass is refused.
_ROUNDING = 1e-9
# This is asked for every value, and is slow on an abstract class.
_extends = functools.cache(issubclass)


def metric_class(kind: str) -> type[Metric] | None:
    found = KINDS.get(kind)
    return cast(type[Metric], found) if found and _extends(found, Metric) else None


def is_label(kind: str) -> bool:
    return _extends(KINDS.get(kind, object), label)


@functools.lru_cache(maxsize=4)
def _by_case(groups: str) -> dict[str, tuple[tuple[CaseGrader, ...], str | None]]:
    """Give each case's graders and expected class. Cached, since a run sends many batches."""
    by_case = {}
    for group in json.loads(groups):
        shared = tuple(restore(CaseGrader, grader) for grader in group["graders"])
        by_case.update(dict.fromkeys(group["cases"], (shared, group.get("expectedLabel"))))
    return by_case


def check_results(suite_run: SuiteRun, groups: str, results: list[RunResult]) -> None:
    """Check results against their cases' graders. A stray case is found at the close."""
    by_case = _by_case(groups)
    # Results made in this process share their passing outcomes, which need checking only once.
    last: tuple[object, list[Outcome]] = None, []
    for at, result in enumerate(results):
        if result.rerun and result.repeat < suite_run.repeats:
            raise invalid(
                f"results[{at}].repeat",
                f"a rerun is numbered on from the run's {plural(suite_run.repeats, 'repeat')}",
            )
        if suite_run.min_passes and result.repeat >= suite_run.repeats and not result.rerun:
            raise invalid(
                f"results[{at}].repeat",
                f"the run has {plural(suite_run.repeats, 'repeat')}, numbered from 0. "
                "A further one would be another chance to reach minPasses.",
            )
        if (required := by_case.get(result.case)) is None:
            continue
        has_turns = result.detail and result.detail.turns
        if result.error is None and result.undecided is None and not has_turns:
            outcomes = result.outcomes
            is_same = required is last[0] and len(outcomes) == len(last[1])
            if is_same and all(map(operator.is_, outcomes, last[1])):
                continue
            last = required, outcomes
        _check_outcomes(f"results[{at}].outcomes", result, *required)


def _check_outcomes(
    path: str, result: RunResult, graders: Sequence[CaseGrader], expected: str | None
) -> None:
    """Check one result. An outcome with no severity, name or turn takes its grader's."""
    answered = set()
    for at, outcome in enumerate(result.outcomes):
        index = outcome.grader_index
        if index >= len(graders) and outcome.kind == ASSERTION_KIND:
            # Only a soft `scored` grader of its name makes an assertion soft.
            may_be_soft = any((g.kind, g.severity) == (_SCORED, "soft") for g in graders)
            grader = CaseGrader(ASSERTION_KIND, outcome.severity if may_be_soft else "gate")
        elif index >= len(graders) or outcome.kind != graders[index].kind:
            raise invalid(
                f"{path}[{at}].{'kind' if index < len(graders) else 'graderIndex'}",
                f"the case {quote(result.case)} has no {quote(outcome.kind)} grader at "
                f"graderIndex {index}. {_listed(graders)}",
            )
        else:
            grader = graders[index]
            answered.add(index)
        fault = _softening(outcome, grader) or _wrong_value(outcome, grader, expected)
        if fault := fault or _wrong_turn(outcome, grader, result):
            raise invalid(f"{path}[{at}].{fault[0]}", fault[1])
        if outcome.inherits_severity:
            outcome.severity = grader.severity
        if outcome.name != grader.name:
            outcome.name = grader.name
        if outcome.turn != grader.turn:
            outcome.turn = grader.turn
    if result.detail and result.detail.turns and not result.dialogue:
        result.keep_dialogue(result.to_run())
    if len(answered) < len(graders) and result.error is None and result.undecided is None:
        missing = min(set(range(len(graders))) - answered)
        raise invalid(
            path,
            f"the case {quote(result.case)} has no outcome for graderIndex {missing}. "
            f"{_listed(graders)} Send one for each, or say why not in `error` or `undecided`.",
        )


def _softening(outcome: Outcome, grader: CaseGrader) -> tuple[str, str] | None:
    """Find the field by which a miss would not count, and say what is wrong with it."""
    if outcome.severity == "soft" and grader.severity == "gate":
        return "severity", "the case's grader is a gate, so its outcome cannot be soft"
    if outcome.verdict == "insufficient_evidence" and grader.kind != _JUDGE:
        return "verdict", "only a judge can abstain. Send `crashed` if the check could not tell."
    # A judge whose threshold is 1 accepts either verdict.
    if outcome.verdict == "fail" and outcome.passed and grader.threshold != 1:
        return "passed", 'it cannot be true when the verdict is "fail"'
    return None


def _wrong_turn(outcome: Outcome, grader: CaseGrader, result: RunResult) -> tuple[str, str] | None:
    """Find the field that does not fit the grader's turn, and say what is wrong with it."""
    if outcome.turn is not None and outcome.turn != grader.turn:
        graded = f"turn {grader.turn}" if grader.turn else "the whole case"
        return "turn", f"the grader at this graderIndex grades {graded}"
    turns = result.detail.turns if result.detail else []
    if grader.turn and turns and outcome.passed:
        if grader.turn > len(turns):
            return "passed", f"it cannot be true: the result has no turn {grader.turn}"
        if not turns[grader.turn - 1].finished:
            return "passed", f"it cannot be true: turn {grader.turn} is not marked `finished`"
    return None


def _wrong_value(
    outcome: Outcome, grader: CaseGrader, expected: str | None
) -> tuple[str, str] | None:
    """Find the field that the grader could not have measured so, and say what is wrong with it."""
    name, value = grader.name, outcome.value
    if name is None:
        if outcome.name is None and value is None:
            return None
        return "name" if value is None else "value", f"a {quote(grader.kind)} grader is no metric"
    if outcome.name is not None and outcome.name != name:
        return "name", f"the metric at this graderIndex is named {quote(name)}"
    if value is None:
        if outcome.passed and not outcome.crashed:
            return "value", f"the metric {quote(name)} needs one. Send `crashed` if it has none."
        return None
    if outcome.crashed:
        return "value", "a metric that crashed has none"
    if is_label(grader.kind):
        if not isinstance(value, str):
            return "value", "it must be the predicted class, as text"
        if grader.at_least is None and grader.at_most is None:
            return None
        number = float(class_key(value) == class_key(expected or ""))
    elif isinstance(value, str):
        return "value", f"the metric {quote(name)} takes a number, not {quote(value)}"
    else:
        number = value
        if (kind := metric_class(grader.kind)) and (wanted := _breach(number, kind.value_range)):
            return "value", f"the metric {quote(name)} is always {wanted}"
    if outcome.passed and (wanted := _breach(number, (grader.at_least, grader.at_most))):
        return "passed", f"it cannot be true: {quote(name)} must be {wanted}, and is {number:g}"
    return None


def _breach(value: float, bounds: Range) -> str | None:
    low, high = bounds
    if low is not None and value < low and not math.isclose(value, low, rel_tol=_ROUNDING):
        return f"at least {low:g}"
    if high is not None and value > high and not math.isclose(value, high, rel_tol=_ROUNDING):
        return f"at most {high:g}"
    return None


def _listed(graders: Sequence[CaseGrader]) -> str:
    return f"Its graders, from index 0, are {quote([each.kind for each in graders], 400)}."
