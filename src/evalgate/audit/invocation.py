"""One audit: discover, plan, audit each suite. Nothing is ensured or stored."""

from collections.abc import Callable
from contextlib import AsyncExitStack

from evalgate.audit.findings import Audit
from evalgate.audit.suite import SuiteAuditor
from evalgate.definitions.discovery import FoundSuite, Workspace, discover
from evalgate.gate.verdict import Policy
from evalgate.pipeline.backends import backend_on_demand
from evalgate.pipeline.event_loop import EventLoop
from evalgate.pipeline.local import LocalJob
from evalgate.pipeline.locations import blank_results
from evalgate.pipeline.models import open_models
from evalgate.pipeline.planner import Planner
from evalgate.pipeline.selection import Selection
from evalgate.pipeline.settings import Settings
from evalgate.schema.errors import ConfigError, EvalgateError, Interrupted
from evalgate.schema.results import Problem
from evalgate.schema.text import one_line, plural, shorten
from evalgate.targets.base import TargetName

_REMOTE = (
    "its target is given by name and `url` is set, so the server runs it, and an audit needs the "
    "run here. Load the target with --app, give it its provider key, and leave `deployed` off."
)


class AuditInvocation:
    def __init__(
        self, settings: Settings, selection: Selection, say: Callable[[str], None]
    ) -> None:
        self._settings, self._selection, self._say = settings, selection, say
        self._policy = Policy(strict=settings.strict, require_verdicts=settings.require_verdicts)
        self._audit = Audit()
        self._auditors: dict[FoundSuite, SuiteAuditor] = {}

    def run(self, session: EventLoop) -> Audit:
        """Whatever goes wrong is in the audit, beside the cases that finished."""
        settings, audit = self._settings, self._audit
        try:
            try:
                workspace = discover(
                    settings.root, settings.folder, settings.apps, settings.exclude
                )
                audit.problems += workspace.problems
                if not audit.problems and not session.interrupted:
                    session.run(self._plan_and_run(workspace))
            finally:
                session.raising = False
        except Interrupted:
            pass
        except EvalgateError as error:
            audit.problems.append(Problem(str(error), None, error.exit_code))
        audit.suites = [auditor.conclude() for auditor in self._auditors.values()]
        audit.interrupted = session.interrupted
        return audit

    async def _plan_and_run(self, workspace: Workspace) -> None:
        async with AsyncExitStack() as stack:
            backend = backend_on_demand(self._settings, stack)
            models = open_models(self._settings)
            stack.push_async_callback(models.close)
            planner = Planner(self._settings, self._policy, models, backend, workspace=workspace)
            auditors = await self._plan(workspace, planner)
            if self._audit.problems:
                return
            self._auditors = auditors
            ceilings = [a.most_judge_calls for a in auditors.values() if a.most_judge_calls]
            if not ceilings:
                self._say("The audit will make 0 judge calls.")
            elif len(ceilings) > 1:
                self._say(f"The audit will make at most {plural(sum(ceilings), 'judge call')}.")
            for found, auditor in auditors.items():
                workspace.importer.activate(found.path)
                await auditor.run(self._announce)

    async def _plan(self, workspace: Workspace, planner: Planner) -> dict[FoundSuite, SuiteAuditor]:
        selection = self._selection
        chosen = selection.suites(workspace)
        selection.require_matches([found.suite.entries for found in chosen])
        auditors = {}
        for found in chosen:
            if not (entries := selection.cases(found.suite.entries)):
                continue
            workspace.importer.activate(found.path)
            written = planner.as_written(found.suite)
            written.result.file = found.file
            written.result.cases = blank_results(workspace, found, entries)
            catalog = workspace.catalog.seen_from(found.module)
            target = found.suite.target
            try:
                url = self._settings.url
                if url and isinstance(target, TargetName) and not catalog.find_target(target):
                    raise ConfigError(_REMOTE)
                job = await planner.job(written, selection.case_filter, catalog)
                if not isinstance(job, LocalJob):
                    raise ConfigError(_REMOTE)
            except ConfigError as error:
                message = f"suite {found.suite.name!r}: {error}"
                self._audit.problems.append(Problem(message, found.file))
            else:
                auditors[found] = SuiteAuditor(job.plan, job.result, self._policy)
        return auditors

    def _announce(self, suite: str, calls: int) -> None:
        self._audit.judge_calls += calls
        self._say(f"Auditing {one_line(shorten(suite))} will make {plural(calls, 'judge call')}.")
