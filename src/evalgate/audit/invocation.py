"""Runs an audit: each case once, then broken versions of its run. It stores nothing."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from evalgate.audit.findings import (
    Audit,
    CaseAudit,
    Mutant,
    SuiteAudit,
    audit_case,
    fate_of,
)
from evalgate.audit.mutations import Mutation, broken_versions, donors, with_output
from evalgate.audit.thresholds import with_thresholds
from evalgate.definitions.discovery import FoundSuite, Workspace
from evalgate.definitions.measures import measured_by
from evalgate.definitions.suite import SuiteCase
from evalgate.gate.verdict import Policy, attempt_status, policy_for
from evalgate.graders.base import Finding, Grader
from evalgate.llm.meter import enter_meter
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.invocation import Invocation
from evalgate.pipeline.job import Job, Silence
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.planner import Converged, Planner
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.runner.case import Attempt, in_case, metered
from evalgate.runner.grading import grade, withhold
from evalgate.runner.plan import Plan
from evalgate.runner.session import Session
from evalgate.runner.suite import in_suite, run_cases, run_concurrently
from evalgate.schema.errors import ConfigError, GraderError, Unavailable
from evalgate.schema.results import CaseResult, Outcome, RunResult, SuiteResult
from evalgate.schema.run import Run
from evalgate.schema.text import one_line, plural, shorten
from evalgate.targets.base import TargetName

_REMOTE = (
    "its target is given by name and `url` is set, so the server runs it, and an audit needs the "
    "run here. Load the target with --app, give it its provider key, and leave `deployed` off."
)
_STATE_GONE = "it reads state that a later turn changed, so it cannot grade a broken run"
_OFFLINE = (
    "an audit asks its judges about broken outputs, which no recording holds, and `replay` allows "
    "no live call. Set EVALGATE_RECORD to the same folder to make those calls live."
)


class _Settled(Grader, abstract=True):
    """Repeats an earlier outcome for the judges, who are told what the checks found."""

    outcome: Outcome

    def _validate(self) -> None:
        said = self.outcome
        self._store(kind=said.kind, label=said.label, severity=said.severity)

    def grade(self, run: Run) -> Finding:
        if self.outcome.crashed:
            kind = Unavailable if self.outcome.met_an_outage else GraderError
            raise kind(self.outcome.reasoning)
        return Finding(self.outcome.passed, self.outcome.reasoning)


class _Placed(NamedTuple):
    grader: Grader
    # None for the whole run.
    turn: int | None


@dataclass(slots=True)
class _Version:
    run: Run
    outcomes: list[Outcome]
    donor: str | None = None


class AuditedRun:
    """Audits one case, by `run_once`, `try_output_of` and `ask_judges`, in that order."""

    def __init__(self, plan: Plan, entry: SuiteCase, policy: Policy) -> None:
        self._plan, self._entry, self._policy = plan, entry, policy
        case = entry.case
        self.run = Run(case.name, case.variables, case.messages, case.expected)
        self._real = _Version(self.run, [])
        self._broken: dict[Mutation, _Version] = {}
        placed = [_Placed(*each) for each in zip_longest(entry.graders, entry.grader_turns)]
        self._checks = [each for each in placed if not each.grader.calls_model]
        self._judges = [each for each in placed if each.grader.calls_model]
        self._is_measured = bool(measured_by(entry.graders).names)
        self._checked = self._judged = False
        self.lost_its_state = False

    @property
    def most_judge_calls(self) -> int:
        mutations = len(Mutation) if self._is_measured else len(Mutation) - 1
        return len(self._judges) * (1 + mutations)

    @property
    def judge_calls(self) -> int:
        """How many `ask_judges` makes, if the judges pass the real run."""
        return len(self._judges) * (1 + len(self._broken)) if self._standing else 0

    @property
    def _standing(self) -> bool:
        """Whether nothing so far keeps the real run from passing."""
        if self.run.error is not None or self.run.undecided is not None:
            return False
        outcomes = self._real.outcomes
        return not outcomes or attempt_status(RunResult(outcomes), self._policy) == "passed"

    async def run_once(self) -> None:
        """Run the case, and check its broken versions while the target's state is still there."""
        plan, entry = self._plan, self._entry

        async def work() -> None:
            await attempt.work(graded=False)
            self._real.outcomes = await self._grade(self.run, self._checks)
            self._stop_recording()
            versions = broken_versions(self.run, self._is_measured) if self._standing else {}
            checks = await self._repeatable_checks() if versions else []
            for mutation, run in versions.items():
                self._broken[mutation] = _Version(run, await self._grade(run, checks))
            enter_meter(meter)

        with metered(plan, entry.case.name) as meter:
            attempt = Attempt(plan, entry, meter)
            self.run = self._real.run = attempt.run
            await in_case(plan, entry, self.run, work)
        if meter and meter.denials:
            self.run.undecided = str(meter.denials[0])

    async def _repeatable_checks(self) -> list[_Placed]:
        """List the checks. One that needs its turn's state, which is gone, gives no verdict."""
        checks = list(self._checks)
        if any(each.turn and each.grader.code for each in checks):
            again = await self._grade_again()
            for index, (then, now) in enumerate(zip(self._real.outcomes, again, strict=False)):
                if then.turn and (then.passed, then.value) != (now.passed, now.value):
                    lost = replace(then, crashed=True, met_an_outage=True, reasoning=_STATE_GONE)
                    checks[index] = _Placed(_Settled(lost), then.turn)
        return checks

    async def _grade_again(self) -> list[Outcome]:
        """Check the real run now, and not as each turn ended."""
        turns = [replace(turn, early_outcomes=None) for turn in self.run.turns]
        return await self._grade(replace(self.run, turns=turns), self._checks)

    async def try_output_of(self, donor: Run | None) -> None:
        if donor is not None and self._standing:
            if any(each.grader.code for each in self._checks):
                await self._in_fixture(lambda: self._swap_if_repeatable(donor))
            else:
                await self._swap(donor)
        self._checked = True

    async def _swap_if_repeatable(self, donor: Run) -> None:
        """Try the donor's output, unless a check needs state that is now gone."""
        again = await self._grade_again()
        if [(o.passed, o.value) for o in again] == [
            (o.passed, o.value) for o in self._real.outcomes
        ]:
            await self._swap(donor)
        else:
            self.lost_its_state = True

    async def _swap(self, donor: Run) -> None:
        run = with_output(self.run, donor.output, donor.text)
        outcomes = await self._grade(run, self._checks)
        self._broken[Mutation.SWAPPED] = _Version(run, outcomes, donor.case_name)

    async def ask_judges(self) -> None:
        async def work() -> None:
            for version in (self._real, *self._broken.values()):
                if self._standing:
                    version.outcomes = [*version.outcomes, *await self._judge(version)]

        if self.judge_calls:
            await self._in_fixture(work)
        self._judged = True

    async def _judge(self, version: _Version) -> list[Outcome]:
        """Get the judges' outcomes. As in a run, they are told the checks', and no metric's."""
        told = [_Placed(_Settled(o), o.turn) for o in version.outcomes if o.name is None]
        # The settled outcomes hold the assertions already.
        graded = await self._grade(replace(version.run, assertions=[]), [*told, *self._judges])
        judged = enumerate(graded[len(told) :], len(version.outcomes))
        return [replace(outcome, grader_index=index) for index, outcome in judged]

    def conclude(self, result: CaseResult, suite_fault: str | None) -> CaseAudit:
        """Build the case's audit. One that was cut short has no attempt, so is undecided."""
        run, policy = self.run, self._policy
        graders = [each.grader for each in (*self._checks, *self._judges)]
        outcomes = withhold(run, graders, list(self._real.outcomes))
        run.undecided = suite_fault or run.undecided
        if self._judged or (self._checked and not self._judges) or not self._standing:
            result.attempts = [RunResult.of(run, outcomes)]
        mutants = [
            Mutant(mutation, fate_of(version.outcomes, policy), version.outcomes, version.donor)
            for mutation in Mutation
            if (version := self._broken.get(mutation))
        ]
        return audit_case(result, mutants, policy)

    async def _grade(self, run: Run, placed: Sequence[_Placed]) -> list[Outcome]:
        turns = [each.turn for each in placed] if self._entry.grader_turns else ()
        return await grade(run, [each.grader for each in placed], self._plan.runtime.timeout, turns)

    async def _in_fixture(self, work: Callable[[], Awaitable[None]]) -> None:
        self._stop_recording()
        await in_case(self._plan, self._entry, self.run, work)

    def _stop_recording(self) -> None:
        """Keep later model calls within the budget, and out of the recordings."""
        if self._plan.metering:
            self._plan.metering.enter_aftermath()


class SuiteAuditor:
    def __init__(self, plan: Plan, result: SuiteResult, policy: Policy) -> None:
        self._plan, self._result, self._policy = plan, result, policy
        self._audited_runs = [AuditedRun(plan, entry, policy) for entry in plan.entries]
        self._fault: str | None = None
        self.most_judge_calls = sum(audited.most_judge_calls for audited in self._audited_runs)

    async def run(self, announce: Callable[[str, int], None]) -> None:
        """Audit the suite. If it has a judge, `announce` gets its name and its judge calls."""
        audited_runs = self._audited_runs

        async def rounds() -> None:
            first = (audited.run_once() for audited in audited_runs)
            await run_cases(self._plan, first, len(audited_runs))
            others = donors([audited.run for audited in audited_runs])
            await self._concurrently(map(AuditedRun.try_output_of, audited_runs, others))
            if self.most_judge_calls:
                announce(self._result.title, sum(audited.judge_calls for audited in audited_runs))
                await self._concurrently(audited.ask_judges() for audited in audited_runs)

        self._fault = await in_suite(self._plan, rounds)

    def conclude(self) -> SuiteAudit:
        """Build the suite's audit, even if it was interrupted or never started."""
        result = self._result
        if lost := sum(audited.lost_its_state for audited in self._audited_runs):
            result.warnings.append(
                f"another case's output was not tried on {plural(lost, 'case')}, where a check "
                "gave the real run another answer once the case had ended"
            )
        pairs = zip(self._audited_runs, result.cases, strict=True)
        cases = [one.conclude(case, self._fault) for one, case in pairs]
        policy = policy_for(result.cases, self._policy)
        cases = [audit_case(case.real.result, case.mutants, policy) for case in cases]
        if result.thresholds:
            cases = with_thresholds(result, cases, policy)
        return SuiteAudit(result, cases)

    async def _concurrently(self, work: Iterable[Awaitable[None]]) -> None:
        await run_concurrently(work, min(self._plan.concurrency, len(self._audited_runs)))


class AuditInvocation(Invocation):
    def __init__(
        self, settings: Settings, selection: Selection, say: Callable[[str], None]
    ) -> None:
        policy = Policy(strict=settings.strict, require_verdicts=settings.require_verdicts)
        super().__init__(replace(settings, virtual=True), selection, policy, Silence())
        self._say = say
        self._auditors: list[SuiteAuditor] = []
        self._judge_calls = 0

    def audit(self, loop: EventLoop) -> Audit:
        results = self.run(loop)
        suites = [each.conclude() for each in self._auditors] if results.suites else []
        return Audit(suites, results.problems, results.interrupted, self._judge_calls)

    async def _converge(
        self, workspace: Workspace, planner: Planner
    ) -> dict[FoundSuite, Converged]:
        """Leave out calibrations, whose outputs are labelled data and no target's."""
        suites = await super()._converge(workspace, planner)
        for found in [found for found in suites if found.suite.calibration]:
            self._say(
                f"{one_line(shorten(found.suite.name))} is a calibration, and is not audited."
            )
            del suites[found]
        if not suites:
            raise ConfigError("Only calibrations are selected, so nothing would be audited.")
        return suites

    async def _job(
        self, planner: Planner, found: FoundSuite, suite: Converged, entries: Sequence[SuiteCase]
    ) -> Job:
        target, workspace = found.suite.target, planner.workspace
        if workspace and self._settings.url and isinstance(target, TargetName):
            workspace.importer.activate(found.path)
            if not workspace.catalog.seen_from(found.module).find_target(target):
                raise ConfigError(_REMOTE)
        job = await planner.job_for(found, suite, entries)
        if not isinstance(job, LocalJob):
            raise ConfigError(_REMOTE)
        self._auditors.append(SuiteAuditor(job.plan, job.result, self._policy))
        if self._settings.replay and self._auditors[-1].most_judge_calls:
            raise ConfigError(_OFFLINE)
        return job

    async def _run_jobs(
        self, workspace: Workspace, session: Session, jobs: dict[FoundSuite, Job]
    ) -> None:
        self._results.suites = [job.result for job in jobs.values()]
        ceilings = [each.most_judge_calls for each in self._auditors if each.most_judge_calls]
        if not ceilings:
            self._say("The audit will make 0 judge calls.")
        elif len(ceilings) > 1:
            self._say(f"The audit will make at most {plural(sum(ceilings), 'judge call')}.")
        for found, auditor in zip(jobs, self._auditors, strict=True):
            workspace.importer.activate(found.path)
            await auditor.run(self._announce)

    def _announce(self, suite: str, calls: int) -> None:
        self._judge_calls += calls
        self._say(f"Auditing {one_line(shorten(suite))} will make {plural(calls, 'judge call')}.")
