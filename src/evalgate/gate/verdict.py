"""The one verdict: a pure function from results and policy. Reports only render it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from evalgate.schema.errors import ExitCode
from evalgate.schema.jsonvalue import JsonObject
from evalgate.schema.results import (
    Attempt,
    CaseResult,
    Outcome,
    Problem,
    Results,
    Status,
    SuiteResult,
)

SuiteStatus: TypeAlias = Literal["passed", "failed", "undecided"]

_WORST_FIRST: tuple[Status, ...] = ("errored", "failed", "undecided", "passed")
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
class Policy:
    strict: bool = False
    require_verdicts: bool = False

    @classmethod
    def of_stored(cls, run: JsonObject) -> "Policy":
        """The policy that a stored suite run was graded under."""
        return cls(run["strict"], run["requireVerdicts"])

    def gates(self, outcome: Outcome) -> bool:
        return self.strict or outcome.severity == "gate"

    def lacks_verdict(self, outcome: Outcome) -> bool:
        """Whether this is a judge that abstained, and whose `fail` would have counted."""
        return outcome.abstained and not outcome.passed and self.gates(outcome)

    def is_fault(self, outcome: Outcome) -> bool:
        """Whether an outcome that is not a plain pass keeps its case from passing."""
        if outcome.abstained:
            return self.require_verdicts and self.lacks_verdict(outcome)
        return self.gates(outcome)


@dataclass(slots=True)
class CaseVerdict:
    result: CaseResult
    status: Status
    # The attempt that explains the status; None if the case never finished.
    attempt: Attempt | None
    # That attempt's outcomes which missed, crashed or abstained: those that count, and the rest.
    faults: list[Outcome]
    warnings: list[Outcome]
    # Whether the case is a reason why its suite did not pass.
    blocking: bool = False


@dataclass(frozen=True, slots=True)
class SuiteVerdict:
    result: SuiteResult
    cases: list[CaseVerdict]
    status: SuiteStatus
    passed_cases: int

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def total_cases(self) -> int:
        return len(self.cases)

    @property
    def score(self) -> float:
        return self.passed_cases / len(self.cases) if self.cases else 0.0


@dataclass(frozen=True, slots=True)
class Verdict:
    exit_code: ExitCode
    suites: list[SuiteVerdict]
    problems: list[Problem]
    interrupted: ExitCode | None
    policy: Policy
    duration_ms: float

    @property
    def abstained_cases(self) -> int:
        """How many cases passed with a gating judge abstaining."""
        return sum(
            case.status == "passed" and any(map(self.policy.lacks_verdict, case.warnings))
            for suite in self.suites
            for case in suite.cases
        )


def attempt_status(attempt: Attempt, policy: Policy) -> Status:
    if attempt.error is not None:
        return "errored"
    undecided = attempt.undecided is not None
    for outcome in attempt.outcomes:
        if outcome.crashed or outcome.abstained:
            undecided = undecided or policy.is_fault(outcome)
        elif not outcome.passed and policy.gates(outcome):
            return "failed"
    if undecided:
        return "undecided"
    return "passed" if attempt.outcomes else "failed"


def decide_case(case: CaseResult, policy: Policy) -> CaseVerdict:
    if not case.attempts:
        return CaseVerdict(case, "undecided", None, [], [])
    statuses = [attempt_status(attempt, policy) for attempt in case.attempts]
    status = min(statuses, key=_WORST_FIRST.index)
    attempt = case.attempts[statuses.index(status)]
    verdict = CaseVerdict(case, status, attempt, [], [])
    for outcome in attempt.outcomes:
        if outcome.crashed or outcome.abstained or not outcome.passed:
            (verdict.faults if policy.is_fault(outcome) else verdict.warnings).append(outcome)
    return verdict


def decide_suite(suite: SuiteResult, policy: Policy) -> SuiteVerdict:
    cases = [decide_case(case, policy) for case in suite.cases]
    passed = sum(case.status == "passed" for case in cases)
    undecided = sum(case.status == "undecided" for case in cases)

    def is_enough(count: int) -> bool:
        return count > 0 and count / len(cases) >= suite.min_score - _ROUNDING

    if is_enough(passed):
        return SuiteVerdict(suite, cases, "passed", passed)
    could_pass = is_enough(passed + undecided) or not cases
    for case in cases:
        case.blocking = case.status == "undecided" if could_pass else case.status != "passed"
    return SuiteVerdict(suite, cases, "undecided" if could_pass else "failed", passed)


def decide(results: Results, policy: Policy) -> Verdict:
    suites = [decide_suite(suite, policy) for suite in results.suites]
    problems = list(results.problems)
    if not problems and results.interrupted is None:
        problems = _nothing_to_check(results.suites)
    codes = [_EXIT_CODES[suite.status] for suite in suites]
    codes += [problem.exit_code for problem in problems]
    if results.interrupted is not None:
        codes.append(results.interrupted)
    exit_code = min(codes, key=_PRECEDENCE.index)
    return Verdict(exit_code, suites, problems, results.interrupted, policy, results.duration_ms)


def _nothing_to_check(suites: list[SuiteResult]) -> list[Problem]:
    if not any(suite.cases for suite in suites):
        return [Problem("No case was selected, so nothing would be checked.")]
    return [
        Problem(f"{suite.name} has no case to run, so nothing would be checked.", suite.file)
        for suite in suites
        if not suite.cases
    ]
