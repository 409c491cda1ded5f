"""The status of one attempt, and of a case from all of its attempts."""

from collections.abc import Iterable

from evalgate.gate.policy import Policy
from evalgate.schema.dataclass import dataclass
from evalgate.schema.results import CaseResult, Outcome, RunResult, Status
from evalgate.schema.text import one_line, shorten


@dataclass(slots=True)
class CaseVerdict:
    result: CaseResult
    status: Status
    # The attempt that explains the status; None if it is one that never finished.
    attempt: RunResult | None
    # That attempt's outcomes which missed, crashed or abstained: those that count, and the rest.
    faults: list[Outcome]
    warnings: list[Outcome]
    # Attempts that passed, that failed or errored, and that were planned.
    passes: int = 0
    failures: int = 0
    repeats: int = 1
    # Whether the case is a reason why its suite did not pass. A passed case can be one, when its
    # pass rate is part of a significant drop.
    blocking: bool = False
    # Why a case that did not pass does not block.
    excuse: str | None = None
    # What its outcomes alone do not say about why it does.
    note: str | None = None
    # The passes in which a gating judge abstained.
    unjudged: int = 0

    @property
    def flaky(self) -> bool:
        return self.passes > 0 and self.failures > 0

    @property
    def missed(self) -> bool:
        return self.status in ("failed", "errored")

    @property
    def known(self) -> bool:
        """Whether it is marked as a known failure, and failed. The mark excuses no error."""
        return self.result.known_failure is not None and self.status == "failed"

    def has_abstention(self, policy: Policy) -> bool:
        return any(_abstained(attempt, policy) for attempt in self.result.attempts)

    def explain_by(self, attempt: RunResult, policy: Policy) -> None:
        self.attempt, self.faults, self.warnings = attempt, [], []
        for outcome in attempt.outcomes:
            if outcome.crashed or outcome.abstained or not outcome.passed:
                (self.faults if policy.is_fault(outcome) else self.warnings).append(outcome)


def notable_cases(cases: Iterable[CaseVerdict]) -> list[CaseVerdict]:
    """Leave out the cases that passed with no remark. Most do, so later passes are short."""
    return [c for c in cases if c.status != "passed" or c.warnings or c.failures or c.blocking]


def attempt_status(attempt: RunResult, policy: Policy) -> Status:
    if attempt.error is not None:
        return "errored"
    undecided = attempt.undecided is not None
    for outcome in attempt.outcomes:
        if outcome.crashed or (outcome.verdict and outcome.abstained):
            undecided = undecided or policy.is_fault(outcome)
        elif not outcome.passed and policy.gates(outcome):
            return "failed"
    if undecided:
        return "undecided"
    return "passed" if attempt.outcomes else "failed"


def case_status(
    case: CaseResult, policy: Policy, repeats: int = 1, min_passes: int | None = None
) -> Status:
    """Decides a case as `decide_case` does, without explaining it."""
    if repeats == 1 == len(case.attempts) and _is_plain_pass(case.attempts[0]):
        return "passed"
    return decide_case(case, policy, repeats, min_passes).status


def decide_case(
    case: CaseResult, policy: Policy, repeats: int = 1, min_passes: int | None = None
) -> CaseVerdict:
    """Decides a case from its attempts. Those that were planned and never ran are undecided."""
    if repeats == 1 == len(case.attempts) and _is_plain_pass(case.attempts[0]):
        return CaseVerdict(case, "passed", case.attempts[0], [], [], 1)
    statuses = [attempt_status(attempt, policy) for attempt in case.attempts]
    repeats = max(repeats, len(statuses))
    needed = min(min_passes or repeats, repeats)
    passes, errors = statuses.count("passed"), statuses.count("errored")
    failures = errors + statuses.count("failed")
    status: Status
    if passes >= needed:
        status = "passed"
    elif repeats - failures >= needed:
        status = "undecided"
    else:
        status = "errored" if errors else "failed"
    if case.known_failure and status == "failed" and passes + failures < repeats:
        # Each run that is undecided could have been an error.
        status = "undecided"
    verdict = CaseVerdict(case, status, None, [], [], passes, failures, repeats)
    if verdict.known:
        verdict.excuse = one_line(shorten(f"known failure: {case.known_failure}", 300))
    if status == "passed" and passes > 1:
        passing = (a for a, each in zip(case.attempts, statuses, strict=True) if each == status)
        verdict.explain_by(max(passing, key=lambda a: _warning_rank(a, policy)), policy)
    elif status in statuses:
        verdict.explain_by(case.attempts[statuses.index(status)], policy)
    for attempt, each in zip(case.attempts, statuses, strict=True):
        verdict.unjudged += each == "passed" and _abstained(attempt, policy)
    if policy.why_verdicts and status == "undecided" and verdict.has_abstention(policy):
        verdict.note = (
            f"{policy.why_verdicts}, so an abstention does not pass: record what the judge needs "
            "to see, or reword its criteria"
        )
    return verdict


def _is_plain_pass(attempt: RunResult) -> bool:
    """Whether it passes under any policy, with no warning. Most do, so this is kept quick."""
    for outcome in attempt.outcomes:
        if not outcome.passed or outcome.crashed or outcome.verdict == "insufficient_evidence":
            return False
    return bool(attempt.outcomes) and attempt.error is None and attempt.undecided is None


def _abstained(attempt: RunResult, policy: Policy) -> bool:
    return any(outcome.verdict and policy.lacks_verdict(outcome) for outcome in attempt.outcomes)


def _warning_rank(attempt: RunResult, policy: Policy) -> tuple[bool, int]:
    """Ranks passing attempts, so that a warning in any one of them is shown."""
    return (
        any(map(policy.lacks_verdict, attempt.outcomes)),
        sum(outcome.crashed or not outcome.passed for outcome in attempt.outcomes),
    )
