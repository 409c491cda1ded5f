"""The two regression rules, and what makes a baseline unusable."""

from evalgate.gate.cases import CaseVerdict, attempt_status
from evalgate.gate.comparison import (
    Comparison,
    Pair,
    may_hide_a_miss,
    newly_missing,
    p_value_of,
)
from evalgate.gate.policy import Baseline, Policy
from evalgate.gate.statistics import holm

_KNOWN = "known in the baseline"
_NOISE = "within noise"


def weigh_drops(comparisons: list[Comparison], alpha: float) -> None:
    """Applies Holm's correction, once with every undecided attempt passing and once failing."""
    tested = [comparison for comparison in comparisons if comparison.rule == "significant"]
    seen = holm([comparison.p_value for comparison in tested])
    at_best = holm([p_value_of(pair.at_best for pair in each.pairs) for each in tested])
    at_worst = holm([p_value_of(pair.at_worst for pair in each.pairs) for each in tested])
    for comparison, adjusted, best, worst in zip(tested, seen, at_best, at_worst, strict=True):
        comparison.adjusted_p_value = adjusted
        comparison.tested_suites = len(tested)
        comparison.significant = True if best < alpha else None if worst < alpha else False


def apply_rule(
    cases: list[CaseVerdict], comparison: Comparison, policy: Policy
) -> tuple[bool, bool]:
    """Marks each case as blocking or excused.

    Returns whether the rule is broken with the undecided all passing, and with them all failing.
    """
    pairs = {id(pair.after): pair for pair in comparison.pairs}
    surely = comparison.significant is True
    possibly = comparison.significant is not False
    for case in cases:
        pair = pairs.get(id(case))
        if pair is not None and comparison.rule == "significant":
            _apply_significant(pair, comparison.significant, policy)
        elif case.status != "passed":
            surely |= _apply_any(case, pair, policy)
            possibly |= case.blocking
    return surely, possibly


def _apply_any(case: CaseVerdict, pair: Pair | None, policy: Policy) -> bool:
    """Whether the case surely has a miss that the baseline did not have."""
    if pair is None or not pair.before.missed:
        case.blocking = True
        return case.missed
    telling = newly_missing(pair, policy)
    case.blocking = telling is not None or may_hide_a_miss(pair, policy)
    case.excuse = None if case.blocking else _KNOWN
    if telling is None or not case.missed:
        return False
    if attempt_status(telling, policy) == case.status:
        case.explain_by(telling, policy)
    return True


def _apply_significant(pair: Pair, significant: bool | None, policy: Policy) -> None:
    case = pair.after
    if significant is None:
        case.blocking = pair.at_best != pair.at_worst
    elif significant:
        case.blocking = pair.at_worst < 0
        if case.blocking and case.status == "passed":
            lost = (a for a in case.result.attempts if attempt_status(a, policy) != "passed")
            if attempt := next(lost, None):
                case.explain_by(attempt, policy)
    if not case.blocking and case.status != "passed":
        case.excuse = _KNOWN if pair.before.missed and pair.at_worst >= 0 else _NOISE


def strictness_clash(baseline: Baseline, strict: bool) -> str | None:
    if baseline.strict in (None, strict):
        return None
    then, now = ("without", "with") if strict else ("with", "without")
    return (
        f"The baseline {baseline.label} was run {then} --strict, and this run {now} it, so "
        "their failures cannot be compared. Run both the same way."
    )
