"""Applies the regression rules, finds removed cases, and says when a baseline is unusable."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

from evalgate.gate.cases import CaseVerdict, attempt_status
from evalgate.gate.comparison import (
    READINGS,
    Comparison,
    MetricTest,
    Pair,
    Reading,
    may_hide_a_miss,
    newly_missing,
    own_pairs,
)
from evalgate.gate.explain import fall_sentence
from evalgate.gate.policy import (
    ADDED_SHARE,
    Baseline,
    Policy,
    as_reported,
    count_misses,
    miss_of,
    misses,
)
from evalgate.gate.statistics import Table, exact_test, least_p_value, tarone
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import CaseResult, Problem, RunResult, SuiteResult
from evalgate.schema.text import quote, shorten

_KNOWN = "known in the baseline"
_NOISE = "within noise"
_MAX_NAMES = 10

# A suspect's state, or that the case is in a tag that dropped ("drop") or may have ("maybe").
_Found: TypeAlias = str


def weigh(comparisons: list[Comparison], policies: Sequence[Policy], policy: Policy) -> None:
    """Choose each suite's rule, and run its tests. `policies` are the suites' own."""
    if policy.regression == "significant":
        from evalgate.gate.drops import weigh_drops
        from evalgate.gate.findings import findings_of

        weigh_drops(comparisons, policies, policy)
        for comparison in comparisons:
            comparison.findings[:0] = findings_of(comparison)
    else:
        for comparison in comparisons:
            comparison.too_small = comparison.least_p_value >= policy.alpha
    _report_metrics([test for each in comparisons for test in each.metric_tests], policy.alpha)
    _weigh_falls([each for each in comparisons if each.rule == "any"], policy)
    for comparison in comparisons:
        _list_changes(comparison, policy)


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
    # The checkout's own cases have their share of alpha, whatever was added in the store.
    own, level = [own_pairs(each.pairs) for each in comparisons], policy.alpha * (1 - ADDED_SHARE)
    surely, possibly = (_fallen(own, policy, reading, level) for reading in READINGS)
    if every := [each.pairs for each in comparisons if each.has_added_cases]:
        for found, reading in zip((surely, possibly), READINGS, strict=True):
            found.update(_fallen(every, policy, reading, policy.alpha * ADDED_SHARE))
    for comparison in comparisons:
        for pair in comparison.pairs:
            case, key = pair.after, id(pair.after)
            if key in surely and case.missed:
                comparison.fallen[case.result.name] = surely[key]
            elif key in surely or key in possibly:
                comparison.may_have_fallen.add(case.result.name)


def _fallen(
    suites: list[list[Pair]], policy: Policy, reading: Reading, alpha: float
) -> dict[int, str]:
    """How each such case fell, by its id. Every test that could succeed has a share of alpha."""
    tests = [test for pairs in suites for test in _tests(pairs, policy, reading)]
    level = tarone([least_p_value(table for _, table in test) for test in tests], alpha)
    found: dict[int, str] = {}
    for test in tests:
        if exact_test(table for _, table in test) >= level:
            continue
        for pair, table in test:
            if pair.before.missed and table.change < 0:
                found.setdefault(id(pair.after), _fall_text(table, len(test)))
    return found


def _tests(
    pairs: list[Pair], policy: Policy, reading: Reading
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
    broken = set(comparison.broken)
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
        whole, added = comparison.regraded.get(name, (after, frozenset()))
        if regressed or name in broken or (whole.missed and _missed_by(added, whole, policy)):
            comparison.regressed.append(name)
        elif fixed and not whole.has_abstention(policy) and whole.status == after.status:
            comparison.fixed.append(name)


def apply_rule(
    cases: list[CaseVerdict], comparison: Comparison, policy: Policy
) -> tuple[bool, bool]:
    """Marks each case as blocking or excused.

    Returns whether the rule is broken with the undecided all passing, and with them all failing.
    """
    pairs = {pair.after.result.name: pair for pair in comparison.pairs}
    marked = {pair.after.result.name: pair for pair in comparison.marked}
    changes = comparison.metrics.values()
    surely = comparison.significant is True or any(change.blocks for change in changes)
    possibly = comparison.significant is not False or any(change.undecided for change in changes)
    found = _found_of_each(comparison)
    for case in cases:
        name = case.result.name
        if case.result.known_failure is not None:
            surely |= _apply_mark(case, marked.get(name), policy)
            possibly |= case.blocking
            continue
        pair = pairs.get(name)
        judged = case if pair is None else pair.after
        if pair is not None and (comparison.rule == "significant" or name in found):
            surely |= _apply_significant(pair, found.get(name, ()), comparison, policy)
        elif judged.status != "passed":
            surely |= _apply_any(judged, pair, comparison, policy)
        if judged is not case:
            surely |= _apply_new_graders(case, judged, comparison.regraded[name][1], policy)
        possibly |= case.blocking
    sentences = {each.name: each.sentence for each in comparison.findings if each.kind == "case"}
    for case in cases if sentences else ():
        case.note = sentences.get(case.result.name, case.note)
    return surely, possibly


def _apply_mark(case: CaseVerdict, pair: Pair | None, policy: Policy) -> bool:
    """Judge a case marked as a known failure. Only the baseline can excuse its errors."""
    if case.known or case.status == "passed":
        return False
    known = count_misses(pair.before.result, policy).keys() if pair else set()
    errors = [attempt for attempt in case.result.attempts if attempt.error is not None]
    new = next((attempt for attempt in errors if misses(attempt, policy) - known), None)
    if case.missed and new is not None:
        case.explain_by(new, policy)
    case.blocking = new is not None or not case.missed
    case.excuse = None if case.blocking else _KNOWN
    return case.blocking and case.missed


def _found_of_each(comparison: Comparison) -> dict[str, set[_Found]]:
    """What the tests of tags and of single cases say of each case that they have a say on."""
    found: dict[str, set[_Found]] = {}
    for drop in comparison.tag_drops.values():
        for pair in drop.pairs:
            found.setdefault(pair.after.result.name, set()).add("drop" if drop.surely else "maybe")
    for suspect in comparison.suspects:
        if not suspect.in_a_drop and suspect.state != "unconfirmed":
            found.setdefault(suspect.pair.after.result.name, set()).add(suspect.state)
    return found


def _apply_new_graders(
    case: CaseVerdict, kept: CaseVerdict, added: frozenset[int], policy: Policy
) -> bool:
    """Give a case the verdict on the graders that it kept, and block on the new ones' misses."""
    case.blocking, case.excuse, case.note = kept.blocking, kept.excuse, kept.note
    if case.status == "passed":
        if kept.blocking:
            _show_a_miss(case, policy)
        return False
    if (attempt := _missed_by(added, case, policy)) is not None:
        case.blocking, case.excuse = True, None
        if attempt_status(attempt, policy) == case.status:
            case.explain_by(attempt, policy)
        missed = (o for o in attempt.outcomes if miss_of(o) in added & misses(attempt, policy))
        labels = shorten(", ".join(outcome.label for outcome in missed))
        case.note = f"the baseline was not graded by {labels}, so it excuses no miss of that"
        return case.missed
    attempts = case.result.attempts
    if len(attempts) < case.repeats or any(_is_unanswered(added, a, policy) for a in attempts):
        case.blocking, case.excuse = True, None
    return False


def _missed_by(graders: frozenset[int], case: CaseVerdict, policy: Policy) -> RunResult | None:
    """The first attempt that one of these graders missed."""
    attempts = case.result.attempts if graders else ()
    return next((attempt for attempt in attempts if misses(attempt, policy) & graders), None)


def _is_unanswered(graders: frozenset[int], attempt: RunResult, policy: Policy) -> bool:
    return attempt.error is None and (
        attempt.undecided is not None
        or any(
            (each.crashed or each.abstained) and policy.is_fault(each) and miss_of(each) in graders
            for each in attempt.outcomes
        )
    )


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


def _apply_significant(
    pair: Pair, found: Collection[_Found], comparison: Comparison, policy: Policy
) -> bool:
    """Block a case that is in a drop, or is or may be broken. Returns whether it fails for sure."""
    case = pair.after
    fell = pair.at_worst < 0 and (comparison.significant or "drop" in found)
    unsure = pair.unknown > 0 and (comparison.significant is None or "maybe" in found)
    case.blocking = bool(fell or unsure or {"broken", "open", "undecided"}.intersection(found))
    if case.blocking and case.status == "passed":
        _show_a_miss(case, policy)
    if not case.blocking and case.status != "passed":
        is_known = pair.before.missed and pair.at_worst >= 0 and not newly_missing(pair, policy)
        case.excuse = _KNOWN if is_known else _NOISE
    return "broken" in found or "drop" in found


def _show_a_miss(case: CaseVerdict, policy: Policy) -> None:
    """Explain a case that blocks, although it met `min_passes`, by a run that did not pass."""
    lost = (a for a in case.result.attempts if attempt_status(a, policy) != "passed")
    if attempt := next(lost, None):
        case.explain_by(attempt, policy)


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
