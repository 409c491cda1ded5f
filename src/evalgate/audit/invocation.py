"""One audit: an invocation that stores nothing, and audits each suite that it plans."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from evalgate.audit.audited_run import SuiteAuditor
from evalgate.audit.findings import Audit
from evalgate.definitions.discovery import FoundSuite, Workspace
from evalgate.definitions.suite import SuiteCase
from evalgate.gate.verdict import Policy
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.invocation import Invocation
from evalgate.pipeline.job import Job, Silence
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.planner import Converged, Planner
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.runner.session import Session
from evalgate.schema.errors import ConfigError
from evalgate.schema.text import one_line, plural, shorten
from evalgate.targets.base import TargetName

_REMOTE = (
    "its target is given by name and `url` is set, so the server runs it, and an audit needs the "
    "run here. Load the target with --app, give it its provider key, and leave `deployed` off."
)
_OFFLINE = (
    "an audit asks its judges about broken outputs, which no recording holds, and `replay` allows "
    "no live call. Set EVALGATE_RECORD to the same folder to make those calls live."
)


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
