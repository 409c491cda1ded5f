"""The one verdict: a pure function from results and policy. Reports only render it."""

from collections import Counter
from dataclasses import field, replace
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from evalgate.gate.blocking import apply_rule
from evalgate.gate.cases import CaseVerdict, attempt_status, decide_case
from evalgate.gate.comparison import Comparison, Decider, compare_cases
from evalgate.gate.known import block_alone, checks_others, with_stale_marks
from evalgate.gate.pairing import find_suites
from evalgate.gate.policy import Baseline, Policy, as_reported, policy_for
from evalgate.gate.regression import gone_cases, removals, strictness_clash, weigh
from evalgate.gate.statistics import pass_hat_k, wilson_interval
from evalgate.schema.dataclass import dataclass
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import (
    CaseResult,
    Problem,
    Results,
    Shard,
    Status,
    SuiteResult,
    SuiteStatus,
)
from evalgate.schema.text import shorten

if TYPE_CHECKING:
    from evalgate.gate.classification import Classification
    from evalgate.gate.metrics import MetricSummary
    from evalgate.gate.thresholds import Measures, ThresholdVerdict
    from evalgate.schema.shards import Split

__all__ = [
    "Baseline",
    "CaseVerdict",
    "Comparison",
    "Policy",
    "SuiteVerdict",
    "Verdict",
    "attempt_status",
    "decide",
    "decide_baseline",
    "decide_case",
    "decide_suite",
    "exit_code_of",
    "policy_for",
]

_PRECEDENCE = (
    ExitCode.INTERRUPTED,
    ExitCode.TERMINATED,
    ExitCode.MISCONFIGURED,
    ExitCode.FAILED,
    ExitCode.UNDECIDED,
    ExitCode.PASSED,
)
_EXIT_CODES = {
    "passed": ExitCode.PASSED,
    "failed": ExitCode.FAILED,
    "undecided": ExitCode.UNDECIDED,
}
# Forgives the rounding in a min_score such as 0.1 * 3, and is far less than one case is worth.
_ROUNDING = 1e-12


@dataclass(frozen=True, slots=True)
class SuiteVerdict:
    result: SuiteResult
    cases: list[CaseVerdict]
    status: SuiteStatus
    passed_cases: int
    # The run's, or a stricter one: see `policy_for`.
    policy: Policy
    comparison: Comparison | None = None
    metrics: "dict[str, MetricSummary]" = field(default_factory=dict)
    # In the order defined. One can fail the suite while no case blocks.
    thresholds: "list[ThresholdVerdict]" = field(default_factory=list)
    classification: "Classification | None" = None
    # In a shard, how many of the suite's cases the other shards have.
    cases_elsewhere: int | None = None

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def total_cases(self) -> int:
        return len(self.cases)

    @property
    def score(self) -> float:
        return self.passed_cases / len(self.cases) if self.cases else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.passed_cases, self.total_cases)

    @property
    def pass_hat_k(self) -> list[float]:
        """pass^k for each k. Empty without repeats; what is undecided is not a pass."""
        repeats = max([case.repeats for case in self.cases], default=1)
        return pass_hat_k((case.passes for case in self.cases), repeats) if repeats > 1 else []

    @property
    def tag_scores(self) -> dict[str, tuple[int, int]]:
        """Passed cases and all cases of each tag, in alphabetical order."""
        tagged = [
            (tag, case.status)
            for case in self.cases
            if case.result.tags
            for tag in set(case.result.tags)
        ]
        totals = Counter(tag for tag, _ in tagged)
        passed = Counter(tag for tag, status in tagged if status == "passed")
        return {tag: (passed[tag], totals[tag]) for tag in sorted(totals)}


@dataclass(frozen=True, slots=True)
class Verdict:
    exit_code: ExitCode
    suites: list[SuiteVerdict]
    problems: list[Problem]
    interrupted: ExitCode | None
    policy: Policy
    duration_ms: float
    # Whether filters left cases out, and the baseline's selected suites that this run lacks.
    narrowed: bool = False
    removed_suites: list[str] = field(default_factory=list)
    shard: Shard | None = None
    split: "Split | None" = None

    @property
    def abstained_cases(self) -> int:
        """How many cases passed with a gating judge abstaining."""
        return sum(
            case.status == "passed" and any(map(self.policy.lacks_verdict, case.warnings))
            for suite in self.suites
            for case in suite.cases
            if case.warnings
        )


def decide_suite(suite: SuiteResult, policy: Policy, *, alone: bool = True) -> SuiteVerdict:
    """Decides a suite on its own, as it is stored. Only `decide` looks at the baseline.

    Unless it is `alone`, a suite of which only known failures were selected may pass.
    """
    stored = suite.stored_verdict
    if stored is None:
        policy = policy_for(suite.cases, policy)
    elif stored.why_verdicts:
        policy = replace(policy, require_verdicts=True, why_verdicts=stored.why_verdicts)
    cases = _decide_cases(suite, policy)
    if stored is None:
        status = _apply_min_score(cases, suite.min_score, alone=alone)
    else:
        status = stored.status
        for case, case_status in zip(cases, stored.case_statuses, strict=True):
            case.status = case_status
        if status != "passed":
            _apply_min_score(cases, suite.min_score)
    for case in cases:
        if case.status != "passed" and not case.blocking and not case.known:
            case.excuse = f"within min_score {suite.min_score:g}"
    result = with_stale_marks(suite, cases)
    verdict = SuiteVerdict(result, cases, status, _count(cases, "passed"), policy)
    verdict = _with_measures(verdict, _measures(suite, cases))
    return verdict if stored is None else replace(verdict, status=stored.status)


def _measures(suite: SuiteResult, cases: list[CaseVerdict]) -> "Measures | None":
    """Read the suite's metrics and labels. Most have none, and never import that code."""
    if not (suite.thresholds or any(map(attrgetter("measures"), suite.cases))):
        return None
    from evalgate.gate.thresholds import Measures

    return Measures(suite, cases)


def _with_measures(verdict: SuiteVerdict, measures: "Measures | None") -> SuiteVerdict:
    if measures is None:
        return verdict
    thresholds = measures.thresholds(verdict.policy)
    statuses = [each.status for each in thresholds if each.blocking and each.status != "skipped"]
    return replace(
        verdict,
        status=_worst([verdict.status, *statuses]),
        metrics=measures.metrics(),
        thresholds=thresholds,
        classification=measures.classification(),
    )


def _worst(statuses: list[SuiteStatus]) -> SuiteStatus:
    return min(statuses, key=lambda status: _PRECEDENCE.index(_EXIT_CODES[status]))


def decide_baseline(baseline: Baseline) -> list[SuiteVerdict]:
    """Decides each of the baseline's suites on its own, under the baseline's flags."""
    policy = Policy(baseline.strict, baseline.require_verdicts)
    return [decide_suite(suite, policy) for suite in baseline.suites]


def decide(results: Results, policy: Policy) -> Verdict:
    if results.split is not None:
        from evalgate.gate.shard import decide_shard

        return decide_shard(results, policy)
    problems = list(results.problems)
    baseline = policy.baseline
    if baseline is None:
        alone = not checks_others(results)
        suites = [decide_suite(suite, policy, alone=alone) for suite in results.suites]
    else:
        suites = _decide_against(baseline, results, policy)
    if not problems and results.interrupted is None:
        problems = _nothing_to_check(results.suites) or _not_comparable(suites, policy)
        if results.selected is None and any(suite.thresholds for suite in suites):
            from evalgate.gate.metrics import unknown_scores

            problems += [each for s in suites for each in unknown_scores(s.result, s.cases)]
    removed: list[str] = []
    if baseline is not None and not problems:
        earlier = [_as_written(suite) for suite in baseline.suites]
        now = _as_paired([_as_written(suite) for suite in results.suites], earlier)
        gone = gone_cases(earlier, now)
        renamed = _renamed(suites)
        gone = {name: [c for c in cases if id(c) not in renamed] for name, cases in gone.items()}
        removed = [name for name in _removed_suites(baseline, now, results) if gone[name]]
        if results.selected is None and results.interrupted is None and not policy.allow_removed:
            problems = [*removals(earlier, gone)]
    exit_code = exit_code_of(suites, problems, results.interrupted)
    verdict = Verdict(exit_code, suites, problems, results.interrupted, policy, results.duration_ms)
    narrowed = results.selected is not None
    return replace(verdict, narrowed=narrowed, removed_suites=removed, shard=results.shard)


def exit_code_of(
    suites: list[SuiteVerdict], problems: list[Problem], interrupted: ExitCode | None
) -> ExitCode:
    codes = [_EXIT_CODES[suite.status] for suite in suites]
    codes += [problem.exit_code for problem in problems]
    return min([*codes, interrupted or ExitCode.PASSED], key=_PRECEDENCE.index)


def _renamed(suites: list[SuiteVerdict]) -> set[int]:
    """The ids of the baseline's cases that the checkout has under another name."""
    return {
        id(before.result)
        for suite in suites
        for case in suite.cases
        if suite.comparison
        and (before := suite.comparison.before.get(case.result.name))
        and before.result.name != case.result.name
        and not case.result.added
    }


def _as_written(suite: SuiteResult) -> SuiteResult:
    return replace(suite, cases=[case for case in suite.cases if not case.added])


def _as_paired(suites: list[SuiteResult], earlier: list[SuiteResult]) -> list[SuiteResult]:
    """Each suite under the name of the baseline's variant that it is compared with."""
    return [
        suite if at is None else replace(suite, variant=earlier[at].variant)
        for suite, at in zip(suites, find_suites(suites, earlier), strict=True)
    ]


def _decide_cases(suite: SuiteResult, policy: Policy) -> list[CaseVerdict]:
    return [decide_case(case, policy, suite.repeats, suite.min_passes) for case in suite.cases]


def _count(cases: list[CaseVerdict], status: Status) -> int:
    return [case.status for case in cases].count(status)


def _apply_min_score(
    cases: list[CaseVerdict], min_score: float, *, alone: bool = True
) -> SuiteStatus:
    """The status under `min_score`, which the checkout's own cases must also meet by themselves.

    Known failures are left out of the score.
    """
    own = [case for case in cases if not case.result.added]
    groups = [cases, own] if 0 < len(own) < len(cases) else [cases]
    statuses: list[SuiteStatus] = ["passed"]
    for group in groups:
        scored = [case for case in group if case.status == "passed" or not case.known]
        if scored or not group:
            statuses.append(_score_status(scored, min_score))
        elif alone:
            block_alone(group)
            statuses.append("failed")
    return _worst(statuses)


def _score_status(cases: list[CaseVerdict], min_score: float) -> SuiteStatus:
    """Marks the cases that keep the score below `min_score`. No floor is met by no passes."""

    def is_enough(count: int) -> bool:
        return count > 0 and count / len(cases) >= min_score - _ROUNDING

    passed = _count(cases, "passed")
    if is_enough(passed):
        return "passed"
    could_pass = is_enough(passed + _count(cases, "undecided")) or not cases
    for case in cases:
        if case.status == "undecided" or (case.missed and not could_pass):
            case.blocking, case.excuse = True, None
    return "undecided" if could_pass else "failed"


def _decide_against(baseline: Baseline, results: Results, policy: Policy) -> list[SuiteVerdict]:
    earlier = decide_baseline(baseline)
    compared = []
    for suite, at in zip(results.suites, find_suites(results.suites, baseline.suites), strict=True):
        own = policy_for(suite.cases, policy)
        cases = _decide_cases(suite, own)
        comparison = _compare(cases, suite, own, None if at is None else earlier[at], results)
        if measures := _measures(suite, cases):
            from evalgate.gate.changes import compare_metrics

            compare_metrics(comparison, measures, own)
        compared.append((suite, own, cases, measures, comparison))
    weigh([each[-1] for each in compared], [each[1] for each in compared], policy)
    if results.shard:
        from evalgate.gate.shard import keep_sure_findings

        keep_sure_findings([each[-1] for each in compared], policy.alpha)
    verdicts, alone = [], not checks_others(results)
    for suite, own, cases, measures, comparison in compared:
        surely_broken, possibly_broken = apply_rule(cases, comparison, own)
        # The default of 1 would leave a baseline nothing to excuse.
        status = _apply_min_score(cases, suite.min_score if suite.min_score < 1 else 0, alone=alone)
        if surely_broken:
            status = "failed"
        elif possibly_broken and status == "passed":
            status = "undecided"
        result = with_stale_marks(suite, cases)
        verdict = SuiteVerdict(result, cases, status, _count(cases, "passed"), own, comparison)
        verdicts.append(verdict if results.shard else _with_measures(verdict, measures))
    return verdicts


def _compare(
    cases: list[CaseVerdict],
    suite: SuiteResult,
    policy: Policy,
    earlier: SuiteVerdict | None,
    results: Results,
) -> Comparison:
    if earlier is None:
        return Comparison(added=[case.result.name for case in cases])
    is_selected = partial(_is_selected, results, suite)
    deciders = _decider(earlier.result, earlier.policy), _decider(suite, policy)
    comparison = compare_cases(cases, earlier.cases, deciders, is_selected, is_selected)
    comparison.branch = earlier.result.branch
    if earlier.result.thresholds:
        from evalgate.gate.findings import loosened_thresholds

        comparison.findings = loosened_thresholds(earlier.result.thresholds, suite.thresholds)
    return comparison


def _decider(suite: SuiteResult, policy: Policy) -> Decider:
    return partial(decide_case, policy=policy, repeats=suite.repeats, min_passes=suite.min_passes)


def _is_selected(results: Results, suite: SuiteResult, case: CaseResult) -> bool:
    selected = results.selected
    return selected is None or selected(suite, case.name, case.tags)


def _removed_suites(baseline: Baseline, now: list[SuiteResult], results: Results) -> list[str]:
    present = {as_reported(suite.title) for suite in now}
    return [
        suite.title
        for suite in baseline.suites
        if results.suites
        and as_reported(suite.title) not in present
        and any(_is_selected(results, suite, case) for case in suite.cases)
    ]


def _not_comparable(suites: list[SuiteVerdict], policy: Policy) -> list[Problem]:
    if (baseline := policy.baseline) is None:
        return []
    if clash := strictness_clash(baseline, policy.strict):
        return [Problem(clash)]
    cases = [(suite.comparison, case.result) for suite in suites for case in suite.cases]
    counted = [(comparison, case) for comparison, case in cases if not case.added] or cases
    if policy.allow_removed or any(each and case.name in each.before for each, case in counted):
        return []
    names = shorten(", ".join(suite.title for suite in baseline.suites))
    return [
        Problem(
            f"The baseline {baseline.label} shares no case with this run, so nothing would be "
            f"compared. Its suites are: {names}. Use an earlier run of the selected cases, or pass "
            "--allow-removed if they were all renamed or replaced."
        )
    ]


def _nothing_to_check(suites: list[SuiteResult]) -> list[Problem]:
    if not any(suite.cases for suite in suites):
        return [Problem("No case was selected, so nothing would be checked.")]
    return [
        Problem(f"{suite.title} has no case to run, so nothing would be checked.", suite.file)
        for suite in suites
        if not suite.cases
    ]
