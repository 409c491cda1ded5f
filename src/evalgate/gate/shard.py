"""Decides a shard, which blocks only on what no other shard could change.

The one verdict is asked about the whole selection, with the other shards' cases at their best.
"""

from dataclasses import replace
from functools import lru_cache

from evalgate.gate.cases import CaseVerdict, decide_case
from evalgate.gate.comparison import Comparison, Pair, own_pairs
from evalgate.gate.policy import Policy, as_reported
from evalgate.gate.statistics import exact_test
from evalgate.gate.thresholds import Measures, ThresholdVerdict
from evalgate.gate.verdict import SuiteVerdict, Verdict, decide, decide_suite, exit_code_of
from evalgate.schema.results import CaseResult, Outcome, Results, RunResult, SuiteResult
from evalgate.schema.shards import MERGE_DECIDES

# Less of alpha than any family of tests is given.
_LEAST_SHARE = 0.01
_IN_A_DROP = "it is in a drop from the baseline that is beyond chance, whatever other shards find"


def at_best(results: Results, policy: Policy) -> Results:
    """The whole selection, with every other shard's case passing.

    The shard's own suites and cases come first, and so keep their indexes.
    """
    assert results.split
    wholes = {suite.title: suite for suite in results.split.whole}
    suites = [
        _with_others(own, wholes.pop(own.title).cases, passing=True) for own in results.suites
    ]
    suites += [_with_others(replace(s, cases=[]), s.cases, passing=True) for s in wholes.values()]
    if policy.baseline is None:
        # Against a baseline they are kept, since a metric that has one takes a share of alpha.
        suites = [replace(suite, thresholds=[]) for suite in suites]
    return replace(results, suites=suites, split=None)


def decide_shard(results: Results, policy: Policy) -> Verdict:
    assert results.split
    whole = at_best(results, policy)
    best = decide(whole, policy)
    statuses = {suite.result.title: suite.status for suite in best.suites}
    if policy.baseline and best.abstained_cases + _unjudged_misses(best):
        # Other shards' abstentions could make these runs undecided, and so weaken a test.
        for suite in decide(whole, replace(policy, require_verdicts=True)).suites:
            if suite.status != "failed" == statuses[suite.result.title]:
                statuses[suite.result.title] = "passed"
    decided = {suite.result.title: suite for suite in best.suites}
    cases = {suite.title: suite.cases for suite in results.split.whole}
    suites = []
    for own in results.suites:
        suite = _own_part(replace(decided[own.title], status=statuses[own.title]), own)
        suites.append(_with_sure_thresholds(suite, cases[own.title]))
    code = exit_code_of(suites, best.problems, best.interrupted)
    return replace(best, exit_code=code, suites=suites, narrowed=True, split=results.split)


def decide_stored_shard(suite: SuiteResult, others: int, policy: Policy) -> SuiteVerdict:
    """Decide a shard's suite run in the store, which knows only how many cases it left out."""
    padding = [_passing(CaseResult("", ""), suite.repeats)] * others
    whole = replace(suite, cases=suite.cases + padding, thresholds=[])
    return _own_part(decide_suite(whole, policy, alone=False), suite)


def keep_sure_findings(comparisons: list[Comparison], alpha: float) -> None:
    """Take back what depends on how the other shards' cases share alpha, or on their values."""
    tests = sum(1 + len(each.metric_tests) + 2 * len(_tags(each)) for each in comparisons)

    def is_sure(pairs: list[Pair]) -> bool:
        return exact_test(pair.table(0) for pair in pairs) < alpha * _LEAST_SHARE / tests

    for each in comparisons:
        each.significant = bool(each.significant) and is_sure(own_pairs(each.pairs))
        drops = each.tag_drops.items()
        each.tag_drops = {tag: drop for tag, drop in drops if drop.surely and is_sure(drop.pairs)}
        each.metrics, each.fallen, each.may_have_fallen = {}, {}, set()


def _tags(comparison: Comparison) -> set[str]:
    return {tag for pair in comparison.pairs for tag in pair.after.result.tags}


def _unjudged_misses(verdict: Verdict) -> int:
    return sum(case.unjudged for suite in verdict.suites for case in suite.cases if case.missed)


def _with_others(own: SuiteResult, every: list[CaseResult], *, passing: bool) -> SuiteResult:
    """Add the other shards' cases after the shard's own, as passing or as yet to run."""
    # A server gives names back masked.
    names = {as_reported(case.name) for case in own.cases}
    others = [case for case in every if as_reported(case.name) not in names]
    if passing:
        others = [_passing(case, own.repeats) for case in others]
    return replace(own, cases=own.cases + others)


def _passing(case: CaseResult, repeats: int) -> CaseResult:
    return replace(case, attempts=[_pass(len(case.grader_keys) or 1)] * repeats)


@lru_cache(maxsize=128)
def _pass(graders: int) -> RunResult:
    """A judge's pass by every grader, which also weighs most against abstentions."""
    return RunResult([Outcome(at, "ai", "", "gate", True, verdict="pass") for at in range(graders)])


def _own_part(whole: SuiteVerdict, own: SuiteResult) -> SuiteVerdict:
    """Cut a verdict down to the shard's cases, and leave to the merge all that does not block."""
    cases = whole.cases[: len(own.cases)]
    comparison = whole.comparison
    has_dropped = comparison and (comparison.significant or comparison.tag_drops)
    for case in cases:
        case.blocking = case.blocking and not whole.passed
        if case.blocking and has_dropped and case.failures:
            case.note = case.note or _IN_A_DROP
        elif not (case.blocking or case.known or case.status == "passed"):
            case.excuse = MERGE_DECIDES
    thresholds = [
        ThresholdVerdict(spec, None, "skipped", reason=spec.skipped or MERGE_DECIDES)
        for spec in own.thresholds
    ]
    return SuiteVerdict(
        own,
        cases,
        whole.status,
        sum(case.status == "passed" for case in cases),
        whole.policy,
        thresholds=thresholds,
        cases_elsewhere=len(whole.cases) - len(cases),
    )


def _with_sure_thresholds(suite: SuiteVerdict, every: list[CaseResult]) -> SuiteVerdict:
    """Fail the suite on the thresholds that are missed whatever the other cases' values."""
    if not suite.thresholds:
        return suite
    whole = _with_others(suite.result, every, passing=False)
    # An abstention may yet turn out not to pass.
    policy = replace(suite.policy, require_verdicts=True)
    cases: list[CaseVerdict] = [
        decide_case(case, policy, whole.repeats, whole.min_passes) for case in whole.cases
    ]
    thresholds = [
        found if found.blocking and found.status == "failed" else left
        for found, left in zip(
            Measures(whole, cases).thresholds(policy), suite.thresholds, strict=True
        )
    ]
    status = "failed" if any(each.blocking for each in thresholds) else suite.status
    return replace(suite, status=status, thresholds=thresholds)
