"""Applies the regression rules, finds removed cases, and says when a baseline is unusable."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from evalgate.gate.cases import CaseVerdict, attempt_status
from evalgate.gate.comparison import (
    Comparison,
    MetricTest,
    Pair,
    may_hide_a_miss,
    newly_missing,
    own_pairs,
    p_of,
)
from evalgate.gate.explain import fall_sentence
from evalgate.gate.policy import Baseline, Policy, as_reported, count_misses
from evalgate.gate.statistics import Table, exact_test, holm, least_p_value, tarone
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import CaseResult, Problem, SuiteResult
from evalgate.schema.text import quote

_KNOWN = "known in the baseline"
_NOISE = "within noise"
_MAX_NAMES = 10

# A pair's runs, with the undecided ones all passing or all missing.
_Reading: TypeAlias = Callable[[Pair], Table]
_READINGS: tuple[_Reading, ...] = (
    lambda pair: pair.table(0),
    lambda pair: pair.table(pair.unknown),
)


def weigh(comparisons: list[Comparison], policy: Policy) -> None:
    """Chooses each suite's rule, and tests the drops. The suites and their metrics share alpha."""
    level = policy.alpha
    metrics = [test for comparison in comparisons for test in comparison.metric_tests]
    gating = [test for test in metrics if test.gates]
    if policy.regression == "significant":
        least = [each.least_p_value for each in comparisons]
        level = tarone([*least, *(test.least_p_value for test in gating)], policy.alpha)
    for comparison in comparisons:
        comparison.too_small = comparison.least_p_value >= level
        if policy.regression == "significant" and not comparison.too_small:
            comparison.rule = "significant"
    # A metric that no case changed could not be significant however its runs were arranged.
    able = [test for test in gating if test.moved and test.least_p_value < level]
    _weigh_drops([each for each in comparisons if each.rule == "significant"], able, policy.alpha)
    _report_metrics(metrics, policy.alpha)
    _weigh_falls([each for each in comparisons if each.rule == "any"], policy)
    for comparison in comparisons:
        _list_changes(comparison, policy)


def _weigh_drops(tested: list[Comparison], metrics: list[MetricTest], alpha: float) -> None:
    """Applies Holm's correction, once with every undecided attempt passing and once failing."""
    readings = [
        (each.p_value, *(p_of(each.pairs, reading) for reading in _READINGS)) for each in tested
    ]
    readings += [(test.p_value, test.at_best, test.at_worst) for test in metrics]
    adjusted = [*zip(*map(holm, zip(*readings, strict=True)), strict=True)]
    for comparison, (seen, best, worst) in zip(tested, adjusted, strict=False):
        comparison.adjusted_p_value = seen
        comparison.tested_suites, comparison.tested_metrics = len(tested), len(metrics)
        comparison.significant = True if best < alpha else None if worst < alpha else False
    for test, (seen, best, worst) in zip(metrics, adjusted[len(tested) :], strict=True):
        change = test.change
        if worst < alpha and not change.blocks:
            change.blocks, change.undecided = best < alpha, best >= alpha
            change.reason = fall_sentence(test, alpha, seen, len(readings))


def _report_metrics(metrics: list[MetricTest], alpha: float) -> None:
    """Give each metric its p-value. One with only soft thresholds takes no share, and warns."""
    for test in metrics:
        change = test.change
        change.p_value = min(test.p_value, 1.0 if change.p_value is None else change.p_value)
        if not test.gates and test.at_best < alpha and not change.reason:
            change.reason = fall_sentence(test, alpha, test.p_value, 1)


def _weigh_falls(comparisons: list[Comparison], policy: Policy) -> None:
    """Finds the known failures that miss more often than chance allows."""
    known = [pair for each in comparisons for pair in each.pairs if pair.before.missed]
    if not any(pair.before.repeats > 1 or pair.after.repeats > 1 for pair in known):
        return
    every = [comparison.pairs for comparison in comparisons]
    surely, possibly = (_fallen(every, policy, reading) for reading in _READINGS)
    if any(pair.after.result.added for pairs in every for pair in pairs):
        # The added cases' shares of alpha must not excuse one of the checkout's own.
        own = [own_pairs(pairs) for pairs in every]
        for found, reading in zip((surely, possibly), _READINGS, strict=True):
            found.update(_fallen(own, policy, reading))
    for comparison in comparisons:
        for pair in comparison.pairs:
            case, key = pair.after, id(pair.after)
            if key in surely and case.missed:
                comparison.fallen[case.result.name] = surely[key]
            elif key in surely or key in possibly:
                comparison.may_have_fallen.add(case.result.name)


def _fallen(suites: list[list[Pair]], policy: Policy, reading: _Reading) -> dict[int, str]:
    """How each such case fell, by its id. Every test that could succeed has a share of alpha."""
    tests = [test for pairs in suites for test in _tests(pairs, policy, reading)]
    level = tarone([least_p_value(table for _, table in test) for test in tests], policy.alpha)
    found: dict[int, str] = {}
    for test in tests:
        if exact_test(table for _, table in test) >= level:
            continue
        for pair, table in test:
            if pair.before.missed and table.change < 0:
                found.setdefault(id(pair.after), _fall_text(table, len(test)))
    return found


def _tests(
    pairs: list[Pair], policy: Policy, reading: _Reading
) -> Iterator[list[tuple[Pair, Table]]]:
    """Each case's pass rate and each of its ways of missing, then the known failures together."""
    for pair in pairs:
        whole = reading(pair)
        extra = whole.missed_now - pair.after.failures
        if not (whole.missed_before or whole.missed_now):
            continue
        before, now = (count_misses(case.result, policy) for case in pair)
        parts = (
            whole._replace(missed_before=before[miss], missed_now=now[miss] + extra)
            for miss in before
        )
        for table in dict.fromkeys([whole, *parts]):
            yield [(pair, table)]
    known = [pair for pair in pairs if pair.before.missed]
    if sum(pair.before.passes > 0 for pair in known) > 1:
        yield [(pair, reading(pair)) for pair in known]


def _fall_text(table: Table, cases: int) -> str:
    counts = (
        f"it missed in this way in {table.missed_before:,} of {table.runs_before:,} runs of the "
        f"baseline, and in {table.missed_now:,} of {table.runs_now:,} now"
    )
    together = f"the {cases:,} known failures together" if cases > 1 else "that"
    return f"{counts}; {together} fell further than chance explains"


def _list_changes(comparison: Comparison, policy: Policy) -> None:
    for pair in comparison.pairs:
        before, after = pair
        name = after.result.name
        regressed, fixed = pair.at_best < 0, pair.at_worst > 0
        if comparison.rule == "any":
            regressed = after.missed and (
                not before.missed
                or name in comparison.fallen
                or newly_missing(pair, policy) is not None
            )
            fixed = fixed and before.missed and after.status == "passed"
        if regressed:
            comparison.regressed.append(name)
        elif fixed and not after.has_abstention(policy):
            comparison.fixed.append(name)


def apply_rule(
    cases: list[CaseVerdict], comparison: Comparison, policy: Policy
) -> tuple[bool, bool]:
    """Marks each case as blocking or excused.

    Returns whether the rule is broken with the undecided all passing, and with them all failing.
    """
    pairs = {id(pair.after): pair for pair in comparison.pairs}
    changes = comparison.metrics.values()
    surely = comparison.significant is True or any(change.blocks for change in changes)
    possibly = comparison.significant is not False or any(change.undecided for change in changes)
    for case in cases:
        pair = pairs.get(id(case))
        if pair is not None and comparison.rule == "significant":
            _apply_significant(pair, comparison.significant, policy)
        elif case.status != "passed":
            surely |= _apply_any(case, pair, comparison, policy)
            possibly |= case.blocking
    return surely, possibly


def _apply_any(
    case: CaseVerdict, pair: Pair | None, comparison: Comparison, policy: Policy
) -> bool:
    """Whether the case surely misses in a way, or as often as, it did not in the baseline."""
    case.blocking = True
    if pair is None or not pair.before.missed:
        return case.missed
    name = case.result.name
    if (attempt := newly_missing(pair, policy)) is not None:
        if case.missed and attempt_status(attempt, policy) == case.status:
            case.explain_by(attempt, policy)
        return case.missed
    if name in comparison.fallen:
        case.note = comparison.fallen[name]
        return True
    if name not in comparison.may_have_fallen and not may_hide_a_miss(pair, policy):
        case.blocking, case.excuse = False, _KNOWN
    return False


def _apply_significant(pair: Pair, significant: bool | None, policy: Policy) -> None:
    case = pair.after
    if significant is None:
        case.blocking = pair.unknown > 0
    elif significant:
        case.blocking = pair.at_worst < 0
        if case.blocking and case.status == "passed":
            lost = (a for a in case.result.attempts if attempt_status(a, policy) != "passed")
            if attempt := next(lost, None):
                case.explain_by(attempt, policy)
    if not case.blocking and case.status != "passed":
        is_known = pair.before.missed and pair.at_worst >= 0 and not newly_missing(pair, policy)
        case.excuse = _KNOWN if is_known else _NOISE


def strictness_clash(baseline: Baseline, strict: bool) -> str | None:
    if baseline.strict == strict:
        return None
    then, now = ("without", "with") if strict else ("with", "without")
    return (
        f"The baseline {baseline.label} was run {then} --strict, and this run {now} it, so "
        "their failures cannot be compared. Run both the same way."
    )


class Removal(Problem):
    """Over half of a suite's cases are gone."""


def gone_cases(
    earlier: Sequence[SuiteResult], now: Sequence[SuiteResult]
) -> dict[str, list[CaseResult]]:
    """By the baseline's suite. A new case with the same content stands in for one old case."""
    old, new = _unmatched(earlier, now), _unmatched(now, earlier)
    elsewhere: Counter[str] = Counter()
    for name, cases in new.items():
        renamed = Counter(case.fingerprint for case in cases)
        if name in old:
            old[name] = _not_among(old[name], renamed)
        elsewhere += renamed
    return {s.name: _not_among(old[as_reported(s.name)], elsewhere) for s in earlier}


def removals(earlier: Sequence[SuiteResult], gone: dict[str, list[CaseResult]]) -> list[Removal]:
    return [
        _removal(suite, gone[suite.name])
        for suite in earlier
        if 2 * len(gone[suite.name]) > len(suite.cases)
    ]


def _unmatched(
    suites: Sequence[SuiteResult], others: Sequence[SuiteResult]
) -> dict[str, list[CaseResult]]:
    """The cases whose name the suite of the same name does not have."""
    names = {as_reported(s.name): {as_reported(case.name) for case in s.cases} for s in others}
    found = {}
    for suite in suites:
        key = as_reported(suite.name)
        shared = names.get(key, ())
        found[key] = [case for case in suite.cases if as_reported(case.name) not in shared]
    return found


def _not_among(cases: list[CaseResult], fingerprints: Counter[str]) -> list[CaseResult]:
    """Uses up each fingerprint that it finds."""
    left = []
    for case in cases:
        if fingerprints[case.fingerprint] > 0:
            fingerprints[case.fingerprint] -= 1
        else:
            left.append(case)
    return left


def _removal(suite: SuiteResult, gone: list[CaseResult]) -> Removal:
    names = ", ".join(quote(case.name) for case in gone[:_MAX_NAMES])
    if len(gone) > _MAX_NAMES:
        names += f" and {len(gone) - _MAX_NAMES:,} more"
    lost, remedy = f"has lost {len(gone):,} of its {len(suite.cases):,} cases", "Restore them"
    if len(gone) == len(suite.cases):
        lost = "is gone, or has lost all its cases"
        remedy += " (a suite file is found only if its name ends in _eval.py)"
    return Removal(
        f"Since the baseline, the suite {quote(suite.name)} {lost}: {names}. "
        f"{remedy}, or pass --allow-removed if they were meant to go.",
        suite.file,
        ExitCode.FAILED,
    )
