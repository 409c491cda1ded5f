"""The one verdict: a pure function from results and policy. Reports only render it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypeAlias

from evalgate.gate.cases import CaseVerdict, attempt_status, decide_case
from evalgate.gate.comparison import Comparison, compare_cases, pairing_key
from evalgate.gate.policy import Baseline, Policy
from evalgate.gate.regression import apply_rule, strictness_clash, weigh_drops
from evalgate.gate.statistics import pass_hat_k, wilson_interval
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import Problem, Results, SuiteResult
from evalgate.schema.text import shorten

__all__ = [
    "Baseline",
    "CaseVerdict",
    "Comparison",
    "Policy",
    "SuiteVerdict",
    "Verdict",
    "attempt_status",
    "decide",
    "decide_case",
    "decide_suite",
]

SuiteStatus: TypeAlias = Literal["passed", "failed", "undecided"]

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
    comparison: Comparison | None = None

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
        """Empty without repeats. As in the score, what is undecided is not a pass."""
        repeats = max((case.repeats for case in self.cases), default=1)
        return pass_hat_k((case.passes for case in self.cases), repeats) if repeats > 1 else []

    @property
    def tag_scores(self) -> dict[str, tuple[int, int]]:
        """Passed cases and all cases of each tag, in alphabetical order."""
        tagged = [(tag, case.status) for case in self.cases for tag in set(case.result.tags)]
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

    @property
    def abstained_cases(self) -> int:
        """How many cases passed with a gating judge abstaining."""
        return sum(
            case.status == "passed" and any(map(self.policy.lacks_verdict, case.warnings))
            for suite in self.suites
            for case in suite.cases
        )


def decide_suite(suite: SuiteResult, policy: Policy) -> SuiteVerdict:
    """A suite on its own, as it is stored: only `decide` looks at the baseline."""
    cases = _decide_cases(suite, policy)
    status = _hold_to_floor(cases, suite.min_score)
    for case in cases:
        if case.status != "passed" and not case.blocking:
            case.excuse = f"within min_score {suite.min_score:g}"
    return SuiteVerdict(suite, cases, status, _count(cases, "passed"))


def decide(results: Results, policy: Policy) -> Verdict:
    problems = list(results.problems)
    baseline = policy.baseline
    if baseline is None:
        suites = [decide_suite(suite, policy) for suite in results.suites]
    else:
        suites = _decide_against(baseline, results, policy)
    if not problems and results.interrupted is None:
        problems = _nothing_to_check(results.suites) or _not_comparable(suites, policy)
    codes = [_EXIT_CODES[suite.status] for suite in suites]
    codes += [problem.exit_code for problem in problems]
    if results.interrupted is not None:
        codes.append(results.interrupted)
    exit_code = min(codes, key=_PRECEDENCE.index)
    verdict = Verdict(exit_code, suites, problems, results.interrupted, policy, results.duration_ms)
    removed = _removed_suites(baseline, results) if baseline and not problems else []
    return replace(verdict, narrowed=results.selected is not None, removed_suites=removed)


def _decide_cases(suite: SuiteResult, policy: Policy) -> list[CaseVerdict]:
    return [decide_case(case, policy, suite.repeats, suite.min_passes) for case in suite.cases]


def _count(cases: list[CaseVerdict], status: str) -> int:
    return sum(case.status == status for case in cases)


def _hold_to_floor(cases: list[CaseVerdict], min_score: float) -> SuiteStatus:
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
    earlier = {pairing_key(suite.result.name): suite.cases for suite in baseline.suites}
    compared = []
    for suite in results.suites:
        cases, before = _decide_cases(suite, policy), earlier.get(pairing_key(suite.name), [])
        comparison = compare_cases(cases, before, policy, partial(_is_selected, results, suite))
        compared.append((suite, cases, comparison))
    weigh_drops([comparison for _, _, comparison in compared], policy.alpha)
    verdicts = []
    for suite, cases, comparison in compared:
        surely_broken, possibly_broken = apply_rule(cases, comparison, policy)
        # The default of 1 would leave a baseline nothing to excuse.
        status = _hold_to_floor(cases, suite.min_score if suite.min_score < 1 else 0)
        if surely_broken:
            status = "failed"
        elif possibly_broken and status == "passed":
            status = "undecided"
        verdicts.append(SuiteVerdict(suite, cases, status, _count(cases, "passed"), comparison))
    return verdicts


def _is_selected(results: Results, suite: SuiteResult, case: CaseVerdict) -> bool:
    selected = results.selected
    return selected is None or selected(suite.name, case.result.name, case.result.tags)


def _removed_suites(baseline: Baseline, results: Results) -> list[str]:
    present = {pairing_key(suite.name) for suite in results.suites}
    return [
        suite.result.name
        for suite in baseline.suites
        if results.suites
        and pairing_key(suite.result.name) not in present
        and any(_is_selected(results, suite.result, case) for case in suite.cases)
    ]


def _not_comparable(suites: list[SuiteVerdict], policy: Policy) -> list[Problem]:
    if (baseline := policy.baseline) is None:
        return []
    if clash := strictness_clash(baseline, policy.strict):
        return [Problem(clash)]
    if any(suite.comparison and suite.comparison.before for suite in suites):
        return []
    held = shorten(", ".join(suite.result.name for suite in baseline.suites))
    return [
        Problem(
            f"The baseline {baseline.label} shares no case with this run, so nothing would be "
            f"compared. Its suites are: {held}. Use an earlier run of the selected cases."
        )
    ]


def _nothing_to_check(suites: list[SuiteResult]) -> list[Problem]:
    if not any(suite.cases for suite in suites):
        return [Problem("No case was selected, so nothing would be checked.")]
    return [
        Problem(f"{suite.name} has no case to run, so nothing would be checked.", suite.file)
        for suite in suites
        if not suite.cases
    ]
