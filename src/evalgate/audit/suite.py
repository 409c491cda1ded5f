"""Audits one suite in three rounds, so that its judge calls are counted before one is made."""

from collections.abc import Awaitable, Callable, Iterable

from evalgate.audit.audited_run import AuditedRun
from evalgate.audit.findings import SuiteAudit, audit_case
from evalgate.audit.mutations import Mutation, donors
from evalgate.gate.verdict import Policy, policy_for
from evalgate.graders.judging.judge import judge
from evalgate.runner.concurrency import run_concurrently
from evalgate.runner.plan import Plan
from evalgate.runner.suite import in_suite
from evalgate.schema.results import SuiteResult
from evalgate.schema.text import plural


class SuiteAuditor:
    def __init__(self, plan: Plan, result: SuiteResult, policy: Policy) -> None:
        self._plan, self._result, self._policy = plan, result, policy
        self._audited_runs = [AuditedRun(plan, entry, policy) for entry in plan.entries]
        self._fault: str | None = None
        judges = sum(type(g) is judge for entry in plan.entries for g in entry.graders)
        self.most_judge_calls = judges * (1 + len(Mutation))

    async def run(self, announce: Callable[[str, int], None]) -> None:
        """Audit the suite. If it has a judge, `announce` gets its name and its judge calls."""
        audited_runs = self._audited_runs

        async def rounds() -> None:
            await self._concurrently(audited.run_once() for audited in audited_runs)
            others = donors([audited.run for audited in audited_runs])
            await self._concurrently(map(AuditedRun.try_output_of, audited_runs, others))
            if self.most_judge_calls:
                announce(self._result.name, sum(audited.judge_calls for audited in audited_runs))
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
        return SuiteAudit(result, cases)

    async def _concurrently(self, work: Iterable[Awaitable[None]]) -> None:
        await run_concurrently(work, min(self._plan.concurrency, len(self._audited_runs)))
