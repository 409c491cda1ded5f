"""Weighs the changes by each rule, finds removed cases, and says when a baseline is unusable."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from evalgate.gate.comparison import (
    READINGS,
    Comparison,
    MetricTest,
    Pair,
    Reading,
    missed_by,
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
)
from evalgate.gate.statistics import Table, exact_test, least_p_value, tarone
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import CaseResult, Problem, SuiteResult
from evalgate.schema.text import quote

_MAX_NAMES = 10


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
        if regressed or name in broken or (whole.missed and missed_by(added, whole, policy)):
            comparison.regressed.append(name)
        elif fixed and not whole.has_abstention(policy) and whole.status == after.status:
            comparison.fixed.append(name)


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
    """By the baseline's title. A new case with the same content stands in for one old case.

    It does so only in a variant of the same name, since every variant has the same cases.
    """
    old, new = _unmatched(earlier, now), _unmatched(now, earlier)
    variants = {as_reported(s.title): as_reported(s.variant or "") for s in (*earlier, *now)}
    elsewhere: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, cases in new.items():
        renamed = Counter(case.fingerprint for case in cases)
        if name in old:
            old[name] = _not_among(old[name], renamed)
        elsewhere[variants[name]] += renamed
    keys = {suite.title: as_reported(suite.title) for suite in earlier}
    return {title: _not_among(old[key], elsewhere[variants[key]]) for title, key in keys.items()}


def removals(earlier: Sequence[SuiteResult], gone: dict[str, list[CaseResult]]) -> list[Removal]:
    return [
        _removal(suite, gone[suite.title])
        for suite in earlier
        if 2 * len(gone[suite.title]) > len(suite.cases)
    ]


def _unmatched(
    suites: Sequence[SuiteResult], others: Sequence[SuiteResult]
) -> dict[str, list[CaseResult]]:
    """The cases whose name the suite of the same name does not have."""
    names = {as_reported(s.title): {as_reported(case.name) for case in s.cases} for s in others}
    found = {}
    for suite in suites:
        key = as_reported(suite.title)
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
        remedy += (
            " (the variant must be declared, or its model be given to --model)"
            if suite.variant
            else " (a suite file is found only if its name ends in _eval.py or .eval.yaml)"
        )
    return Removal(
        f"Since the baseline, the suite {quote(suite.title)} {lost}: {names}. "
        f"{remedy}, or pass --allow-removed if they were meant to go.",
        suite.file,
        ExitCode.FAILED,
    )
