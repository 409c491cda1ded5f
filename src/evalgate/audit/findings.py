"""Classifies each case by the mutations that its graders caught."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from evalgate.audit.mutations import Mutation
from evalgate.gate.thresholds import ThresholdVerdict
from evalgate.gate.verdict import CaseVerdict, Policy, attempt_status, decide_case
from evalgate.graders.judging.judge import judge
from evalgate.reports.dialogue import outcome_title
from evalgate.schema.errors import ExitCode
from evalgate.schema.results import CaseResult, Outcome, Problem, RunResult, SuiteResult
from evalgate.schema.thresholds import OF_LABELS

Fate: TypeAlias = Literal["caught", "survived", "undecided"]
AuditStatus: TypeAlias = Literal["sound", "weak", "failed", "errored", "undecided"]

# The kinds of grader that ask a judge model.
_JUDGES = (judge.kind, "faithfulness")
_NOTHING_AUDITED = (
    "No case passes as it is, so nothing was audited. Fix the failures that `evalgate run` shows."
)


@dataclass(frozen=True, slots=True)
class Mutant:
    """One graded broken version of a run. `donor` names the case whose output it was given."""

    mutation: Mutation
    fate: Fate
    outcomes: list[Outcome]
    donor: str | None = None
    # Those that read this case, and that get worse when every case is broken in this way.
    thresholds: Sequence[ThresholdVerdict] = ()

    @property
    def objectors(self) -> list[Outcome]:
        """The graders, gating or soft, that did not let it by."""
        return [o for o in self.outcomes if not (o.passed or o.abstained or is_unanswered(o))]

    @property
    def missed_thresholds(self) -> list[str]:
        return [each.spec.text for each in self.thresholds if each.status == "failed"]

    @property
    def feeders(self) -> list[Outcome]:
        """The metrics whose values made a threshold object."""
        names = {each.spec.name for each in self.thresholds}
        of_labels = any(each.spec.measure in OF_LABELS for each in self.thresholds)
        return [
            outcome
            for outcome in self.outcomes
            if outcome.name
            and (of_labels if isinstance(outcome.value, str) else outcome.name in names)
        ]


def is_unanswered(outcome: Outcome) -> bool:
    """Whether a grader got no reply, which unlike a crash says nothing of the run."""
    return outcome.crashed and (outcome.kind in _JUDGES or outcome.met_an_outage)


def fate_of(outcomes: list[Outcome], policy: Policy) -> Fate:
    if attempt_status(RunResult(outcomes), policy) == "passed":
        return "survived"
    faults = [o for o in outcomes if not o.passed and policy.is_fault(o)]
    return "undecided" if faults and all(map(is_unanswered, faults)) else "caught"


@dataclass(frozen=True, slots=True)
class CaseAudit:
    # The verdict on the real run.
    real: CaseVerdict
    status: AuditStatus
    mutants: list[Mutant]

    @property
    def audited(self) -> bool:
        return self.status in ("sound", "weak")

    def with_fate(self, fate: Fate) -> list[Mutant]:
        return [mutant for mutant in self.mutants if mutant.fate == fate]


def audit_case(result: CaseResult, mutants: list[Mutant], policy: Policy) -> CaseAudit:
    real = decide_case(result, policy)
    if real.status != "passed":
        return CaseAudit(real, real.status, [])
    fates = {mutant.fate for mutant in mutants}
    if "caught" in fates:
        return CaseAudit(real, "sound", mutants)
    return CaseAudit(real, "weak" if fates == {"survived"} else "undecided", mutants)


@dataclass(frozen=True, slots=True)
class SuiteAudit:
    result: SuiteResult
    cases: list[CaseAudit]

    @property
    def idle_graders(self) -> list[str]:
        """The labels of those that graded broken runs, and objected to none."""
        mutants = [mutant for case in self.cases if case.audited for mutant in case.mutants]
        useful = {
            outcome_title(o) for mutant in mutants for o in (*mutant.objectors, *mutant.feeders)
        }
        tried = (
            outcome_title(o) for mutant in mutants for o in mutant.outcomes if not is_unanswered(o)
        )
        return [label for label in dict.fromkeys(tried) if label not in useful]


@dataclass(slots=True)
class Audit:
    suites: list[SuiteAudit] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    interrupted: ExitCode | None = None
    # As announced.
    judge_calls: int = 0

    @property
    def counts(self) -> Counter[AuditStatus]:
        return Counter(case.status for suite in self.suites for case in suite.cases)

    @property
    def errors(self) -> list[Problem]:
        counts = self.counts
        explained = counts["sound"] or counts["weak"] or counts["undecided"] or self.interrupted
        return self.problems or ([] if explained else [Problem(_NOTHING_AUDITED)])

    @property
    def exit_code(self) -> ExitCode:
        if self.interrupted:
            return self.interrupted
        counts, codes = self.counts, {problem.exit_code for problem in self.errors}
        if ExitCode.MISCONFIGURED in codes:
            return ExitCode.MISCONFIGURED
        if counts["weak"]:
            return ExitCode.FAILED
        return ExitCode.UNDECIDED if codes or counts["undecided"] else ExitCode.PASSED
